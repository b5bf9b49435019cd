package lanemill_test

import (
	"context"
	"database/sql"
	"errors"
	"testing"

	"github.com/ThreeDotsLabs/watermill/components/cqrs"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/adapters/lanemill"
	"github.com/lanemq/lanemq/broker"
	"github.com/lanemq/lanemq/internal/brokertest"
	"github.com/lanemq/lanemq/internal/sqldb/sqltest"
	"github.com/lanemq/lanemq/txn"
)

var errOnPurpose = errors.New("on purpose")

type orderPlaced struct{ Order string }

func ordersBus(pub message.Publisher) (*cqrs.EventBus, error) {
	return cqrs.NewEventBusWithConfig(pub, cqrs.EventBusConfig{
		GeneratePublishTopic: func(cqrs.GenerateEventPublishTopicParams) (string, error) { return "orders", nil },
		Marshaler:            cqrs.JSONMarshaler{},
	})
}

func sqliteProducer(t *testing.T, client *lanemq.Client) *txn.Producer[*sql.Tx] {
	t.Helper()
	producer, err := txn.NewSQL(t.Context(), client, sqltest.New(t, sqltest.SQLite).SQL, txn.Config{Group: "shop"})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, producer.Close()) })
	return producer
}

func TestOneEventBusServesEveryTransaction(t *testing.T) {
	b := brokertest.Start(t, broker.Config{})
	producer := sqliteProducer(t, b.Client())
	bus, err := ordersBus(lanemill.NewTxnPublisher(lanemill.TxnPublisherConfig{
		Key: func(topic string, _ *message.Message) (string, string, error) { return "uk", topic, nil },
	}))
	require.NoError(t, err)
	place := func(order string, result error) error {
		return txn.Run(t.Context(), producer, func(ctx context.Context, _ *sql.Tx, _ *txn.Messages) error {
			return errors.Join(bus.Publish(ctx, orderPlaced{order}), result)
		})
	}
	require.NoError(t, place("1", nil))
	require.ErrorIs(t, place("2", errOnPurpose), txn.ErrRolledBack)
	require.ErrorContains(t, bus.Publish(t.Context(), orderPlaced{"3"}), "has no transaction")
	require.NoError(t, place("4", nil))

	messages := subscribeTo(t, openSubscriber(t, b.Addr(), lanemill.SubscriberConfig{}), "orders")
	for _, want := range []string{`{"Order":"1"}`, `{"Order":"4"}`} {
		got := nextFrom(t, messages)
		assert.JSONEq(t, want, string(got.Payload))
		assert.Equal(t, []string{"uk", "orders"}, []string{deliveryOf(t, got).Key, deliveryOf(t, got).SubKey})
		got.Ack()
	}
}

func TestFailedPublishRollsBackEvenIfIgnored(t *testing.T) {
	b := brokertest.Start(t, broker.Config{})
	producer := sqliteProducer(t, b.Client())
	pub := lanemill.NewTxnPublisher(lanemill.TxnPublisherConfig{
		Key: func(string, *message.Message) (string, string, error) { return "", "", errOnPurpose },
	})
	publish := func(messages ...*message.Message) error {
		return txn.Run(t.Context(), producer, func(_ context.Context, _ *sql.Tx, out *txn.Messages) error {
			_ = pub.Bind(out).Publish("orders", messages...)
			return nil
		})
	}
	require.ErrorIs(t, publish(laneMessage("lost", "uk", ""), laneMessage("no key", "", "")), errOnPurpose)
	require.ErrorIs(t, publish(laneMessage("lost", "uk", ""), nil), lanemq.ErrInvalid)
	require.NoError(t, publish(laneMessage("sent", "uk", "")))

	got := nextFrom(t, subscribeTo(t, openSubscriber(t, b.Addr(), lanemill.SubscriberConfig{}), "orders"))
	assert.Equal(t, "sent", got.UUID)
	got.Ack()
}
