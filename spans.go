package lanemq

import (
	"context"
	"errors"
	"slices"

	"go.opentelemetry.io/otel/trace"

	"github.com/lanemq/lanemq/internal/spans"
)

// Unless it says otherwise, a function here needs the client to have a tracer.

func (m *Message) forSpan() spans.Message {
	return spans.Message{Topic: m.Topic, ID: m.ID, Key: m.Key, SubKey: m.SubKey, Metadata: m.Metadata}
}

func (d *Delivery) forSpan() spans.Delivery {
	return spans.Delivery{Message: d.Message.forSpan(), Group: d.Group, Partition: d.Partition, Offset: d.Offset, Attempt: d.Attempt}
}

// startSpans starts one for each message, and returns copies that carry their contexts.
func (p *Producer) startSpans(ctx context.Context, op spans.Operation, messages []Message) ([]Message, []spans.Span) {
	copies, started := make([]Message, len(messages)), make([]spans.Span, len(messages))
	for i, m := range messages {
		started[i], m.Metadata = p.client.tracer.Produce(ctx, op, m.forSpan())
		copies[i] = m
	}
	return copies, started
}

func (p *Producer) publishInSpans(ctx context.Context, messages []Message) ([]Ack, error) {
	copies, started := p.startSpans(ctx, spans.Send, messages)
	acks, err := p.await(ctx, p.publish(ctx, copies, false))
	for i, ack := range acks {
		started[i].EndSend(ack.ID, ack.Partition, ack.Offset, ack.Err)
	}
	return acks, err
}

// publishAsyncInSpans does not wait for the answers, which come under the producer's
// lock, where no exporter may run.
func (p *Producer) publishAsyncInSpans(ctx context.Context, messages []Message) *Result {
	copies, started := p.startSpans(ctx, spans.Create, messages)
	defer spans.EndAll(started, nil)
	return p.publish(ctx, copies, true)
}

func (p *Producer) newTransactionInSpans(ctx context.Context, messages []Message) (*Transaction, error) {
	copies, started := p.startSpans(ctx, spans.Create, messages)
	tx, err := p.newTransaction(ctx, copies)
	if errors.Is(err, ErrTooLarge) {
		// The contexts may be what has passed the limit on a half.
		tx, err = p.newTransaction(ctx, messages)
	}
	spans.EndAll(started, err)
	return tx, err
}

// startStep starts the span of a prepare or a decision, if it has a trace to be in.
// It does nothing without a tracer.
func (p *Producer) startStep(ctx context.Context, op spans.Operation, tx *Transaction) spans.Span {
	if p.client.tracer == nil || tx == nil || !trace.SpanContextFromContext(ctx).IsValid() {
		return spans.Span{}
	}
	topic := ""
	if all := tx.Partitions; len(all) > 0 && !slices.ContainsFunc(all, func(other Partition) bool { return other.Topic != all[0].Topic }) {
		topic = all[0].Topic
	}
	return p.client.tracer.Transact(ctx, op, topic, tx.ID.String())
}

func (c *Client) startBatchSpan(ctx context.Context, deliveries []*Delivery) (context.Context, spans.Span) {
	batch := make([]spans.Delivery, len(deliveries))
	for i, d := range deliveries {
		batch[i] = d.forSpan()
	}
	return c.tracer.ProcessBatch(ctx, batch)
}

// failure is nil unless an attempt has failed.
func (v verdict) failure() error {
	if v.nack == nil {
		return nil
	}
	return errors.New(v.nack.GetReason())
}
