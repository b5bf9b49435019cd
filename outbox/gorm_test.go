package outbox_test

import (
	"context"
	"database/sql"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	"gorm.io/driver/postgres"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/broker"
	"github.com/lanemq/lanemq/internal/brokertest"
	"github.com/lanemq/lanemq/internal/sqldb/sqltest"
	"github.com/lanemq/lanemq/outbox"
)

type Order struct {
	ID, Seller string
}

// placeOrder is the example for GORM in docs/outbox.md.
func placeOrder(ctx context.Context, db *gorm.DB, box *outbox.Outbox[*sql.Tx], order Order) error {
	defer box.Wake()
	return db.WithContext(ctx).Transaction(func(tx *gorm.DB) error {
		pool := tx.Statement.ConnPool
		if prepared, ok := pool.(*gorm.PreparedStmtTX); ok {
			pool = prepared.Tx
		}
		sqlTx, _ := pool.(*sql.Tx) // Add refuses a nil one.
		if err := box.Add(ctx, sqlTx, lanemq.Message{Topic: "orders", Key: order.Seller, Payload: []byte(order.ID)}); err != nil {
			return err
		}
		return tx.Create(&order).Error
	})
}

func TestMessagesJoinAGORMTransaction(t *testing.T) {
	t.Parallel()
	for _, prepare := range []bool{false, true} {
		t.Run(fmt.Sprint("PrepareStmt=", prepare), func(t *testing.T) {
			d, client := sqltest.New(t, sqltest.Postgres), brokertest.Start(t, broker.Config{}).Client()
			db, err := gorm.Open(postgres.New(postgres.Config{Conn: d.SQL}), &gorm.Config{PrepareStmt: prepare, Logger: logger.Discard})
			require.NoError(t, err)
			d.Exec("CREATE TABLE orders (id text PRIMARY KEY, seller text)")
			o, err := outbox.NewSQL(t.Context(), d.SQL, outbox.Config{})
			require.NoError(t, err)
			box{operations: o, t: t}.relay(outbox.RelayConfig{Client: client})

			require.NoError(t, placeOrder(t.Context(), db, o, Order{"1", "k"}))
			require.ErrorContains(t, placeOrder(t.Context(), db, o, Order{"1", "k"}), "duplicate key")
			require.NoError(t, placeOrder(t.Context(), db, o, Order{"2", "k"}))
			receive(t, client, topic).expect("k", "1", "2")
		})
	}
}
