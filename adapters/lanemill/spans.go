package lanemill

import (
	"context"
	"errors"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/internal/spans"
)

// The adapter makes its own spans, and its clients none: each published message
// has a context of its own, and the handover knows a lease by its context.

func forSpan(m *lanemq.Message) spans.Message {
	return spans.Message{Topic: m.Topic, ID: m.ID, Key: m.Key, SubKey: m.SubKey, Metadata: m.Metadata}
}

func deliveryForSpan(d *lanemq.Delivery) spans.Delivery {
	return spans.Delivery{Message: forSpan(&d.Message), Group: d.Group, Partition: d.Partition, Offset: d.Offset, Attempt: d.Attempt}
}

// startSpans gives each of converted the context of its span. Without a tracer it does nothing.
func (p *Publisher) startSpans(messages []*message.Message, converted []lanemq.Message) (started []spans.Span) {
	if p.tracer == nil {
		return nil
	}
	started = make([]spans.Span, len(messages))
	for i, msg := range messages {
		started[i], converted[i].Metadata = p.tracer.Produce(msg.Context(), spans.Send, forSpan(&converted[i]))
	}
	return started
}

// endProcess does not take a message that was given back for one that failed.
func endProcess(span spans.Span, err error) {
	if errors.Is(err, lanemq.ErrNotHandled) {
		err = nil
	}
	span.End(err)
}

var errPanicked = errors.New("the handler did not return")

// inSpan returns handler itself if there is no tracer.
func inSpan(tracer *spans.Tracer, handler lanemq.BatchHandler) lanemq.BatchHandler {
	if tracer == nil {
		return handler
	}
	return func(ctx context.Context, deliveries []*lanemq.Delivery) error {
		batch := make([]spans.Delivery, len(deliveries))
		for i, d := range deliveries {
			batch[i] = deliveryForSpan(d)
		}
		ctx, span := tracer.ProcessBatch(ctx, batch)
		err := errPanicked
		defer func() { endProcess(span, err) }()
		err = handler(ctx, deliveries)
		return err
	}
}
