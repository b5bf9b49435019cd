package txn_test

import (
	"context"
	"database/sql"
	"strconv"
	"sync"
	"testing"

	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/internal/brokertest"
	"github.com/lanemq/lanemq/internal/sqldb/sqltest"
	"github.com/lanemq/lanemq/internal/testenv"
	"github.com/lanemq/lanemq/txn"
)

// crowd is more clients than PgBouncer has connections.
const crowd = 2 * testenv.PgBouncerPoolSize

func TestBehindPgBouncer(t *testing.T) {
	for _, driver := range []string{sqltest.Pgx, sqltest.Postgres} {
		for _, mode := range testenv.PgBouncerExecModes() {
			t.Run(driver+"/"+mode, func(t *testing.T) {
				t.Parallel()
				url := testenv.PgBouncer(t, testenv.Postgres(t)) + "&default_query_exec_mode=" + mode
				step := func(name string, test func(*testing.T, *sqltest.Database)) {
					require.True(t, t.Run(name, func(t *testing.T) {
						d := sqltest.Open(t, driver, url, crowd)
						d.Exec("DROP SCHEMA IF EXISTS lanemq CASCADE; DROP TABLE IF EXISTS orders")
						test(t, d)
					}))
				}
				step("producers migrate at once and keep commit order", pooledProducersKeepOrder)
				step("a check-back waits for the transaction", pooledCheckBackWaits)
				step("a sweep settles what was left", pooledSweepSettles)
			})
		}
	}
}

func pooledProducersKeepOrder(t *testing.T, d *sqltest.Database) {
	b := brokertest.Start(t, neverAsks)
	client := b.Client()
	d.Exec(createOrders)
	d.Exec("INSERT INTO orders (id) VALUES ('k')")
	var want []string
	var running sync.WaitGroup
	for i := range crowd {
		want = append(want, strconv.Itoa(2*i+1), strconv.Itoa(2*i+2))
		running.Go(func() {
			s, err := newService(t.Context(), client, d, txn.Config{})
			if !assert.NoError(t, err) {
				return
			}
			assert.NoError(t, s.run(t.Context(), advance("k")))
			assert.ErrorIs(t, s.run(t.Context(), advance("k").then(func(context.Context, sqltest.Tx, *txn.Messages) error {
				return errOnPurpose
			})), txn.ErrRolledBack)
			assert.NoError(t, s.run(t.Context(), advance("k"), txn.Isolation(sql.LevelSerializable), txn.Attempts(100)))
			assert.NoError(t, s.close())
		})
	}
	running.Wait()
	receive(t, b, topic).exactly(want...)
	assert.Zero(t, d.Int(countMarks))
}

func pooledCheckBackWaits(t *testing.T, d *sqltest.Database) {
	b, answers := brokertest.Start(t, asksAtOnce), watchVerdicts()
	got := receive(t, b, topic)
	var meanwhile func(context.Context) error
	s := start(t, b.Client(), d, txn.Config{
		OnCheckBack:  answers.hook,
		AfterPrepare: func(ctx context.Context, _ uuid.UUID) error { return meanwhile(ctx) },
		AfterCommit:  loseCommit,
	})

	meanwhile = func(context.Context) error {
		awaitBlockedCheck(t, d, got, answers)
		return nil
	}
	require.NoError(t, s.run(t.Context(), place("1")))
	assert.Equal(t, lanemq.VerdictCommit, answers.decided(t))

	require.Error(t, s.run(t.Context(), place("2").then(func(_ context.Context, tx sqltest.Tx, _ *txn.Messages) error {
		meanwhile = tx.Rollback // Behind Run's back, so that only the check-back can decide.
		return nil
	})))
	got.exactly("1")
	assert.Equal(t, 1, d.Int(countOrders))
	require.NoError(t, s.close())

	// Open together, these have every server connection.
	var all []sqltest.Tx
	for range testenv.PgBouncerPoolSize {
		all = append(all, d.Begin())
	}
	for _, tx := range all {
		var timeout string
		require.NoError(t, tx.Row(t.Context(), "SHOW lock_timeout").Scan(&timeout))
		assert.Equal(t, "0", timeout, "a check-back's setting is left for other clients")
	}
}

func pooledSweepSettles(t *testing.T, d *sqltest.Database) {
	b := brokertest.Start(t, neverAsks)
	dead := startUnhelpful(t, b, d)
	require.NoError(t, dead.join(t.Context(), d.Begin(), place("1")))
	require.NoError(t, dead.close())
	leaveMarkers(d, 3, 2, "rolled back", brokerID(t, b), ordersPartition)
	require.Equal(t, 4, d.Int(countMarks))

	start(t, b.Client(), d, sweepsAtOnce)
	d.Await(0, countMarks)
	receive(t, b, topic).exactly("1")
}
