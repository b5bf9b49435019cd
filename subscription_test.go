package lanemq_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq"
)

func (r *recorder) subscribe(t *testing.T, client *lanemq.Client, cfg lanemq.SubscriptionConfig) *lanemq.Subscription {
	t.Helper()
	subscription, err := client.Subscribe(t.Context(), cfg, func(ctx context.Context, d *lanemq.Delivery) { _ = r.handle(ctx, d) })
	require.NoError(t, err)
	return subscription
}

func retainedIn(topic, key, payload string) lanemq.Message {
	return lanemq.Message{Topic: topic, Key: key, Retain: true, Payload: []byte(payload)}
}

// The messages are retained ones, which come however long a loaded machine takes to find their topic.
func TestABroadcastFollowsAPattern(t *testing.T) {
	client := startBroker(t).Client()
	publish(t, client, sentTo("orders.old", "missed"))
	var got recorder
	subscription := got.subscribe(t, client, lanemq.SubscriptionConfig{Topic: allOrders})
	publish(t, client, sentTo("refunds", "other"), sentTo("orders.old", "1"), retainedIn("orders.new", "k", "2"))
	got.await(t, 2)
	publish(t, client, sentTo("orders.new", "3"))
	got.await(t, 3)
	require.NoError(t, client.Admin().DeleteTopic(t.Context(), "orders.new"))
	publish(t, client, retainedIn("orders.new", "k", "4"))
	assert.Equal(t, []string{"orders.new 2", "orders.new 3", "orders.new 4", "orders.old 1"}, got.awaitSources(t, 4))
	require.NoError(t, subscription.Close())

	var retained []string
	require.NoError(t, client.Retained(t.Context(), allOrders, lanemq.Filter{}, func(d *lanemq.Delivery) {
		retained = append(retained, d.Topic+" "+string(d.Payload))
	}))
	assert.Equal(t, []string{"orders.new 4"}, retained)
}

func TestABroadcastGetsALaterTopicsFirstMessageOnce(t *testing.T) {
	b := startBroker(t)
	direct := b.Client()
	client, link := through(t, b, patience)
	var got recorder
	got.subscribe(t, client, lanemq.SubscriptionConfig{Topic: allOrders})
	// The broker keeps a topic's start for 5 s. If this machine misses that, another topic will do.
	var name string
	for try := 0; len(got.all()) == 0; try++ {
		require.Less(t, try, 10)
		name = fmt.Sprint("orders.", try)
		link.Refuse()
		publish(t, direct, sentTo(name, "first"))
		link.Restore()
		for began := time.Now(); len(got.all()) == 0 && time.Since(began) < 10*time.Second; {
			time.Sleep(poll)
		}
	}
	link.Refuse()
	publish(t, direct, retainedIn(name, "k", "away"))
	link.Restore()
	assert.Equal(t, []string{"first", "away"}, got.await(t, 2))
}

func TestAReconnectBringsOnlyTheRetainedMessagesThatWereMissed(t *testing.T) {
	b := startBroker(t)
	direct := b.Client()
	client, link := through(t, b, patience)
	publish(t, direct, retainedIn(topic, "z", "before1"), retainedIn(topic, "a", "before2"))
	var got recorder
	got.subscribe(t, client, lanemq.SubscriptionConfig{Topic: topic})
	publish(t, direct, retainedIn(topic, "b", "live"))
	got.await(t, 3)

	link.Refuse()
	publish(t, direct, sentTo(topic, "missed"), retainedIn(topic, "a", "away"))
	link.Restore()
	got.await(t, 4)
	publish(t, direct, sentTo(topic, "last"))
	assert.Equal(t, []string{"before1", "before2", "live", "away", "last"}, got.await(t, 5))
	assert.True(t, got.all()[3].Retained)
}

func TestAReconnectBringsARetainedHalfThatOthersOvertook(t *testing.T) {
	b := startBroker(t)
	direct := b.Client()
	client, link := through(t, b, patience)
	const many = 1000 // more than a subscription remembers one by one
	var earlier []lanemq.Message
	for i := range many {
		earlier = append(earlier, retainedIn(topic, fmt.Sprint(i), "earlier"))
	}
	publish(t, direct, earlier...)
	var got recorder
	got.subscribe(t, client, lanemq.SubscriptionConfig{Topic: topic})
	producer := newProducer(t, direct, lanemq.ProducerConfig{Group: "shop"})
	half, err := producer.NewTransaction(t.Context(), retainedIn(topic, "a", "half"))
	require.NoError(t, err)
	require.NoError(t, producer.Prepare(t.Context(), half))
	publish(t, direct, retainedIn(topic, "b", "overtakes"))
	got.await(t, many+1)

	link.Refuse()
	require.NoError(t, producer.Commit(t.Context(), half))
	link.Restore()
	got.await(t, many+2)
	publish(t, direct, sentTo(topic, "last"))
	assert.Equal(t, []string{"overtakes", "half", "last"}, got.await(t, many+3)[many:])
}
