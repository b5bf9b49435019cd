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

func TestJoinEndsTheCallersTransaction(t *testing.T) {
	sqltest.Each(t, func(t *testing.T, d *sqltest.Database) {
		b := brokertest.Start(t, neverAsks)
		s := start(t, b.Client(), d, txn.Config{})
		begin := func(id string) sqltest.Tx {
			var tx sqltest.Tx
			// On SQLite the caller's own transaction can meet a background write.
			sqltest.Until(t, "the first write", func() bool {
				tx = d.Begin()
				return tx.Exec(t.Context(), "INSERT INTO orders (id) VALUES ($1)", id) == nil || tx.Rollback(t.Context()) != nil
			})
			return tx
		}
		err := s.join(t.Context(), begin("lost"), place("1").then(func(context.Context, sqltest.Tx, *txn.Messages) error { return errOnPurpose }))
		require.ErrorIs(t, err, txn.ErrRolledBack)
		require.NoError(t, s.join(t.Context(), begin("own"), place("1")))

		receive(t, b, topic).exactly("1")
		assert.Equal(t, 2, d.Int(countOrders))
		assert.ErrorIs(t, s.join(t.Context(), sqltest.Tx{}, place("2")), lanemq.ErrInvalid)
	})
}

func TestJoinRefusesASavepoint(t *testing.T) {
	d, b := sqltest.New(t, sqltest.Pgx), brokertest.Start(t, neverAsks)
	s := start(t, b.Client(), d, txn.Config{})
	nested, err := d.Begin().Pgx.Begin(t.Context())
	require.NoError(t, err)

	err = s.join(t.Context(), sqltest.Tx{Pgx: nested}, place("1"))
	assert.ErrorIs(t, err, lanemq.ErrInvalid)
	assert.ErrorContains(t, err, "savepoint")
	receive(t, b, topic).exactly()
}

func TestJoinRefusesATransactionInAnotherDatabase(t *testing.T) {
	sqltest.Each(t, func(t *testing.T, d *sqltest.Database) {
		b, other := brokertest.Start(t, neverAsks), sqltest.New(t, d.Driver)
		s := start(t, b.Client(), d, txn.Config{})
		require.NoError(t, start(t, b.Client(), other, txn.Config{}).close())

		err := s.join(t.Context(), other.Begin(), place("1"))
		assert.ErrorIs(t, err, txn.ErrRolledBack)
		assert.ErrorContains(t, err, "not in the producer's database")
		assert.Zero(t, other.Int(countOrders))
	})
}
