package lanemill_test

import (
	"cmp"
	"context"
	"sync"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/adapters/lanemill"
)

// patience bounds a wait for what should happen at once.
const patience = time.Minute

func openPublisher(t *testing.T, addr string, cfg lanemill.PublisherConfig) *lanemill.Publisher {
	t.Helper()
	cfg.Addrs = []string{addr}
	pub, err := lanemill.NewPublisher(cfg, nil)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, pub.Close()) })
	return pub
}

// openSubscriber defaults to group "g", and to a lease that a loaded machine does not lose.
func openSubscriber(t *testing.T, addr string, cfg lanemill.SubscriberConfig) *lanemill.Subscriber {
	t.Helper()
	cfg.Addrs = []string{addr}
	cfg.ConsumerGroup = cmp.Or(cfg.ConsumerGroup, "g")
	cfg.Lease = cmp.Or(cfg.Lease, time.Minute)
	sub, err := lanemill.NewSubscriber(cfg, nil)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, sub.Close()) })
	return sub
}

func subscribeTo(t *testing.T, sub message.Subscriber, topic string) <-chan *message.Message {
	t.Helper()
	messages, err := sub.Subscribe(context.WithoutCancel(t.Context()), topic)
	require.NoError(t, err)
	return messages
}

// startRouter runs a router with one handler on "orders" until the test ends.
func startRouter(t *testing.T, sub message.Subscriber, handler message.NoPublishHandlerFunc) *message.Router {
	t.Helper()
	return runRouterWith(t, func(router *message.Router) { router.AddConsumerHandler("handler", "orders", sub, handler) })
}

func runRouterWith(t *testing.T, addHandlers func(*message.Router)) *message.Router {
	t.Helper()
	router, err := message.NewRouter(message.RouterConfig{CloseTimeout: patience}, watermill.NopLogger{})
	require.NoError(t, err)
	addHandlers(router)
	var running sync.WaitGroup
	running.Go(func() { assert.NoError(t, router.Run(t.Context())) })
	t.Cleanup(running.Wait)
	nextFrom(t, router.Running())
	return router
}

func laneMessage(id, key, subKey string) *message.Message {
	msg := message.NewMessage(id, []byte(id))
	if key != "" {
		msg.Metadata.Set(lanemill.MetadataKey, key)
	}
	if subKey != "" {
		msg.Metadata.Set(lanemill.MetadataSubKey, subKey)
	}
	return msg
}

func deliveryOf(t *testing.T, msg *message.Message) *lanemq.Delivery {
	t.Helper()
	d, ok := lanemill.DeliveryFromContext(msg.Context())
	require.True(t, ok)
	return d
}

// nextFrom waits for a value, or for the channel to close.
func nextFrom[T any](t *testing.T, c <-chan T) T {
	t.Helper()
	select {
	case value := <-c:
		return value
	case <-time.After(patience):
		require.FailNow(t, "nothing came from the channel")
		panic("unreachable")
	}
}

func requireClosedNow(t *testing.T, messages <-chan *message.Message) {
	t.Helper()
	select {
	case msg, open := <-messages:
		require.False(t, open, "the channel still has %v", msg)
	default:
		require.FailNow(t, "the channel is open")
	}
}

// groupStatus leaves out the policy.
func groupStatus(t *testing.T, client *lanemq.Client) lanemq.GroupStatus {
	t.Helper()
	status, err := client.Admin().Topic(t.Context(), "orders")
	require.NoError(t, err)
	require.Contains(t, status.Groups, "g")
	group := status.Groups["g"]
	group.FailurePolicy = lanemq.FailurePolicy{}
	group.Oldest, group.ReadyLanes, group.Confirmed = 0, 0, 0 // the backlog says what these tests need
	return group
}
