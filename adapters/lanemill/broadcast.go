package lanemill

import (
	"context"
	"errors"
	"sync"

	"github.com/lanemq/lanemq"
)

// broadcast is a subscription whose messages' contexts outlive Stop, as a
// consumer's do, so that a running handler gets the grace period.
type broadcast struct {
	*lanemq.Subscription
	endLease context.CancelFunc
}

func (s *Subscriber) startBroadcast(ctx context.Context, topic string, h *handover) (feed, error) {
	lease, endLease := context.WithCancel(context.WithoutCancel(ctx))
	var watch sync.Once
	cfg := lanemq.SubscriptionConfig{Topic: topic, Filter: s.cfg.Filter, SkipRetained: s.cfg.SkipRetained}
	subscription, err := s.client.Subscribe(ctx, cfg, func(running context.Context, d *lanemq.Delivery) {
		// Or a message that nobody reads would keep a subscription that has failed from ending.
		watch.Do(func() { h.afterFunc(running, h.stop) })
		if err := h.handle(lease, d); err != nil && !errors.Is(err, lanemq.ErrNotHandled) {
			s.log.Warn("a broadcast message was nacked, and does not come again", "topic", d.Topic, "id", d.ID, "error", err)
		}
	})
	if err != nil {
		endLease()
		return nil, err
	}
	return broadcast{subscription, endLease}, nil
}

func (b broadcast) Close() error {
	defer b.endLease()
	return b.Subscription.Close()
}
