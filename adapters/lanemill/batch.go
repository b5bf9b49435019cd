package lanemill

import (
	"context"
	"slices"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/internal/spans"
)

// BatchHandler handles the next few messages of one lane, in order, or some that
// are unordered. Its result and ctx are those of a [lanemq.BatchHandler]: nil
// confirms them all, and [lanemq.Partial] the first few.
//
// It need not Ack. If it nacks a message and returns nil, that one fails, and
// only those before it are confirmed.
type BatchHandler func(ctx context.Context, messages []*message.Message) error

// RunBatches joins the group, and calls handler for up to Concurrency lanes at
// once. It never waits for a batch to fill. Watermill's router and middleware
// take one message at a time, and play no part.
//
// It returns after ctx has ended or Close has been called, and then nil means
// that its confirms are on disk. It also returns if the broker refuses the group.
func (s *Subscriber) RunBatches(ctx context.Context, topic string, handler BatchHandler) error {
	if handler == nil {
		return invalidf("the batch handler is nil")
	}
	if s.cfg.Broadcast {
		return invalidf("batches need a ConsumerGroup, not Broadcast")
	}
	if !s.enter() {
		return lanemq.ErrClosed
	}
	defer s.subscriptions.Done()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(s.open, cancel)()

	handle := inSpan(spans.New(s.cfg.TracerProvider, s.cfg.Propagator), func(ctx context.Context, deliveries []*lanemq.Delivery) error {
		return handler.handle(ctx, deliveries, lanemq.IsPattern(topic))
	})
	consumer, err := s.client.ConsumeBatches(ctx, s.cfg.consumer(topic), handle)
	if err != nil {
		return s.joinError(err)
	}
	select {
	case <-ctx.Done():
	case <-consumer.Done():
	}
	if err = consumer.Close(); err != nil {
		s.noteForClose(err)
	}
	return err
}

func (handler BatchHandler) handle(ctx context.Context, deliveries []*lanemq.Delivery, namesTopic bool) error {
	messages, contexts := make([]*message.Message, len(deliveries)), make([]messageContext, len(deliveries))
	for i, d := range deliveries {
		contexts[i].lease, contexts[i].delivery = ctx, d
		messages[i] = toWatermill(d, namesTopic)
		messages[i].SetContext(&contexts[i])
	}
	defer func() {
		for i := range contexts {
			contexts[i].end()
		}
	}()
	// A copy, since the handler may sort or filter it.
	if err := handler(ctx, slices.Clone(messages)); err != nil {
		return err
	}
	if i := slices.IndexFunc(messages, isNacked); i >= 0 {
		return lanemq.Partial(i, contexts[i].failureOr(errNacked))
	}
	return nil
}
