package txn_test

import (
	"context"
	"log/slog"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/internal/brokertest"
	"github.com/lanemq/lanemq/internal/sqldb/sqltest"
	"github.com/lanemq/lanemq/internal/testenv/proxy"
	"github.com/lanemq/lanemq/txn"
)

var sweepsAtOnce = txn.Config{SweepInterval: 10 * time.Millisecond}

const ordersPartition = `[{"topic":"orders","index":0}]`

func brokerID(t *testing.T, b *brokertest.Broker) string {
	t.Helper()
	id, err := b.Client().Admin().BrokerID(t.Context())
	require.NoError(t, err)
	return id.String()
}

// leaveMarkers inserts n markers that were last touched hours ago.
func leaveMarkers(d *sqltest.Database, n, hours int, state, broker, partitions string) {
	values := "gen_random_uuid(), $3::text, $4::uuid, $5::text, now() - make_interval(hours => $2)"
	if d.Driver == sqltest.SQLite {
		values = "printf('%08x-0000-4000-8000-%012x', i, abs(random()) % 0xffffffffffff), $3, $4, $5, unixepoch() - 3600 * $2"
	}
	d.Exec(`WITH RECURSIVE numbers (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM numbers WHERE i < $1)
		INSERT INTO {txn_markers} (id, state, broker, partitions, touched_at) SELECT `+values+" FROM numbers",
		n, hours, state, broker, partitions)
}

func TestMarkersGoSoonAfterTheirCommit(t *testing.T) {
	sqltest.Each(t, func(t *testing.T, d *sqltest.Database) {
		s := start(t, brokertest.Start(t, neverAsks).Client(), d, txn.Config{SweepInterval: time.Hour})
		for _, id := range []string{"1", "2", "3"} {
			require.NoError(t, s.run(t.Context(), place(id)))
		}
		d.Await(0, countMarks)
	})
}

func TestSweepCommitsWhatADeadProducerLeft(t *testing.T) {
	sqltest.Each(t, func(t *testing.T, d *sqltest.Database) {
		b := brokertest.Start(t, neverAsks)
		dead := startUnhelpful(t, b, d)
		require.NoError(t, dead.run(t.Context(), place("1").then(ignoringRefusal(1, lanemq.Message{Topic: "invoices", Payload: []byte("due")}))))
		require.NoError(t, dead.close())
		require.Equal(t, 1, d.Int(countMarks))

		start(t, b.Client(), d, sweepsAtOnce)
		d.Await(0, countMarks)
		receive(t, b, topic).exactly("1")
		assert.Equal(t, "due", receive(t, b, "invoices").next())
	})
}

func TestSweepAgainstAnotherBrokerKeepsTheMarker(t *testing.T) {
	sqltest.Each(t, func(t *testing.T, d *sqltest.Database) {
		b, other := brokertest.Start(t, asksAtOnce), brokertest.Start(t, neverAsks)
		dead := startUnhelpful(t, b, d)
		require.NoError(t, dead.run(t.Context(), place("1")))
		require.NoError(t, dead.close())

		// The two are equally old, so the sweep that takes this one has seen the other.
		leaveMarkers(d, 1, 1, "committed", brokerID(t, other), ordersPartition)
		d.Exec("UPDATE {txn_markers} SET touched_at = (SELECT min(touched_at) FROM {txn_markers})")
		stranger := start(t, other.Client(), d, sweepsAtOnce)
		d.Await(0, countMarks+" WHERE broker = $1", brokerID(t, other))
		require.NoError(t, stranger.close())
		assert.Equal(t, 1, d.Int(countMarks))

		start(t, b.Client(), d, txn.Config{})
		receive(t, b, topic).exactly("1")
	})
}

func TestSweepIsNotStarvedByMarkersThatItCannotSettle(t *testing.T) {
	sqltest.Each(t, func(t *testing.T, d *sqltest.Database) {
		b := brokertest.Start(t, neverAsks)
		require.NoError(t, start(t, b.Client(), d, txn.Config{}).close())
		leaveMarkers(d, 600, 9, "committed", brokerID(t, b), `[{"topic":"not a topic","index":0}]`)
		leaveMarkers(d, 1, 8, "committed", brokerID(t, b), "unreadable")
		leaveMarkers(d, 600, 7, "committed", brokerID(t, b), ordersPartition) // which the broker has forgotten

		start(t, b.Client(), d, txn.Config{})
		d.Await(601, countMarks)
		assert.Zero(t, d.Int(countMarks+" WHERE partitions = $1", ordersPartition))
	})
}

func TestOnlyRolledBackMarkersGoByAge(t *testing.T) {
	sqltest.Each(t, func(t *testing.T, d *sqltest.Database) {
		b := brokertest.Start(t, neverAsks)
		require.NoError(t, start(t, b.Client(), d, txn.Config{}).close())
		id, client := brokerID(t, b), b.Client()
		b.Stop()
		leaveMarkers(d, 1, 10_000, "committed", id, ordersPartition)
		leaveMarkers(d, 600, 2, "rolled back", id, "")
		leaveMarkers(d, 1, 0, "rolled back", id, "")

		s := start(t, client, d, txn.Config{})
		d.Await(2, countMarks)
		require.NoError(t, s.close())
		assert.Equal(t, 1, d.Int(countMarks+" WHERE state = 'committed'"))
	})
}

// logLines hands each log record to a test.
type logLines chan string

func (l logLines) Write(line []byte) (int, error) {
	select {
	case l <- string(line):
	default:
	}
	return len(line), nil
}

func TestSweepReportsAndKeepsAMarkerThatTheBrokerContradicts(t *testing.T) {
	d, b := sqltest.New(t, sqltest.SQLite), brokertest.Start(t, neverAsks)
	meddler, err := b.Client().NewProducer(lanemq.ProducerConfig{})
	require.NoError(t, err)
	lines, cfg := make(logLines, 1), sweepsAtOnce
	cfg.Logger = slog.New(slog.NewTextHandler(lines, &slog.HandlerOptions{Level: slog.LevelError}))
	cfg.AfterPrepare = func(ctx context.Context, id uuid.UUID) error {
		return meddler.Rollback(ctx, &lanemq.Transaction{ID: id, Partitions: []lanemq.Partition{{Topic: topic}}})
	}
	require.NoError(t, start(t, b.Client(), d, cfg).run(t.Context(), place("1")))

	assert.Contains(t, sqltest.Next(t, lines), "rolled back the messages of a committed transaction")
	assert.Equal(t, 1, d.Int(countMarks))
}

func TestMarkerNamesTheBrokerThatHasTakenOver(t *testing.T) {
	d, first, second := sqltest.New(t, sqltest.SQLite), brokertest.Start(t, neverAsks), brokertest.Start(t, neverAsks)
	spare := proxy.Start(t, second.Addr())
	spare.Refuse()
	client := brokertest.NewClient(t, lanemq.Config{Addrs: []string{first.Addr(), spare.Addr()}})
	s := start(t, client, d, txn.Config{AfterCommit: loseCommit})
	require.NoError(t, s.run(t.Context(), place("1")))
	require.Equal(t, 1, d.Int(countMarks+" WHERE broker = $1", brokerID(t, first)))

	first.Stop()
	// The outage begins before the marker is written, and outlasts the remembered ID.
	defer time.AfterFunc(time.Second, spare.Restore).Stop()
	require.NoError(t, s.run(t.Context(), place("2")))
	assert.Equal(t, 1, d.Int(countMarks+" WHERE broker = $1", brokerID(t, second)))
}
