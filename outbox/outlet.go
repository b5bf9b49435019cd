package outbox

import (
	"context"
	"time"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/internal/backoff"
	"github.com/lanemq/lanemq/internal/wire"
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
	// routing has no partitions until it is known.
	routing wire.Routing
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
	// routed means that the topic's routing is known.
	routed bool
}

// result is how a batch has fared.
type result struct {
	batch
	// errs has an entry for each row, or none if all are stored.
	errs []error
	// routing is the topic's, if that was needed and has been found.
	routing wire.Routing
}

// publish runs on a goroutine of its own, and touches no outlet.
func (r *Relay) publish(ctx context.Context, b batch) result {
	messages := make([]lanemq.Message, len(b.rows))
	for i, row := range b.rows {
		messages[i] = row.message
	}
	timeout := publishTimeout
	if !b.routed {
		timeout = firstTimeout
	}
	limited, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	res := result{batch: b, errs: publishTo(limited, r.sink, messages)}
	if res.errs != nil && !b.routed {
		res.routing = r.topics.routingOf(ctx, messages[0].Topic)
	}
	return res
}
