package broker_test

import (
	"context"
	"io"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/broker"
	"github.com/lanemq/lanemq/internal/brokertest"
	"github.com/lanemq/lanemq/internal/link"
	"github.com/lanemq/lanemq/internal/testenv"
	"github.com/lanemq/lanemq/internal/testenv/proxy"
	"github.com/lanemq/lanemq/internal/wire"
)

func TestPartitionsSpreadOverNodesAsTheyComeAndGo(t *testing.T) {
	t.Parallel()
	store := testenv.Postgres(t)
	first := startNode(t, on(store))
	u := connect(t, first.Addr())
	u.create(topic, 6)
	second := startNode(t, on(store))
	u.awaitShares(3, 3)
	before := u.placements(topic)
	startNode(t, on(store))
	u.awaitShares(2, 2, 2)
	moved := 0
	for i, p := range u.placements(topic) {
		if p != before[i] {
			moved++
		}
	}
	assert.Equal(t, 2, moved)

	// Its only address goes, and the leader with it.
	require.True(t, u.cluster().Nodes[0].Leader)
	require.NoError(t, first.Close())
	assert.False(t, first.Ready())
	u.awaitShares(3, 3)
	leader := u.cluster().Nodes[0]
	assert.Equal(t, lanemq.NodeStatus{ID: leader.ID, Addr: second.Addr(), Leader: true, Partitions: 3}, leader)
	u.exercise(6)
}

func TestLeasesHalvesAttemptsAndSequencesSurviveAMove(t *testing.T) {
	t.Parallel()
	store := testenv.Postgres(t)
	addr := brokertest.FreeAddr(t)
	fault := proxy.Start(t, addr)
	old := startNode(t, broker.Config{Stores: []string{store}, Listen: addr, Advertise: fault.Addr()})
	lossy := connect(t, fault.Addr())
	lossy.send(lanemq.Message{Topic: topic, Key: "running", ID: "running"}, lanemq.Message{Topic: topic, Key: "failing", ID: "failing"})
	next := startNode(t, on(store))
	u := connect(t, old.Addr())
	half := u.prepare(lanemq.Message{Topic: topic, Key: "half", ID: "half"})

	var starts, attempts atomic.Int32
	moved := make(chan struct{})
	move := sync.OnceFunc(func() { close(moved) })
	defer move()
	handler := func(_ context.Context, d *lanemq.Delivery) error {
		switch d.ID {
		case "running":
			starts.Add(1)
			<-moved
		case "failing":
			assert.EqualValues(t, attempts.Add(1), d.Attempt)
			if d.Attempt == 3 {
				<-moved
			}
			if d.Attempt < 4 {
				return assert.AnError
			}
		}
		return nil
	}
	ids, _ := u.subscribe(handler)
	require.Eventually(t, func() bool { return starts.Load() == 1 && attempts.Load() == 3 }, patience, poll)
	fault.DropReplies()
	unanswered := lossy.PublishAsync(t.Context(), lanemq.Message{Topic: topic, Key: "resent", ID: "resent"})
	require.Equal(t, []string{"resent"}, take(t, ids, 1))
	fault.Refuse()

	require.NoError(t, old.Close())
	require.Equal(t, next.Addr(), u.cluster().Nodes[0].Addr)
	fault.Restore()
	startNode(t, broker.Config{Proxy: []string{next.Addr()}, Listen: addr})
	_, err := unanswered.Wait()
	require.NoError(t, err)
	require.NoError(t, u.Commit(t.Context(), half))
	require.Equal(t, []string{"half"}, take(t, ids, 1))
	move()
	assert.ElementsMatch(t, []string{"running", "failing"}, take(t, ids, 2))
	assert.EqualValues(t, 1, starts.Load())
	assert.EqualValues(t, 4, must(u.Admin().Topic(t.Context(), topic)).Stored)
}

func TestAClientGoesDirectWhereItCan(t *testing.T) {
	t.Parallel()
	store := testenv.Postgres(t)
	owner := startNode(t, on(store))
	connect(t, owner.Addr()).create(topic, 1)
	entry := proxy.Start(t, startNode(t, on(store)).Addr())
	u := connect(t, entry.Addr())
	u.send(in(0, 1, "first"))

	entry.Freeze()
	// Well within the keepalive that would give the frozen connection up.
	ctx, cancel := context.WithTimeout(t.Context(), wire.KeepaliveTime)
	defer cancel()
	_, err := u.Publish(ctx, in(0, 1, "second"))
	assert.NoError(t, err)
	entry.Restore()
}

func TestAProxyServesEveryPartitionAndIsNeverBypassed(t *testing.T) {
	t.Parallel()
	store := testenv.Postgres(t)
	first := startNode(t, on(store))
	startNode(t, on(store))
	sidecar := startNode(t, broker.Config{Proxy: []string{first.Addr()}})
	u := connect(t, sidecar.Addr())
	u.create(topic, 4)
	u.awaitShares(2, 2)
	require.True(t, sidecar.Ready())
	require.NoError(t, first.Close())
	u.exercise(4)

	require.NoError(t, sidecar.Close())
	ctx, cancel := context.WithTimeout(t.Context(), time.Second)
	defer cancel()
	_, err := u.Publish(ctx, in(0, 4, "round the proxy"))
	assert.ErrorIs(t, err, context.DeadlineExceeded)
}

func TestANodeForwardsStreamsForAnothersPartition(t *testing.T) {
	t.Parallel()
	store := testenv.Postgres(t)
	u := connect(t, startNode(t, on(store)).Addr())
	u.create(topic, 1)
	conn := must(link.Transport{}.Dial(startNode(t, on(store)).Addr(), new(wire.Codec)))
	defer conn.Close()
	service, partition, id := wire.NewBrokerServiceClient(conn), &wire.Partition{Topic: topic}, uuid.New()
	open := &wire.ProduceRequest{Open: &wire.Open{Partition: partition, Producer: id[:]}}

	producing := must(service.Produce(t.Context()))
	must(link.RoundTrip(producing, open))
	must(link.RoundTrip(producing, &wire.ProduceRequest{Sequence: 1, Messages: [][]byte{wire.AppendMessage(nil, "id", "", "", nil, nil)}}))
	consuming := must(service.Consume(t.Context()))
	runs := must(link.RoundTrip(consuming, &wire.ConsumeRequest{Window: 1, CreditBytes: 1, Attach: &wire.Attach{
		Partition: partition, Group: "g", Consumer: id[:], Generation: 1, LeaseMs: 60_000,
	}})).GetRuns()
	require.Len(t, runs, 1)
	_, err := link.RoundTrip(consuming, &wire.ConsumeRequest{Leave: true, Reports: []*wire.Report{{Token: runs[0].GetToken(), Confirmed: 1, End: true}}})
	require.ErrorIs(t, err, io.EOF)
	status := must(u.Admin().Topic(t.Context(), topic))
	assert.Equal(t, []uint64{1, 0}, []uint64{status.Stored, status.Groups["g"].Backlog})

	for i, want := range []string{"check what it advertises", "has moved to"} {
		_, err = link.RoundTrip(must(service.Produce(wire.ForNode(t.Context(), u.cluster().Nodes[i].ID))), open)
		assert.ErrorContains(t, err, want, "a call for one node is not forwarded")
	}
}

func TestANodeCutOffFromItsStoreLosesItsPartitionsAndJoinsAgain(t *testing.T) {
	t.Parallel()
	store := testenv.Postgres(t)
	cut, fault := behindProxy(t, store)
	victim := startNode(t, broker.Config{Stores: []string{cut}, NodeLease: 2 * time.Second})
	u := connect(t, victim.Addr())
	u.send(in(0, 1, "before"))
	ids, _ := u.subscribe(nil)
	startNode(t, broker.Config{Stores: []string{store}, NodeLease: 2 * time.Second})
	u.awaitShares(1, 0)
	was := u.placements(topic)[0].Node

	fault.Freeze()
	u.send(in(0, 1, "during"))
	assert.False(t, victim.Ready())
	assert.Equal(t, []string{"before", "during"}, take(t, ids, 2))

	fault.Restore()
	require.Eventually(t, victim.Ready, patience, poll)
	u.awaitShares(1, 0)
	for _, node := range u.cluster().Nodes {
		assert.NotContains(t, []uuid.UUID{was, uuid.Nil}, node.ID)
	}
}

func TestADeletionIsRefusedForAHalfOnAnyNodeAndFreesEveryRow(t *testing.T) {
	t.Parallel()
	store := testenv.Postgres(t)
	u := connect(t, startNode(t, on(store)).Addr())
	startNode(t, on(store))
	u.create(topic, 2)
	u.awaitShares(1, 1)
	for partition := range 2 {
		tx := u.prepare(in(partition, 2, "half"))
		require.ErrorIs(t, u.Admin().DeleteTopic(t.Context(), topic), lanemq.ErrUndecided)
		require.NoError(t, u.Rollback(t.Context(), tx))
	}
	require.NoError(t, u.Admin().DeleteTopic(t.Context(), topic))

	// Of a Prepare and a deletion that race, at most one succeeds.
	for round := range 20 {
		racer := connect(t, u.cluster().Nodes[round%2].Addr)
		racer.create(topic, 2)
		racer.send(in(round%2, 2, "opens the stream"))
		tx := must(racer.NewTransaction(t.Context(), in(round%2, 2, "half")))
		deleted := make(chan error)
		go func() { deleted <- u.Admin().DeleteTopic(t.Context(), topic) }()
		time.Sleep(time.Duration(round) * 500 * time.Microsecond) // so that it lands in each step
		if err := racer.Prepare(t.Context(), tx); err != nil {
			require.ErrorIs(t, err, lanemq.ErrNotFound)
			require.NoError(t, <-deleted)
			continue
		}
		require.ErrorIs(t, <-deleted, lanemq.ErrUndecided)
		require.NoError(t, racer.Rollback(t.Context(), tx))
		require.NoError(t, u.Admin().DeleteTopic(t.Context(), topic))
	}

	conn := must(pgx.Connect(t.Context(), store))
	defer conn.Close(context.Background())
	require.Eventually(t, func() bool {
		var rows int
		err := conn.QueryRow(t.Context(), "SELECT (SELECT count(*) FROM lanemq_broker.batches) + (SELECT count(*) FROM lanemq_broker.chunks)").Scan(&rows)
		return assert.NoError(t, err) && rows == 0
	}, patience, poll)
}

func TestNothingIsAckedIntoADeletedTopic(t *testing.T) {
	t.Parallel()
	store := testenv.Postgres(t)
	first := startNode(t, on(store))
	deleter := connect(t, startNode(t, on(store)).Addr())
	deleter.create(topic, 2)
	for partition := range 2 {
		// One of the two owners hears of the deletion only at its next round.
		u := connect(t, first.Addr())
		u.send(in(partition, 2, "before"))
		require.NoError(t, deleter.Admin().DeleteTopic(t.Context(), topic))
		deleter.create(topic, 2)
		_, err := u.Publish(t.Context(), in(partition, 2, "after"))
		assert.ErrorIs(t, err, lanemq.ErrNotFound)
	}
}
