package broker_test

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/broker"
	"github.com/lanemq/lanemq/internal/testenv"
)

func TestASecondStoreCanBeAddedAndLosingItStopsOnlyItsPartitions(t *testing.T) {
	t.Parallel()
	first := testenv.Postgres(t)
	second, fault := behindProxy(t, testenv.Postgres(t))
	old := startNode(t, on(first))
	u := connect(t, startNode(t, on(first, second)).Addr())
	u.create("early", 2)
	catalog := u.cluster().ID
	for _, p := range u.placements("early") {
		require.Equal(t, catalog, p.Store, "not until every node has the new store")
	}
	require.NoError(t, old.Close())
	startNode(t, on(first, second))

	u.create(topic, 6)
	up, down := -1, -1
	for index, p := range u.placements(topic) {
		if p.Store == catalog {
			up = index
		} else {
			down = index
		}
	}
	stores := u.cluster().Stores
	require.Equal(t, []int{4, 4, 1, 1}, []int{stores[0].Partitions, stores[1].Partitions, stores[0].Copies, stores[1].Copies})
	assert.NotContains(t, stores[0].Name, must(pgx.ParseConfig(first)).Password)

	fault.Refuse()
	waiting := u.PublishAsync(t.Context(), in(down, 6, "waiting"))
	late := connect(t, startNode(t, on(first, second)).Addr())
	ids, _ := late.subscribe(nil)
	late.send(in(up, 6, "flowing"))
	assert.Equal(t, []string{"flowing"}, take(t, ids, 1))
	for range 12 {
		late.send(lanemq.Message{Topic: topic, ID: "keyless"})
	}
	assert.Equal(t, slices.Repeat([]string{"keyless"}, 12), take(t, ids, 12))
	late.create("meanwhile", 2)
	for _, p := range late.placements("meanwhile") {
		assert.Equal(t, catalog, p.Store)
	}
	assert.NotEmpty(t, u.cluster().Stores[1].Problem)

	fault.Restore()
	_, err := waiting.Wait()
	require.NoError(t, err)
	assert.Equal(t, []string{"waiting"}, take(t, ids, 1))
}

func TestAStoreThatDoesNotBelongIsRefused(t *testing.T) {
	t.Parallel()
	first, second, foreign := testenv.Postgres(t), testenv.Postgres(t), testenv.Postgres(t)
	startNode(t, on(first, second))
	startNode(t, on(foreign))
	for want, cfg := range map[string]broker.Config{
		"list the one with the catalog first": on(second, first),
		"belongs to cluster":                  on(first, foreign),
		"listed twice":                        on(first, first),
		"exactly one of":                      {Stores: []string{first}, Dir: t.TempDir()},
		"nobody can connect to":               {Stores: []string{first}, Advertise: "0.0.0.0:7450"},
	} {
		cfg.Listen = "127.0.0.1:0"
		_, err := broker.Start(t.Context(), cfg)
		assert.ErrorContains(t, err, want)
	}
}

func TestTheTablesLevelOffUnderSteadyPublishAndConfirm(t *testing.T) {
	t.Parallel()
	store := testenv.Postgres(t)
	const retained, rounds = 8 << 20, 256
	u := connect(t, startNode(t, broker.Config{Stores: []string{store}, RetentionBytes: retained}).Addr())
	ids, _ := u.subscribe(nil)
	mebibyte := slices.Repeat([]lanemq.Message{{Topic: topic, Payload: make([]byte, 16<<10)}}, 64)
	for range rounds {
		u.send(mebibyte...)
		take(t, ids, len(mebibyte))
	}

	conn := must(pgx.Connect(t.Context(), store))
	defer conn.Close(context.Background())
	var size int
	// Tables are never truncated, so this is the most that they ever took.
	require.NoError(t, conn.QueryRow(t.Context(), `SELECT sum(pg_total_relation_size(oid)) FROM pg_class
		WHERE relnamespace = 'lanemq_broker'::regnamespace AND relkind = 'r'`).Scan(&size))
	t.Logf("%d MiB of tables after %d MiB of messages", size>>20, rounds)
	assert.Less(t, size>>20, rounds/3)
}

func TestANodeThatLosesASecondStoreHandsItsPartitionsOver(t *testing.T) {
	t.Parallel()
	first, second := testenv.Postgres(t), testenv.Postgres(t)
	cut, fault := behindProxy(t, second)
	u := connect(t, startNode(t, broker.Config{Stores: []string{first, cut}, NodeLease: 4 * time.Second}).Addr())
	u.create(topic, 4)
	startNode(t, on(first, second))
	u.awaitShares(2, 2)
	fault.Refuse()
	u.exercise(4)
}

func TestKeylessMessagesAvoidAStoreThatHangs(t *testing.T) {
	t.Parallel()
	second, fault := behindProxy(t, testenv.Postgres(t))
	u := connect(t, startNode(t, on(testenv.Postgres(t), second)).Addr())
	u.create(topic, 2)
	u.send(in(0, 2, "opens"), in(1, 2, "the streams"))
	fault.Freeze()
	defer fault.Restore()
	ctx, cancel := context.WithTimeout(t.Context(), 500*time.Millisecond)
	defer cancel()
	_, err := u.Publish(ctx, in(0, 2, "one of these"), in(1, 2, "hangs"))
	require.ErrorIs(t, err, context.DeadlineExceeded)
	for range 20 {
		u.send(lanemq.Message{Topic: topic})
	}
}

func TestTheStatusNamesTheProblemWhileTheFirstStoreIsDown(t *testing.T) {
	t.Parallel()
	cut, fault := behindProxy(t, testenv.Postgres(t))
	node := startNode(t, broker.Config{Stores: []string{cut}, NodeLease: 2 * time.Second})
	fault.Refuse()
	require.Eventually(t, func() bool { return !node.Ready() }, patience, poll)
	assert.NotEmpty(t, connect(t, node.Addr()).cluster().Stores[0].Problem)
}
