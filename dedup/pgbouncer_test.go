package dedup_test

import (
	"context"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/dedup"
	"github.com/lanemq/lanemq/internal/sqldb/sqltest"
	"github.com/lanemq/lanemq/internal/testenv"
)

func TestBehindPgBouncer(t *testing.T) {
	t.Parallel()
	for _, driver := range []string{sqltest.Pgx, sqltest.Postgres} {
		for _, mode := range testenv.PgBouncerExecModes() {
			t.Run(driver+"/"+mode, func(t *testing.T) {
				t.Parallel()
				url := testenv.PgBouncer(t, testenv.Postgres(t)) + "&default_query_exec_mode=" + mode
				const conns = 3 * testenv.PgBouncerPoolSize
				t.Run("inbox", func(t *testing.T) { pooledInboxHasOneEffect(t, sqltest.Open(t, driver, url, conns)) })
				t.Run("guard", func(t *testing.T) { pooledGuardConforms(t, sqltest.Open(t, driver, url, conns)) })
			})
		}
	}
}

func pooledInboxHasOneEffect(t *testing.T, d *sqltest.Database) {
	const workers, messages = 2 * testenv.PgBouncerPoolSize, 10
	d.Exec("CREATE TABLE effects (id text)")
	var running sync.WaitGroup
	for range workers {
		running.Go(func() {
			in, err := newInbox(t.Context(), d, dedup.InboxConfig{}) // They race to migrate.
			if !assert.NoError(t, err) {
				return
			}
			defer func() { assert.NoError(t, in.close()) }()
			for i := range messages {
				assert.NoError(t, in.handler(effect)(t.Context(), delivery("g", "orders", `it's $1 \`+strconv.Itoa(i))))
			}
		})
	}
	running.Wait()
	assert.Equal(t, messages, d.Int(countEffects))
	assert.Equal(t, messages, d.Int(countEntries+" WHERE repeats = $1", workers-1))

	in := open(t, d, dedup.InboxConfig{Keep: 1500 * time.Microsecond, CleanInterval: brief})
	require.ErrorIs(t, in.handler(func(ctx context.Context, tx sqltest.Tx, m *lanemq.Delivery) error {
		assert.NoError(t, effect(ctx, tx, m))
		return errOnPurpose
	})(t.Context(), delivery("g", "orders", "brief")), errOnPurpose)
	require.NoError(t, in.handler(effect)(t.Context(), delivery("g", "orders", "brief")))
	assert.Equal(t, messages+1, d.Int(countEffects))
	d.Await(messages, countEntries)
}

func pooledGuardConforms(t *testing.T, d *sqltest.Database) {
	conforms(t, sqlPlace(d))
	g := sqlPlace(d).guard(t, dedup.GuardConfig{})
	for _, effect := range []func(context.Context) ([]byte, error){
		func(context.Context) ([]byte, error) { return nil, nil }, mustNotRun(t),
	} {
		result, err := g.Do(t.Context(), payment, effect)
		require.NoError(t, err)
		assert.Empty(t, result)
	}
}
