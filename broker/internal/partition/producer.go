package partition

import (
	"time"

	"github.com/google/uuid"

	"github.com/lanemq/lanemq/broker/internal/journal"
	"github.com/lanemq/lanemq/internal/wire"
)

const (
	// producerMemory is how long a silent producer's last answer is kept.
	producerMemory = time.Hour
	// maxProducers keeps a user's new producer waiting until an old one is forgotten.
	// All users together may have twice as many, so that one cannot keep the others out.
	maxProducers = 100_000
)

// producer is a producer's latest request with messages. It sends the next
// only after it has the answer, so no earlier answer is ever needed again.
type producer struct {
	*journal.Producer
	seen int64
	// user is empty if it is from before the start, or the broker does not authenticate.
	user string
}

func (p *Partition) putProducer(record *journal.Producer) {
	id := storedID(record.GetId())
	known := p.producers[id]
	if known == nil {
		known = &producer{}
		p.producers[id] = known
		p.countProducers("", 1)
	}
	known.Producer, known.seen = record, p.now
	p.checkpoint.put(producerKey(id), func() *journal.Chunk {
		return &journal.Chunk{Kind: &journal.Chunk_Producer{Producer: record}}
	})
}

// countProducers counts n more of a user's, or -n fewer.
func (p *Partition) countProducers(user string, n int) {
	if p.producersOf[user] += n; p.producersOf[user] == 0 {
		delete(p.producersOf, user)
	}
}

func (p *Partition) forgetProducers() {
	for id, known := range p.producers {
		if p.now-known.seen >= int64(producerMemory) {
			delete(p.producers, id)
			p.countProducers(known.user, -1)
			p.checkpoint.drop(producerKey(id))
		}
	}
}

// Sender is who a request is from.
type Sender struct {
	Producer uuid.UUID
	// User is empty if the broker does not authenticate. Only a half's own user, or
	// one who is Admin of the topic, may decide it.
	User  string
	Admin bool
	// MayPublish, unless nil, says which keys.
	MayPublish func(key []byte) bool
	// Admit, unless nil, has the last word on each message or half that would be
	// taken. After a refusal it is not asked again for that request.
	Admit func(Usage) *wire.Error
}

// Produce takes a producer's request, with its [NewLookup]. The caller holds the
// response back until all before it is durable. An error ends the stream, and
// has changed nothing.
func (p *Partition) Produce(from Sender, request *wire.ProduceRequest, lookup *Lookup) (*wire.ProduceResponse, *wire.Error) {
	if err := CheckShape(request); err != nil {
		return nil, err
	}
	response := &wire.ProduceResponse{}
	if len(request.GetMessages()) > 0 {
		answer, err := p.answer(from, request, lookup)
		if err != nil {
			return nil, err
		}
		response.FirstOffset, response.RefusedMessages = answer.GetFirstOffset(), answer.GetRefused()
		response.Duplicates, response.Originals = answer.GetDuplicates(), answer.GetOriginals()
	}
	// Decisions can be repeated safely, so they need no sequence number.
	for i, decision := range request.GetDecisions() {
		err := p.checkOwner(from, decision)
		if err == nil {
			err = p.decide(decision, wire.Decider_DECIDER_PRODUCER)
		}
		if err != nil {
			response.RefusedDecisions = addRefusal(response.RefusedDecisions, i, 1, err)
		}
	}
	return response, nil
}

// CheckShape refuses a request that is not worth a lookup.
func CheckShape(request *wire.ProduceRequest) *wire.Error {
	count := len(request.GetMessages())
	if max(count, len(request.GetDecisions())) > wire.MaxFrameMessages {
		return wire.Errorf(wire.Code_CODE_TOO_LARGE, "a request may have %d messages and as many decisions", wire.MaxFrameMessages)
	}
	var end uint64
	for _, prepare := range request.GetPrepares() {
		first, n := uint64(prepare.GetFirst()), uint64(prepare.GetCount())
		if first < end || n == 0 || first+n > uint64(count) {
			return invalidf("each prepare must cover messages of the request, after those of the one before")
		}
		end = first + n
	}
	return nil
}

// answer stores a request's messages, unless it is a resend.
func (p *Partition) answer(from Sender, request *wire.ProduceRequest, lookup *Lookup) (*journal.Producer, *wire.Error) {
	id := from.Producer
	known, sequence := p.producers[id], request.GetSequence()
	switch {
	case known != nil && sequence == known.GetSequence():
		known.seen = p.now
		return known.Producer, nil
	case known != nil && sequence < known.GetSequence():
		return nil, invalidf("request %d comes after request %d", sequence, known.GetSequence())
	case known == nil && request.GetAgeMs() > uint64((producerMemory/2).Milliseconds()):
		unknown := wire.Errorf(wire.Code_CODE_UNKNOWN_OUTCOME, "the request was first sent too long ago to tell whether it was stored")
		return &journal.Producer{Refused: addRefusal(nil, 0, len(request.GetMessages()), unknown)}, nil
	case known == nil && p.producersOf[from.User] >= maxProducers:
		return nil, wire.Unavailablef("the partition has had %d producers of one user in the last %v", maxProducers, producerMemory)
	case known == nil && len(p.producers) >= 2*maxProducers:
		return nil, wire.Unavailablef("the partition has had %d producers in the last %v", 2*maxProducers, producerMemory)
	}
	answer := &journal.Producer{Id: id[:], Sequence: sequence, FirstOffset: p.nextOffset}
	p.append(from, answer, request, lookup)
	if known = p.producers[id]; known.user != from.User {
		p.countProducers(known.user, -1)
		p.countProducers(from.User, 1)
		known.user = from.User
	}
	return answer, nil
}

// addRefusal joins neighbours that are refused with the same error.
func addRefusal(refusals []*wire.Refusal, first, count int, err *wire.Error) []*wire.Refusal {
	if n := len(refusals); n > 0 {
		if last := refusals[n-1]; last.GetError() == err && int(last.GetFirst()+last.GetCount()) == first {
			last.Count += uint32(count)
			return refusals
		}
	}
	return append(refusals, &wire.Refusal{First: uint32(first), Count: uint32(count), Error: err})
}
