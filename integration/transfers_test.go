//go:build unix

package integration

import (
	"context"
	"errors"
	"math/rand/v2"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/internal/testenv"
	"github.com/lanemq/lanemq/txn"
)

const (
	accountPrefix = "account-"
	accounts      = 16
	// One in so many transactions rolls back after its Prepare, and one in so
	// many commits is left to a check-back.
	rollbackEvery, lostCommitEvery = 5, 7
)

var errOnPurpose = errors.New("a fault injected on purpose")

// bank is the transactional load. A transfer appends its ID to two accounts'
// rows and sends it to their two lanes, so each row is what its lane must deliver.
type bank struct {
	pool     *pgxpool.Pool
	producer *txn.Producer[pgx.Tx]

	prepared, committed atomic.Int64
	// lost has the commits that the broker was not told of, and checked those
	// that a check-back has found.
	lost, checked sync.Map
}

func openBank(t *testing.T, client *lanemq.Client) *bank {
	t.Helper()
	pool, err := pgxpool.New(t.Context(), testenv.Postgres(t)+"&pool_max_conns=8")
	require.NoError(t, err)
	t.Cleanup(pool.Close)
	_, err = pool.Exec(t.Context(), `CREATE TABLE accounts (name text PRIMARY KEY, transfers text[] NOT NULL)`)
	require.NoError(t, err)

	b := &bank{pool: pool}
	b.producer, err = txn.NewPgx(t.Context(), client, pool, txn.Config{
		Group: "bank",
		AfterPrepare: func(context.Context, uuid.UUID) error {
			if b.prepared.Add(1)%rollbackEvery == 0 {
				return errOnPurpose
			}
			return nil
		},
		AfterCommit: func(_ context.Context, id uuid.UUID) error {
			if b.committed.Add(1)%lostCommitEvery == 0 {
				b.lost.Store(id, true)
				return errOnPurpose
			}
			return nil
		},
		OnCheckBack: func(check lanemq.Check, verdict lanemq.Verdict) {
			if verdict == lanemq.VerdictCommit {
				b.checked.Store(check.Transaction, true)
			}
		},
	})
	require.NoError(t, err)
	return b
}

func (b *bank) transfer(ctx context.Context) error {
	// The lower account comes first, so that transfers cannot deadlock.
	from := rand.IntN(accounts - 1)
	to := from + 1 + rand.IntN(accounts-1-from)
	err := txn.Run(ctx, b.producer, func(ctx context.Context, tx pgx.Tx, out *txn.Messages) error {
		id := uuid.NewString()
		for _, account := range []int{from, to} {
			name := accountPrefix + strconv.Itoa(account)
			_, err := tx.Exec(ctx, `INSERT INTO accounts VALUES ($1, ARRAY[$2])
				ON CONFLICT (name) DO UPDATE SET transfers = accounts.transfers || excluded.transfers`, name, id)
			if err != nil {
				return err
			}
			if err := out.Add(lanemq.Message{Topic: topic, Key: name, Payload: []byte(id)}); err != nil {
				return err
			}
		}
		return nil
	})
	if errors.Is(err, errOnPurpose) {
		return nil
	}
	return err
}

// statements returns each account's committed transfers, in commit order.
func (b *bank) statements(t *testing.T) map[string][]string {
	t.Helper()
	var all map[string][]string
	require.NoError(t, b.pool.QueryRow(t.Context(), `SELECT json_object_agg(name, transfers) FROM accounts`).Scan(&all))
	return all
}

func (b *bank) requireLostCommitsChecked(t *testing.T) (lost int) {
	t.Helper()
	for id := range b.lost.Range {
		_, checked := b.checked.Load(id)
		require.True(t, checked, "transaction %v was settled without a check-back", id)
		lost++
	}
	require.Positive(t, lost)
	return lost
}
