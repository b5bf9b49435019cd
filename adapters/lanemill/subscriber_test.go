package lanemill_test

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/adapters/lanemill"
	"github.com/lanemq/lanemq/broker"
	"github.com/lanemq/lanemq/internal/brokertest"
	"github.com/lanemq/lanemq/internal/testenv/proxy"
)

func TestBadSubscriberConfigNamesTheField(t *testing.T) {
	addr := brokertest.Start(t, broker.Config{}).Addr()
	for field, cfg := range map[string]lanemill.SubscriberConfig{
		"ConsumerGroup":  {},
		"Concurrency":    {ConsumerGroup: "g", Concurrency: -1},
		"Grace":          {ConsumerGroup: "g", Grace: -1},
		"HandlerTimeout": {ConsumerGroup: "g", HandlerTimeout: -1},
		"Timeout":        {ConsumerGroup: "g", Timeout: -1},
	} {
		cfg.Addrs = []string{addr}
		_, err := lanemill.NewSubscriber(cfg, nil)
		assert.ErrorIs(t, err, lanemq.ErrInvalid)
		assert.ErrorContains(t, err, field)
	}
	for field, cfg := range map[string]lanemill.SubscriberConfig{
		"group":      {ConsumerGroup: "two words"},
		"OnLimit":    {OnLimit: "drop"},
		"Lease":      {Lease: time.Nanosecond},
		"MinBackoff": {MinBackoff: time.Minute, MaxBackoff: time.Second},
	} {
		_, err := openSubscriber(t, addr, cfg).Subscribe(t.Context(), "orders")
		assert.ErrorIs(t, err, lanemq.ErrInvalid)
		assert.ErrorContains(t, err, field)
	}
}

func TestSubscribeInitializeCreatesTheGroupAndTakesNothing(t *testing.T) {
	b := brokertest.Start(t, broker.Config{})
	require.NoError(t, openPublisher(t, b.Addr(), lanemill.PublisherConfig{}).Publish("orders", laneMessage("1", "uk", "")))
	require.NoError(t, openSubscriber(t, b.Addr(), lanemill.SubscriberConfig{}).SubscribeInitialize("orders"))
	b.Restart()
	assert.Equal(t, lanemq.GroupStatus{Backlog: 1}, groupStatus(t, b.Client()))
}

func TestOtherClientsMetadataCannotSteerARequeue(t *testing.T) {
	b := brokertest.Start(t, broker.Config{})
	producer, err := b.Client().NewProducer(lanemq.ProducerConfig{})
	require.NoError(t, err)
	defer producer.Close()
	_, err = producer.Publish(t.Context(), lanemq.Message{Topic: "orders", Key: "uk", Metadata: map[string]string{
		"lanemq_key": "fr", "lanemq_sub_key": "7", "lanemq_dedup_id": "1", "trace": "t",
	}})
	require.NoError(t, err)

	got := nextFrom(t, subscribeTo(t, openSubscriber(t, b.Addr(), lanemill.SubscriberConfig{}), "orders"))
	assert.Equal(t, message.Metadata{"lanemq_key": "uk", "trace": "t"}, got.Metadata)
	got.Ack()
}

func TestStoppingReturnsUnreadMessagesAndCountsALateAck(t *testing.T) {
	type traceKey struct{}
	for _, way := range []string{"Close", "cancel"} {
		t.Run(way, func(t *testing.T) {
			b := brokertest.Start(t, broker.Config{})
			pub := openPublisher(t, b.Addr(), lanemill.PublisherConfig{})
			sub := openSubscriber(t, b.Addr(), lanemill.SubscriberConfig{Grace: time.Hour})
			ctx, cancel := context.WithCancel(context.WithValue(t.Context(), traceKey{}, "t"))
			defer cancel()
			messages, err := sub.Subscribe(ctx, "orders")
			require.NoError(t, err)
			require.NoError(t, pub.Publish("orders", laneMessage("running", "uk", "")))
			running := nextFrom(t, messages)
			defer running.Nack()
			require.NoError(t, pub.Publish("orders", laneMessage("unread", "fr", "")))
			require.Eventually(t, func() bool { return len(messages) == 1 }, patience, time.Millisecond)

			closed := make(chan error, 1)
			if way == "Close" {
				go func() { closed <- sub.Close() }()
			} else {
				cancel()
				closed <- nil
			}
			other := openSubscriber(t, b.Addr(), lanemill.SubscriberConfig{})
			returned := nextFrom(t, subscribeTo(t, other, "orders"))
			assert.Equal(t, "unread", returned.UUID)
			assert.Equal(t, 1, deliveryOf(t, returned).Attempt)
			returned.Ack()
			require.NoError(t, other.Close())

			assert.NoError(t, running.Context().Err())
			assert.Equal(t, "t", running.Context().Value(traceKey{}))
			assert.True(t, running.Ack())
			assert.Nil(t, nextFrom(t, messages))
			require.NoError(t, nextFrom(t, closed))
			assert.Equal(t, lanemq.GroupStatus{}, groupStatus(t, b.Client()))
		})
	}
}

func TestUnansweredMessageGoesBackAfterTheGracePeriod(t *testing.T) {
	b := brokertest.Start(t, broker.Config{})
	require.NoError(t, openPublisher(t, b.Addr(), lanemill.PublisherConfig{}).Publish("orders", laneMessage("1", "uk", "")))
	sub := openSubscriber(t, b.Addr(), lanemill.SubscriberConfig{Grace: 20 * time.Millisecond})
	messages := subscribeTo(t, sub, "orders")
	forgotten := nextFrom(t, messages)

	var closers sync.WaitGroup
	for range 8 {
		closers.Go(func() {
			assert.NoError(t, sub.Close())
			assert.Error(t, forgotten.Context().Err())
		})
	}
	closers.Wait()
	requireClosedNow(t, messages)
	assert.False(t, forgotten.Ack())

	again := nextFrom(t, subscribeTo(t, openSubscriber(t, b.Addr(), lanemill.SubscriberConfig{}), "orders"))
	assert.Equal(t, "1", again.UUID)
	assert.Equal(t, 1, deliveryOf(t, again).Attempt)
	again.Ack()
}

func TestCloseEndsASubscribeThatWaitsForTheBroker(t *testing.T) {
	down := proxy.Start(t, brokertest.Start(t, broker.Config{}).Addr())
	down.Refuse()
	sub := openSubscriber(t, down.Addr(), lanemill.SubscriberConfig{Timeout: time.Hour})
	subscribed := make(chan error)
	go func() {
		_, err := sub.Subscribe(t.Context(), "orders")
		subscribed <- err
	}()

	// This also gives the first time to start waiting.
	hasty := openSubscriber(t, down.Addr(), lanemill.SubscriberConfig{Timeout: 50 * time.Millisecond})
	_, err := hasty.Subscribe(t.Context(), "orders")
	assert.ErrorIs(t, err, lanemq.ErrUnavailable)

	require.NoError(t, sub.Close())
	assert.ErrorIs(t, nextFrom(t, subscribed), lanemq.ErrClosed)
	_, err = sub.Subscribe(t.Context(), "orders")
	assert.ErrorIs(t, err, lanemq.ErrClosed)
	assert.ErrorIs(t, sub.SubscribeInitialize("orders"), lanemq.ErrClosed)
}
