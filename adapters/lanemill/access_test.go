package lanemill_test

import (
	"context"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/adapters/lanemill"
	"github.com/lanemq/lanemq/broker"
	"github.com/lanemq/lanemq/internal/brokertest"
)

const rootToken = "the-root-token-of-these-tests"

func startGuarded(t *testing.T) (addr string, admin *lanemq.Admin) {
	addr = brokertest.Start(t, broker.Config{RootToken: rootToken}).Addr()
	return addr, brokertest.NewClient(t, lanemq.Config{Addrs: []string{addr}, Token: rootToken}).Admin()
}

func userOfOrders(publish, consume bool) lanemq.User {
	return lanemq.User{Name: "shop", Grants: []lanemq.Grant{{Domain: "default", Topics: "orders", Publish: publish, Consume: consume}}}
}

func TestARefusedPublishSaysWhyAndTriesNoOtherPartition(t *testing.T) {
	addr, admin := startGuarded(t)
	require.NoError(t, admin.CreateTopic(t.Context(), "orders", lanemq.TopicConfig{Partitions: 8}))
	token, err := admin.CreateUser(t.Context(), userOfOrders(false, true))
	require.NoError(t, err)
	logger := watermill.NewCaptureLogger()
	pub, err := lanemill.NewPublisher(lanemill.PublisherConfig{Addrs: []string{addr}, Token: token, Unordered: true}, logger)
	require.NoError(t, err)
	defer pub.Close()
	publish := func() error { return pub.Publish("orders", message.NewMessage("", nil)) }

	err = publish()
	require.ErrorIs(t, err, lanemq.ErrDenied)
	assert.ErrorContains(t, err, "user shop may not publish to topic orders")
	assert.False(t, lanemq.Retryable(err))
	streams := 0
	for _, lines := range logger.Captured() {
		streams += len(lines)
	}
	assert.Equal(t, 1, streams, "each stream that is refused is logged")

	require.NoError(t, admin.UpdateUser(t.Context(), userOfOrders(true, false)))
	for range 8 {
		require.NoError(t, publish())
	}
	require.NoError(t, admin.DeleteUser(t.Context(), "shop"))
	err = publish()
	require.ErrorIs(t, err, lanemq.ErrUnauthenticated)
	assert.NotErrorIs(t, err, lanemq.ErrUnknownOutcome)
	status, err := admin.Topic(t.Context(), "orders")
	require.NoError(t, err)
	assert.EqualValues(t, 8, status.Stored)
}

func TestARefusedSubscriptionEndsWithTheReasonAndLosesNothing(t *testing.T) {
	deny := func(ctx context.Context, admin *lanemq.Admin) error {
		return admin.UpdateUser(ctx, userOfOrders(true, false))
	}
	revoke := func(ctx context.Context, admin *lanemq.Admin) error { return admin.DeleteUser(ctx, "shop") }
	for name, c := range map[string]struct {
		topic     string
		broadcast bool
		want      error
		lose      func(context.Context, *lanemq.Admin) error
	}{
		"denied":              {"orders", false, lanemq.ErrDenied, deny},
		"revoked":             {"orders", false, lanemq.ErrUnauthenticated, revoke},
		"a revoked pattern":   {"ord*", false, lanemq.ErrUnauthenticated, revoke},
		"a revoked broadcast": {"orders", true, lanemq.ErrUnauthenticated, revoke},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			addr, admin := startGuarded(t)
			require.NoError(t, admin.CreateTopic(t.Context(), "orders", lanemq.TopicConfig{}))
			token, err := admin.CreateUser(t.Context(), userOfOrders(false, true))
			require.NoError(t, err)
			cfg := lanemill.SubscriberConfig{Addrs: []string{addr}, Token: token, Broadcast: true, Grace: 100 * time.Millisecond}
			if !c.broadcast {
				cfg.Broadcast, cfg.ConsumerGroup, cfg.Lease = false, "g", 3*time.Second
			}
			logger := watermill.NewCaptureLogger()
			sub, err := lanemill.NewSubscriber(cfg, logger)
			require.NoError(t, err)
			defer sub.Close()
			messages := subscribeTo(t, sub, c.topic)
			require.NoError(t, openPublisher(t, addr, lanemill.PublisherConfig{Token: rootToken}).Publish("orders", laneMessage("1", "k", "")))
			held := nextFrom(t, messages)

			require.NoError(t, c.lose(t.Context(), admin))
			held.Ack() // too late to count
			// On a slow machine the short lease may have brought the message again.
			for range 100 {
				if nextFrom(t, messages) == nil {
					break
				}
			}
			requireClosedNow(t, messages)
			assert.NotEmpty(t, logger.Captured()[watermill.ErrorLogLevel])
			_, err = sub.Subscribe(t.Context(), c.topic)
			assert.ErrorIs(t, err, c.want)
			assert.ErrorIs(t, sub.Close(), c.want)

			again := nextFrom(t, subscribeTo(t, openSubscriber(t, addr, lanemill.SubscriberConfig{Token: rootToken}), "orders"))
			assert.Equal(t, "1", again.UUID)
			again.Ack()
		})
	}
}

func TestAPatternThatMatchesNothingEndsWithItsToken(t *testing.T) {
	addr, admin := startGuarded(t)
	token, err := admin.CreateUser(t.Context(), userOfOrders(false, true))
	require.NoError(t, err)
	sub, err := lanemill.NewSubscriber(lanemill.SubscriberConfig{Addrs: []string{addr}, Token: token, ConsumerGroup: "g"}, nil)
	require.NoError(t, err)
	defer sub.Close()
	messages := subscribeTo(t, sub, "ord*")
	require.NoError(t, admin.DeleteUser(t.Context(), "shop"))
	require.Nil(t, nextFrom(t, messages), "the channel closes")
	assert.ErrorIs(t, sub.Close(), lanemq.ErrUnauthenticated)
}
