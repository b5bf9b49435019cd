package main

import (
	"context"

	"github.com/lanemq/lanemq"
)

// reader is a consumer or a broadcast subscription.
type reader interface {
	Stop()
	Close() error
	Done() <-chan struct{}
}

// join starts to hand messages to the printer.
func (s *subscription) join(ctx context.Context) (reader, error) {
	g := s.settings
	if s.broadcast {
		return s.client.Subscribe(ctx, lanemq.SubscriptionConfig{Topic: s.topic, Filter: g.Filter, SkipRetained: g.SkipRetained}, s.printBroadcast)
	}
	return s.client.Consume(ctx, lanemq.ConsumerConfig{
		Topic: s.topic, Group: s.group, Concurrency: s.concurrency, Priority: s.priority, Lease: consumeLease, Grace: interruptGrace,
		Start: g.Start, SkipRetained: g.SkipRetained, Filter: g.Filter, Strict: g.Strict,
	}, s.printer.handle)
}

// printBroadcast leaves a blocked write behind once the subscription has ended,
// as a consumer does after its grace. Closing would otherwise wait for ever.
func (s *subscription) printBroadcast(ctx context.Context, delivery *lanemq.Delivery) {
	printed := make(chan struct{})
	go func() {
		defer close(printed)
		_ = s.printer.handle(ctx, delivery) // the printer reports its own end
	}()
	patience, cancel := withGrace(ctx, interruptGrace)
	defer cancel()
	select {
	case <-printed:
	case <-patience.Done():
	}
}
