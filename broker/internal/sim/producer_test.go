package sim

import (
	"slices"
	"strconv"
	"time"

	"github.com/google/uuid"
	"google.golang.org/protobuf/proto"

	"github.com/lanemq/lanemq/broker/internal/partition"
	"github.com/lanemq/lanemq/internal/wire"
)

var (
	resent        = newEvent("a request is sent again")
	rivalProduced = newEvent("a fenced primary takes a request")
)

// order is what a service wants to have handled, once. It may take several messages.
type order struct {
	key, subKey, dedupID string
	delay                time.Duration
	trouble              trouble
	// tries is how many more refusals it bears.
	tries int
	// promised means that a producer was told that it is stored.
	promised bool
	// stored counts its messages that are stored and committed, and latest is the last.
	stored int
	latest *entry
}

// trouble keeps a message from finishing while the world is stuck.
type trouble int

const (
	fails trouble = iota + 1
	hangs
	staysOpen
)

// message is one publish. Its number rises with each.
type message struct {
	*order
	number int
	data   []byte
	from   *producer
	txn    *transaction // or nil
	// entry is where the journal has it, and rejected means that a producer was told that it does not.
	entry    *entry
	rejected bool
}

// producer has one request in flight, and sends it again until it is answered.
type producer struct {
	process
	w         *world
	id        uuid.UUID
	sequence  uint64
	queue     []*message
	decisions []*transaction
	open      []*transaction
	inFlight  *frame
	// latest is, by key, the number of its last message in the journal.
	latest map[string]int
}

type frame struct {
	sequence  uint64
	messages  []*message
	decisions []*transaction
	first     time.Duration
	// answer is the first that any primary gave.
	answer *wire.ProduceResponse
}

func (w *world) newProducer() *producer {
	return &producer{w: w, id: w.newID(), latest: map[string]int{}}
}

func (pr *producer) idle() bool { return pr.inFlight == nil && len(pr.queue)+len(pr.decisions) == 0 }

func (pr *producer) enqueue(o *order, t *transaction) *message {
	l := &pr.w.ledger
	m := &message{order: o, number: len(l.published) + 1, from: pr, txn: t}
	sent := &wire.Message{Id: strconv.Itoa(m.number), Key: o.key, SubKey: o.subKey, DedupId: o.dedupID}
	if o.delay > 0 {
		sent.Due = &wire.Due{AfterMs: uint64(o.delay / ms)}
	}
	var err error
	if m.data, err = proto.Marshal(sent); err != nil {
		panic(err)
	}
	l.published[string(m.data)], pr.queue = m, append(pr.queue, m)
	return m
}

// publishLater has any producer publish an order in a while.
func (w *world) publishLater(o *order) {
	w.pending++
	w.after(w.upTo(200*ms), nil, func() {
		w.pending--
		pr := pick(w, w.producers...)
		pr.enqueue(o, nil)
		pr.flush()
	})
}

func (pr *producer) flush() {
	if pr.inFlight == nil && !pr.idle() {
		pr.sequence++
		pr.inFlight = &frame{sequence: pr.sequence, messages: pr.queue, decisions: pr.decisions, first: pr.w.now}
		pr.queue, pr.decisions = nil, nil
		pr.transmit(pr.inFlight)
	}
}

func (pr *producer) transmit(f *frame) {
	w, sent := pr.w, pr.w.now
	request := &wire.ProduceRequest{Sequence: f.sequence, AgeMs: uint64((sent - f.first) / ms)}
	for i, m := range f.messages {
		request.Messages = append(request.Messages, m.data)
		if t := m.txn; t != nil && t.messages[0] == m {
			request.Prepares = append(request.Prepares, &wire.Prepare{
				Transaction: t.id[:], First: uint32(i), Count: uint32(len(t.messages)), ProducerGroup: producerGroup,
			})
		}
	}
	for _, t := range f.decisions {
		request.Decisions = append(request.Decisions, &wire.Decision{Transaction: t.id[:], Verdict: t.outcome})
	}
	w.send(nil, func() {
		if p := w.route(); p != nil {
			w.after(0, &p.process, func() { p.receive(pr, f, request, sent) })
		}
	})
	w.after(30*ms+w.upTo(200*ms), &pr.process, func() {
		if pr.inFlight == f {
			w.saw(resent)
			pr.transmit(f)
		}
	})
}

func (p *primary) receive(pr *producer, f *frame, request *wire.ProduceRequest, sent time.Duration) {
	w, lookup := p.w, partition.NewLookup(request.GetMessages(), p.w.config.Routing)
	produce := func() {
		if w.now-sent > maxTransit {
			return
		}
		if p.fenced() {
			w.saw(rivalProduced)
		}
		response, refusal := p.state.Produce(partition.Sender{Producer: pr.id}, request, lookup)
		if refusal != nil {
			if pr.inFlight == f {
				w.violate(durable, "a producer's present request gets no answer: %v", refusal)
			}
			return
		}
		p.whenDurable(func() {
			codes := w.checkAnswer(f, request, response)
			w.send(&pr.process, func() { pr.answered(f, codes, response) })
		})
	}
	if lookup == nil {
		p.do(produce)
	} else {
		p.lookUp(lookup, w.IntN(3), func() { p.do(produce) })
	}
}

// answered takes a code for each message, which is zero unless it was refused.
func (pr *producer) answered(f *frame, codes []wire.Code, response *wire.ProduceResponse) {
	if pr.inFlight != f {
		return
	}
	for i, m := range f.messages {
		switch unknown := codes[i] == wire.Code_CODE_UNKNOWN_OUTCOME; {
		case m.txn != nil:
			if m.txn.messages[0] == m {
				m.txn.prepared(codes[i] == 0)
			}
		case codes[i] != 0 && m.tries > 0 && (!unknown || m.dedupID != ""):
			m.tries--
			pr.w.publishLater(m.order)
		}
	}
	for i, t := range f.decisions {
		if refusalOf(response.GetRefusedDecisions(), i) == 0 {
			pr.w.db.forget(t)
		}
	}
	pr.inFlight = nil
	pr.flush()
}

func refusalOf(refusals []*wire.Refusal, i int) wire.Code {
	for _, r := range refusals {
		if first := int(r.GetFirst()); first <= i && i < first+int(r.GetCount()) {
			return r.GetError().GetCode()
		}
	}
	return 0
}

// crash replaces the producer. The service publishes again what a dedup ID makes safe.
func (pr *producer) crash() {
	w := pr.w
	pr.dead, w.producers[slices.Index(w.producers, pr)] = true, w.newProducer()
	for _, t := range slices.Clone(pr.open) {
		t.end(wire.Verdict_VERDICT_ROLLBACK, false)
	}
	unanswered := pr.queue
	if pr.inFlight != nil {
		unanswered = slices.Concat(pr.inFlight.messages, pr.queue)
	}
	for _, m := range unanswered {
		if m.txn == nil && m.dedupID != "" {
			w.publishLater(m.order)
		}
	}
}
