package lanemill

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/internal/spans"
)

// handover passes one consumer's deliveries to a Watermill channel.
//
// Watermill's router starts a goroutine for every message that it reads, so
// order and the bound on concurrency come from here: a worker puts its message
// in the channel, and waits for the Ack or Nack.
//
// It waits even when the lease is lost, up to HandlerTimeout, because the Watermill
// handler is still running. Such a message is stale. The broker may send its lane
// again, to another of our workers, which then waits for the stale one to end.
//
// The channel has room for every worker, so a send never blocks, and a worker
// waits on nothing that the others share. To take a message back, another
// goroutine marks it as returned and nacks it.
type handover struct {
	cfg    SubscriberConfig
	tracer *spans.Tracer // nil if tracing is off
	// namesTopic is for a pattern's messages.
	namesTopic bool
	out        chan *message.Message
	callbacks  sync.WaitGroup
	// cutOff counts the messages that a stop has kept from being handled.
	cutOff atomic.Int64

	mu      sync.Mutex // guards the fields below, and sends on out
	changed sync.Cond  // a stale message, the lease or the subscription has ended
	stopped bool
	// cancelled means that the grace period is over.
	cancelled bool
	strict    bool
	sent      uint64                   // on out
	leases    map[context.Context]bool // those that workers have brought, until they end
	pending   []*pending
	stale     []*pending // those of pending that are from an earlier lease
}

// pending is a message that waits for its Ack or Nack.
type pending struct {
	ctx                messageContext
	msg                *message.Message
	topic, key, subKey string // as the broker has them
	index              int    // in handover.pending
	sequence           uint64 // handover.sent, after its own send
	returned           bool
}

func newHandover(cfg SubscriberConfig) *handover {
	h := &handover{cfg: cfg, out: make(chan *message.Message, cfg.Concurrency), leases: map[context.Context]bool{}}
	h.changed.L, h.tracer = &h.mu, spans.New(cfg.TracerProvider, cfg.Propagator)
	return h
}

// handle is the consumer's handler.
func (h *handover) handle(lease context.Context, d *lanemq.Delivery) error {
	if h.tracer == nil {
		return h.pass(lease, lease, d)
	}
	traced, span := h.tracer.Process(lease, deliveryForSpan(d))
	err := h.pass(lease, traced, d)
	endProcess(span, err)
	return err
}

// pass makes the message's context from parent, which ends with lease.
func (h *handover) pass(lease, parent context.Context, d *lanemq.Delivery) error {
	p := &pending{ctx: messageContext{lease: parent, delivery: d, timeout: h.cfg.HandlerTimeout}, topic: d.Topic, key: d.Key, subKey: d.SubKey}
	p.msg = toWatermill(d, h.namesTopic)
	p.msg.SetContext(&p.ctx)
	if !h.offer(lease, p) {
		return lanemq.ErrNotHandled
	}
	var err error
	if h.cfg.HandlerTimeout > 0 {
		err = h.awaitInTime(p)
	} else {
		err = p.await()
	}
	p.ctx.end()
	return h.remove(p, err)
}

func (p *pending) await() error {
	select {
	case <-p.msg.Acked():
		return nil
	case <-p.msg.Nacked():
		return p.ctx.failureOr(errNacked)
	}
}

// offer puts a message in the channel, unless its lease or the subscription has ended.
func (h *handover) offer(lease context.Context, p *pending) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	for {
		if h.stopped {
			h.cutOff.Add(1)
			return false
		}
		if lease.Err() != nil {
			return false
		}
		// A partition's new lease comes only after its old one has ended.
		if !h.leases[lease] {
			h.leases[lease] = true
			h.stale = slices.DeleteFunc(slices.Clone(h.pending), func(q *pending) bool { return q.ctx.lease.Err() == nil })
			h.afterFunc(lease, func() { h.endLease(lease) })
		}
		if !slices.ContainsFunc(h.stale, func(q *pending) bool { return h.ordered(p, q) }) {
			break
		}
		h.changed.Wait()
	}
	h.sent++
	p.index, p.sequence = len(h.pending), h.sent
	h.pending = append(h.pending, p)
	h.out <- p.msg
	return true
}

// ordered tells whether two messages share a lane, or one is the other's barrier.
func (h *handover) ordered(p, q *pending) bool {
	return p.key != "" && p.key == q.key && p.topic == q.topic && (h.strict || p.subKey == q.subKey || p.subKey == "" || q.subKey == "")
}

func (h *handover) setStrict(strict bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.strict = strict
	h.changed.Broadcast()
}

// remove returns what the consumer is to hear of a message with the given answer.
func (h *handover) remove(p *pending, answer error) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	last := len(h.pending) - 1
	moved := h.pending[last]
	h.pending[p.index], moved.index = moved, p.index
	h.pending[last], h.pending = nil, h.pending[:last]
	if i := slices.Index(h.stale, p); i >= 0 {
		h.stale = slices.Delete(h.stale, i, i+1)
		h.changed.Broadcast()
	}
	// A handler that we cancelled has not failed.
	if answer == nil || !p.returned && !h.cancelled {
		return answer
	}
	if h.stopped {
		h.cutOff.Add(1)
	}
	return lanemq.ErrNotHandled
}

func (h *handover) endLease(lease context.Context) {
	h.mu.Lock()
	delete(h.leases, lease)
	h.mu.Unlock()
	h.recall()
}

// recall takes back the messages that nobody has read from the channel.
func (h *handover) recall() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.changed.Broadcast()
	unread := map[*message.Message]bool{}
	for len(h.out) > 0 {
		select {
		case msg := <-h.out:
			unread[msg] = true
		default: // the reader was quicker
		}
	}
	for _, p := range h.pending {
		if unread[p.msg] {
			p.takeBack()
		}
	}
}

// takeBack reports whether it came before any Ack or Nack. handover.mu is held.
func (p *pending) takeBack() bool {
	if isNacked(p.msg) {
		return false
	}
	p.returned = p.msg.Nack()
	return p.returned
}

// stop hands over no further message.
func (h *handover) stop() {
	h.mu.Lock()
	h.stopped = true
	h.mu.Unlock()
	h.recall()
}

func (h *handover) cancelContexts() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.cancelled = true
	for _, p := range h.pending {
		p.ctx.end()
	}
}

// abandon takes back, and counts, the messages that are still with handlers.
func (h *handover) abandon() (n int) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, p := range h.pending {
		if p.takeBack() {
			n++
		}
	}
	return n
}

// afterFunc is context.AfterFunc, with close as the owner of its goroutine.
func (h *handover) afterFunc(ctx context.Context, f func()) {
	h.callbacks.Add(1)
	context.AfterFunc(ctx, func() {
		defer h.callbacks.Done()
		f()
	})
}

// close closes the channel. The consumer has ended, and its leases with it.
func (h *handover) close() {
	h.stop()
	h.callbacks.Wait()
	close(h.out)
}
