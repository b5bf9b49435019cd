package txn_test

import (
	"context"
	"database/sql"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/internal/brokertest"
	"github.com/lanemq/lanemq/internal/sqldb/sqltest"
	"github.com/lanemq/lanemq/txn"
)

func TestBrokerDownRollsBackOnlyTransactionsWithMessages(t *testing.T) {
	sqltest.Each(t, func(t *testing.T, d *sqltest.Database) {
		b := brokertest.Start(t, neverAsks)
		b.Stop()
		client := brokertest.NewClient(t, lanemq.Config{Addrs: []string{b.Addr()}, Timeout: 100 * time.Millisecond})
		s := start(t, client, d, txn.Config{})

		err := s.run(t.Context(), place("1"))
		assert.ErrorIs(t, err, txn.ErrRolledBack)
		assert.ErrorIs(t, err, lanemq.ErrUnavailable)
		require.NoError(t, s.run(t.Context(), func(ctx context.Context, tx sqltest.Tx, _ *txn.Messages) error {
			return tx.Exec(ctx, "INSERT INTO orders (id) VALUES ('quiet')")
		}))
		assert.Equal(t, 1, d.Int(countOrders))
		assert.Zero(t, d.Int(countMarks))
	})
}

func TestPrepareRefusedByOneTopicRollsAllBack(t *testing.T) {
	sqltest.Each(t, func(t *testing.T, d *sqltest.Database) {
		limited := neverAsks
		limited.MaxBacklog = 10
		b := brokertest.Start(t, limited)
		s, got := start(t, b.Client(), d, txn.Config{}), receive(t, b, topic)
		// A group that confirms nothing, so that its backlog grows.
		_, err := b.Client().Consume(t.Context(), lanemq.ConsumerConfig{Topic: "full", Group: "g"},
			func(context.Context, *lanemq.Delivery) error { return errOnPurpose })
		require.NoError(t, err)

		require.NoError(t, s.run(t.Context(), ignoringRefusal(1, lanemq.Message{Topic: "full", Key: "k"})))
		err = s.run(t.Context(), place("1").then(ignoringRefusal(10, lanemq.Message{Topic: "full", Key: "k"})))
		require.ErrorIs(t, err, txn.ErrRolledBack)
		require.ErrorIs(t, err, lanemq.ErrFull)
		got.exactly()
		assert.Zero(t, d.Int(countOrders))
	})
}

func TestCommitRidesOutABrokerRestart(t *testing.T) {
	sqltest.Each(t, func(t *testing.T, d *sqltest.Database) {
		b := brokertest.Start(t, neverAsks)
		s := start(t, b.Client(), d, txn.Config{AfterCommit: func(context.Context, uuid.UUID) error { b.Stop(); return nil }})
		require.NoError(t, s.run(t.Context(), place("1")))
		b.Restart()
		receive(t, b, topic).exactly("1")
	})
}

func TestCloseFinishesCommitsAndLeavesNoMarkers(t *testing.T) {
	sqltest.Each(t, func(t *testing.T, d *sqltest.Database) {
		b := brokertest.Start(t, neverAsks)
		s := start(t, b.Client(), d, txn.Config{})
		require.NoError(t, s.run(t.Context(), place("1")))
		require.NoError(t, s.close())

		assert.ErrorIs(t, s.run(t.Context(), place("3")), lanemq.ErrClosed)
		assert.Equal(t, 1, d.Int(countOrders))
		assert.Zero(t, d.Int(countMarks))
		receive(t, b, topic).exactly("1")
	})
}

func TestTransactionThatCloseOvertakesRollsBack(t *testing.T) {
	sqltest.Each(t, func(t *testing.T, d *sqltest.Database) {
		s := start(t, brokertest.Start(t, neverAsks).Client(), d, txn.Config{})
		err := s.run(t.Context(), place("1").then(func(context.Context, sqltest.Tx, *txn.Messages) error { return s.close() }))
		assert.ErrorIs(t, err, txn.ErrRolledBack)
		assert.ErrorIs(t, err, lanemq.ErrClosed)
		assert.Zero(t, d.Int(countOrders))
	})
}

// Poolers such as PgBouncer may need these modes.
func TestNothingNeedsPreparedStatements(t *testing.T) {
	for _, mode := range []string{"simple_protocol", "exec"} {
		d := sqltest.New(t, sqltest.Pgx).With("default_query_exec_mode", mode)
		b, answers := brokertest.Start(t, asksAtOnce), watchVerdicts()
		s := start(t, b.Client(), d, txn.Config{AfterCommit: loseCommit, OnCheckBack: answers.hook})
		require.NoError(t, s.run(t.Context(), place("1")), mode)
		assert.Equal(t, lanemq.VerdictCommit, answers.decided(t), mode)
		start(t, b.Client(), d, sweepsAtOnce)
		d.Await(0, countMarks)
	}
}

func TestCloseReportsCommitsThatTheBrokerDidNotTake(t *testing.T) {
	t.Parallel() // It sits out the grace period.
	d, b := sqltest.New(t, sqltest.SQLite), brokertest.Start(t, asksAtOnce)
	s := start(t, b.Client(), d, txn.Config{AfterPrepare: func(context.Context, uuid.UUID) error { b.Stop(); return nil }})
	require.NoError(t, s.run(t.Context(), place("1")))
	require.ErrorContains(t, s.close(), "1 committed transactions wait for a check-back")

	b.Restart()
	start(t, b.Client(), d, txn.Config{})
	receive(t, b, topic).exactly("1")
}

func TestCloseRetriesCommitsThatFailedEarlier(t *testing.T) {
	t.Parallel() // It sits out the client's timeout.
	for name, brokerReturns := range map[string]bool{"broker returns": true, "broker stays down": false} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			d, b, log := sqltest.New(t, sqltest.SQLite), brokertest.Start(t, neverAsks), make(logLines, 64)
			client := brokertest.NewClient(t, lanemq.Config{Addrs: []string{b.Addr()}, Timeout: 5 * time.Second})
			s := start(t, client, d, txn.Config{
				Logger:      slog.New(slog.NewTextHandler(log, nil)),
				AfterCommit: func(context.Context, uuid.UUID) error { b.Stop(); return nil },
			})
			require.NoError(t, s.run(t.Context(), place("1")))
			sqltest.Until(t, "the commit to fail", func() bool {
				return strings.Contains(sqltest.Next(t, log), "committing halves failed")
			})
			if !brokerReturns {
				require.ErrorContains(t, s.close(), "1 committed transactions wait for a check-back")
				return
			}
			b.Restart()
			sqltest.Until(t, "the client to reconnect", func() bool {
				_, err := client.Admin().Topic(t.Context(), topic)
				return err == nil
			})
			require.NoError(t, s.close())
			receive(t, b, topic).exactly("1")
		})
	}
}

func TestPlainSQLServesInPlaceOfMigration(t *testing.T) {
	sqltest.Each(t, func(t *testing.T, d *sqltest.Database) {
		b := brokertest.Start(t, neverAsks)
		cfg := txn.Config{Schema: "Shop's own", SkipMigrations: true}
		_, err := newService(t.Context(), b.Client(), d, cfg)
		require.ErrorContains(t, err, "must be migrated")

		scripts, err := txn.Migrations(string(d.Dialect()), cfg.Schema)
		require.NoError(t, err)
		for _, script := range scripts {
			d.Exec(script)
		}
		require.NoError(t, start(t, b.Client(), d, cfg).run(t.Context(), place("1")))
		receive(t, b, topic).exactly("1")
	})
}

func TestInstancesThatStartAtOnceShareOneDatabaseID(t *testing.T) {
	sqltest.Each(t, func(t *testing.T, d *sqltest.Database) {
		client := brokertest.Start(t, neverAsks).Client()
		var results []<-chan error
		for range 8 {
			own := d.Again(2)
			results = append(results, inBackground(t, func() error {
				s, err := newService(t.Context(), client, own, txn.Config{})
				if err != nil {
					return err
				}
				defer func() { assert.NoError(t, s.close()) }()
				// The marker's insert fails unless this instance has read the ID that stands.
				return s.run(t.Context(), ignoringRefusal(1, event("k", "up")))
			}))
		}
		for _, result := range results {
			assert.NoError(t, sqltest.Next(t, result))
		}
	})
}

func TestBadSettingsAreNamed(t *testing.T) {
	d, client := sqltest.New(t, sqltest.SQLite), brokertest.Start(t, neverAsks).Client()
	s := start(t, client, d, txn.Config{})
	construct := func(client *lanemq.Client, db *sql.DB, cfg txn.Config) error {
		_, err := txn.NewSQL(t.Context(), client, db, cfg)
		return err
	}
	_, badDialect := txn.Migrations("mysql", "")
	_, nilPool := txn.NewPgx(t.Context(), client, nil, txn.Config{Group: "g"})
	for text, err := range map[string]error{
		"Group":           construct(client, d.SQL, txn.Config{}),
		"Schema":          construct(client, d.SQL, txn.Config{Group: "g", Schema: strings.Repeat("s", 64)}),
		"SweepInterval":   construct(client, d.SQL, txn.Config{Group: "g", SweepInterval: -1}),
		"client is nil":   construct(nil, d.SQL, txn.Config{Group: "g"}),
		"database is nil": construct(client, nil, txn.Config{Group: "g"}),
		"pool is nil":     nilPool,
		"mysql":           badDialect,
		"Attempts":        s.run(t.Context(), place("1"), txn.Attempts(0)),
		"Linearizable":    s.run(t.Context(), place("1"), txn.Isolation(sql.LevelLinearizable)),
	} {
		assert.ErrorIs(t, err, lanemq.ErrInvalid, text)
		assert.ErrorContains(t, err, text)
	}
}
