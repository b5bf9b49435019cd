package lanemill

import (
	"context"
	"sync"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/lanemq/lanemq"
)

type messageContextKey struct{}

// DeliveryFromContext returns the delivery behind a message's context: its topic,
// key, sub-key, group and attempt, and whether it is retained. It is false unless the
// message came from a [Subscriber]. The delivery shares the message's payload and metadata.
func DeliveryFromContext(ctx context.Context) (*lanemq.Delivery, bool) {
	if c := receivedWith(ctx); c != nil {
		return c.delivery, true
	}
	return nil, false
}

// receivedWith returns the Subscriber's context from which ctx derives, or nil.
func receivedWith(ctx context.Context) *messageContext {
	c, _ := ctx.Value(messageContextKey{}).(*messageContext)
	return c
}

// publishContext returns the context that bounds a publish of msg.
//
// Watermill's Timeout middleware leaves a cancelled context on a message, which
// could then never be published, and would block its lane. So once a context
// derived from a Subscriber's has ended, the Subscriber's own takes its place.
// A live one stays, because it may be detached on purpose, to outlast the Ack.
func publishContext(msg *message.Message) context.Context {
	ctx := msg.Context()
	if ctx.Err() != nil {
		if received := receivedWith(ctx); received != nil {
			return received
		}
	}
	return ctx
}

// effectContext returns the context for the work of the inbox or the guard.
//
// Watermill's InstantAck middleware has confirmed the message by now, which ends
// its context. It will not come again, so work that was cancelled would be lost,
// and the router logs no such error.
func effectContext(msg *message.Message) context.Context {
	select {
	case <-msg.Acked():
		return context.WithoutCancel(msg.Context())
	default:
		return msg.Context()
	}
}

// messageContext ends with the lease, after its timeout, or when end is called.
//
// It is context.WithCancel(lease), put off until someone asks: every worker
// shares the lease, and would otherwise take its lock twice for each message.
type messageContext struct {
	lease    context.Context
	delivery *lanemq.Delivery
	// timeout, if not zero, counts from when someone first asks.
	timeout time.Duration

	mu     sync.Mutex
	ended  bool
	child  context.Context
	cancel context.CancelFunc
	// failure is the reason for a Nack.
	failure error
}

func (c *messageContext) Deadline() (time.Time, bool) {
	if c.timeout > 0 {
		return c.cancellable().Deadline()
	}
	return c.lease.Deadline()
}

func (c *messageContext) Done() <-chan struct{} { return c.cancellable().Done() }
func (c *messageContext) Err() error            { return c.cancellable().Err() }

func (c *messageContext) Value(key any) any {
	if key == (messageContextKey{}) {
		return c
	}
	c.mu.Lock()
	child := c.child
	c.mu.Unlock()
	if child == nil {
		return c.lease.Value(key)
	}
	// Package context finds the child this way, and so needs no goroutine to watch it.
	return child.Value(key)
}

func (c *messageContext) cancellable() context.Context {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.child == nil {
		if c.timeout > 0 {
			c.child, c.cancel = context.WithTimeout(c.lease, c.timeout)
		} else {
			c.child, c.cancel = context.WithCancel(c.lease)
		}
		if c.ended {
			c.cancel()
		}
	}
	return c.child
}

func (c *messageContext) end() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.ended = true
	if c.cancel != nil {
		c.cancel()
	}
}

// setFailure does nothing if c is nil.
func (c *messageContext) setFailure(err error) {
	if c != nil {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.failure = err
	}
}

func (c *messageContext) failureOr(fallback error) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.failure != nil {
		return c.failure
	}
	return fallback
}
