package lanemq

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/lanemq/lanemq/internal/wire"
)

const (
	// frameBytes closes a frame. The item that passes it still goes in, which
	// even at wire.MaxHalfBytes leaves the frame under wire.MaxFrameBytes.
	frameBytes = 1 << 20
	// outletIdleTime is how long an unused outlet keeps its stream and goroutine.
	outletIdleTime = time.Minute
)

// outlet carries one producer's items to one partition, one frame at a time.
//
// One frame in flight is what makes retries invisible. A frame never changes
// once sent, and is resent under its sequence number until it is answered, so
// the broker has one answer to remember for each producer. And nothing is on
// its way when a refusal arrives, so nothing can overtake the refused message.
// It costs little: whatever waits meanwhile forms the next frame.
type outlet struct {
	producer  *Producer
	partition Partition
	wake      chan struct{}

	// waking counts the callers that have their answer and have yet to run.
	waking atomic.Int32

	// Guarded by the producer's lock.
	queue     []*item // messages and halves, in order
	decisions []*item
	abandoned int    // how many of the queued items are settled already
	failure   string // why there is no stream

	// Used by the outlet's goroutine alone.
	stream      wire.BrokerService_ProduceClient
	closeStream context.CancelFunc
}

// frame is a request and the items in it.
type frame struct {
	request          *wire.ProduceRequest
	items, decisions []*item
	firstSent        time.Time
}

// outlet returns the partition's outlet, and starts it if need be. p.mu is held.
func (p *Producer) outlet(partition Partition) *outlet {
	o := p.outlets[partition]
	if o == nil {
		o = &outlet{producer: p, partition: partition, wake: make(chan struct{}, 1)}
		p.outlets[partition] = o
		p.goroutines.Go(o.run)
	}
	return o
}

func (o *outlet) push(it *item) {
	if o.empty() {
		signal(o.wake)
	}
	if it.decision != nil {
		o.decisions = append(o.decisions, it)
	} else {
		o.queue = append(o.queue, it)
	}
}

func (o *outlet) empty() bool { return len(o.queue)+len(o.decisions) == 0 }

// compact drops abandoned items once they are half the queue, so that an
// outage cannot grow it past the buffer's limit.
func (o *outlet) compact() {
	if 2*o.abandoned < len(o.queue)+len(o.decisions) {
		return
	}
	settled := func(it *item) bool { return it.settled }
	o.queue, o.decisions = slices.DeleteFunc(o.queue, settled), slices.DeleteFunc(o.decisions, settled)
	o.abandoned = 0
}

// failBlocked settles the queued items whose key is paused.
func (o *outlet) failBlocked() {
	for _, it := range o.queue {
		if err := o.producer.blocked(it); err != nil && !it.settled {
			o.producer.settle(it, err)
			o.abandoned++
		}
	}
}

func (o *outlet) run() {
	defer o.disconnect()
	idle := time.NewTicker(outletIdleTime)
	defer idle.Stop()
	var inFlight *frame
	for failures := 0; inFlight != nil || o.waitForItems(idle); {
		err := o.connect()
		// Items stay in the queue while there is no stream, so that a call
		// which times out there is known not to have been stored.
		if err == nil && inFlight == nil {
			inFlight = o.nextFrame()
		}
		if err == nil && inFlight != nil {
			err = o.exchange(inFlight)
		}
		if err == nil {
			inFlight, failures = nil, 0
			o.gather()
			continue
		}
		o.disconnect()
		failures++
		if o.fail(inFlight, wire.AsError(err), failures) {
			inFlight = nil
		}
		if !waitToRedial(o.producer.ctx, failures) {
			return
		}
	}
}

// gather lets the callers that an answer has woken run first, so that those
// who publish in a loop all join the next frame. Otherwise they split into two
// crowds, and each waits out the other's fsync.
func (o *outlet) gather() {
	for o.waking.Load() > 0 {
		<-o.wake
	}
}

// waitForItems reports false when the outlet has ended, for want of use or
// with its producer.
func (o *outlet) waitForItems(idle *time.Ticker) bool {
	p := o.producer
	for idleTicks := 0; ; {
		p.mu.Lock()
		empty := o.empty()
		// The first tick may come at once; the second proves a whole idle period.
		retire := empty && idleTicks == 2
		if retire {
			delete(p.outlets, o.partition)
		}
		p.mu.Unlock()
		if retire || !empty {
			return !empty
		}
		select {
		case <-o.wake:
		case <-idle.C:
			idleTicks++
		case <-p.ctx.Done():
			return false
		}
	}
}

func (o *outlet) connect() error {
	if o.stream != nil {
		return nil
	}
	p := o.producer
	var ctx context.Context
	ctx, o.closeStream = context.WithCancel(p.ctx)
	stream, err := p.client.broker.Produce(ctx)
	if err != nil {
		return err
	}
	open := &wire.Open{Partition: o.partition.toWire(), Producer: p.id[:]}
	if _, err := roundTrip(stream, &wire.ProduceRequest{Open: open}); err != nil {
		return err
	}
	o.stream = stream
	return nil
}

func (o *outlet) disconnect() {
	if o.closeStream != nil {
		o.closeStream()
	}
	o.stream, o.closeStream = nil, nil
}

// nextFrame takes what is queued, up to a frame's limits. It is nil if
// nothing is left to send.
func (o *outlet) nextFrame() *frame {
	p := o.producer
	p.mu.Lock()
	defer p.mu.Unlock()
	o.failure = ""
	expected := min(len(o.queue), wire.MaxFrameMessages)
	request := &wire.ProduceRequest{Messages: make([][]byte, 0, expected)}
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
	f.request.AgeMs = uint64(time.Since(f.firstSent).Milliseconds())
	response, err := roundTrip(o.stream, f.request)
	if err != nil {
		return err
	}
	p := o.producer
	p.mu.Lock()
	defer p.mu.Unlock()

	var again []*item
	refusals, index, offset := refusalReader(response.GetRefusedMessages()), 0, response.GetFirstOffset()
	for _, it := range f.items {
		refusal := refusals.at(index)
		index += it.messageCount()
		switch {
		case refusal == nil:
			if it.ack != nil && !it.settled {
				it.ack.Partition, it.ack.Offset = o.partition.Index, offset
			}
			offset += uint64(it.messageCount())
			p.settle(it, nil)
		case refusal.GetCode() != wire.Code_CODE_BEHIND_REFUSED:
			p.settle(it, fromWire(refusal))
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

// fail handles a broken stream. It reports whether the broker has refused for
// good, so that there is no use in resending.
func (o *outlet) fail(inFlight *frame, cause *wire.Error, failures int) bool {
	p := o.producer
	if failures == 1 && p.ctx.Err() == nil {
		p.client.log.Warn("producer has no stream", "topic", o.partition.Topic, "error", cause.GetReason())
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	o.failure = cause.GetReason()
	if cause.GetCode() == wire.Code_CODE_UNAVAILABLE {
		return false
	}
	err := fromWire(cause)
	if inFlight != nil {
		for _, it := range slices.Concat(inFlight.items, inFlight.decisions) {
			p.settle(it, fmt.Errorf("%w: sent, and then: %w", ErrUnknownOutcome, err))
		}
	}
	for _, it := range slices.Concat(o.queue, o.decisions) {
		p.settle(it, err)
	}
	o.queue, o.decisions, o.abandoned = nil, nil, 0
	return true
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

// signal wakes whoever waits on c, a channel with room for one.
func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
