//go:build unix

package integration

import (
	"context"
	"fmt"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/internal/brokertest"
	"github.com/lanemq/lanemq/internal/testenv"
)

func TestRouteKilledMidwayCopiesEachMessageOnce(t *testing.T) {
	t.Parallel()
	t.Run("one node", func(t *testing.T) {
		t.Parallel()
		s := serve(t)
		killRoute(t, s.client(), func() {
			s.kill()
			s.restart()
		})
	})
	t.Run("cluster", func(t *testing.T) {
		t.Parallel()
		c := serveTrio(t, testenv.Postgres(t))
		client := brokertest.NewClient(t, lanemq.Config{Addrs: []string{c.nodes[0].addr, c.nodes[1].addr}, Timeout: patience})
		killRoute(t, client, func() {
			primary := c.await("the source has a primary", func(l layout) bool { return l.share(nil) == 0 }).primaries[topic][0]
			primary.kill()
			c.awaitTakeover(primary)
			primary.restart()
		})
	})
}

// killRoute has the target's quota stop the route halfway, with a run that is
// partly copied, so that the kill cannot come too late.
func killRoute(t *testing.T, client *lanemq.Client, kill func()) {
	const count, keys, target = 6000, 50, "audit"
	ctx, admin := t.Context(), client.Admin()
	require.NoError(t, admin.CreateTopic(ctx, topic, lanemq.TopicConfig{Partitions: 2}))
	require.NoError(t, admin.CreateTopic(ctx, target, lanemq.TopicConfig{Settings: lanemq.Settings{TopicQuota: lanemq.Quota{Messages: count / 2}}}))
	require.NoError(t, admin.PutRoute(ctx, lanemq.Route{Name: "tap", From: topic, To: target}))
	route := admin.Group(topic, "route:tap")
	require.NoError(t, route.SetFailurePolicy(ctx, lanemq.FailurePolicy{MaxBackoff: 50 * time.Millisecond}))
	require.NoError(t, route.Pause(ctx))
	messages := make([]lanemq.Message, count)
	for n := range messages {
		messages[n] = lanemq.Message{Topic: topic, Key: fmt.Sprint(n % keys), ID: fmt.Sprint(n / keys)}
	}
	producer, err := client.NewProducer(lanemq.ProducerConfig{})
	require.NoError(t, err)
	_, err = producer.Publish(ctx, messages...)
	require.NoError(t, err)
	stored := func() uint64 {
		status, err := admin.Topic(ctx, target)
		require.NoError(t, err)
		return status.Stored
	}

	require.NoError(t, route.Resume(ctx))
	eventually(t, "the route has begun", func() bool { return stored() > 0 })
	kill()
	// A seek stands for the worst that a kill can do: every confirm is lost.
	eventually(t, "the route is halfway", func() bool { return stored() == count/2 })
	_, err = route.Seek(ctx, lanemq.Earliest())
	require.NoError(t, err)
	require.NoError(t, admin.ConfigureTopic(ctx, target, lanemq.Settings{}))
	kill()
	eventually(t, "the route has finished", func() bool { return status(t, client).Groups["route:tap"].Backlog == 0 })
	require.EqualValues(t, count, stored())

	var mu sync.Mutex
	next, handled := map[string]int{}, 0
	_, err = client.Consume(ctx, lanemq.ConsumerConfig{Topic: target, Group: "g", Lease: time.Minute}, func(_ context.Context, d *lanemq.Delivery) error {
		mu.Lock()
		defer mu.Unlock()
		assert.Equal(t, strconv.Itoa(next[d.Key]), d.ID, "key %s", d.Key)
		next[d.Key]++
		handled++
		return nil
	})
	require.NoError(t, err)
	eventually(t, "every copy is handled", func() bool {
		mu.Lock()
		defer mu.Unlock()
		return handled == count
	})
}
