package broker_test

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/broker"
	"github.com/lanemq/lanemq/internal/testenv"
)

// onEachKind runs a test on one node, and through a proxy on a cluster of two.
func onEachKind(t *testing.T, test func(*testing.T, user)) {
	t.Parallel()
	t.Run("one node", func(t *testing.T) {
		t.Parallel()
		test(t, connect(t, startNode(t, broker.Config{Dir: t.TempDir()}).Addr()))
	})
	t.Run("cluster", func(t *testing.T) {
		t.Parallel()
		store := testenv.Postgres(t)
		first := startNode(t, on(store))
		startNode(t, on(store))
		test(t, connect(t, startNode(t, broker.Config{Proxy: []string{first.Addr()}}).Addr()))
	})
}

func (u user) configure(domain string, settings lanemq.Settings) {
	u.t.Helper()
	require.NoError(u.t, u.Admin().ConfigureDomain(u.t.Context(), domain, settings))
}

func (u user) try(m lanemq.Message) error {
	_, err := u.Publish(u.t.Context(), m)
	return err
}

func (u user) awaitTopic(name string, condition func(lanemq.TopicStatus) bool) (status lanemq.TopicStatus) {
	u.t.Helper()
	for deadline := time.Now().Add(patience); ; time.Sleep(poll) {
		if status = must(u.Admin().Topic(u.t.Context(), name)); condition(status) {
			return status
		}
		require.True(u.t, time.Now().Before(deadline), "%+v", status)
	}
}

// read passes on a group's deliveries.
func (u user) read(cfg lanemq.ConsumerConfig) (<-chan *lanemq.Delivery, *lanemq.Consumer) {
	deliveries := make(chan *lanemq.Delivery, 1000)
	return deliveries, must(u.Consume(u.t.Context(), cfg, func(_ context.Context, d *lanemq.Delivery) error {
		deliveries <- d
		return nil
	}))
}

// drain returns the IDs that a group has yet to confirm.
func (u user) drain(name, group string) (ids []string) {
	deliveries, consumer := u.read(lanemq.ConsumerConfig{Topic: name, Group: group})
	u.awaitTopic(name, func(s lanemq.TopicStatus) bool { return s.Groups[group].Backlog == 0 })
	require.NoError(u.t, consumer.Close())
	return idsOf(take(u.t, deliveries, len(deliveries)))
}

func idsOf(deliveries []*lanemq.Delivery) (ids []string) {
	for _, d := range deliveries {
		ids = append(ids, d.ID)
	}
	return ids
}

func declared(names ...string) (groups []lanemq.DeclaredGroup) {
	for _, name := range names {
		groups = append(groups, lanemq.DeclaredGroup{Name: name})
	}
	return groups
}

func TestFullTopicQuotaRefusesUntilEveryGroupHasDrained(t *testing.T) {
	onEachKind(t, func(t *testing.T, u user) {
		u.configure("default", lanemq.Settings{TopicQuota: lanemq.Quota{Messages: 3, Bytes: 2000}, Groups: declared("a", "b")})
		small, large := lanemq.Message{Topic: topic}, lanemq.Message{Topic: topic, Payload: make([]byte, 1000)}
		u.send(large)
		require.ErrorContains(t, u.try(large), "topic orders would pass its quota of 2000 unconfirmed bytes")
		half := u.prepare(small)
		u.send(small)
		err := u.try(small)
		require.ErrorContains(t, err, "topic orders would pass its quota of 3 unconfirmed messages")
		require.True(t, lanemq.Retryable(err))
		u.send(lanemq.Message{Topic: "neighbour"})

		require.NoError(t, u.Commit(t.Context(), half))
		assert.Len(t, u.drain(topic, "a"), 3)
		require.ErrorIs(t, u.try(small), lanemq.ErrFull)
		assert.Len(t, u.drain(topic, "b"), 3)
		require.ErrorIs(t, u.try(lanemq.Message{Topic: topic, Payload: make([]byte, 2000)}), lanemq.ErrTooLarge)
		u.send(large, small, small)

		require.NoError(t, u.Admin().ConfigureTopic(t.Context(), topic, lanemq.Settings{TopicQuota: lanemq.Quota{Messages: lanemq.NoLimit}}))
		u.send(small)
		assert.ErrorIs(t, u.try(large), lanemq.ErrFull)
	})
}

func TestDomainQuotaIsSharedByItsTopicsOnEveryNode(t *testing.T) {
	onEachKind(t, func(t *testing.T, u user) {
		const first, second = "lane://shop/first", "lane://shop/second"
		u.configure("shop", lanemq.Settings{DomainQuota: lanemq.Quota{Messages: 4}})
		u.create(second, 1)
		u.send(slices.Repeat([]lanemq.Message{{Topic: first}}, 4)...)
		// Until its node has heard, the second takes a message, which must not be what fills it.
		var err error
		for deadline := time.Now().Add(patience); err == nil && time.Now().Before(deadline); u.drain(second, "g") {
			err = u.try(lanemq.Message{Topic: second})
		}
		require.ErrorContains(t, err, "domain shop would pass its quota of 4 unconfirmed messages")
		u.send(lanemq.Message{Topic: "lane://shop~dev/first"})

		u.drain(first, "g")
		require.Eventually(t, func() bool { return u.try(lanemq.Message{Topic: second}) == nil }, patience, poll)
	})
}

func TestExpiredMessagesAreCountedAndFreeTheQuota(t *testing.T) {
	onEachKind(t, func(t *testing.T, u user) {
		settings := lanemq.Settings{Groups: declared("g"), TopicQuota: lanemq.Quota{Messages: 2}}
		u.configure("default", settings)
		u.send(lanemq.Message{Topic: topic, Key: "A"}, lanemq.Message{Topic: topic})
		settings.TTL = 100 * time.Millisecond
		u.configure("default", settings)
		status := u.awaitTopic(topic, func(s lanemq.TopicStatus) bool { return s.Groups["g"].Expired == 2 })
		assert.Zero(t, status.Unconfirmed+status.UnconfirmedBytes+status.Groups["g"].Backlog)

		settings.TTL = 0
		u.configure("default", settings)
		u.send(lanemq.Message{Topic: topic, Key: "A", ID: "fresh"})
		assert.Equal(t, []string{"fresh"}, u.drain(topic, "g"))
	})
}

func TestTiersInheritSettingsAndShareNoMessage(t *testing.T) {
	onEachKind(t, func(t *testing.T, u user) {
		u.configure("shop", lanemq.Settings{TTL: time.Hour, DedupWindow: time.Minute, Groups: declared("billing")})
		u.configure("shop~dev", lanemq.Settings{TTL: lanemq.NoLimit, Groups: declared("debug")})
		dev := must(u.Admin().Domain(t.Context(), "shop~dev")).Effective
		assert.Equal(t, []any{time.Duration(lanemq.NoLimit), time.Minute, declared("billing", "debug")}, []any{dev.TTL, dev.DedupWindow, dev.Groups})

		names := []string{"lane://shop/orders", "lane://shop~dev/orders", "lane://shop~test/orders", "orders"}
		for _, name := range names {
			u.send(lanemq.Message{Topic: name, Key: "k", ID: name, DedupID: "same", Retain: true, Payload: []byte("x")})
		}
		assert.EqualValues(t, 1, must(u.Admin().Topic(t.Context(), names[2])).Groups["billing"].Backlog)
		for _, name := range names {
			assert.Equal(t, []string{name}, u.drain(name, "billing"))
			var retained []*lanemq.Delivery
			require.NoError(t, u.Retained(t.Context(), name, lanemq.Filter{}, func(d *lanemq.Delivery) { retained = append(retained, d) }))
			assert.Equal(t, []string{name}, idsOf(retained))
		}
		assert.Equal(t, []string{"default", "shop", "shop~dev", "shop~test"}, must(u.Admin().Domains(t.Context())))
	})
}

func TestDeclaredGroupKeepsItsFilterAndPolicy(t *testing.T) {
	onEachKind(t, func(t *testing.T, u user) {
		ctx, group := t.Context(), u.Admin().Group(topic, "eu")
		u.send(lanemq.Message{Topic: topic, Key: "eu-1", ID: "before"})
		cfg := lanemq.GroupConfig{Start: lanemq.Latest(), Filter: lanemq.Filter{Expression: "key =="}, FailurePolicy: lanemq.FailurePolicy{MaxAttempts: 3}}
		require.ErrorContains(t, u.Admin().ConfigureDomain(ctx, "default", lanemq.Settings{Groups: []lanemq.DeclaredGroup{{Name: "eu", GroupConfig: cfg}}}), "group eu: the filter")
		cfg.Filter = lanemq.Filter{KeyPattern: "eu-*"}
		u.configure("default", lanemq.Settings{Groups: []lanemq.DeclaredGroup{{Name: "eu", GroupConfig: cfg}}})
		u.send(lanemq.Message{Topic: topic, Key: "us-1", ID: "other"}, lanemq.Message{Topic: topic, Key: "eu-1", ID: "after"})
		assert.Equal(t, []string{"after"}, u.drain(topic, "eu"))

		require.NoError(t, group.Create(ctx, lanemq.GroupConfig{FailurePolicy: lanemq.FailurePolicy{MaxAttempts: 9, OnLimit: lanemq.Dead}}))
		policy := must(u.Admin().Topic(ctx, topic)).Groups["eu"].FailurePolicy
		assert.Equal(t, []any{3, lanemq.Dead}, []any{policy.MaxAttempts, policy.OnLimit})
		require.ErrorContains(t, group.SetFailurePolicy(ctx, lanemq.FailurePolicy{MaxAttempts: 9}), "is declared")
		_, err := group.Delete(ctx)
		require.ErrorContains(t, err, "is declared")
		u.configure("default", lanemq.Settings{})
		must(group.Delete(ctx))
	})
}

func TestModesAndConsistencyRefuseWhatTheyCannotHonour(t *testing.T) {
	onEachKind(t, func(t *testing.T, u user) {
		ctx := t.Context()
		u.configure("closed", lanemq.Settings{AutoCreate: new(false)})
		err := u.try(lanemq.Message{Topic: "lane://closed~dev/typo"})
		require.ErrorIs(t, err, lanemq.ErrNotFound)
		require.ErrorContains(t, err, "makes none on first use")
		u.create("lane://closed/orders", 1)
		u.send(lanemq.Message{Topic: "lane://closed/orders"})

		u.configure("one", lanemq.Settings{Mode: lanemq.Priority})
		require.NoError(t, u.Admin().Group("lane://one/orders", "a").Create(ctx, lanemq.GroupConfig{}))
		require.ErrorContains(t, u.Admin().Group("lane://one/orders", "b").Create(ctx, lanemq.GroupConfig{}), "allows one group, and has a")

		u.configure("live", lanemq.Settings{Mode: lanemq.Broadcast})
		u.configure("quick", lanemq.Settings{Consistency: lanemq.Eventual})
		relay := must(u.NewProducer(lanemq.ProducerConfig{NeedsStrong: true}))
		for domain, cause := range map[string]string{"live": "broadcast mode", "quick": "eventual"} {
			m := lanemq.Message{Topic: fmt.Sprintf("lane://%s/orders", domain), ID: "plain"}
			u.send(m)
			require.ErrorContains(t, u.Prepare(ctx, must(u.NewTransaction(ctx, m))), cause)
			_, err := relay.Publish(ctx, m)
			require.ErrorContains(t, err, cause)
		}
		assert.Equal(t, []string{"plain"}, u.drain("lane://quick/orders", "g"))
		require.ErrorContains(t, u.Admin().Group("lane://live/orders", "g").Create(ctx, lanemq.GroupConfig{}), "has no groups")
		require.ErrorIs(t, u.try(lanemq.Message{Topic: "lane://live/orders", Delay: time.Second}), lanemq.ErrInvalid)

		heard, _ := u.listen(lanemq.SubscriptionConfig{Topic: "lane://live/orders"})
		u.send(lanemq.Message{Topic: "lane://live/orders", ID: "live"})
		assert.Equal(t, []string{"live"}, idsOf(take(t, heard, 1)))
		status := must(u.Admin().Topic(ctx, "lane://live/orders"))
		assert.Zero(t, status.Stored+status.JournalBytes)
	})
}

func TestTransientTopicKeepsNothingForAFirstGroup(t *testing.T) {
	onEachKind(t, func(t *testing.T, u user) {
		u.configure("default", lanemq.Settings{Transient: new(true), TopicQuota: lanemq.Quota{Messages: 1}, Retention: 100 * time.Millisecond})
		for range 3 {
			u.send(lanemq.Message{Topic: topic})
		}
		u.awaitTopic(topic, func(s lanemq.TopicStatus) bool { return s.JournalBytes == 0 })
		u.configure("default", lanemq.Settings{TopicQuota: lanemq.Quota{Messages: 1}})
		u.send(lanemq.Message{Topic: topic})
		assert.ErrorIs(t, u.try(lanemq.Message{Topic: topic}), lanemq.ErrFull)
	})
}
