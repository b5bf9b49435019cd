package broker_test

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/broker"
	"github.com/lanemq/lanemq/internal/brokertest"
	"github.com/lanemq/lanemq/internal/testenv/proxy"
)

func (u user) listen(cfg lanemq.SubscriptionConfig) (<-chan *lanemq.Delivery, *lanemq.Subscription) {
	heard := make(chan *lanemq.Delivery, 1000)
	return heard, must(u.Subscribe(u.t.Context(), cfg, func(_ context.Context, d *lanemq.Delivery) { heard <- d }))
}

// settled makes a topic of two partitions, and waits until they have stopped
// moving, since a broadcast misses what is published during a move.
func (u user) settled(name string) {
	u.create(name, 2)
	require.Eventually(u.t, func() bool {
		nodes, placements := u.cluster().Nodes, u.placements(name)
		return len(nodes) == 1 || placements[0].Node != placements[1].Node
	}, patience, poll)
}

func TestStandbyGoesOnInLaneOrderWhenTheTopConsumerDies(t *testing.T) {
	t.Parallel()
	node := startNode(t, broker.Config{Dir: t.TempDir()})
	u, fault := connect(t, node.Addr()), proxy.Start(t, node.Addr())
	cfg := lanemq.ConsumerConfig{Topic: topic, Group: "g", Priority: -1}
	standby, _ := u.read(cfg)

	// The top consumer handles each key up to 5, and dies with the sixth running.
	cfg.Priority, cfg.Lease = 7, 3*time.Second
	stuck := make(chan string, 100)
	must(brokertest.NewClient(t, lanemq.Config{Addrs: []string{fault.Addr()}, Timeout: time.Second}).Consume(t.Context(), cfg,
		func(ctx context.Context, d *lanemq.Delivery) error {
			if d.ID[1] < '6' {
				return nil
			}
			stuck <- d.ID
			<-ctx.Done()
			return ctx.Err()
		}))
	for n := 1; n <= 9; n++ {
		u.send(lanemq.Message{Topic: topic, Key: "A", ID: fmt.Sprint("A", n)}, lanemq.Message{Topic: topic, Key: "B", ID: fmt.Sprint("B", n)})
	}
	require.ElementsMatch(t, []string{"A6", "B6"}, take(t, stuck, 2))
	u.awaitTopic(topic, func(s lanemq.TopicStatus) bool { return s.Groups["g"].Backlog == 8 })
	require.Empty(t, standby)
	fault.Refuse()

	got := idsOf(take(t, standby, 8))
	slices.SortStableFunc(got, func(a, b string) int { return int(a[0]) - int(b[0]) })
	assert.Equal(t, []string{"A6", "A7", "A8", "A9", "B6", "B7", "B8", "B9"}, got)
}

func TestConsumersOfTheHighestPriorityShareTheGroup(t *testing.T) {
	onEachKind(t, func(t *testing.T, u user) {
		u.settled(topic)
		low, _ := u.read(lanemq.ConsumerConfig{Topic: topic, Group: "g"})
		high, top := u.read(lanemq.ConsumerConfig{Topic: topic, Group: "g", Priority: 1, Lease: time.Minute})
		u.send(in(0, 2, "1"), in(1, 2, "2"))
		assert.ElementsMatch(t, []string{"1", "2"}, idsOf(take(t, high, 2)))
		require.NoError(t, top.Close())
		u.send(in(0, 2, "3"), in(1, 2, "4"))
		assert.ElementsMatch(t, []string{"3", "4"}, idsOf(take(t, low, 2)))
	})
}

func TestStalledSubscriberIsCutOffAndSlowsNobody(t *testing.T) {
	onEachKind(t, func(t *testing.T, u user) {
		u.configure("default", lanemq.Settings{Mode: lanemq.Broadcast})
		blocked := make(chan struct{})
		resume := sync.OnceFunc(func() { close(blocked) })
		defer resume()
		// On the very connection of the others.
		stalled := must(u.Subscribe(t.Context(), lanemq.SubscriptionConfig{Topic: topic}, func(context.Context, *lanemq.Delivery) { <-blocked }))
		heard, _ := u.listen(lanemq.SubscriptionConfig{Topic: topic})

		payload := make([]byte, 1<<20)
		for n := 0; must(u.Admin().Topic(t.Context(), topic)).CutOff == 0; n++ {
			require.Less(t, n, 100, "the broker keeps too much for it")
			u.send(lanemq.Message{Topic: topic, ID: fmt.Sprint(n), Payload: payload})
			require.Equal(t, fmt.Sprint(n), take(t, heard, 1)[0].ID)
		}
		assert.Equal(t, 1, must(u.Admin().Topic(t.Context(), topic)).Subscribers)
		resume()
		take(t, stalled.Done(), 1)
		assert.ErrorIs(t, stalled.Close(), lanemq.ErrTooSlow)
	})
}

func TestBroadcastHasWhatIsDueAndCommittedFromNowOn(t *testing.T) {
	onEachKind(t, func(t *testing.T, u user) {
		u.settled(topic)
		message := func(key, id string) lanemq.Message { return lanemq.Message{Topic: topic, Key: key, ID: id} }
		u.send(message("site/a", "before"))
		heard, subscription := u.listen(lanemq.SubscriptionConfig{Topic: topic, Filter: lanemq.Filter{MQTT: "site/+"}})
		committed, rolledBack := u.prepare(message("site/a", "committed")), u.prepare(message("site/a", "rolled back"))
		u.send(message("site/a", "behind"), message("other", "skipped"), message("site/b", "free"))
		require.Equal(t, []string{"free"}, idsOf(take(t, heard, 1)))
		require.NoError(t, u.Rollback(t.Context(), rolledBack))
		require.NoError(t, u.Commit(t.Context(), committed))
		u.send(lanemq.Message{Topic: topic, Key: "site/a", ID: "due", Delay: time.Millisecond})
		require.Equal(t, []string{"committed", "behind", "due"}, idsOf(take(t, heard, 3)))

		require.NoError(t, subscription.Close())
		status := u.awaitTopic(topic, func(s lanemq.TopicStatus) bool { return s.Subscribers == 0 })
		assert.Empty(t, status.Groups)
		assert.Empty(t, heard)
	})
}

func TestRetainedMessageOutlivesRetentionAndReachesANewGroupOnce(t *testing.T) {
	onEachKind(t, func(t *testing.T, u user) {
		u.configure("default", lanemq.Settings{Transient: new(true), Retention: 100 * time.Millisecond})
		u.settled(topic)
		retained := func(key, id, payload string) lanemq.Message {
			return lanemq.Message{Topic: topic, Key: key, ID: id, Retain: true, Payload: []byte(payload)}
		}
		u.send(lanemq.Message{Topic: topic, Key: "A", Payload: make([]byte, 100_000)})
		for _, m := range []lanemq.Message{retained("A", "old", "1"), retained("A", "kept", "2"), retained("B", "cleared", "1"), retained("B", "clears", "")} {
			u.send(m)
		}
		u.send(lanemq.Message{Topic: topic, Key: "A", ID: "plain"})
		status := u.awaitTopic(topic, func(s lanemq.TopicStatus) bool { return s.JournalBytes < 100_000 })
		assert.EqualValues(t, 1, status.Retained)

		deliveries := make(chan *lanemq.Delivery, 100)
		for range 3 {
			must(u.Consume(t.Context(), lanemq.ConsumerConfig{Topic: topic, Group: "g", Start: lanemq.Latest()},
				func(_ context.Context, d *lanemq.Delivery) error {
					deliveries <- d
					return nil
				}))
		}
		heard, _ := u.listen(lanemq.SubscriptionConfig{Topic: topic})
		without, _ := u.read(lanemq.ConsumerConfig{Topic: topic, Group: "without", Start: lanemq.Latest(), SkipRetained: true})
		u.send(retained("A", "live", "3"))
		for _, c := range []<-chan *lanemq.Delivery{deliveries, heard} {
			got := take(t, c, 2)
			assert.Equal(t, []any{"kept", true, "live", false, true}, []any{got[0].ID, got[0].Retained, got[1].ID, got[1].Retained, got[1].Retain})
		}
		assert.Equal(t, []string{"live"}, idsOf(take(t, without, 1)))
		u.awaitTopic(topic, func(s lanemq.TopicStatus) bool { return s.Groups["g"].Backlog == 0 })
		assert.Empty(t, deliveries)
		assert.ErrorContains(t, u.try(lanemq.Message{Topic: topic, Retain: true}), "has no key")
	})
}

func TestRoutesCopyWhatTheirFiltersSelect(t *testing.T) {
	onEachKind(t, func(t *testing.T, u user) {
		ctx, admin := t.Context(), u.Admin()
		u.create(topic, 2)
		u.send(lanemq.Message{Topic: topic, Key: "eu-1", ID: "before"})
		routes := []lanemq.Route{
			{Name: "archive", From: "audit", To: "lane://cold/all"},
			{Name: "eu", From: topic, To: "eu", Filter: lanemq.Filter{KeyPattern: "eu-*"}},
			{Name: "tap", From: topic, To: "audit"},
		}
		for _, route := range slices.Concat(routes, routes) {
			require.NoError(t, admin.PutRoute(ctx, route))
		}
		assert.Equal(t, routes, must(admin.Routes(ctx)))
		require.ErrorContains(t, admin.PutRoute(ctx, lanemq.Route{Name: "back", From: "lane://cold/all", To: topic}), "cycle: orders to audit to lane://cold/all to orders")
		require.ErrorContains(t, admin.PutRoute(ctx, lanemq.Route{Name: "self", From: topic, To: topic}), "cycle")
		require.ErrorIs(t, admin.PutRoute(ctx, lanemq.Route{Name: "tap", From: topic, To: "other"}), lanemq.ErrExists)
		require.ErrorContains(t, admin.DeleteTopic(ctx, "eu"), "is in route eu")

		sent := lanemq.Message{Topic: topic, Key: "eu-1", SubKey: "7", ID: "eu", Metadata: map[string]string{"a": "b"}, Payload: []byte("x")}
		require.NoError(t, u.Rollback(ctx, u.prepare(sent)))
		u.send(sent, sent, lanemq.Message{Topic: topic, Key: "us-1", ID: "us"}, lanemq.Message{Topic: topic, ID: "keyless"})
		copies, _ := u.read(lanemq.ConsumerConfig{Topic: "eu", Group: "g"})
		sent.Topic = "eu"
		for _, d := range take(t, copies, 2) {
			assert.Equal(t, sent, d.Message)
		}
		archived, _ := u.read(lanemq.ConsumerConfig{Topic: "lane://cold/all", Group: "g"})
		assert.ElementsMatch(t, []string{"eu", "eu", "us", "keyless"}, idsOf(take(t, archived, 4)))

		require.NoError(t, admin.DeleteRoute(ctx, "eu"))
		u.send(lanemq.Message{Topic: topic, Key: "eu-1", ID: "later"})
		assert.Equal(t, []string{"later"}, idsOf(take(t, archived, 1)))
		assert.NotContains(t, must(admin.Topic(ctx, topic)).Groups, "route:eu")
		assert.EqualValues(t, 2, must(admin.Topic(ctx, "eu")).Stored)
	})
}

func TestRoutesMadeAtOnceCloseNoCycle(t *testing.T) {
	onEachKind(t, func(t *testing.T, u user) {
		var putting sync.WaitGroup
		for n := range 4 {
			putting.Go(func() {
				if err := u.Admin().PutRoute(t.Context(), lanemq.Route{Name: fmt.Sprint(n), From: fmt.Sprint(n), To: fmt.Sprint((n + 1) % 4)}); err != nil {
					assert.ErrorContains(t, err, "cycle")
				}
			})
		}
		putting.Wait()
		assert.Len(t, must(u.Admin().Routes(t.Context())), 3)
	})
}

func TestOneOfManySwapsOfARecordWins(t *testing.T) {
	onEachKind(t, func(t *testing.T, u user) {
		u.create(topic, 3)
		records, won := u.Records(topic), make(chan string, 100)
		var swapping sync.WaitGroup
		for n := range 40 {
			swapping.Go(func() {
				record := lanemq.Record{Key: fmt.Sprint("key/", n%8), Value: fmt.Append(nil, n)}
				if _, err := records.Swap(t.Context(), record, 0); err == nil {
					won <- string(record.Value)
				} else {
					assert.ErrorIs(t, err, lanemq.ErrConflict)
				}
			})
		}
		swapping.Wait()
		var stored []string
		for record, err := range records.All(t.Context(), "key/") {
			require.NoError(t, err)
			assert.Equal(t, record, must(records.Get(t.Context(), record.Key)))
			stored = append(stored, string(record.Value))
		}
		assert.Len(t, stored, 8)
		assert.ElementsMatch(t, take(t, won, len(won)), stored)
		assert.Zero(t, must(records.Get(t.Context(), "key")).Version)
	})
}
