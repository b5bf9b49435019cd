package outbox_test

import (
	"context"
	"os/exec"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq/broker"
	"github.com/lanemq/lanemq/internal/brokertest"
	"github.com/lanemq/lanemq/internal/sqldb/sqltest"
	"github.com/lanemq/lanemq/internal/testenv"
	"github.com/lanemq/lanemq/outbox"
)

func ownServer(t *testing.T) *sqltest.Database {
	return sqltest.Open(t, sqltest.Pgx, testenv.ReplicatedPostgres(t, 0).URL(), 4)
}

// The relay lives through the move, with a cursor of the old server's, whose
// transaction IDs are far ahead of the new one's.
func TestRowsSurviveADumpAndRestoreIntoANewServer(t *testing.T) {
	t.Parallel()
	old, restored := ownServer(t), ownServer(t)
	old.Exec("DO $$ BEGIN FOR i IN 1..50000 LOOP PERFORM pg_current_xact_id(); COMMIT; END LOOP; END $$")

	var server atomic.Pointer[pgx.ConnConfig]
	server.Store(old.Pool.Config().ConnConfig)
	cfg := old.Pool.Config()
	cfg.BeforeConnect = func(_ context.Context, c *pgx.ConnConfig) error {
		*c = *server.Load().Copy()
		return nil
	}
	pool, err := pgxpool.NewWithConfig(t.Context(), cfg)
	require.NoError(t, err)
	t.Cleanup(pool.Close)

	node := brokertest.Start(t, broker.Config{})
	client := node.Client()
	open(t, &sqltest.Database{Pool: pool}).relay(outbox.RelayConfig{Client: client, Lease: time.Hour})
	old.Exec(insertSeries, topic, "k", 0, 10)
	old.Await(0, countRows)
	node.Stop()
	old.Exec(insertSeries, topic, "k", 10, 20)

	const script = `for bin in /usr/lib/postgresql/*/bin; do PATH=$bin:$PATH; done; pg_dump "$1" | psql -qv ON_ERROR_STOP=1 "$2"`
	out, err := exec.CommandContext(t.Context(), "sh", "-c", script, "sh", old.URL, restored.URL).CombinedOutput()
	require.NoError(t, err, string(out))
	require.Equal(t, 10, restored.Int(countRows+" WHERE xid > pg_current_xact_id()"))

	restored.Exec(insertSeries, topic, "k", 20, 30)
	server.Store(restored.Pool.Config().ConnConfig)
	pool.Reset()
	node.Restart()
	got := receive(t, client, topic)
	got.expect("k", numbers(30)...)
	restored.Exec(insertSeries, topic, "k", 30, 40)
	got.expect("k", numbers(40)...)
	restored.Await(0, countRows)
	assert.Equal(t, 40, got.stored())
}

func TestARowIsNotPublishedBeforeItIsReplicated(t *testing.T) {
	t.Parallel()
	d := ownServer(t)
	b, client := open(t, d), brokertest.Start(t, broker.Config{}).Client()
	b.relay(outbox.RelayConfig{Client: client, Lease: time.Hour})
	got := receive(t, client, topic)
	b.send(event("k", "0"))
	d.Await(0, countRows)

	// The relay is held before a read, so that it is the read which meets the outage.
	writer := b.hold(event("k", "1"))
	require.NoError(t, writer.Exec(t.Context(), "LOCK TABLE lanemq.outbox"))
	d.Await(1, countWaiting, "relation")
	requireStandbys := func(names string) {
		d.Exec("ALTER SYSTEM SET synchronous_standby_names = '" + names + "'")
		d.Exec("SELECT pg_reload_conf()")
	}
	requireStandbys("absent")
	sqltest.Until(t, "commits to wait for the standby", func() bool { return commitWaits(t, d) })

	// As after a cancelled wait: the row is visible, and on no standby.
	require.NoError(t, writer.Exec(t.Context(), "SET LOCAL synchronous_commit = local"))
	b.commit(writer)
	d.Await(1, countWaiting, "SyncRep")
	assert.Equal(t, 1, got.stored())
	requireStandbys("")
	got.expect("k", "0", "1")
}

const countWaiting = "SELECT count(*) FROM pg_stat_activity WHERE wait_event = $1"

// commitWaits makes a commit, and cancels its wait for a standby if it has one.
func commitWaits(t *testing.T, d *sqltest.Database) (waited bool) {
	done := make(chan error, 1)
	go func() {
		_, err := d.Pool.Exec(t.Context(), "SELECT pg_logical_emit_message(true, 'probe', '')")
		done <- err
	}()
	sqltest.Until(t, "the commit", func() bool {
		waited = waited || d.Int("SELECT count(pg_cancel_backend(pid)) FROM pg_stat_activity WHERE wait_event = 'SyncRep'") > 0
		return len(done) > 0
	})
	require.NoError(t, <-done)
	return waited
}

func TestTheOutboxWorksBehindPgBouncer(t *testing.T) {
	t.Parallel()
	for i, mode := range testenv.PgBouncerExecModes() {
		driver := []string{sqltest.Pgx, sqltest.Postgres}[i%2]
		t.Run(mode+" "+driver, func(t *testing.T) {
			d := sqltest.Open(t, driver, testenv.PgBouncer(t, testenv.Postgres(t))+"&default_query_exec_mode="+mode, 8)
			b, client := open(t, d), brokertest.Start(t, broker.Config{}).Client()
			for range 2 {
				b.relay(outbox.RelayConfig{Client: client, Lease: 2 * shortLease})
			}
			d.Await(2, countOwners)
			emitVersions(t, b, d, keys(8), 60)
			got := receive(t, client, topic)
			expectVersions(t, got, d, keys(8))

			d.Exec("INSERT INTO {outbox} (topic, key, metadata) VALUES ('orders', 'k', 'not JSON')")
			m := event("k", "\x00\xff")
			m.Metadata = map[string]string{"\xff": ""}
			m.DueAt = time.Unix(1, 0)
			b.send(m)
			require.NoError(t, b.Drop(t.Context(), b.awaitParked(1)[0].Position))
			got.expect("k", "\x00\xff")
			assert.Equal(t, m.Metadata, got.await("k", 1)[0].Metadata)
			assert.Zero(t, b.status().Parked)
			for range testenv.PgBouncerPoolSize {
				assert.Equal(t, 1, d.Int("SELECT 1 WHERE current_setting('enable_seqscan') = 'on'"), "no setting outlives its transaction")
			}
		})
	}
}
