package lanemq

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/lanemq/lanemq/internal/wire"
)

// Delivery is a message as a handler receives it. The handler may keep it, but
// its payload shares memory with up to 256 KiB of others: copy one that is kept
// for long.
type Delivery struct {
	Message
	// Group is the consumer's group. It is empty in a [Subscription].
	Group string
	// Partition and Offset say where the message is stored.
	Partition int
	Offset    uint64
	// Attempt is 1, plus the number of times that a handler in this group has
	// failed on the message.
	Attempt int
	// Retained means that the message is from before the group or subscription
	// began, and comes because it is its key's retained message.
	Retained bool
}

// Handler handles one message. Nil confirms it. An error or a panic has it
// retried by the group's [FailurePolicy], while the rest of its lane waits; see
// also [RetryAfter], [Permanent] and [ErrNotHandled].
//
// ctx is cancelled if the consumer loses its lease, after which another may get
// the message, at [ConsumerConfig.HandlerTimeout], and when the grace period ends.
type Handler func(ctx context.Context, delivery *Delivery) error

// BatchHandler is a [Handler] for the next few messages of one lane, in order,
// or for some that have no key. Nil confirms them all. An error fails the first
// and returns the others, unless it is from [Partial]. A message that has failed
// comes alone the next time.
type BatchHandler func(ctx context.Context, deliveries []*Delivery) error

// ErrNotHandled is for a [Handler] to return when it has not started on the
// message, as when its program is stopping or another worker has it. The message
// goes back to the group at once, and no attempt is counted.
var ErrNotHandled = errors.New("lanemq: not handled")

// RetryAfter wraps a handler's error so that the next attempt comes after d, up
// to 366 days, and not after the group's backoff. It counts as an attempt, and
// the lane waits.
func RetryAfter(d time.Duration, err error) error {
	return &retryError{cause{cmp.Or(err, errors.New("the handler asked for a retry"))}, d}
}

// Permanent wraps a handler's error so that there is no further attempt. The
// message is held or dead at once, as the group's [FailurePolicy.OnLimit] says.
func Permanent(err error) error {
	return &permanentError{cause{cmp.Or(err, errors.New("the handler gave up"))}}
}

// Partial is for a batch of which the first so many were handled. They are
// confirmed, the next one fails with err, and the rest return to the group. If
// err is nil, none fails.
func Partial(handled int, err error) error {
	return &partialError{cause{cmp.Or(err, ErrNotHandled)}, handled}
}

type (
	cause struct{ error }

	retryError struct {
		cause
		after time.Duration
	}
	permanentError struct{ cause }
	partialError   struct {
		cause
		handled int
	}
)

func (c cause) Unwrap() error { return c.error }

// verdict is what became of the messages of one call to a handler.
type verdict struct {
	handled int
	// nack is for the message after those. Without one, that has not failed either.
	nack *wire.Nack
}

func failedWith(reason string) verdict { return verdict{nack: &wire.Nack{Reason: wire.Reason(reason)}} }

// verdictOf reads the result of a call with n messages. The methods of err are
// the user's code, and may panic.
func verdictOf(err error, n int) (v verdict) {
	if err == nil {
		return verdict{handled: n}
	}
	notHandled := errors.Is(err, ErrNotHandled)
	if partial, ok := errors.AsType[*partialError](err); ok {
		if v.handled = partial.handled; v.handled < 0 || v.handled > n || v.handled == n && !notHandled {
			return failedWith(fmt.Sprintf("Partial names message %d of a batch of %d: %v", v.handled+1, n, err))
		}
	}
	if notHandled {
		return v
	}
	v.nack = &wire.Nack{Reason: wire.Reason(err.Error())}
	_, v.nack.Permanent = errors.AsType[*permanentError](err)
	if retry, ok := errors.AsType[*retryError](err); ok {
		v.nack.RetryAfterMs = max(ceilMillis(retry.after), 1)
	}
	return v
}
