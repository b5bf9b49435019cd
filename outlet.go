package lanemq

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/lanemq/lanemq/internal/link"
	"github.com/lanemq/lanemq/internal/wire"
)

const (
	// outletIdleTime is how long an unused outlet keeps its stream and goroutine, by default.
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
	producer *Producer
	target   target
	wake     chan struct{}

	// waking counts the callers that have their answer and have yet to run.
	waking atomic.Int32

	// Guarded by the producer's lock.
	queue     []*item // messages and halves, in order
	decisions []*item
	abandoned int    // how many of the queued items are settled already
	failure   string // why there is no stream
	breaker   breaker
	// waitingSince is when it began to wait for a stream or an answer, if it does.
	waitingSince time.Time

	// Used by the outlet's goroutine alone.
	stream      wire.BrokerService_ProduceClient
	closeStream context.CancelFunc
}

// outlet returns the partition's outlet, and starts it if need be. p.mu is held.
func (p *Producer) outlet(to target) *outlet {
	o := p.outlets[to]
	if o == nil {
		o = &outlet{producer: p, target: to, wake: make(chan struct{}, 1)}
		p.outlets[to] = o
		p.goroutines.Go(o.run)
		signal(p.opened)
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
	idle := time.NewTicker(o.producer.keepStream)
	defer idle.Stop()
	var inFlight *frame
	// Keyless messages keep away until it has a stream again, and with an open breaker
	// all do, so it must try unasked.
	for failures, probing := 0, false; inFlight != nil || probing || o.waitForItems(idle); {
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
			inFlight, failures, probing = nil, 0, false
			o.gather()
			continue
		}
		// Only the answer to a frame's one sending can say that it never arrived.
		if o.stream != nil && inFlight != nil && inFlight.sends == 1 && wire.AsError(err).GetUntouched() {
			o.takeBack(inFlight)
			inFlight = nil
		}
		o.disconnect()
		failures++
		refused := o.fail(inFlight, wire.AsError(err), failures)
		if probing = !refused && (len(o.target.downSince) > 1 || o.producer.breakAfter > 0); refused {
			inFlight = nil
		}
		if !link.WaitToRedial(o.producer.ctx, failures) {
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
		if o.waitingSince = (time.Time{}); !empty && len(o.target.downSince) > 1 {
			o.waitingSince = time.Now()
		}
		// The first tick may come at once; the second proves a whole idle period.
		retire := empty && idleTicks == 2
		if retire {
			delete(p.outlets, o.target)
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
	partition := o.target.toWire()
	ctx, conn, err := p.client.pool.Route(ctx, partition)
	if err != nil {
		return err
	}
	stream, err := wire.NewBrokerServiceClient(conn).Produce(ctx)
	if err != nil {
		return err
	}
	open := &wire.Open{Partition: partition, Producer: p.id[:]}
	if _, err := link.RoundTrip(stream, &wire.ProduceRequest{Open: open}); err != nil {
		return err
	}
	o.stream = stream
	o.target.setDown(false)
	return nil
}

func (o *outlet) disconnect() {
	if o.closeStream != nil {
		o.closeStream()
	}
	o.stream, o.closeStream = nil, nil
}

// fail handles a broken stream. It reports whether the broker has refused for
// good, so that there is no use in resending.
func (o *outlet) fail(inFlight *frame, cause *wire.Error, failures int) bool {
	p := o.producer
	if failures == 1 && p.ctx.Err() == nil {
		p.client.log.Warn("producer has no stream", "topic", o.target.topic, "partition", o.target.index, "error", cause.GetReason())
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	o.failure = cause.GetReason()
	switch cause.GetCode() {
	case wire.Code_CODE_NOT_FOUND:
		p.layouts.forget(o.target.layout)
	case wire.Code_CODE_DENIED, wire.Code_CODE_UNAUTHENTICATED:
		// Every other partition would say the same.
	default:
		o.target.setDown(true)
		o.divertKeyless()
	}
	if cause.GetCode() == wire.Code_CODE_UNAVAILABLE {
		o.breaker.lostSince = cmp.Or(o.breaker.lostSince, time.Now())
		return false
	}
	o.breaker.lostSince = time.Time{}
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

// checkDelay takes a partition that hangs for one that is down. p.mu is held.
func (o *outlet) checkDelay(now time.Time) {
	if !o.waitingSince.IsZero() && now.Sub(o.waitingSince) > downTime {
		o.target.setDown(true)
		o.divertKeyless()
	}
}

// divertKeyless gives the queued messages that may go anywhere to a partition
// that is up, if there is one. p.mu is held.
func (o *outlet) divertKeyless() {
	other := o.target.anyPartition()
	if other.isDown() || o.producer.ctx.Err() != nil {
		return
	}
	o.queue = slices.DeleteFunc(o.queue, func(it *item) bool {
		keyless := it.half == nil && it.message.anywhere
		if keyless && !it.settled {
			it.target = other
			o.producer.outlet(other).push(it)
		}
		return keyless
	})
}

// signal wakes whoever waits on c, a channel with room for one.
func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
