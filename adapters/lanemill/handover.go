package lanemill

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/lanemq/lanemq"
)

// errNacked stands in for the handler's error, which Watermill does not pass on.
var errNacked = errors.New("nacked by a Watermill handler")

// handover passes one consumer's deliveries to a Watermill channel.
//
// Watermill's router starts a goroutine for every message that it reads, so
// order and the bound on concurrency come from here: a worker puts its message
// in the channel, and waits for the Ack or Nack.
//
// It waits even when the lease is lost, because the Watermill handler is still
// running. Such a message is stale. The broker may send its lane again, to
// another of our workers, which then waits for the stale one to end.
//
// The channel has room for every worker, so a send never blocks, and a worker
// waits on nothing that the others share. To take a message back, another
// goroutine marks it as returned and nacks it.
type handover struct {
	out       chan *message.Message
	callbacks sync.WaitGroup

	mu      sync.Mutex // guards the fields below, and sends on out
	changed sync.Cond  // a stale message, the lease or the subscription has ended
	stopped bool
	leases  map[int]context.Context // the latest that a worker has brought, by partition
	pending []*pending
	stale   []*pending // those of pending that are from an earlier lease
}

// pending is a message that waits for its Ack or Nack.
type pending struct {
	ctx         messageContext
	msg         *message.Message
	key, subKey string // as the broker has them
	index       int    // in handover.pending
	returned    bool
}

func newHandover(concurrency int) *handover {
	h := &handover{out: make(chan *message.Message, concurrency), leases: map[int]context.Context{}}
	h.changed.L = &h.mu
	return h
}

// handle is the consumer's handler.
func (h *handover) handle(lease context.Context, d *lanemq.Delivery) error {
	p := &pending{ctx: messageContext{lease: lease, delivery: d}, key: d.Key, subKey: d.SubKey}
	p.msg = toWatermill(d)
	p.msg.SetContext(&p.ctx)
	if !h.offer(p) {
		return lanemq.ErrNotHandled
	}
	var err error
	select {
	case <-p.msg.Acked():
	case <-p.msg.Nacked():
		err = errNacked
	}
	p.ctx.end()
	if returned := h.remove(p); returned {
		return lanemq.ErrNotHandled
	}
	return err
}

// offer puts a message in the channel, unless its lease or the subscription has ended.
func (h *handover) offer(p *pending) bool {
	lease := p.ctx.lease
	h.mu.Lock()
	defer h.mu.Unlock()
	for {
		if h.stopped || lease.Err() != nil {
			return false
		}
		if partition := p.ctx.delivery.Partition; lease != h.leases[partition] {
			h.leases[partition] = lease
			h.stale = slices.DeleteFunc(slices.Clone(h.pending), func(q *pending) bool {
				return q.ctx.lease == h.leases[q.ctx.delivery.Partition]
			})
			h.afterFunc(lease, h.recall)
		}
		if !slices.ContainsFunc(h.stale, p.orderedWith) {
			break
		}
		h.changed.Wait()
	}
	p.index = len(h.pending)
	h.pending = append(h.pending, p)
	h.out <- p.msg
	return true
}

// orderedWith tells whether two messages share a lane, or one is the other's barrier.
func (p *pending) orderedWith(q *pending) bool {
	return p.key != "" && p.key == q.key && (p.subKey == q.subKey || p.subKey == "" || q.subKey == "")
}

func (h *handover) remove(p *pending) (returned bool) {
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
	return p.returned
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
	select {
	case <-p.msg.Nacked():
		return false
	default:
		p.returned = p.msg.Nack()
		return p.returned
	}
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
