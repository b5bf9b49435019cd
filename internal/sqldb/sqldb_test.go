package sqldb_test

import (
	"bytes"
	"context"
	"database/sql"
	"log/slog"
	"strings"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq/internal/sqldb"
	"github.com/lanemq/lanemq/internal/sqldb/sqltest"
	"github.com/lanemq/lanemq/internal/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// database is a DB of either driver.
type database interface {
	SQL(sqldb.Statement) string
	Scripts(sqldb.Migrations) []string
	Migrate(context.Context, sqldb.Migrations, bool) error
	Write(context.Context, func(sqldb.Querier) error) error
	WarnIfNotDurable(context.Context, *slog.Logger) error
}

func open(t *testing.T, d *sqltest.Database, schema string) (db database) {
	t.Helper()
	var err error
	if d.Pool != nil {
		db, err = sqldb.OpenPgx(t.Context(), d.Pool, schema)
	} else {
		db, err = sqldb.OpenSQL(t.Context(), d.SQL, schema)
	}
	require.NoError(t, err)
	return db
}

// upTo returns the first steps of a package whose second step shows if it runs twice.
func upTo(version int) sqldb.Migrations {
	return sqldb.Migrations{Package: "test", Steps: []sqldb.Statement{
		{Postgres: "CREATE TABLE {things} (n integer);"},
		{Postgres: "INSERT INTO {things} VALUES (1);"},
	}[:version]}
}

func insertThing(ctx context.Context, db database) error {
	return db.Write(ctx, func(tx sqldb.Querier) error {
		_, err := tx.Exec(ctx, db.SQL(sqldb.Statement{Postgres: "INSERT INTO {things} VALUES ($1)"}), 2)
		return err
	})
}

func TestRacingMigrationsRunEachStepOnce(t *testing.T) {
	sqltest.Each(t, func(t *testing.T, d *sqltest.Database) {
		start := make(chan struct{})
		var racers sync.WaitGroup
		for i := range 12 {
			db, m := open(t, d.Again(1), ""), upTo(2)
			if i%3 == 0 {
				m = sqldb.Migrations{Package: "other", Steps: []sqldb.Statement{{Postgres: "CREATE TABLE {others} (n integer);"}}}
			}
			racers.Go(func() {
				<-start
				assert.NoError(t, db.Migrate(t.Context(), m, false))
			})
		}
		close(start)
		racers.Wait()
		assert.Equal(t, 1, d.Int("SELECT count(*) FROM {things}"))
		assert.Equal(t, 3, d.Int("SELECT sum(version) FROM {formats}"))
	})
}

func TestOlderFormatIsUpgradedAndNewerIsRefusedUntouched(t *testing.T) {
	sqltest.Each(t, func(t *testing.T, d *sqltest.Database) {
		db := open(t, d, "")
		require.ErrorContains(t, db.Migrate(t.Context(), upTo(1), true), "at version 0")
		require.NoError(t, db.Migrate(t.Context(), upTo(1), false))
		require.ErrorContains(t, db.Migrate(t.Context(), upTo(2), true), "must be migrated to 2")
		require.NoError(t, db.Migrate(t.Context(), upTo(2), false))

		assert.ErrorContains(t, db.Migrate(t.Context(), upTo(1), false), "newer format 2")
		assert.Equal(t, 2, d.Int("SELECT version FROM {formats}"))
		assert.Equal(t, 1, d.Int("SELECT count(*) FROM {things}"))
	})
}

func TestFailedMigrationLeavesNothing(t *testing.T) {
	sqltest.Each(t, func(t *testing.T, d *sqltest.Database) {
		db, broken := open(t, d, ""), upTo(1)
		broken.Steps = append(broken.Steps, sqldb.Statement{Postgres: "INSERT INTO {missing} VALUES (1);"})
		require.ErrorContains(t, db.Migrate(t.Context(), broken, false), "migrating to version 2")
		assert.ErrorContains(t, db.Migrate(t.Context(), upTo(1), true), "at version 0")
	})
}

func TestScriptsDoWhatMigrateDoes(t *testing.T) {
	sqltest.Each(t, func(t *testing.T, d *sqltest.Database) {
		db := open(t, d, "")
		for i, script := range db.Scripts(upTo(2)) {
			d.Exec(script)
			require.NoError(t, db.Migrate(t.Context(), upTo(i+1), true))
		}
		assert.Equal(t, 1, d.Int("SELECT count(*) FROM {things}"))
	})
}

func TestSchemaNameStaysText(t *testing.T) {
	sqltest.Each(t, func(t *testing.T, d *sqltest.Database) {
		for _, name := range []string{`Shop "A"; -- 'b' $1 {things} é?`, strings.Repeat("s", 63)} {
			db := open(t, d, name)
			require.NoError(t, db.Migrate(t.Context(), upTo(2), false))
			require.NoError(t, db.Migrate(t.Context(), upTo(2), true))
			require.NoError(t, insertThing(t.Context(), db))
		}
		assert.ErrorContains(t, open(t, d, "").Migrate(t.Context(), upTo(1), true), "at version 0")
	})
	for _, name := range []string{strings.Repeat("s", 64), "a\x00b", "\xff"} {
		_, err := sqldb.NewSchema(sqldb.Postgres, name)
		assert.ErrorContains(t, err, "at most 63 bytes of UTF-8")
	}
}

func TestOwnerOfASchemaNeedsNoRightToCreateOne(t *testing.T) {
	d := sqltest.New(t, sqltest.Pgx)
	// A predefined role, because a new one would outlive the test's database.
	d.Exec("CREATE SCHEMA lanemq AUTHORIZATION pg_monitor")
	assert.NoError(t, open(t, d.With("role", "pg_monitor"), "").Migrate(t.Context(), upTo(2), false))
}

func TestSettingsThatLoseCommitsAreWarnedOf(t *testing.T) {
	sqltest.Each(t, func(t *testing.T, d *sqltest.Database) {
		var log bytes.Buffer
		logger := slog.New(slog.NewTextHandler(&log, nil))
		require.NoError(t, open(t, d, "").WarnIfNotDurable(t.Context(), logger))
		require.Empty(t, log.String())

		name, value := "synchronous_commit", "off"
		if d.Driver == sqltest.SQLite {
			name, value = "_pragma", "synchronous(off)"
		}
		require.NoError(t, open(t, d.With(name, value), "").WarnIfNotDurable(t.Context(), logger))
		assert.Regexp(t, "level=WARN .* setting=synchronous(_commit)? value=off", log.String())
	})
}

func TestSQLiteWritersWaitWithoutABusyTimeout(t *testing.T) {
	d := sqltest.New(t, sqltest.SQLite)
	db := open(t, d, "")
	require.NoError(t, db.Migrate(t.Context(), upTo(2), false))
	var writers sync.WaitGroup
	for range 20 {
		writers.Go(func() {
			assert.NoError(t, db.Write(t.Context(), func(tx sqldb.Querier) error {
				var n int
				if err := tx.Query(t.Context(), sqldb.Into(&n), "SELECT n FROM lanemq_things"); err != nil {
					return err
				}
				_, err := tx.Exec(t.Context(), "UPDATE lanemq_things SET n = ?", n+1)
				return err
			}))
		})
	}
	writers.Wait()
	assert.Equal(t, 21, d.Int("SELECT n FROM {things}"))
}

func TestCommitOutlivesTheCallersContext(t *testing.T) {
	sqltest.Each(t, func(t *testing.T, d *sqltest.Database) {
		db := open(t, d, "")
		require.NoError(t, db.Migrate(t.Context(), upTo(1), false))
		ctx, cancel := context.WithCancel(t.Context())
		require.NoError(t, db.Write(ctx, func(tx sqldb.Querier) error {
			defer cancel()
			_, err := tx.Exec(ctx, d.Render("INSERT INTO {things} VALUES (1)"))
			return err
		}))
		assert.Equal(t, 1, d.Int("SELECT count(*) FROM {things}"))
	})
}

func TestPoolLeavesAServerThatHasBecomeReadOnly(t *testing.T) {
	d := sqltest.New(t, sqltest.Pgx).Again(1)
	db := open(t, d, "")
	require.NoError(t, db.Migrate(t.Context(), upTo(1), false))
	_, err := d.Pool.Exec(t.Context(), "SET default_transaction_read_only = on")
	require.NoError(t, err)

	require.ErrorContains(t, insertThing(t.Context(), db), "25006")
	assert.NoError(t, insertThing(t.Context(), db))
}

func TestUnsupportedDatabaseIsNamed(t *testing.T) {
	d := sqltest.New(t, sqltest.Postgres)
	d.Exec("CREATE FUNCTION public.version() RETURNS text LANGUAGE sql AS 'SELECT ''11.4.2-MariaDB'''")
	_, err := sqldb.OpenSQL(t.Context(), d.With("search_path", "public,pg_catalog").SQL, "")
	assert.ErrorContains(t, err, `"11.4.2-MariaDB", through the driver *stdlib.Driver`)
}

func TestOnlyARefusalProvesThatACommitFailed(t *testing.T) {
	for code, want := range map[string]bool{
		"40001": true, "40P01": true, "23503": true, "P0001": true,
		"40003": false, "57P01": false, "08006": false, "XX000": false,
	} {
		assert.Equal(t, want, sqldb.CommitRefused(&pgconn.PgError{Code: code}), code)
	}
	assert.False(t, sqldb.CommitRefused(context.DeadlineExceeded))
	assert.False(t, sqldb.CommitRefused(sql.ErrTxDone))
}
