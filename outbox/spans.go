package outbox

import (
	"context"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/internal/spans"
)

// addInSpans writes each span's context into its row, so that the message stays
// in its transaction's trace whichever relay publishes it, and whenever.
func (o *Outbox[T]) addInSpans(ctx context.Context, tx T, messages []lanemq.Message) error {
	copies, started := make([]lanemq.Message, len(messages)), make([]spans.Span, len(messages))
	for i, m := range messages {
		about := spans.Message{Topic: m.Topic, ID: m.ID, Key: m.Key, SubKey: m.SubKey, Metadata: m.Metadata}
		started[i], m.Metadata = o.tracer.Produce(ctx, spans.Create, about)
		copies[i] = m
	}
	err := o.add(ctx, tx, copies)
	spans.EndAll(started, err)
	return err
}
