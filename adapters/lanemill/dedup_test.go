package lanemill_test

import (
	"context"
	"database/sql"
	"fmt"
	"testing"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/components/requeuer"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/message/router/middleware"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/adapters/lanemill"
	"github.com/lanemq/lanemq/broker"
	"github.com/lanemq/lanemq/internal/brokertest"
	"github.com/lanemq/lanemq/txn"
)

func withDedupID(id, key, dedupID string) *message.Message {
	msg := laneMessage(id, key, "")
	msg.Metadata.Set("lanemq_dedup_id", dedupID)
	return msg
}

// requireNext acks the next messages, none of which may show a dedup ID.
func requireNext(t *testing.T, messages <-chan *message.Message, ids ...string) {
	t.Helper()
	for _, id := range ids {
		got := nextFrom(t, messages)
		require.Equal(t, id, got.UUID)
		require.NotContains(t, got.Metadata, lanemill.MetadataDedupID)
		got.Ack()
	}
}

func TestPublisherStoresADedupIDOnce(t *testing.T) {
	for _, key := range []string{"uk", ""} {
		b := brokertest.Start(t, broker.Config{})
		pub := openPublisher(t, b.Addr(), lanemill.PublisherConfig{})
		original := withDedupID("original", key, "1")
		require.NoError(t, pub.Publish("orders", original, withDedupID("copy", key, "1"), withDedupID("other", key, "2")))
		require.NoError(t, pub.Publish("orders", original))
		require.NoError(t, pub.Publish("orders", withDedupID("empty", key, ""), withDedupID("empty", key, ""), laneMessage("original", key, "")))

		messages := subscribeTo(t, openSubscriber(t, b.Addr(), lanemill.SubscriberConfig{}), "orders")
		requireNext(t, messages, "original", "other", "empty", "empty", "original")
	}
}

func TestTxnPublishersDuplicateRollsBack(t *testing.T) {
	b := brokertest.Start(t, broker.Config{})
	producer, pub := sqliteProducer(t, b.Client()), lanemill.NewTxnPublisher(lanemill.TxnPublisherConfig{})
	publish := func(messages ...*message.Message) error {
		return txn.Run(t.Context(), producer, func(_ context.Context, _ *sql.Tx, out *txn.Messages) error {
			return pub.Bind(out).Publish("orders", messages...)
		})
	}
	messages := subscribeTo(t, openSubscriber(t, b.Addr(), lanemill.SubscriberConfig{}), "orders")
	require.NoError(t, publish(withDedupID("original", "uk", "1")))
	requireNext(t, messages, "original")

	err := publish(withDedupID("beside the copy", "uk", "2"), withDedupID("copy", "uk", "1"))
	require.ErrorIs(t, err, txn.ErrRolledBack)
	require.ErrorIs(t, err, lanemq.ErrDuplicate)
	require.NoError(t, openPublisher(t, b.Addr(), lanemill.PublisherConfig{}).Publish("orders", withDedupID("plain copy", "uk", "1")))
	require.NoError(t, publish(withDedupID("last", "uk", "2")))
	requireNext(t, messages, "last")
}

func TestRequeuerInsideTheWindowDeliversEachTime(t *testing.T) {
	b := brokertest.Start(t, broker.Config{})
	pub, sub := openPublisher(t, b.Addr(), lanemill.PublisherConfig{}), openSubscriber(t, b.Addr(), lanemill.SubscriberConfig{})
	require.NoError(t, pub.Publish("orders", withDedupID("order", "uk", "1")))
	poison, err := middleware.PoisonQueue(pub, "poison")
	require.NoError(t, err)

	const rounds = 3
	seen := make(chan string, rounds+1)
	runRouterWith(t, func(router *message.Router) {
		router.AddConsumerHandler("handler", "orders", sub, func(msg *message.Message) error {
			retries := msg.Metadata.Get(requeuer.RetriesKey)
			if seen <- msg.UUID + retries; retries != fmt.Sprint(rounds) {
				return errOnPurpose
			}
			return nil
		}).AddMiddleware(poison)
		_, err := requeuer.NewRequeuer(requeuer.Config{
			Router: router, Subscriber: sub, SubscribeTopic: "poison", Publisher: pub,
			GeneratePublishTopic: func(requeuer.GeneratePublishTopicParams) (string, error) { return "orders", nil },
		}, watermill.NopLogger{})
		require.NoError(t, err)
	})
	for _, want := range []string{"order", "order1", "order2", "order3"} {
		assert.Equal(t, want, nextFrom(t, seen))
	}
}
