package lanemq

import (
	"fmt"
	"slices"
	"time"

	"github.com/lanemq/lanemq/internal/link"
	"github.com/lanemq/lanemq/internal/wire"
)

// frameBytes closes a frame. The item that passes it still goes in, which
// even at wire.MaxHalfBytes leaves the frame under wire.MaxFrameBytes.
const frameBytes = 1 << 20

// frame is a request and the items in it.
type frame struct {
	request          *wire.ProduceRequest
	items, decisions []*item
	firstSent        time.Time
	sends            int
}

// nextFrame takes what is queued, up to a frame's limits. It is nil if
// nothing is left to send.
func (o *outlet) nextFrame() *frame {
	p := o.producer
	p.mu.Lock()
	defer p.mu.Unlock()
	o.failure, o.breaker.lostSince = "", time.Time{}
	expected := min(len(o.queue), wire.MaxFrameMessages)
	request := &wire.ProduceRequest{Messages: make([][]byte, 0, expected), NeedsStrong: o.producer.needsStrong}
	f := &frame{request: request, items: make([]*item, 0, expected), firstSent: time.Now()}

	taken, size := 0, 0
	for _, it := range o.queue {
		if size >= frameBytes || len(request.Messages)+it.messageCount() > wire.MaxFrameMessages {
			break
		}
		taken++
		if err := p.blocked(it); err != nil {
			p.settle(it, err)
		}
		if it.settled {
			continue
		}
		it.sent = true
		f.items = append(f.items, it)
		size += it.size()
		if it.half != nil {
			it.half.addTo(request, p.group)
		} else {
			request.Messages = append(request.Messages, it.message.data)
		}
	}
	o.queue = slices.Delete(o.queue, 0, taken)

	taken = min(len(o.decisions), wire.MaxFrameMessages)
	for _, it := range o.decisions[:taken] {
		if !it.settled {
			it.sent = true
			f.decisions = append(f.decisions, it)
			request.Decisions = append(request.Decisions, it.decision)
		}
	}
	o.decisions = slices.Delete(o.decisions, 0, taken)

	if len(f.items)+len(f.decisions) == 0 {
		return nil
	}
	p.sequence++
	request.Sequence = p.sequence
	return f
}

// exchange sends f and settles its items by the answer.
func (o *outlet) exchange(f *frame) error {
	f.sends++
	f.request.AgeMs = uint64(time.Since(f.firstSent).Milliseconds())
	response, err := link.RoundTrip(o.stream, f.request)
	if err != nil {
		return err
	}
	p := o.producer
	p.mu.Lock()
	defer p.mu.Unlock()

	o.breaker.lostSince = time.Time{}
	var again []*item
	refusals, index, offset := refusalReader(response.GetRefusedMessages()), 0, response.GetFirstOffset()
	duplicates, originals := response.GetDuplicates(), response.GetOriginals()
	for _, it := range f.items {
		refusal := refusals.at(index)
		duplicate := min(len(duplicates), len(originals)) > 0 && int(duplicates[0]) == index
		index += it.messageCount()
		switch {
		case duplicate:
			if it.ack != nil && !it.settled {
				it.ack.Partition, it.ack.Offset, it.ack.Duplicate = o.target.index, originals[0], true
			}
			duplicates, originals = duplicates[1:], originals[1:]
			p.settle(it, nil)
		case refusal.GetCode() == wire.Code_CODE_UNDECIDED:
			p.settle(it, fmt.Errorf("%w: %w", ErrUnavailable, fromWire(refusal)))
		case refusal.GetCode() == wire.Code_CODE_DUPLICATE:
			original := Partition{Topic: o.target.topic, Index: o.target.index}
			p.settle(it, &DuplicateError{Partition: original, Offset: refusal.GetOriginal(), reason: refusal.GetReason()})
		case refusal == nil:
			if it.ack != nil && !it.settled {
				it.ack.Partition, it.ack.Offset = o.target.index, offset
			}
			offset += uint64(it.messageCount())
			p.settle(it, nil)
		case refusal.GetCode() != wire.Code_CODE_BEHIND_REFUSED:
			err := fromWire(refusal)
			o.breaker.notice(err)
			p.settle(it, err)
		case !it.settled:
			// Whether it may pass the refused message depends on whose that was.
			it.sent = false
			again = append(again, it)
		}
	}
	if len(again) > 0 {
		o.queue = slices.Insert(o.queue, 0, again...)
	}

	refusals = refusalReader(response.GetRefusedDecisions())
	for i, it := range f.decisions {
		if refusal := refusals.at(i); refusal != nil {
			p.settle(it, fromWire(refusal))
		} else {
			p.settle(it, nil)
		}
	}
	return nil
}

// takeBack queues a frame's items again, as never sent.
func (o *outlet) takeBack(f *frame) {
	o.producer.mu.Lock()
	defer o.producer.mu.Unlock()
	for _, it := range slices.Concat(f.items, f.decisions) {
		it.sent = false
	}
	o.queue, o.decisions = slices.Concat(f.items, o.queue), slices.Concat(f.decisions, o.decisions)
}

// refusalReader looks up rising indexes in a response's refusals.
type refusalReader []*wire.Refusal

func (r *refusalReader) at(index int) *wire.Error {
	for ; len(*r) > 0; *r = (*r)[1:] {
		next := (*r)[0]
		if index < int(next.GetFirst()) {
			break
		}
		if index < int(next.GetFirst()+next.GetCount()) {
			return next.GetError()
		}
	}
	return nil
}
