package lanemq

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/lanemq/lanemq/internal/link"
	"github.com/lanemq/lanemq/internal/wire"
)

// SubscriptionConfig configures a [Subscription]. Topic is required.
type SubscriptionConfig struct {
	Topic  string
	Filter Filter
	// SkipRetained leaves out the retained messages, which otherwise come first.
	SkipRetained bool
}

// Subscription is a broadcast: it gets the messages that are published while it
// is connected, at most once and in order for each key, and the broker stores
// nothing for it. One that falls 65,536 messages or 32 MiB behind in a partition
// ends with [ErrTooSlow], and slows nobody.
type Subscription struct {
	client *Client
	cfg    SubscriptionConfig

	calling sync.Mutex
	handler func(context.Context, *Delivery)

	stop context.CancelCauseFunc
	done chan struct{}
	err  error // set before done is closed
}

// Subscribe starts a broadcast, and calls handler for one message at a time. It
// returns once every partition has accepted it, and ctx bounds only that wait.
// The handler's context carries ctx's values, and ends with the subscription.
//
// The subscription rides out lost connections, and misses what is published
// meanwhile, but for retained messages.
func (c *Client) Subscribe(ctx context.Context, cfg SubscriptionConfig, handler func(context.Context, *Delivery)) (_ *Subscription, err error) {
	if handler == nil {
		return nil, invalidf("the handler is nil")
	}
	if cfg.Topic, err = topicName(cfg.Topic); cmp.Or(err, cfg.Filter.check()) != nil {
		return nil, cmp.Or(err, cfg.Filter.check())
	}
	running, stop := context.WithCancelCause(context.WithoutCancel(ctx))
	s := &Subscription{client: c, cfg: cfg, handler: handler, stop: stop, done: make(chan struct{})}
	ctx, cancel := context.WithTimeout(ctx, c.timeout)
	defer cancel()
	topic, err := c.locate(ctx, cfg.Topic, true)
	if err != nil || !c.whileOpen(func() { c.subscriptions[s] = struct{}{} }) {
		stop(nil)
		return nil, cmp.Or(err, ErrClosed)
	}
	accepted := make(chan struct{}, len(topic.GetPartitions()))
	go s.run(running, topic, accepted)
	for range topic.GetPartitions() {
		select {
		case <-accepted:
		case <-s.done:
			return nil, cmp.Or(s.err, ErrClosed)
		case <-ctx.Done():
			return nil, cmp.Or(s.Close(), fmt.Errorf("subscribing to %s: %w (%w)", cfg.Topic, ErrUnavailable, ctx.Err()))
		}
	}
	return s, nil
}

// run owns the subscription's goroutines.
func (s *Subscription) run(ctx context.Context, topic *wire.Topic, accepted chan<- struct{}) {
	var streams sync.WaitGroup
	for index := range topic.GetPartitions() {
		request := &wire.SubscribeRequest{Partition: partitionOf(topic, index), Filter: s.cfg.Filter.toWire(), SkipRetained: s.cfg.SkipRetained}
		streams.Go(func() { s.stop(s.keepListening(ctx, request, sync.OnceFunc(func() { accepted <- struct{}{} }))) })
	}
	streams.Wait()
	if err := context.Cause(ctx); !errors.Is(err, context.Canceled) {
		s.err = err
	}
	s.client.whileOpen(func() { delete(s.client.subscriptions, s) })
	close(s.done)
}

// keepListening holds a stream to one partition until ctx ends or the broker
// refuses it for good, which is the only error.
func (s *Subscription) keepListening(ctx context.Context, request *wire.SubscribeRequest, accepted func()) error {
	for failures := 1; ; failures++ {
		var began uint64
		err := s.client.listen(ctx, request, func(next uint64) {
			failures, began = 1, next
			accepted()
		}, func(d *Delivery) {
			// The next stream must not repeat, as retained, what this one has had.
			if request.RetainedFrom = max(request.GetRetainedFrom(), d.Offset+1); !d.Retained {
				request.RetainedFrom = max(request.GetRetainedFrom(), began)
			}
			s.call(ctx, d)
		})
		if ctx.Err() != nil {
			return nil //nolint:nilerr // it was stopped
		}
		if err = cmp.Or(err, ErrUnavailable); !errors.Is(err, ErrUnavailable) {
			return err
		}
		if failures == 1 {
			s.client.log.Warn("subscription has no stream", "topic", s.cfg.Topic, "partition", request.GetPartition().GetIndex(), "error", err)
		}
		if !link.WaitToRedial(ctx, failures) {
			return nil
		}
	}
}

func (s *Subscription) call(ctx context.Context, d *Delivery) {
	s.calling.Lock()
	defer s.calling.Unlock()
	var panicked error // which has been logged
	defer s.client.recoverAs(&panicked, "handler")
	if ctx.Err() == nil {
		s.handler(ctx, d)
	}
}

// listen reads one stream to its end. accepted hears the partition's next offset.
func (c *Client) listen(ctx context.Context, request *wire.SubscribeRequest, accepted func(uint64), each func(*Delivery)) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	partition := request.GetPartition()
	ctx, conn, err := c.pool.Route(ctx, partition)
	if err != nil {
		return fromRPC(err)
	}
	stream, err := wire.NewBrokerServiceClient(conn).Subscribe(ctx, request)
	if err != nil {
		return fromRPC(err)
	}
	for first := true; ; first = false {
		response, err := stream.Recv()
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return fromRPC(err)
		case len(response.GetOffsets()) != len(response.GetMessages()):
			return invalidf("the broker's offsets do not fit its messages")
		case first:
			accepted(response.GetNextOffset())
		}
		for i, data := range response.GetMessages() {
			m, err := decodeMessage(wire.ShortTopic(partition.GetTopic()), data)
			if err != nil {
				return err
			}
			each(&Delivery{Message: m, Partition: int(partition.GetIndex()), Offset: response.GetOffsets()[i], Attempt: 1, Retained: response.GetRetained()})
		}
	}
}

// Stop ends the subscription and returns at once, so the handler may call it.
func (s *Subscription) Stop() { s.stop(nil) }

// Close stops the subscription and waits for its handler. It returns the reason
// if the broker had ended it.
func (s *Subscription) Close() error {
	s.Stop()
	<-s.done
	return s.err
}

// Done is closed once the subscription has ended.
func (s *Subscription) Done() <-chan struct{} { return s.done }

// Retained calls each with the topic's retained messages that a filter selects.
// After an error it may have had only some.
func (c *Client) Retained(ctx context.Context, topic string, filter Filter, each func(*Delivery)) error {
	name, err := topicName(topic)
	if err = cmp.Or(err, filter.check()); err != nil {
		return err
	}
	found, err := c.locate(ctx, name, false)
	for index := 0; err == nil && index < len(found.GetPartitions()); index++ {
		request := &wire.SubscribeRequest{Partition: partitionOf(found, index), Filter: filter.toWire(), OnlyRetained: true}
		err = c.listen(ctx, request, func(uint64) {}, each)
	}
	return err
}
