package sqldb_test

import (
	"bytes"
	"context"
	"log/slog"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgconn/ctxwatch"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq/internal/sqldb"
	"github.com/lanemq/lanemq/internal/sqldb/sqltest"
	"github.com/lanemq/lanemq/internal/testenv"
)

const waitingForStandby = " FROM pg_stat_activity WHERE wait_event = 'SyncRep'"

func TestWhileTheStandbyIsAway(t *testing.T) {
	d := sqltest.Open(t, sqltest.Pgx, testenv.ReplicatedPostgres(t, 0).URL(), 2)
	require.NoError(t, open(t, d, "").Migrate(t.Context(), upTo(1), false))
	warnings := func(t *testing.T, commit string) string {
		var log bytes.Buffer
		db := open(t, d.With("synchronous_commit", commit), "")
		require.NoError(t, db.WarnIfNotDurable(t.Context(), slog.New(slog.NewTextHandler(&log, nil))))
		return log.String()
	}
	require.Empty(t, warnings(t, "local"), "with no standby to wait for")
	d.Exec("ALTER SYSTEM SET synchronous_standby_names = 'absent'")
	d.Exec("SELECT pg_reload_conf()")
	d.Await(1, "SELECT (current_setting('synchronous_standby_names') = 'absent')::integer")
	// The checkpointer is what tells the other processes, and a checkpoint comes after it has.
	d.Exec("CHECKPOINT")

	t.Run("a setting that skips its disk is warned of", func(t *testing.T) {
		for _, commit := range []string{"local", "remote_write"} {
			assert.Contains(t, warnings(t, commit), "setting=synchronous_commit value="+commit)
		}
		assert.Empty(t, warnings(t, "on")+warnings(t, "remote_apply"))
	})

	t.Run("a joined commit that its context cancels is unknown", func(t *testing.T) {
		cfg, err := pgx.ParseConfig(d.URL)
		require.NoError(t, err)
		cfg.BuildContextWatcherHandler = func(conn *pgconn.PgConn) ctxwatch.Handler {
			return &pgconn.CancelRequestContextWatcherHandler{Conn: conn, DeadlineDelay: sqltest.Patience}
		}
		pool := stdlib.OpenDB(*cfg)
		defer pool.Close()
		db, err := sqldb.OpenSQL(t.Context(), pool, "")
		require.NoError(t, err)
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		begun, err := pool.BeginTx(ctx, nil)
		require.NoError(t, err)
		tx, err := db.Join(begun)
		require.NoError(t, err)
		_, err = tx.Exec(ctx, d.Render("INSERT INTO {things} VALUES (1)"))
		require.NoError(t, err)

		committed := make(chan error, 1)
		go func() { committed <- tx.Commit(ctx) }()
		d.Await(1, "SELECT count(*)"+waitingForStandby)
		cancel()
		err = sqltest.Next(t, committed)
		require.ErrorIs(t, err, context.Canceled)
		assert.False(t, sqldb.CommitRefused(err))
	})

	t.Run("an error that ends the wait is no refusal", func(t *testing.T) {
		db, before := open(t, d, ""), d.Int("SELECT count(*) FROM {things}")
		committed := make(chan error, 1)
		go func() { committed <- insertThing(t.Context(), db) }()
		d.Await(1, "SELECT count(pg_terminate_backend(pid))"+waitingForStandby)
		err := sqltest.Next(t, committed)
		require.Error(t, err)
		assert.False(t, sqldb.CommitRefused(err), err)
		d.Await(before+1, "SELECT count(*) FROM {things}")
	})
}
