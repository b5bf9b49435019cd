package main

import (
	"net/url"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq/broker"
	"github.com/lanemq/lanemq/dedup"
	"github.com/lanemq/lanemq/internal/brokertest"
	"github.com/lanemq/lanemq/internal/sqldb/sqltest"
	"github.com/lanemq/lanemq/outbox"
	"github.com/lanemq/lanemq/txn"
)

// onEachDatabase gives test an empty database, and its --db.
func onEachDatabase(t *testing.T, test func(t *testing.T, d *sqltest.Database, db string)) {
	t.Run("PostgreSQL", func(t *testing.T) {
		d := sqltest.New(t, sqltest.Postgres)
		test(t, d, d.URL)
	})
	t.Run("SQLite", func(t *testing.T) {
		path := filepath.Join(t.TempDir(), "a b?#%.db")
		address := "file:" + (&url.URL{Path: path}).EscapedPath() + "?_pragma=journal_mode(wal)"
		test(t, sqltest.Open(t, sqltest.SQLite, address, 4), sqlitePrefix+path)
	})
}

// requireMigrated asks each package whether its tables are current.
func requireMigrated(t *testing.T, d *sqltest.Database, schema string) {
	t.Helper()
	_, err := outbox.NewSQL(t.Context(), d.SQL, outbox.Config{Schema: schema, SkipMigrations: true})
	require.NoError(t, err)
	inbox, err := dedup.NewSQLInbox(t.Context(), d.SQL, dedup.InboxConfig{Schema: schema, SkipMigrations: true})
	require.NoError(t, err)
	require.NoError(t, inbox.Close())
	guard, err := dedup.NewSQLGuard(t.Context(), d.SQL, dedup.GuardConfig{Schema: schema, SkipMigrations: true})
	require.NoError(t, err)
	require.NoError(t, guard.Close())
	client := brokertest.Start(t, broker.Config{}).Client()
	producer, err := txn.NewSQL(t.Context(), client, d.SQL, txn.Config{Group: "g", Schema: schema, SkipMigrations: true})
	require.NoError(t, err)
	require.NoError(t, producer.Close())
}

func TestMigrateAppliesWhatIsMissing(t *testing.T) {
	onEachDatabase(t, func(t *testing.T, d *sqltest.Database, db string) {
		migrate := func(args ...string) string {
			return execute(t, "", append([]string{"migrate", "--db", db, "--schema", "my shop"}, args...)...).succeeds(t)
		}
		require.Equal(t, "outbox: migrated from version 0 to 1\n", migrate("--only", "outbox"))
		missing := migrate("--print")
		require.Contains(t, missing, "txn_markers")
		require.NotContains(t, missing, "outbox")

		require.Equal(t, len(parts)-1, strings.Count(migrate(), "migrated"))
		requireMigrated(t, d, "my shop")
		require.Equal(t, len(parts), strings.Count(migrate(), "already"))
		require.Empty(t, migrate("--print"))
	})
}

func TestMigratePrintsSQLThatWorks(t *testing.T) {
	onEachDatabase(t, func(t *testing.T, d *sqltest.Database, db string) {
		_, err := d.SQL.ExecContext(t.Context(), execute(t, "", "migrate", "--print", "--dialect", string(d.Dialect())).succeeds(t))
		require.NoError(t, err)
		requireMigrated(t, d, "")

		d.Exec("UPDATE {formats} SET version = 99")
		execute(t, "", "migrate", "--db", db).fails(t, "newer format 99")
	})
}
