package dedup_test

import (
	"context"
	"database/sql/driver"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/uuid"
	"github.com/stretchr/testify/require"
	"modernc.org/sqlite"

	"github.com/lanemq/lanemq/dedup"
	"github.com/lanemq/lanemq/internal/sqldb/sqltest"
)

// Without a write-ahead log, a reader makes a commit fail after the statement
// has returned its row.
func TestClaimThatSQLiteRolledBackStartsNoEffect(t *testing.T) {
	tried, function := make(chan struct{}, 1), newSchema()
	require.NoError(t, sqlite.RegisterScalarFunction(function, 0, func(*sqlite.FunctionContext, []driver.Value) (driver.Value, error) {
		select {
		case tried <- struct{}{}:
		default:
		}
		return true, nil
	}))
	d := sqltest.Open(t, sqltest.SQLite, "file:"+filepath.Join(t.TempDir(), "test.db")+"?_pragma=journal_mode(delete)", 4)
	g := sqlPlace(d).guard(t, dedup.GuardConfig{Lease: 4 * sqltest.Patience, Wait: brief})
	require.NoError(t, g.Close()) // so that only the claim writes
	d.Exec("CREATE TRIGGER tell AFTER INSERT ON {dedup_guard} BEGIN SELECT " + function + "(); END")

	rival := d.Begin()
	require.NoError(t, rival.Row(t.Context(), d.Render("SELECT count(*) FROM {dedup_guard}")).Scan(new(int)))
	ran, outcome := false, make(chan error, 1)
	go func() {
		_, err := g.Do(t.Context(), payment, func(context.Context) ([]byte, error) {
			ran = true
			return nil, nil
		})
		outcome <- err
	}()
	sqltest.Next(t, tried)
	unlocked := func(query string, args ...any) {
		sqltest.Until(t, "the lock", func() bool {
			err := rival.Exec(t.Context(), d.Render(query), args...)
			require.True(t, err == nil || strings.Contains(err.Error(), "locked"), "%v", err)
			return err == nil
		})
	}
	unlocked("INSERT INTO {dedup_guard} (id, owner, expires_at) VALUES ($1, $2, unixepoch() + 3600)", paymentKey, uuid.NewString())
	unlocked("COMMIT")

	err := sqltest.Next(t, outcome)
	require.False(t, ran, "the effect ran under another worker's claim")
	require.ErrorIs(t, err, dedup.ErrClaimed)
}
