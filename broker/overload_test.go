package broker_test

import (
	"bytes"
	"context"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/broker"
	"github.com/lanemq/lanemq/internal/brokertest"
	"github.com/lanemq/lanemq/internal/link"
	"github.com/lanemq/lanemq/internal/wire"
)

func TestPublisherAtTenTimesItsRateIsRefusedAndItsNeighbourIsNot(t *testing.T) {
	onEachGuarded(t, func(t *testing.T, g guarded) {
		const rate = 20
		ctx, everywhere := t.Context(), []lanemq.Grant{{Domain: "*", Topics: "*", Publish: true}}
		g.configure("slow", lanemq.Settings{DomainRate: lanemq.Rate{Messages: rate}})
		greedy := g.with(must(g.Admin().CreateUser(ctx, lanemq.User{Name: "greedy", Grants: everywhere, Rate: lanemq.Rate{Messages: rate}})))
		neighbour := g.with(g.token("neighbour", everywhere...))
		for cause, c := range map[string]struct {
			user
			topic string
		}{"user greedy": {greedy, topic}, "domain slow": {neighbour, "lane://slow/orders"}} {
			half := c.prepare(lanemq.Message{Topic: c.topic})
			start, flood := time.Now(), slices.Repeat([]lanemq.Message{{Topic: c.topic}}, 10*rate)
			acks, err := c.Publish(ctx, flood...)
			require.ErrorIs(t, err, lanemq.ErrFull)
			require.ErrorContains(t, err, cause+" is past its rate of 20 messages a second")
			assert.Positive(t, lanemq.RetryDelay(err))
			stored := slices.IndexFunc(acks, func(a lanemq.Ack) bool { return a.Err != nil })
			assert.GreaterOrEqual(t, stored, rate-1)
			assert.LessOrEqual(t, float64(stored), rate*(1+time.Since(start).Seconds()))

			require.NoError(t, c.Commit(ctx, half))
			neighbour.send(slices.Repeat([]lanemq.Message{{Topic: topic}}, 10*rate)...)
			require.Eventually(t, func() bool { return c.try(flood[0]) == nil }, patience, poll)
		}
	})
}

func TestBreakerFailsPublishesUnsent(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, broker.Config{})
	u, m := connect(t, b.Addr()), lanemq.Message{Topic: topic, Payload: make([]byte, 1000)}
	quick := must(u.NewProducer(lanemq.ProducerConfig{BreakAfter: time.Millisecond}))
	must(quick.Publish(t.Context(), m))

	// One message puts the rate a quarter of an hour in debt.
	u.configure("default", lanemq.Settings{DomainRate: lanemq.Rate{Bytes: 1}})
	u.send(m)
	require.ErrorIs(t, u.try(m), lanemq.ErrFull)
	b.Stop()
	assert.ErrorContains(t, u.try(m), "past its rate")

	require.Eventually(t, func() bool {
		ctx, cancel := context.WithTimeout(t.Context(), poll)
		defer cancel()
		_, err := quick.Publish(ctx, m)
		return lanemq.Retryable(err) && strings.Contains(err.Error(), "without a connection")
	}, patience, poll)
	b.Restart()
	u.configure("default", lanemq.Settings{})
	require.Eventually(t, func() bool { return user{u.Client, quick, t}.try(m) == nil }, patience, poll)
}

func TestDomainIsHeldToItsLimits(t *testing.T) {
	onEachKind(t, func(t *testing.T, u user) {
		ctx, m := t.Context(), lanemq.Message{Topic: "lane://small/a"}
		u.configure("small", lanemq.Settings{MaxTopics: 1, MaxGroups: 1, MaxUndecided: 1})
		u.prepare(m)
		assert.ErrorContains(t, u.Prepare(ctx, must(u.NewTransaction(ctx, m))), "limit of 1 undecided messages")
		assert.ErrorContains(t, u.try(lanemq.Message{Topic: "lane://small/b"}), "domain small has its limit of 1 topics")
		require.NoError(t, u.Admin().Group(m.Topic, "a").Create(ctx, lanemq.GroupConfig{}))
		assert.ErrorContains(t, u.Admin().Group(m.Topic, "b").Create(ctx, lanemq.GroupConfig{}), "limit of 1 groups")
		u.send(m, lanemq.Message{Topic: "lane://other/a"}, lanemq.Message{Topic: "lane://other/b"})
	})
}

func TestConnectionPastTheLimitIsToldSo(t *testing.T) {
	t.Parallel()
	addr := startNode(t, broker.Config{Dir: t.TempDir(), MaxConnections: 1}).Addr()
	first := connect(t, addr)
	first.send(lanemq.Message{Topic: topic})
	second := must(link.Transport{}.Dial(addr, new(wire.Codec)))
	defer second.Close()
	list := func() error {
		_, err := wire.NewAdminServiceClient(second).ListTopics(t.Context(), &wire.ListTopicsRequest{})
		return err
	}
	require.ErrorContains(t, list(), "limit of 1 connections")
	first.send(lanemq.Message{Topic: topic})
	require.NoError(t, first.Client.Close())
	require.Eventually(t, func() bool { return list() == nil }, patience, poll)
}

func TestNearlyFullDiskRefusesOnlyPublishes(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	node := startNode(t, broker.Config{Dir: dir})
	u := connect(t, node.Addr())
	half := u.prepare(lanemq.Message{Topic: topic, ID: "half"})
	require.NoError(t, node.Close())

	u = connect(t, startNode(t, broker.Config{Dir: dir, MinFreeBytes: math.MaxInt64}).Addr())
	require.ErrorContains(t, u.try(lanemq.Message{Topic: topic}), "the node's disk has")
	require.NoError(t, u.Commit(t.Context(), half))
	assert.Equal(t, []string{"half"}, u.drain(topic, "g"))
}

func TestConsumerThatNeverReadsLosesItsLanesToANeighbour(t *testing.T) {
	t.Parallel()
	const count = 40
	addr := startNode(t, broker.Config{Dir: t.TempDir()}).Addr()
	u, id := connect(t, addr), uuid.New()
	for n := range count {
		u.send(lanemq.Message{Topic: topic, Key: fmt.Sprint(n), Payload: make([]byte, 1<<20)})
	}
	conn := must(link.Transport{}.Dial(addr, new(wire.Codec)))
	defer conn.Close()
	deaf := must(wire.NewBrokerServiceClient(conn).Consume(t.Context()))
	must(link.RoundTrip(deaf, &wire.ConsumeRequest{
		Sequence: 1, Window: count, RunLength: 1, CreditBytes: 1 << 30,
		Attach: &wire.Attach{Partition: &wire.Partition{Topic: topic}, Group: "g", Consumer: id[:], Generation: 1, LeaseMs: 3000},
	}))
	assert.Len(t, u.drain(topic, "g"), count)

	var err error
	for n := 0; err == nil; n++ {
		require.Less(t, n, count)
		_, err = deaf.Recv()
	}
	assert.ErrorContains(t, err, "lease of 3s has ended")
}

func TestOversizedAndDeeplyNestedInputIsRefused(t *testing.T) {
	t.Parallel()
	addr := startNode(t, broker.Config{Dir: t.TempDir()}).Addr()
	u, id := connect(t, addr), uuid.New()
	deep := strings.Repeat("(", 2000) + "true" + strings.Repeat(")", 2000)
	assert.ErrorContains(t, u.Admin().Group(topic, "g").Create(t.Context(), lanemq.GroupConfig{Filter: lanemq.Filter{Expression: deep}}), "recursion limit")

	conn := must(link.Transport{}.Dial(addr, new(wire.Codec)))
	defer conn.Close()
	stream := must(wire.NewBrokerServiceClient(conn).Produce(t.Context()))
	must(link.RoundTrip(stream, &wire.ProduceRequest{Open: &wire.Open{Partition: &wire.Partition{Topic: topic}, Producer: id[:]}}))
	nested := bytes.Repeat(protowire.AppendTag(nil, 15, protowire.StartGroupType), 4<<20)
	response := must(link.RoundTrip(stream, &wire.ProduceRequest{Sequence: 1, Messages: [][]byte{nested}}))
	assert.Equal(t, wire.Code_CODE_INVALID, response.GetRefusedMessages()[0].GetError().GetCode())
	_, err := link.RoundTrip(stream, &wire.ProduceRequest{Sequence: 2, Messages: [][]byte{make([]byte, wire.MaxFrameBytes)}})
	assert.ErrorContains(t, err, "larger than max")
	u.send(lanemq.Message{Topic: topic})
}

func TestNeitherStrangersNorOneUserTakeEveryConnection(t *testing.T) {
	t.Parallel()
	const limit = 4
	direct, proxied := startGuarded(t, broker.Config{MaxConnections: limit}), startGuarded(t, broker.Config{})
	proxied.addr = startNode(t, broker.Config{Proxy: []string{proxied.addr}, MaxConnections: limit}).Addr()
	for _, g := range []guarded{direct, proxied} {
		ctx, cancel := context.WithTimeout(t.Context(), patience)
		defer cancel()
		connectAs := func(token string) error {
			conn := must(link.Transport{}.Dial(g.addr, new(wire.Codec)))
			t.Cleanup(func() { assert.NoError(t, conn.Close()) })
			_, err := wire.NewAdminServiceClient(conn).ListTopics(wire.Credentials{Token: token}.Attach(ctx), &wire.ListTopicsRequest{})
			return err
		}
		greedy, neighbour := g.token("greedy"), g.token("neighbour")
		for range 3 * limit {
			require.ErrorContains(t, connectAs("wrong"), "the token is wrong")
		}
		require.NoError(t, connectAs(greedy))
		require.NoError(t, connectAs(greedy))
		require.ErrorContains(t, connectAs(greedy), "user greedy has its limit of 2 connections")
		require.NoError(t, connectAs(neighbour))
	}
}

func TestRaisedRateHoldsAtOnce(t *testing.T) {
	t.Parallel()
	addr := startNode(t, broker.Config{Dir: t.TempDir()}).Addr()
	u, m := connect(t, addr), lanemq.Message{Topic: topic, Payload: make([]byte, 1000)}
	u.configure("default", lanemq.Settings{DomainRate: lanemq.Rate{Bytes: 1}})
	u.send(m)
	u.configure("default", lanemq.Settings{DomainRate: lanemq.Rate{Bytes: 1 << 20}})
	u.send(m)
}
