package broker_test

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/broker"
	"github.com/lanemq/lanemq/internal/link"
	"github.com/lanemq/lanemq/internal/testenv"
	"github.com/lanemq/lanemq/internal/wire"
)

func TestGroupCommandsWorkThroughAProxy(t *testing.T) {
	t.Parallel()
	store := testenv.Postgres(t)
	first := startNode(t, on(store))
	startNode(t, on(store))
	u := connect(t, startNode(t, broker.Config{Proxy: []string{first.Addr()}}).Addr())
	u.create(topic, 2)
	u.awaitShares(1, 1)
	ctx, group, all := t.Context(), u.group(), lanemq.Selection{All: true}
	left, right := in(0, 2, "left"), in(1, 2, "right")

	require.NoError(t, group.Create(ctx, lanemq.GroupConfig{}))
	require.NoError(t, group.SetFailurePolicy(ctx, lanemq.FailurePolicy{MaxAttempts: 1}))
	require.NoError(t, group.Pause(ctx))
	require.NoError(t, group.PauseKey(ctx, left.Key))
	u.send(left, right)
	var mended atomic.Bool
	ids, consumer := u.subscribe(func(context.Context, *lanemq.Delivery) error {
		if mended.Load() {
			return nil
		}
		return assert.AnError
	})
	awaitHeld := func(n uint64) { u.awaitGroup("the holds", func(g lanemq.GroupStatus) bool { return g.Held == n }) }
	require.NoError(t, group.Resume(ctx))
	awaitHeld(1)
	blocked := must(group.Lanes(ctx, lanemq.LanesQuery{})).Blocked
	require.Len(t, blocked, 2)
	assert.Equal(t, []any{right.Key, lanemq.BlockedHeld, left.Key, lanemq.BlockedPaused},
		[]any{blocked[0].Key, blocked[0].Reason, blocked[1].Key, blocked[1].Reason})
	require.NoError(t, group.ResumeKey(ctx, left.Key))
	awaitHeld(2)
	require.Equal(t, 2, must(group.Retry(ctx, all)))
	awaitHeld(2)
	require.Equal(t, 2, must(group.Skip(ctx, all)))
	dead := u.dead()
	require.Len(t, dead, 2)
	assert.Equal(t, []any{"left", 2, "right", 2}, []any{dead[0].ID, dead[0].Attempts, dead[1].ID, dead[1].Attempts})

	mended.Store(true)
	require.Equal(t, 1, must(group.Drop(ctx, lanemq.Selection{At: []lanemq.Location{dead[0].Location}})))
	require.Equal(t, 1, must(group.Redrive(ctx, all)))
	require.Equal(t, []string{"right"}, take(t, ids, 1))
	u.awaitDrained()
	must(group.Seek(ctx, lanemq.Earliest()))
	require.ElementsMatch(t, []string{"left", "right"}, take(t, ids, 2))
	must(group.Delete(ctx))
	take(t, consumer.Done(), 1)
	require.ErrorIs(t, consumer.Close(), lanemq.ErrNotFound)
	require.ErrorIs(t, group.Pause(ctx), lanemq.ErrNotFound)
}

func TestANodeForwardsGroupCommandsForAnothersPartition(t *testing.T) {
	t.Parallel()
	store := testenv.Postgres(t)
	owner := startNode(t, on(store))
	u := connect(t, owner.Addr())
	u.send(keyed("A", "poison"))
	conn := must(link.Transport{}.Dial(startNode(t, on(store)).Addr(), new(wire.Codec)))
	defer conn.Close()
	ctx, admin, partition := t.Context(), wire.NewAdminServiceClient(conn), &wire.Partition{Topic: topic}
	manage := func(request *wire.ManageGroupRequest) (uint64, error) {
		request.Partition, request.Group = partition, "g"
		response, err := admin.ManageGroup(ctx, request)
		return response.GetMessages(), err
	}
	resolve := func(action wire.Resolve_Action) (uint64, error) {
		return manage(&wire.ManageGroupRequest{Command: &wire.ManageGroupRequest_Resolve{Resolve: &wire.Resolve{Action: action}}})
	}

	_, err := resolve(wire.Resolve_ACTION_SKIP)
	require.ErrorContains(t, err, `has no group "g"`)
	must(manage(&wire.ManageGroupRequest{Command: &wire.ManageGroupRequest_Create{
		Create: &wire.GroupConfig{FailurePolicy: &wire.FailurePolicy{MaxAttempts: 1}},
	}}))
	u.subscribe(func(context.Context, *lanemq.Delivery) error { return assert.AnError })
	u.awaitGroup("the hold", func(g lanemq.GroupStatus) bool { return g.Held == 1 })
	blocked := must(admin.DescribeLanes(ctx, &wire.DescribeLanesRequest{Partition: partition, Group: "g", Limit: 1})).GetBlocked()
	require.Len(t, blocked, 1)
	assert.Equal(t, wire.BlockedLane_REASON_HELD, blocked[0].GetReason())
	_, err = resolve(99)
	require.ErrorContains(t, err, "no action")
	require.EqualValues(t, 1, must(resolve(wire.Resolve_ACTION_SKIP)))
	require.Len(t, must(admin.ListDead(ctx, &wire.ListDeadRequest{Partition: partition, Group: "g"})).GetMessages(), 1)
	require.EqualValues(t, 1, must(manage(&wire.ManageGroupRequest{Command: &wire.ManageGroupRequest_Delete{}})))
	assert.Empty(t, u.status().Groups)
	assert.Equal(t, owner.Addr(), (&shaky{user: u}).primaryAddr())
}

func TestACommandOnManyMessagesTakesEachOnceAndKeepsTheirOrder(t *testing.T) {
	t.Parallel()
	u := connect(t, startNode(t, broker.Config{Dir: t.TempDir()}).Addr())
	const count = 5000 // more than one step
	var messages []lanemq.Message
	var want []string
	for n := range count {
		messages, want = append(messages, keyed("", fmt.Sprint(n))), append(want, fmt.Sprint(n))
	}
	u.send(messages...)
	cfg := lanemq.ConsumerConfig{Topic: topic, Group: "g", Concurrency: 256, Lease: time.Minute}
	all := lanemq.Selection{All: true}
	for _, command := range []func(context.Context, lanemq.Selection) (int, error){u.group().Retry, u.group().Skip} {
		failing := must(u.Consume(t.Context(), cfg, func(context.Context, *lanemq.Delivery) error { return lanemq.Permanent(nil) }))
		u.awaitGroup("the holds", func(g lanemq.GroupStatus) bool { return g.Held == count })
		require.NoError(t, failing.Close())
		require.Equal(t, count, must(command(t.Context(), all)))
	}
	require.Equal(t, count, must(u.group().Redrive(t.Context(), all)))

	ids := make(chan string, count)
	cfg.Concurrency = 1
	must(u.ConsumeBatches(t.Context(), cfg, func(_ context.Context, batch []*lanemq.Delivery) error {
		for _, d := range batch {
			ids <- d.ID
		}
		return nil
	}))
	assert.Equal(t, want, take(t, ids, count))
}
