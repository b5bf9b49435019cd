package txn_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"testing"

	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/internal/brokertest"
	"github.com/lanemq/lanemq/internal/sqldb/sqltest"
	"github.com/lanemq/lanemq/txn"
)

// advance takes an order's row lock, and sends its next version in the order's lane.
func advance(id string) work {
	return func(ctx context.Context, tx sqltest.Tx, out *txn.Messages) error {
		var version int
		if err := tx.Row(ctx, "UPDATE orders SET version = version + 1 WHERE id = $1 RETURNING version", id).Scan(&version); err != nil {
			return err
		}
		return out.Add(event(id, strconv.Itoa(version)))
	}
}

func TestCommitDeliversCopiesToEveryTopic(t *testing.T) {
	sqltest.Each(t, func(t *testing.T, d *sqltest.Database) {
		b := brokertest.Start(t, neverAsks)
		s, orders, invoices := start(t, b.Client(), d, txn.Config{}), receive(t, b, topic), receive(t, b, "invoices")
		var kept *txn.Messages
		require.NoError(t, s.run(t.Context(), place("1").then(func(ctx context.Context, _ sqltest.Tx, out *txn.Messages) error {
			kept, _ = txn.MessagesFromContext(ctx)
			buffer := []byte("due")
			defer clear(buffer)
			return out.Add(lanemq.Message{Topic: "invoices", Payload: buffer}, event("k", "2"))
		})))
		assert.ErrorIs(t, kept.Add(event("k", "late")), lanemq.ErrClosed)

		orders.exactly("1", "2")
		assert.Equal(t, "due", invoices.next())
		assert.Equal(t, 1, d.Int(countOrders))
	})
}

func TestFailureRollsBackRowsAndMessages(t *testing.T) {
	sqltest.Each(t, func(t *testing.T, d *sqltest.Database) {
		b := brokertest.Start(t, neverAsks)
		// With one connection, a transaction that was left open would stop the next.
		s, got := start(t, b.Client(), d.Again(1), txn.Config{}), receive(t, b, topic)
		cancelled, cancel := context.WithCancel(t.Context())
		defer cancel()
		for _, c := range []struct {
			ctx   context.Context
			fault work
			want  error
		}{
			{t.Context(), func(context.Context, sqltest.Tx, *txn.Messages) error { return errOnPurpose }, errOnPurpose},
			{cancelled, func(context.Context, sqltest.Tx, *txn.Messages) error { cancel(); return nil }, context.Canceled},
			{t.Context(), ignoringRefusal(1, lanemq.Message{Topic: "no spaces"}), lanemq.ErrInvalid},
			{t.Context(), ignoringRefusal(3, lanemq.Message{Topic: topic, Payload: make([]byte, 3<<20)}), lanemq.ErrTooLarge},
		} {
			err := s.run(c.ctx, place("1").then(c.fault))
			assert.ErrorIs(t, err, txn.ErrRolledBack)
			assert.ErrorIs(t, err, c.want)
		}
		assert.PanicsWithValue(t, "boom", func() {
			_ = s.run(t.Context(), place("1").then(func(context.Context, sqltest.Tx, *txn.Messages) error { panic("boom") }))
		})

		require.NoError(t, s.run(t.Context(), place("2")))
		got.exactly("2")
		assert.Equal(t, 1, d.Int(countOrders))
	})
}

func ignoringRefusal(copies int, message lanemq.Message) work {
	return func(_ context.Context, _ sqltest.Tx, out *txn.Messages) error {
		for range copies {
			_ = out.Add(message)
		}
		return nil
	}
}

func TestMessagesAreBoundedOverAllTopics(t *testing.T) {
	var out txn.Messages
	payload := make([]byte, lanemq.MaxPayloadBytes)
	for i := range 16 {
		require.NoError(t, out.Add(lanemq.Message{Topic: fmt.Sprint("t", i), Payload: payload}))
	}
	assert.ErrorIs(t, out.Add(event("k", "more")), lanemq.ErrTooLarge)
}

func TestRollbackAfterPrepareFreesTheLaneWithoutACheckBack(t *testing.T) {
	sqltest.Each(t, func(t *testing.T, d *sqltest.Database) {
		b := brokertest.Start(t, neverAsks)
		faults := []func() error{func() error { return errOnPurpose }, func() error { panic("boom") }}
		s := start(t, b.Client(), d, txn.Config{AfterPrepare: func(context.Context, uuid.UUID) error {
			fault := faults[0]
			faults = faults[1:]
			return fault()
		}})
		got := receive(t, b, topic)
		require.ErrorIs(t, s.run(t.Context(), place("1")), txn.ErrRolledBack)
		require.Panics(t, func() { _ = s.run(t.Context(), place("2")) })

		got.exactly()
		assert.EqualValues(t, 3, got.status().Stored)
		assert.Zero(t, d.Int(countOrders)+d.Int(countMarks))
	})
}

func TestRefusedCommitRollsTheHalvesBack(t *testing.T) {
	sqltest.Each(t, func(t *testing.T, d *sqltest.Database) {
		if d.Driver == sqltest.SQLite {
			d = d.With("_pragma", "foreign_keys(on)")
		}
		b := brokertest.Start(t, neverAsks)
		s, got := start(t, b.Client(), d, txn.Config{}), receive(t, b, topic)
		d.Exec("CREATE TABLE lines (order_id text REFERENCES orders DEFERRABLE INITIALLY DEFERRED)")
		err := s.run(t.Context(), place("1").then(func(ctx context.Context, tx sqltest.Tx, _ *txn.Messages) error {
			return tx.Exec(ctx, "INSERT INTO lines VALUES ('missing')")
		}))
		require.ErrorIs(t, err, txn.ErrRolledBack)
		require.ErrorContains(t, err, "committing")
		got.exactly()
	})
}

func TestIgnoredErrorThatEndedTheTransactionSendsNothing(t *testing.T) {
	sqltest.Each(t, func(t *testing.T, d *sqltest.Database) {
		b := brokertest.Start(t, asksAtOnce)
		s, got := start(t, b.Client(), d, txn.Config{}), receive(t, b, topic)
		err := s.run(t.Context(), place("1").then(func(ctx context.Context, tx sqltest.Tx, _ *txn.Messages) error {
			// SQLite rolls back and goes on in autocommit; PostgreSQL sees a syntax error.
			assert.Error(t, tx.Exec(ctx, "INSERT OR ROLLBACK INTO orders (id) VALUES ('1')"))
			return nil
		}))
		want := txn.ErrRolledBack
		if d.Driver == sqltest.SQLite {
			want = txn.ErrCommitUnknown
		}
		require.ErrorIs(t, err, want)
		got.exactly()
		assert.Zero(t, d.Int(countOrders)+d.Int(countMarks))
	})
}

func TestRowsThatSQLiteCommittedAloneAreNotReportedAsRolledBack(t *testing.T) {
	d, b := sqltest.New(t, sqltest.SQLite), brokertest.Start(t, neverAsks)
	// One connection, so that no sweep takes the write lock that the rollback frees.
	s := start(t, b.Client(), d.Again(1), txn.Config{})
	for i, result := range []error{nil, errOnPurpose, context.Canceled} {
		ctx, cancel := context.WithCancel(t.Context())
		err := s.run(ctx, place("lost").then(func(ctx context.Context, tx sqltest.Tx, out *txn.Messages) error {
			assert.Error(t, tx.Exec(ctx, "INSERT OR ROLLBACK INTO orders (id) VALUES ('lost')"))
			assert.NoError(t, place(strconv.Itoa(i))(ctx, tx, out))
			if errors.Is(result, context.Canceled) {
				cancel()
			}
			return result
		}))
		cancel()
		assert.ErrorIs(t, err, txn.ErrCommitUnknown)
		assert.NotErrorIs(t, err, txn.ErrRolledBack)
		assert.ErrorContains(t, err, "later statements may have committed")
		if result != nil {
			assert.ErrorIs(t, err, result)
		}
		assert.Equal(t, i+1, d.Int(countOrders))
	}
	receive(t, b, topic).exactly()
}

func TestBusySQLiteIsRetried(t *testing.T) {
	d := sqltest.New(t, sqltest.SQLite)
	s, calls := start(t, brokertest.Start(t, neverAsks).Client(), d, txn.Config{}), 0
	require.NoError(t, s.run(t.Context(), place("1").then(func(context.Context, sqltest.Tx, *txn.Messages) error {
		if calls++; calls == 1 {
			return errors.New("database is locked (5) (SQLITE_BUSY)")
		}
		return nil
	})))
	assert.Equal(t, 2, calls)
}

func TestFunctionThatCommitsAndThenFailsIsNotReportedAsRolledBack(t *testing.T) {
	sqltest.Each(t, func(t *testing.T, d *sqltest.Database) {
		s := start(t, brokertest.Start(t, neverAsks).Client(), d, txn.Config{})
		err := s.run(t.Context(), place("1").then(func(ctx context.Context, tx sqltest.Tx, _ *txn.Messages) error {
			return tx.Commit(ctx)
		}).then(place("2")))
		assert.ErrorIs(t, err, txn.ErrCommitUnknown)
		assert.NotErrorIs(t, err, txn.ErrRolledBack)
		assert.Equal(t, 1, d.Int(countOrders))
	})
}

func TestFunctionThatCommitsIsNotReportedAsRolledBack(t *testing.T) {
	sqltest.Each(t, func(t *testing.T, d *sqltest.Database) {
		s := start(t, brokertest.Start(t, neverAsks).Client(), d, txn.Config{})
		err := s.run(t.Context(), place("1").then(func(ctx context.Context, tx sqltest.Tx, _ *txn.Messages) error {
			return tx.Commit(ctx)
		}))
		assert.ErrorIs(t, err, txn.ErrCommitUnknown)
		assert.NotErrorIs(t, err, txn.ErrRolledBack)
		assert.ErrorContains(t, err, "no message was sent")
	})
}

func TestCancellationDoesNotStopACommit(t *testing.T) {
	sqltest.Each(t, func(t *testing.T, d *sqltest.Database) {
		b := brokertest.Start(t, neverAsks)
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		s := start(t, b.Client(), d, txn.Config{AfterPrepare: func(context.Context, uuid.UUID) error { cancel(); return nil }})
		require.NoError(t, s.run(ctx, place("1")))
		receive(t, b, topic).exactly("1")
	})
}

func TestWritersUnderOneRowLockAreDeliveredInCommitOrder(t *testing.T) {
	const instances, writers, each = 3, 4, 10
	sqltest.Each(t, func(t *testing.T, d *sqltest.Database) {
		b := brokertest.Start(t, asksAtOnce)
		// Check-backs share the small pools with the writers, and settle a quarter.
		cfg := txn.Config{AfterCommit: func(_ context.Context, id uuid.UUID) error {
			if id[15]%4 == 0 {
				return errOnPurpose
			}
			return nil
		}}
		var services []service
		for i := range instances {
			services = append(services, start(t, b.Client(), d.Again(1+i), cfg))
		}
		d.Exec("INSERT INTO orders (id) VALUES ('k')")
		got := receive(t, b, topic)

		var running sync.WaitGroup
		for i := range instances * writers {
			running.Go(func() {
				for range each {
					assert.NoError(t, services[i%instances].run(t.Context(), advance("k")))
				}
			})
		}
		running.Wait()
		var want []string
		for version := range instances * writers * each {
			want = append(want, strconv.Itoa(version+1))
		}
		got.exactly(want...)
	})
}

func TestSerializationFailureIsRetriedUnderANewID(t *testing.T) {
	sqltest.EachPostgres(t, func(t *testing.T, d *sqltest.Database) {
		b := brokertest.Start(t, neverAsks)
		countAndPlace := func(id string) work {
			return place(id).then(func(ctx context.Context, tx sqltest.Tx, _ *txn.Messages) error { return tx.Exec(ctx, countOrders) })
		}
		serializable := txn.Isolation(sql.LevelSerializable)
		rival := start(t, b.Client(), d, txn.Config{})
		var ids []uuid.UUID
		s := start(t, b.Client(), d, txn.Config{AfterPrepare: func(ctx context.Context, id uuid.UUID) error {
			if ids = append(ids, id); len(ids) > 1 {
				return nil
			}
			// Each reads what the other writes, so the later commit fails.
			return rival.run(ctx, countAndPlace("rival"), serializable)
		}})
		require.NoError(t, s.run(t.Context(), countAndPlace("retried"), serializable))

		require.Len(t, ids, 2)
		assert.NotEqual(t, ids[0], ids[1])
		receive(t, b, topic).exactly("rival", "retried")
	})
}

func TestRetriesAreBounded(t *testing.T) {
	sqltest.EachPostgres(t, func(t *testing.T, d *sqltest.Database) {
		s := start(t, brokertest.Start(t, neverAsks).Client(), d, txn.Config{})
		calls := 0
		err := s.run(t.Context(), func(ctx context.Context, tx sqltest.Tx, _ *txn.Messages) error {
			calls++
			return tx.Exec(ctx, "DO 'BEGIN RAISE serialization_failure; END'")
		}, txn.Attempts(3))
		assert.ErrorIs(t, err, txn.ErrRolledBack)
		assert.ErrorContains(t, err, "40001")
		assert.Equal(t, 3, calls)
	})
}
