package lanemill_test

import (
	"context"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/adapters/lanemill"
	"github.com/lanemq/lanemq/broker"
	"github.com/lanemq/lanemq/dedup"
	"github.com/lanemq/lanemq/internal/brokertest"
	"github.com/lanemq/lanemq/internal/sqldb/sqltest"
)

func openBroadcast(t *testing.T, addr string, cfg lanemill.SubscriberConfig) *lanemill.Subscriber {
	t.Helper()
	cfg.Addrs, cfg.Broadcast = []string{addr}, true
	sub, err := lanemill.NewSubscriber(cfg, nil)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, sub.Close()) })
	return sub
}

func retainedMessage(id, key string) *message.Message {
	msg := laneMessage(id, key, "")
	msg.Metadata.Set(lanemill.MetadataRetain, "true")
	return msg
}

func awaitTopic(t *testing.T, client *lanemq.Client, topic, what string, is func(lanemq.TopicStatus) bool) {
	t.Helper()
	sqltest.Until(t, what, func() bool {
		status, err := client.Admin().Topic(t.Context(), topic)
		require.NoError(t, err)
		return is(status)
	})
}

func TestAStandbyGoesOnWhenTheTopSubscriberLeaves(t *testing.T) {
	b := brokertest.Start(t, broker.Config{})
	pub := openPublisher(t, b.Addr(), lanemill.PublisherConfig{})
	standby := subscribeTo(t, openSubscriber(t, b.Addr(), lanemill.SubscriberConfig{}), "orders")
	top := openSubscriber(t, b.Addr(), lanemill.SubscriberConfig{Priority: 1, Concurrency: 1})
	messages := subscribeTo(t, top, "orders")
	require.NoError(t, pub.Publish("orders", laneMessage("1", "a", ""), laneMessage("2", "b", ""), laneMessage("3", "c", "")))
	for range 3 {
		nextFrom(t, messages).Ack()
	}
	assert.Empty(t, standby)
	require.NoError(t, top.Close())
	require.NoError(t, pub.Publish("orders", laneMessage("4", "a", "")))
	expectPayloads(t, standby, "4")
}

func TestEachBroadcastGetsWhatIsPublishedFromNowOnOnce(t *testing.T) {
	b := brokertest.Start(t, broker.Config{})
	pub, sub := openPublisher(t, b.Addr(), lanemill.PublisherConfig{}), openBroadcast(t, b.Addr(), lanemill.SubscriberConfig{})
	require.NoError(t, sub.SubscribeInitialize("orders"))
	require.NoError(t, pub.Publish("orders", laneMessage("before", "", "")))
	acking, nacking := subscribeTo(t, sub, "orders"), subscribeTo(t, sub, "orders")
	require.NoError(t, pub.Publish("orders", laneMessage("1", "", ""), laneMessage("2", "", ""), laneMessage("unread", "", "")))
	expectPayloads(t, acking, "1", "2")
	nextFrom(t, nacking).Nack()
	expectPayloads(t, nacking, "2")
	awaitTopic(t, b.Client(), "orders", "two subscribers and no group", func(s lanemq.TopicStatus) bool { return s.Subscribers == 2 && len(s.Groups) == 0 })

	require.NoError(t, sub.Close())
	requireClosedNow(t, acking)
	requireClosedNow(t, nacking)
}

func TestABroadcastsRunningHandlerGetsTheGracePeriod(t *testing.T) {
	b := brokertest.Start(t, broker.Config{})
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	messages, err := openBroadcast(t, b.Addr(), lanemill.SubscriberConfig{Grace: time.Hour}).Subscribe(ctx, "orders")
	require.NoError(t, err)
	require.NoError(t, openPublisher(t, b.Addr(), lanemill.PublisherConfig{}).Publish("orders", laneMessage("1", "", "")))
	running := nextFrom(t, messages)
	stop()
	awaitTopic(t, b.Client(), "orders", "no subscriber", func(s lanemq.TopicStatus) bool { return s.Subscribers == 0 })
	assert.NoError(t, running.Context().Err())
	running.Ack()
	assert.Nil(t, nextFrom(t, messages))
}

func TestABroadcastRefusesWhatIsForAGroup(t *testing.T) {
	for field, cfg := range map[string]lanemill.SubscriberConfig{
		"ConsumerGroup": {ConsumerGroup: "g"}, "Priority": {Priority: 1}, "Concurrency": {Concurrency: 2}, "MaxAttempts": {MaxAttempts: 3},
	} {
		cfg.Broadcast = true
		_, err := lanemill.NewSubscriber(cfg, nil)
		assert.ErrorIs(t, err, lanemq.ErrInvalid)
		assert.ErrorContains(t, err, field)
	}
	sub := openBroadcast(t, brokertest.Start(t, broker.Config{}).Addr(), lanemill.SubscriberConfig{})
	err := sub.RunBatches(t.Context(), "orders", func(context.Context, []*message.Message) error { return nil })
	assert.ErrorContains(t, err, "ConsumerGroup")
}

func TestARetainedMessageIsFlaggedAndNotRetainedAgain(t *testing.T) {
	b := brokertest.Start(t, broker.Config{})
	pub := openPublisher(t, b.Addr(), lanemill.PublisherConfig{})
	require.NoError(t, pub.Publish("prices", retainedMessage("old", "gbp"), retainedMessage("current", "gbp")))
	latest := lanemill.SubscriberConfig{Start: lanemq.Latest()}
	for _, sub := range []message.Subscriber{openBroadcast(t, b.Addr(), latest), openSubscriber(t, b.Addr(), latest)} {
		got := nextFrom(t, subscribeTo(t, sub, "prices"))
		assert.Equal(t, "current", got.UUID)
		assert.True(t, deliveryOf(t, got).Retained)
		require.NoError(t, pub.Publish("copies", got))
		got.Ack()
	}
	awaitTopic(t, b.Client(), "copies", "copies that are not retained", func(s lanemq.TopicStatus) bool { return s.Stored == 2 && s.Retained == 0 })

	skipping := subscribeTo(t, openBroadcast(t, b.Addr(), lanemill.SubscriberConfig{SkipRetained: true}), "prices")
	require.NoError(t, pub.Publish("prices", retainedMessage("live", "gbp")))
	got := nextFrom(t, skipping)
	assert.Equal(t, "live", got.UUID)
	assert.True(t, deliveryOf(t, got).Retain)
	assert.False(t, deliveryOf(t, got).Retained)
	got.Ack()

	bad := laneMessage("bad", "gbp", "")
	bad.Metadata.Set(lanemill.MetadataRetain, "please")
	err := pub.Publish("prices", bad)
	assert.ErrorIs(t, err, lanemq.ErrInvalid)
	assert.ErrorContains(t, err, lanemill.MetadataRetain)
}

func TestAWatermillSinkPassesRetainOn(t *testing.T) {
	b := brokertest.Start(t, broker.Config{})
	sink, err := lanemill.NewOutboxSink(lanemill.OutboxSinkConfig{Publisher: openPublisher(t, b.Addr(), lanemill.PublisherConfig{})})
	require.NoError(t, err)
	_, err = sink.Publish(t.Context(), lanemq.Message{Topic: "prices", Key: "gbp", Retain: true, Payload: []byte("1")},
		lanemq.Message{Topic: "prices", Key: "eur", Payload: []byte("2")})
	require.NoError(t, err)
	awaitTopic(t, b.Client(), "prices", "one retained of two", func(s lanemq.TopicStatus) bool { return s.Stored == 2 && s.Retained == 1 })
}

func TestAGroupHasItsMQTTFilterAndEndsWhenIdle(t *testing.T) {
	b := brokertest.Start(t, broker.Config{})
	pub := openPublisher(t, b.Addr(), lanemill.PublisherConfig{})
	require.NoError(t, pub.Publish("scans", laneMessage("other", "dock/1/door", ""), laneMessage("wanted", "dock/1/scan", "")))
	sub := openSubscriber(t, b.Addr(), lanemill.SubscriberConfig{Filter: lanemq.Filter{MQTT: "dock/+/scan"}, Concurrency: 1})
	expectPayloads(t, subscribeTo(t, sub, "scans"), "wanted")

	idle := openSubscriber(t, b.Addr(), lanemill.SubscriberConfig{ConsumerGroup: "idle", Limits: &lanemq.GroupLimits{Idle: time.Second}})
	require.NoError(t, idle.SubscribeInitialize("scans"))
	awaitTopic(t, b.Client(), "scans", "the idle group's end", func(s lanemq.TopicStatus) bool { return s.EndedGroups == 1 && len(s.Groups) == 1 })
}

func TestAPatternsMessagesNameTheirTopic(t *testing.T) {
	b := brokertest.Start(t, broker.Config{})
	pub, sub := openPublisher(t, b.Addr(), lanemill.PublisherConfig{}), openSubscriber(t, b.Addr(), lanemill.SubscriberConfig{})
	require.NoError(t, pub.Publish("orders.uk", laneMessage("1", "k", "")))
	require.NoError(t, sub.SubscribeInitialize("orders.*"))
	awaitTopic(t, b.Client(), "orders.uk", "the group", func(s lanemq.TopicStatus) bool { return s.Groups["g"].Backlog == 1 })

	messages := subscribeTo(t, sub, "orders.*")
	first := nextFrom(t, messages)
	require.NoError(t, pub.Publish("orders.fr", laneMessage("2", "k", "")))
	second := nextFrom(t, messages) // The same key in another topic is another lane.
	assert.Equal(t, "orders.uk", first.Metadata.Get(lanemill.MetadataTopic))
	assert.Equal(t, "orders.fr", second.Metadata.Get(lanemill.MetadataTopic))
	assert.Equal(t, "orders.fr", deliveryOf(t, second).Topic)

	require.NoError(t, pub.Publish("copies", first))
	first.Ack()
	second.Ack()
	copied := nextFrom(t, subscribeTo(t, sub, "copies"))
	assert.Equal(t, message.Metadata{lanemill.MetadataKey: "k"}, copied.Metadata)
	copied.Ack()

	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	batches := openSubscriber(t, b.Addr(), lanemill.SubscriberConfig{ConsumerGroup: "batches"})
	named := make(chan string, 1)
	done := make(chan error, 1)
	go func() {
		done <- batches.RunBatches(ctx, "*.fr", func(_ context.Context, messages []*message.Message) error {
			named <- messages[0].Metadata.Get(lanemill.MetadataTopic)
			return nil
		})
	}()
	assert.Equal(t, "orders.fr", nextFrom(t, named))
	awaitTopic(t, b.Client(), "orders.fr", "the batch's confirm", func(s lanemq.TopicStatus) bool { return s.Groups["batches"].Backlog == 0 })
	cancel()
	require.NoError(t, nextFrom(t, done))
}

func TestTheInboxTellsAPatternsTopicsApart(t *testing.T) {
	d := sqltest.New(t, sqltest.SQLite)
	r := newInboxRig(t, d)
	pub, sub := openPublisher(t, r.addr, lanemill.PublisherConfig{}), openSubscriber(t, r.addr, lanemill.SubscriberConfig{})
	for _, topic := range []string{"orders.uk", "orders.fr", "orders.uk"} {
		require.NoError(t, pub.Publish(topic, laneMessage("same ID", "k", "")))
	}
	once := r.middleware(dedup.InboxConfig{}, nil)
	runRouterWith(t, func(router *message.Router) {
		router.AddConsumerHandler("billing", "orders.*", sub, writeEffect).AddMiddleware(once)
	})
	for _, topic := range []string{"orders.uk", "orders.fr"} {
		awaitTopic(t, r.client, topic, "the confirms", func(s lanemq.TopicStatus) bool { return s.Groups["g"].Backlog == 0 })
	}
	assert.Equal(t, 2, d.Int(countEffects))
}
