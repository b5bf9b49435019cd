package dedup_test

import (
	"context"
	"database/sql"
	"errors"
	"os"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/dedup"
	"github.com/lanemq/lanemq/internal/sqldb/sqltest"
	"github.com/lanemq/lanemq/internal/testenv"
)

func TestMain(m *testing.M) {
	if len(os.Args) > 1 && os.Args[1] == doomedFlag {
		runDoomedConsumer(os.Args[2], os.Args[3], os.Args[4], os.Args[5])
	}
	testenv.Main(m)
}

const (
	countEffects = "SELECT count(*) FROM effects"
	countEntries = "SELECT count(*) FROM {dedup_inbox}"
)

var errOnPurpose = errors.New("on purpose")

type work func(ctx context.Context, tx sqltest.Tx, d *lanemq.Delivery) error

// inbox is an inbox of either driver.
type inbox struct {
	handler func(work) lanemq.Handler
	record  func(context.Context, sqltest.Tx, *lanemq.Delivery) (bool, error)
	close   func() error
}

func newInbox(ctx context.Context, d *sqltest.Database, cfg dedup.InboxConfig) (inbox, error) {
	if d.Pool != nil {
		in, err := dedup.NewPgxInbox(ctx, d.Pool, cfg)
		return inboxOf(in, func(tx pgx.Tx) sqltest.Tx { return sqltest.Tx{Pgx: tx} }, func(tx sqltest.Tx) pgx.Tx { return tx.Pgx }), err
	}
	in, err := dedup.NewSQLInbox(ctx, d.SQL, cfg)
	return inboxOf(in, func(tx *sql.Tx) sqltest.Tx { return sqltest.Tx{SQL: tx} }, func(tx sqltest.Tx) *sql.Tx { return tx.SQL }), err
}

func inboxOf[T any](in *dedup.Inbox[T], wrap func(T) sqltest.Tx, unwrap func(sqltest.Tx) T) inbox {
	return inbox{
		handler: func(fn work) lanemq.Handler {
			return in.Handler(func(ctx context.Context, tx T, d *lanemq.Delivery) error { return fn(ctx, wrap(tx), d) })
		},
		record: func(ctx context.Context, tx sqltest.Tx, d *lanemq.Delivery) (bool, error) {
			return in.Record(ctx, unwrap(tx), d)
		},
		close: in.Close,
	}
}

// open makes the table of effects if need be, and returns an inbox that is
// closed when the test ends.
func open(t *testing.T, d *sqltest.Database, cfg dedup.InboxConfig) inbox {
	t.Helper()
	d.Exec("CREATE TABLE IF NOT EXISTS effects (id text)")
	in, err := newInbox(t.Context(), d, cfg)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, in.close()) })
	return in
}

func effect(ctx context.Context, tx sqltest.Tx, d *lanemq.Delivery) error {
	return tx.Exec(ctx, "INSERT INTO effects VALUES ($1)", d.ID)
}

func delivery(group, topic, id string) *lanemq.Delivery {
	return &lanemq.Delivery{Group: group, Message: lanemq.Message{Topic: topic, ID: id}}
}
