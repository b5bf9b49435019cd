package lanemill_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/message/router/middleware"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq/adapters/lanemill"
	"github.com/lanemq/lanemq/broker"
	"github.com/lanemq/lanemq/internal/brokertest"
	"github.com/lanemq/lanemq/internal/sqldb/sqltest"
)

func TestTimeoutMiddlewareDoesNotStopAPublish(t *testing.T) {
	r := newInboxRig(t, sqltest.New(t, sqltest.SQLite))
	poisonQueue, err := middleware.PoisonQueue(openPublisher(t, r.addr, lanemill.PublisherConfig{}), "poison")
	require.NoError(t, err)
	r.route([]string{"bad", "good"}, func(msg *message.Message) ([]*message.Message, error) {
		if msg.UUID == "bad" {
			return nil, errors.New("on purpose")
		}
		return []*message.Message{message.NewMessageWithContext(msg.Context(), "invoice", nil)}, nil
	}, poisonQueue, middleware.Timeout(patience))

	sub := openSubscriber(t, r.addr, lanemill.SubscriberConfig{})
	for topic, want := range map[string]string{"poison": "bad", "invoices": "invoice"} {
		msg := nextFrom(t, subscribeTo(t, sub, topic))
		assert.Equal(t, want, msg.UUID)
		msg.Ack()
	}
	r.awaitConfirms()
}

func TestLostLeaseEndsAPublishUnlessItsContextIsDetached(t *testing.T) {
	b := brokertest.Start(t, broker.Config{})
	pub := openPublisher(t, b.Addr(), lanemill.PublisherConfig{Timeout: patience})
	require.NoError(t, pub.Publish("orders", laneMessage("1", "k", "")))
	sub := openSubscriber(t, b.Addr(), lanemill.SubscriberConfig{Lease: time.Second, Grace: time.Millisecond})
	msg := nextFrom(t, subscribeTo(t, sub, "orders"))
	defer msg.Nack()

	b.Stop()
	spent, cancel := context.WithCancel(msg.Context())
	cancel()
	assert.ErrorIs(t, pub.Publish("invoices", message.NewMessageWithContext(spent, "2", nil)), context.Canceled)
	assert.Error(t, msg.Context().Err(), "the publish gave up before the lease was lost")

	b.Restart()
	detached, cancel := context.WithTimeout(context.WithoutCancel(msg.Context()), patience)
	defer cancel()
	assert.NoError(t, pub.Publish("invoices", message.NewMessageWithContext(detached, "3", nil)))
}
