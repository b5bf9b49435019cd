package lanemq

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"time"
)

// maxPause bounds how long a broker can keep a breaker open.
const maxPause = 10 * time.Second

// overloadError is an [ErrFull] with which the broker asks for a pause.
type overloadError struct {
	cause
	pause time.Duration
}

// RetryDelay returns how long the broker has asked the caller to wait, because of
// a rate limit or its load, or 0 if err says nothing of that.
func RetryDelay(err error) time.Duration {
	if overload, ok := errors.AsType[*overloadError](err); ok {
		return overload.pause
	}
	return 0
}

// breaker fails a producer's messages for one partition without sending them, so
// that a broker in trouble is spared them and their callers are not kept
// waiting. Decisions always pass. The producer's lock guards it.
type breaker struct {
	// until is the end of the pause that the broker has asked for, with the error cause.
	until time.Time
	cause error
	// lostSince is when the outlet last had a stream, if it has none.
	lostSince time.Time
}

// notice takes each refusal. The jitter keeps producers from all coming back at once.
func (b *breaker) notice(err error) {
	if pause := RetryDelay(err); pause > 0 {
		b.until, b.cause = time.Now().Add(pause-rand.N(pause/4+1)), err
	}
}

// refusal returns nil while the breaker is closed.
func (o *outlet) refusal() error {
	b, limit := &o.breaker, o.producer.breakAfter
	if b.cause != nil && !time.Now().Before(b.until) {
		b.cause = nil
	}
	if limit > 0 && !b.lostSince.IsZero() && time.Since(b.lostSince) >= limit {
		return fmt.Errorf("%w: not sent, after %v without a connection: %s", ErrUnavailable, limit, o.failure)
	}
	return b.cause
}
