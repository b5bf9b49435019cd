package lanemq_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq"
)

func listHalves(t *testing.T, client *lanemq.Client, query lanemq.HalvesQuery) (all []lanemq.UndecidedHalf) {
	t.Helper()
	for range 100 {
		page, err := client.Admin().Halves(t.Context(), query)
		require.NoError(t, err)
		if all, query.Cursor = append(all, page.Halves...), page.Next; page.Next == "" {
			return all
		}
	}
	require.FailNow(t, "the pages do not end")
	return nil
}

func TestHalvesAreListedOldestFirstAndKeepTheirAge(t *testing.T) {
	b := startImpatientBroker(t)
	client := b.Client()
	require.NoError(t, client.Admin().CreateTopic(t.Context(), topic, lanemq.TopicConfig{Partitions: 3}))
	producer := newProducer(t, client, shop)
	var want []uuid.UUID
	for i := range 9 {
		want = append(want, prepare(t, producer, message(fmt.Sprint(i), 1), message(fmt.Sprint(i), 2)).ID)
	}
	before := listHalves(t, client, lanemq.HalvesQuery{})[0]
	b.Restart()
	for _, limit := range []int{1, 2, 100} {
		var got []uuid.UUID
		for _, h := range listHalves(t, client, lanemq.HalvesQuery{Limit: limit}) {
			got = append(got, h.Transaction)
		}
		require.ElementsMatch(t, want, got)
	}
	all := listHalves(t, client, lanemq.HalvesQuery{Limit: 4})
	for i := 1; i < len(all); i++ {
		require.False(t, all[i].PreparedAt.Before(all[i-1].PreparedAt))
	}
	first := func() lanemq.UndecidedHalf {
		return listHalves(t, client, lanemq.HalvesQuery{Transaction: before.Transaction})[0]
	}
	eventually(t, "doubt", func() bool { return first().InDoubt })
	h := first()
	require.Equal(t, []any{before.PreparedAt, "shop", 2, 1, 0}, []any{h.PreparedAt, h.ProducerGroup, h.Messages, len(h.Lanes), h.Checks})
	require.Positive(t, h.Age)
	require.GreaterOrEqual(t, status(t, client).OldestUndecided, h.Age)
	addChecker(t, client, always(lanemq.VerdictUnknown))
	eventually(t, "check-backs", func() bool { return first().Checks >= 2 })
}

func TestAnOperatorDecidesATransactionWhole(t *testing.T) {
	client := startBroker(t).Client()
	admin, producer, ctx := client.Admin(), newProducer(t, client, shop), t.Context()
	elsewhere := lanemq.Message{Topic: "stock", Key: "A"}
	whole, split := prepare(t, producer, named("whole", "A", ""), elsewhere), prepare(t, producer, named("split", "B", ""), elsewhere)
	counts(t, 2)(admin.CommitHalves(ctx, "", whole.ID))
	counts(t, 0)(admin.CommitHalves(ctx, "", whole.ID))
	require.ErrorIs(t, producer.Rollback(ctx, whole), lanemq.ErrDecided)
	require.Equal(t, []string{"prepared, committed operator => stored"}, lives(t, client, "whole"))

	counts(t, 1)(admin.RollbackHalves(ctx, "stock", split.ID))
	_, err := admin.CommitHalves(ctx, "", split.ID)
	require.ErrorIs(t, err, lanemq.ErrDecided)
	require.Len(t, listHalves(t, client, lanemq.HalvesQuery{}), 1, "the refusal has decided nothing")
	counts(t, 1)(admin.RollbackHalves(ctx, "", split.ID))
	_, err = admin.CommitHalves(ctx, "", uuid.New())
	require.ErrorIs(t, err, lanemq.ErrNotFound)
	require.Equal(t, []string{"whole"}, drain(t, client, "g"))
	require.Zero(t, status(t, client).OldestUndecided)
}

func TestTheOldestAgeOutlivesARestartAndLeavesOutTheDead(t *testing.T) {
	b := startBroker(t)
	client := b.Client()
	g := makeGroup(t, client, "g", lanemq.GroupConfig{FailurePolicy: lanemq.FailurePolicy{MinBackoff: time.Hour, MaxBackoff: time.Hour}})
	makeGroup(t, client, "idle", lanemq.GroupConfig{})
	old := named("old", "A", "")
	old.DedupID = "once"
	publish(t, client, old)
	const gap = 300 * time.Millisecond
	eventually(t, "some age", func() bool { return status(t, client).Groups["g"].Oldest >= gap })
	publish(t, client, old, named("new", "B", ""))
	require.EqualValues(t, 1, status(t, client).Duplicates)
	failing := consume(t, client, lanemq.ConsumerConfig{}, func(ctx context.Context, d *lanemq.Delivery) error {
		if d.ID == "old" {
			return lanemq.Permanent(nil)
		}
		return declined(ctx, d)
	})
	eventually(t, "two failures", func() bool { return status(t, client).Groups["g"].Failing == 2 })
	require.NoError(t, failing.Close())
	counts(t, 1)(g.Skip(t.Context(), everything)) // not the one in backoff
	b.Restart()
	groups := status(t, client).Groups
	require.GreaterOrEqual(t, groups["idle"].Oldest-groups["g"].Oldest, gap-time.Millisecond)
	counts(t, 1)(g.Skip(t.Context(), lanemq.Selection{Key: "B"}))
	require.Zero(t, status(t, client).Groups["g"].Oldest)
}
