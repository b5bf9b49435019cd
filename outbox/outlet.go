package outbox

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/internal/backoff"
)

const (
	publishTimeout = 10 * time.Second
	// firstTimeout holds until the topic's partitions are known. It is how long
	// one that hangs can hold up the others.
	firstTimeout = 2 * time.Second
)

var publishBackoff = backoff.Policy{Min: 50 * time.Millisecond, Max: 2 * time.Second}

// outlet carries the rows of one topic or partition to the sink, one batch at a
// time, so that no row can overtake one that fails.
type outlet struct {
	topic *topic
	queue []*row
	bytes int // of queue
	// sentAt is when the batch in flight left, and zero if there is none.
	sentAt   time.Time
	failures int
	retryAt  time.Time
	// behind is the outlet's own cursor, and nil while it follows the flow's.
	behind *cursor
}

// topic has one outlet until it fails, and from then on one for each partition.
type topic struct {
	name    string
	outlets []*outlet
	split   bool
}

func (o *outlet) isSending() bool { return !o.sentAt.IsZero() }
func (o *outlet) isFull() bool    { return len(o.queue) >= pageRows || o.bytes >= pageBytes }
func (o *outlet) isIdle() bool    { return !o.isSending() && len(o.queue) == 0 && o.behind == nil }

// wantsRows reports whether a read should be made for an outlet that is behind.
func (o *outlet) wantsRows(now time.Time) bool {
	if o.failures > 0 || o.isStalled(now) {
		return !o.isSending() && len(o.queue) == 0 && !now.Before(o.retryAt)
	}
	return !o.isFull()
}

func (o *outlet) isStalled(now time.Time) bool {
	return o.isSending() && now.Sub(o.sentAt) >= stallTime
}

// batch is one call of the sink.
type batch struct {
	outlet *outlet
	rows   []*row
	// split is the topic's at the time.
	split bool
}

// result is how a batch has fared.
type result struct {
	batch
	// errs is nil if all rows are stored, and otherwise has an entry for each.
	errs []error
	// partitions is the topic's count, if that was needed and is known.
	partitions int
}

// publish runs on a goroutine of its own, and touches no outlet.
func (r *Relay) publish(ctx context.Context, b batch) result {
	messages := make([]lanemq.Message, len(b.rows))
	for i, row := range b.rows {
		messages[i] = row.message
	}
	timeout := publishTimeout
	if !b.split {
		timeout = firstTimeout
	}
	limited, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	acks, err := r.sink.Publish(limited, messages...)

	res := result{batch: b, errs: errorsOf(len(messages), acks, err)}
	if res.errs != nil && !b.split {
		res.partitions = r.topics.partitionsOf(ctx, messages[0].Topic)
	}
	return res
}

// errorsOf takes a message for stored only if the sink has clearly said so.
func errorsOf(messages int, acks []lanemq.Ack, err error) (errs []error) {
	if len(acks) == messages {
		for i, ack := range acks {
			if ack.Err != nil && errs == nil {
				errs = make([]error, messages)
			}
			if ack.Err != nil {
				errs[i] = ack.Err
			}
		}
	} else if len(acks) > 0 {
		err = fmt.Errorf("the sink gave %d acks for %d messages", len(acks), messages)
	}
	if errs != nil || err == nil {
		return errs
	}
	return slices.Repeat([]error{err}, messages)
}
