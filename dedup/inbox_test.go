package dedup_test

import (
	"context"
	"crypto/rand"
	"database/sql"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/dedup"
	"github.com/lanemq/lanemq/internal/sqldb/sqltest"
)

// noise is text that PostgreSQL cannot compress.
func noise(n int) string {
	var text strings.Builder
	for text.Len() < n {
		text.WriteString(rand.Text())
	}
	return text.String()[:n]
}

func TestEntryIsGroupTopicAndID(t *testing.T) {
	longest := delivery(noise(255), "lane://"+noise(255)+"~"+noise(255)+"/"+noise(255), noise(lanemq.MaxKeyBytes))
	distinct := []*lanemq.Delivery{
		delivery("g", "orders", "a"), delivery("h", "orders", "a"), delivery("g", "invoices", "a"),
		delivery("g", "orders", "A"), delivery("g", "orders", "a "), delivery("g", "orders", `'); -- $1 {x} é`),
		delivery("g", "orders", "1"), delivery("g", "orders", "01"), longest,
	}
	sqltest.Each(t, func(t *testing.T, d *sqltest.Database) {
		handle := open(t, d, dedup.InboxConfig{}).handler(effect)
		for range 2 {
			for _, each := range distinct {
				require.NoError(t, handle(t.Context(), each))
			}
		}
		require.NoError(t, handle(t.Context(), delivery("g", "lane://default/orders", "a")))
		assert.Equal(t, len(distinct), d.Int(countEffects))
		// Each "already seen" has committed a write.
		assert.Equal(t, len(distinct)+1, d.Int("SELECT sum(repeats) FROM {dedup_inbox}"))
	})
}

func TestSecondWorkerNeitherRunsNorConfirmsWhileTheFirstIsSlow(t *testing.T) {
	for _, firstResult := range []error{nil, errOnPurpose} {
		t.Run(fmt.Sprint("first=", firstResult), func(t *testing.T) {
			sqltest.Each(t, func(t *testing.T, d *sqltest.Database) {
				message := delivery("g", "orders", "1")
				var secondRuns atomic.Int32
				second := open(t, d.Again(2), dedup.InboxConfig{}).handler(func(ctx context.Context, tx sqltest.Tx, m *lanemq.Delivery) error {
					secondRuns.Add(1)
					return effect(ctx, tx, m)
				})
				var waiting sync.WaitGroup
				first := open(t, d, dedup.InboxConfig{}).handler(func(ctx context.Context, tx sqltest.Tx, m *lanemq.Delivery) error {
					waiting.Go(func() { assert.NoError(t, second(t.Context(), message)) })
					if d.Driver != sqltest.SQLite {
						d.Await(1, "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'transactionid'")
					}
					hasty, cancel := context.WithTimeout(ctx, 100*time.Millisecond)
					defer cancel()
					assert.Error(t, second(hasty, message), "a wait that is cut short must not confirm")
					assert.Zero(t, secondRuns.Load())
					assert.NoError(t, effect(ctx, tx, m))
					return firstResult
				})
				assert.Equal(t, firstResult, first(t.Context(), message))
				waiting.Wait()

				assert.Equal(t, firstResult != nil, secondRuns.Load() == 1)
				assert.Equal(t, 1, d.Int(countEffects))
			})
		})
	}
}

func TestWorkerThatHasLostItsLeaseDoesNotCommit(t *testing.T) {
	sqltest.Each(t, func(t *testing.T, d *sqltest.Database) {
		lease, lose := context.WithCancel(t.Context())
		defer lose()
		err := open(t, d, dedup.InboxConfig{}).handler(func(ctx context.Context, tx sqltest.Tx, m *lanemq.Delivery) error {
			defer lose()
			return effect(ctx, tx, m)
		})(lease, delivery("g", "orders", "1"))
		assert.ErrorIs(t, err, context.Canceled)
		assert.Zero(t, d.Int(countEffects)+d.Int(countEntries))
	})
}

func TestTransactionThatSQLiteRolledBackIsReported(t *testing.T) {
	d := sqltest.New(t, sqltest.SQLite)
	in := open(t, d, dedup.InboxConfig{})
	// The clean-up could take the write lock that the rollback frees, and nothing waits for it.
	require.NoError(t, in.close())
	d.Exec("CREATE TABLE strict (id text NOT NULL)")
	for _, result := range []error{nil, errOnPurpose} {
		err := in.handler(func(ctx context.Context, tx sqltest.Tx, m *lanemq.Delivery) error {
			assert.Error(t, tx.Exec(ctx, "INSERT OR ROLLBACK INTO strict VALUES (NULL)"))
			assert.NoError(t, effect(ctx, tx, m))
			return result
		})(t.Context(), delivery("g", "orders", "1"))
		assert.ErrorContains(t, err, "later statements may have committed")
		if result != nil {
			assert.ErrorIs(t, err, result)
		}
	}
	assert.Zero(t, d.Int(countEntries))
}

func TestLostAnswerToTheCommitIsNotConfirmedAndNotRepeated(t *testing.T) {
	sqltest.EachPostgres(t, func(t *testing.T, d *sqltest.Database) {
		proxied, link := d.Proxied()
		handle := open(t, proxied, dedup.InboxConfig{}).handler(func(ctx context.Context, tx sqltest.Tx, m *lanemq.Delivery) error {
			defer link.DropReplies()
			return effect(ctx, tx, m)
		})
		result := make(chan error, 1)
		go func() { result <- handle(t.Context(), delivery("g", "orders", "1")) }()
		d.Await(1, countEffects)
		link.Refuse()
		require.ErrorContains(t, sqltest.Next(t, result), "committing")

		require.NoError(t, open(t, d, dedup.InboxConfig{}).handler(effect)(t.Context(), delivery("g", "orders", "1")))
		assert.Equal(t, 1, d.Int(countEffects))
	})
}

func TestRecordFollowsTheCallersTransaction(t *testing.T) {
	sqltest.Each(t, func(t *testing.T, d *sqltest.Database) {
		// One connection, so that on SQLite no clean-up holds the write lock.
		d = d.Again(1)
		in := open(t, d, dedup.InboxConfig{})
		for i, c := range []struct{ commit, wantFirst bool }{{false, true}, {true, true}, {true, false}} {
			tx := d.Begin()
			first, err := in.record(t.Context(), tx, delivery("g", "orders", "1"))
			require.NoError(t, err)
			assert.Equal(t, c.wantFirst, first, "transaction %d", i)
			if c.commit {
				require.NoError(t, tx.Commit(t.Context()))
			} else {
				require.NoError(t, tx.Rollback(t.Context()))
			}
		}
	})
}

func TestHandlerGetsTheConfiguredIsolation(t *testing.T) {
	sqltest.EachPostgres(t, func(t *testing.T, d *sqltest.Database) {
		var level string
		require.NoError(t, open(t, d, dedup.InboxConfig{Isolation: sql.LevelSerializable}).handler(
			func(ctx context.Context, tx sqltest.Tx, _ *lanemq.Delivery) error {
				return tx.Row(ctx, "SHOW transaction_isolation").Scan(&level)
			})(t.Context(), delivery("g", "orders", "1")))
		assert.Equal(t, "serializable", level)
	})
}

func TestCleanUpTakesEveryExpiredEntryAndNoOther(t *testing.T) {
	sqltest.Each(t, func(t *testing.T, d *sqltest.Database) {
		lasting := open(t, d, dedup.InboxConfig{}).handler(effect)
		brief := open(t, d, dedup.InboxConfig{Keep: time.Millisecond, CleanInterval: time.Hour}).handler(effect)
		require.NoError(t, lasting(t.Context(), delivery("g", "orders", "kept")))
		require.NoError(t, brief(t.Context(), delivery("g", "orders", "kept")))
		past := "now() - interval '1 hour'"
		beyondRetention := "now() + interval '72 hours'"
		if d.Driver == sqltest.SQLite {
			past, beyondRetention = "unixepoch() - 3600", "unixepoch() + 72 * 3600"
		}
		d.Exec(`WITH RECURSIVE numbers (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM numbers WHERE i < 2500)
			INSERT INTO {dedup_inbox} (group_name, topic, message_id, expires_at)
			SELECT 'g', 'orders', CAST(i AS text), ` + past + " FROM numbers")

		// One round takes all three batches, though the next round is far off.
		open(t, d, dedup.InboxConfig{CleanInterval: time.Hour})
		d.Await(1, countEntries)

		open(t, d, dedup.InboxConfig{CleanInterval: 10 * time.Millisecond})
		require.NoError(t, brief(t.Context(), delivery("g", "orders", "brief")))
		d.Await(1, countEntries)
		assert.Equal(t, 1, d.Int(countEntries+" WHERE message_id = 'kept' AND expires_at > "+beyondRetention))
	})
}

func TestPlainSQLServesInPlaceOfMigration(t *testing.T) {
	sqltest.Each(t, func(t *testing.T, d *sqltest.Database) {
		cfg := dedup.InboxConfig{Schema: "Billing's own", SkipMigrations: true}
		_, err := newInbox(t.Context(), d, cfg)
		require.ErrorContains(t, err, "must be migrated")

		scripts, err := dedup.Migrations(string(d.Dialect()), cfg.Schema)
		require.NoError(t, err)
		for _, script := range scripts {
			d.Exec(script)
		}
		require.NoError(t, open(t, d, cfg).handler(effect)(t.Context(), delivery("g", "orders", "1")))
		assert.Equal(t, 1, d.Int(countEffects))
	})
}

func TestBadInputIsNamed(t *testing.T) {
	d := sqltest.New(t, sqltest.SQLite)
	in := open(t, d, dedup.InboxConfig{})
	handle := in.handler(effect)
	construct := func(cfg dedup.InboxConfig) error {
		_, err := newInbox(t.Context(), d, cfg)
		return err
	}
	_, nilTx := in.record(t.Context(), sqltest.Tx{}, delivery("g", "orders", "1"))
	for text, err := range map[string]error{
		"Keep":               construct(dedup.InboxConfig{Keep: -1}),
		"CleanInterval":      construct(dedup.InboxConfig{CleanInterval: -1}),
		"Isolation":          construct(dedup.InboxConfig{Isolation: sql.LevelLinearizable}),
		"Schema":             construct(dedup.InboxConfig{Schema: "a\x00"}),
		"with an ID":         handle(t.Context(), delivery("g", "orders", "")),
		"without NUL":        handle(t.Context(), delivery("g", "orders", "a\x00")),
		"group is empty":     handle(t.Context(), delivery("", "orders", "1")),
		"topic is empty":     handle(t.Context(), delivery("g", "", "1")),
		"transaction is nil": nilTx,
	} {
		assert.ErrorIs(t, err, lanemq.ErrInvalid, text)
		assert.ErrorContains(t, err, text)
	}
	assert.Zero(t, d.Int(countEffects))
}
