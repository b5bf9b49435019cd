package txn_test

import (
	"bytes"
	"context"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/broker"
	"github.com/lanemq/lanemq/internal/brokertest"
	"github.com/lanemq/lanemq/internal/sqldb/sqltest"
	"github.com/lanemq/lanemq/internal/testenv"
	"github.com/lanemq/lanemq/txn"
)

func TestARestoredHalfWhoseMarkerIsGoneStaysInDoubt(t *testing.T) {
	folder := func(t *testing.T) broker.Storage { return broker.Storage{Dir: t.TempDir()} }
	moved := func(t *testing.T, from, to broker.Storage) broker.Storage {
		var file bytes.Buffer
		_, err := broker.Export(t.Context(), from, &file)
		require.NoError(t, err)
		_, err = broker.Import(t.Context(), broker.ImportConfig{Storage: to}, &file)
		require.NoError(t, err)
		return to
	}
	t.Run("imported into a folder", func(t *testing.T) {
		t.Parallel()
		sqltest.Each(t, func(t *testing.T, d *sqltest.Database) {
			from := folder(t)
			restoreHalves(t, d, from, func() broker.Storage { return moved(t, from, folder(t)) })
		})
	})
	t.Run("imported into PostgreSQL", func(t *testing.T) {
		t.Parallel()
		from, to := folder(t), broker.Storage{Stores: []string{testenv.Postgres(t)}}
		restoreHalves(t, sqltest.New(t, sqltest.Pgx), from, func() broker.Storage { return moved(t, from, to) })
	})
	t.Run("a copy of the folder", func(t *testing.T) {
		t.Parallel()
		from, to := folder(t), folder(t)
		restoreHalves(t, sqltest.New(t, sqltest.Pgx), from, func() broker.Storage {
			require.NoError(t, os.CopyFS(to.Dir, os.DirFS(from.Dir)))
			require.NoError(t, broker.MarkRestored(t.Context(), to))
			return to
		})
	})
	t.Run("pg_dump", func(t *testing.T) {
		t.Parallel()
		// A local server, which is of the local pg_dump's version.
		from := broker.Storage{Stores: []string{testenv.ReplicatedPostgres(t, 0).URL()}}
		for _, database := range []string{"marked", "detected"} {
			restoreHalves(t, sqltest.New(t, sqltest.Pgx), from, func() broker.Storage {
				to := broker.Storage{Stores: []string{dumpAndRestore(t, from.Stores[0], database)}}
				if database == "marked" {
					require.NoError(t, broker.MarkRestored(t.Context(), to))
				}
				return to
			})
			runPostgresTools(t, `psql "$1" -c 'DROP SCHEMA lanemq_broker CASCADE'`, from.Stores[0])
		}
	})
}

// dumpAndRestore takes the steps in docs/backup.md, and returns the new database's URL.
func dumpAndRestore(t *testing.T, from, database string) string {
	to, err := url.Parse(from)
	require.NoError(t, err)
	to.Path = database
	runPostgresTools(t, `
		pg_dump --format=custom --schema=lanemq_broker --file="$1" "$2"
		createdb --maintenance-db="$2" "$3"
		pg_restore --single-transaction --dbname="$4" "$1"`,
		filepath.Join(t.TempDir(), "lanemq.dump"), from, database, to.String())
	return to.String()
}

func runPostgresTools(t *testing.T, script string, args ...string) {
	const path = `for bin in /usr/lib/postgresql/*/bin; do PATH=$bin:$PATH; done; `
	out, err := exec.CommandContext(t.Context(), "sh", append([]string{"-ec", path + script, "sh"}, args...)...).CombinedOutput()
	require.NoError(t, err, string(out))
}

// restoreHalves has copyBroker take a backup that holds two undecided halves of
// committed transactions. One keeps its marker, and the other's is then cleaned up.
func restoreHalves(t *testing.T, d *sqltest.Database, from broker.Storage, copyBroker func() broker.Storage) {
	on := func(cfg broker.Config, s broker.Storage) *brokertest.Broker {
		cfg.Dir, cfg.Stores, cfg.NodeLease = s.Dir, s.Stores, time.Minute
		return brokertest.Start(t, cfg)
	}
	original := on(neverAsks, from)
	lossy := start(t, original.Client(), d, txn.Config{AfterCommit: loseCommit, SweepInterval: time.Hour})
	require.NoError(t, lossy.run(t.Context(), place("kept")))
	var restored broker.Storage
	var cleaned uuid.UUID
	s := start(t, original.Client(), d, txn.Config{SweepInterval: time.Hour, AfterCommit: func(_ context.Context, id uuid.UUID) error {
		original.Stop()
		cleaned, restored = id, copyBroker()
		original.Restart()
		return nil
	}})
	require.NoError(t, s.run(t.Context(), place("cleaned")))
	d.Await(1, countMarks)
	require.NoError(t, s.close())
	require.NoError(t, lossy.close())
	original.Stop()

	b, answers := on(asksAtOnce, restored), watchVerdicts()
	got := receive(t, b, topic)
	s = start(t, b.Client(), d, txn.Config{SweepInterval: time.Hour, OnCheckBack: func(check lanemq.Check, verdict lanemq.Verdict) {
		if check.Transaction == cleaned {
			answers.hook(check, verdict)
		}
	}})
	requireInDoubt := func() {
		for range len(answers) + 2 {
			require.Equal(t, lanemq.VerdictUnknown, sqltest.Next(t, answers))
		}
		require.EqualValues(t, 1, got.status().Undecided)
	}
	require.Equal(t, "kept", got.next())
	requireInDoubt()
	assert.Zero(t, d.Int(countMarks+" WHERE state = 'rolled back'"))
	// As a check-back leaves it that crosses the deletion of the real one.
	d.Exec("INSERT INTO {txn_markers} (id, state) VALUES ($1, 'rolled back')", cleaned.String())
	b.Restart()
	requireInDoubt()

	operator, err := b.Client().NewProducer(lanemq.ProducerConfig{})
	require.NoError(t, err)
	require.NoError(t, operator.Commit(t.Context(), &lanemq.Transaction{ID: cleaned, Partitions: []lanemq.Partition{{Topic: topic}}}))
	got.exactly("cleaned")
	require.NoError(t, s.close())
}
