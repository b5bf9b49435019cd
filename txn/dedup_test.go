package txn_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/internal/brokertest"
	"github.com/lanemq/lanemq/internal/sqldb/sqltest"
	"github.com/lanemq/lanemq/txn"
)

// pay sends a message with a dedup ID to a topic.
func pay(topic, dedupID string) work {
	return func(_ context.Context, _ sqltest.Tx, out *txn.Messages) error {
		return out.Add(lanemq.Message{Topic: topic, Key: "k", DedupID: dedupID, Payload: []byte(dedupID)})
	}
}

func TestDuplicateRollsBackWithAnErrorThatSaysSo(t *testing.T) {
	sqltest.Each(t, func(t *testing.T, d *sqltest.Database) {
		b := brokertest.Start(t, neverAsks)
		s, orders, payments := start(t, b.Client(), d, txn.Config{}), receive(t, b, topic), receive(t, b, "payments")
		require.NoError(t, s.run(t.Context(), place("1").then(pay("payments", "first"))))
		require.Equal(t, "first", payments.next())

		runs := 0
		err := s.run(t.Context(), place("2").then(pay("payments", "second")).then(pay("payments", "first")).then(
			func(context.Context, sqltest.Tx, *txn.Messages) error {
				runs++
				return nil
			}), txn.Attempts(5))
		require.ErrorIs(t, err, txn.ErrRolledBack)
		require.ErrorIs(t, err, lanemq.ErrDuplicate)
		assert.ErrorContains(t, err, `dedup ID "first"`)
		assert.False(t, lanemq.Retryable(err))
		assert.Equal(t, 1, runs)
		var duplicate *lanemq.DuplicateError
		require.ErrorAs(t, err, &duplicate)
		assert.Equal(t, lanemq.Partition{Topic: "payments"}, duplicate.Partition)
		assert.Zero(t, duplicate.Offset)

		// Neither the row nor the ID beside the duplicate was kept.
		require.NoError(t, s.run(t.Context(), place("2").then(pay("payments", "second"))))
		assert.Equal(t, "second", payments.next())
		orders.exactly("1", "2")
		assert.Equal(t, 2, d.Int(countOrders))
	})
}

func TestDedupIDOfAHalfThatWasRolledBackIsFree(t *testing.T) {
	sqltest.Each(t, func(t *testing.T, d *sqltest.Database) {
		b := brokertest.Start(t, neverAsks)
		failing, got := start(t, b.Client(), d, txn.Config{AfterPrepare: loseCommit}), receive(t, b, topic)
		require.ErrorIs(t, failing.run(t.Context(), place("1").then(pay(topic, "paid"))), errOnPurpose)
		require.NoError(t, failing.close(), "which waits for the rollback")

		require.NoError(t, start(t, b.Client(), d, txn.Config{}).run(t.Context(), place("1").then(pay(topic, "paid"))))
		got.exactly("1", "paid")
	})
}

func TestRepeatThatMeetsItsUndecidedOriginalIsRunAgain(t *testing.T) {
	sqltest.Each(t, func(t *testing.T, d *sqltest.Database) {
		b := brokertest.Start(t, neverAsks)
		producer, err := b.Client().NewProducer(lanemq.ProducerConfig{Group: "other"})
		require.NoError(t, err)
		original, err := producer.NewTransaction(t.Context(), lanemq.Message{Topic: topic, Key: "k", DedupID: "paid"})
		require.NoError(t, err)
		require.NoError(t, producer.Prepare(t.Context(), original))
		runs := 0
		err = start(t, b.Client(), d, txn.Config{}).run(t.Context(), pay(topic, "paid").then(func(ctx context.Context, _ sqltest.Tx, _ *txn.Messages) error {
			if runs++; runs == 2 {
				return producer.Commit(ctx, original)
			}
			return nil
		}))
		require.ErrorIs(t, err, lanemq.ErrDuplicate)
		assert.Equal(t, 2, runs)
	})
}
