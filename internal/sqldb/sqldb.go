// Package sqldb is the thin layer over pgx and database/sql for code that runs
// in the user's database. It speaks PostgreSQL and SQLite, and links no driver
// but pgx.
package sqldb

import (
	"context"
	"database/sql"
	"fmt"
	"log/slog"
	"strings"
	"time"

	"github.com/lanemq/lanemq/internal/backoff"
)

const (
	// busyTimeout bounds the wait for SQLite's write lock.
	busyTimeout = 30 * time.Second
	// commitTimeout bounds a commit, which its caller cannot cancel.
	commitTimeout   = 30 * time.Second
	rollbackTimeout = 5 * time.Second
)

var busyBackoff = backoff.Policy{Min: time.Millisecond, Max: 10 * time.Millisecond}

// Row is one row of a result.
type Row interface {
	Scan(dest ...any) error
}

// Querier runs statements that [Schema.SQL] has rendered.
type Querier interface {
	// Exec returns how many rows the statement changed.
	Exec(ctx context.Context, query string, args ...any) (int64, error)
	// Query calls each for every row.
	Query(ctx context.Context, each func(Row) error, query string, args ...any) error
}

// Into returns a callback for [Querier.Query] that scans into dest. With no
// row, dest stays as it was.
func Into(dest ...any) func(Row) error {
	return func(row Row) error { return row.Scan(dest...) }
}

// driver is a pool whose transactions are of type T.
type driver[T any] interface {
	fmt.Stringer
	Querier
	begin(ctx context.Context, level sql.IsolationLevel) (T, session, error)
	join(tx T) session
	// maxConns is 0 if there is no limit.
	maxConns() int
	// reset closes the pool's connections, where the pool allows it.
	reset()
}

// session is a driver's open transaction.
type session interface {
	Querier
	commit(ctx context.Context) error
	rollback(ctx context.Context)
}

// DB is a schema in the user's database. T is pgx.Tx or *sql.Tx.
type DB[T any] struct {
	Schema
	driver driver[T]
	// writeLock changes nothing, and takes SQLite's write lock.
	writeLock string
}

func open[T any](ctx context.Context, d driver[T], schema string) (*DB[T], error) {
	dialect, err := detect(ctx, d)
	if err != nil {
		return nil, err
	}
	s, err := NewSchema(dialect, schema)
	if err != nil {
		return nil, err
	}
	return &DB[T]{Schema: s, driver: d, writeLock: s.SQL(Statement{SQLite: "DELETE FROM {formats} WHERE 0"})}, nil
}

// detect asks the database, because a driver may be wrapped or renamed.
func detect[T any](ctx context.Context, q driver[T]) (dialect Dialect, err error) {
	err = whileBusy(ctx, func() error {
		var version string
		if err := q.Query(ctx, Into(&version), "SELECT '1'"); err != nil {
			return fmt.Errorf("reaching the database: %w", err)
		}
		err := q.Query(ctx, Into(&version), "SELECT version()")
		switch {
		case err == nil && strings.HasPrefix(version, "PostgreSQL "):
			dialect = Postgres
			return nil
		case err == nil:
			return fmt.Errorf("the database is %q, through %s; only PostgreSQL and SQLite are supported", version, q)
		}
		if other := q.Query(ctx, Into(&version), "SELECT sqlite_version()"); other != nil {
			return fmt.Errorf("the database behind %s answers as neither PostgreSQL (%w) nor SQLite (%w)", q, err, other)
		}
		dialect = SQLite
		return nil
	})
	return dialect, err
}

// whileBusy repeats try for as long as it finds SQLite locked, so that nothing
// depends on the user's busy_timeout.
func whileBusy(ctx context.Context, try func() error) error {
	deadline := time.Now().Add(busyTimeout)
	for failures := 1; ; failures++ {
		err := try()
		if !isBusy(err) || time.Now().After(deadline) {
			return err
		}
		if !busyBackoff.Wait(ctx, failures) {
			return fmt.Errorf("%w (%w)", ctx.Err(), err)
		}
	}
}

// Query reads outside any transaction. A statement that also writes may find
// SQLite busy after its rows, and then runs again: use Write for those.
func (db *DB[T]) Query(ctx context.Context, each func(Row) error, query string, args ...any) error {
	return whileBusy(ctx, func() error { return db.driver.Query(ctx, each, query, args...) })
}

// SpareConns is how many connections background work may hold at once without
// starving the pool's owner: a quarter of the pool, from 1 to limit.
func (db *DB[T]) SpareConns(limit int) int {
	size := db.driver.maxConns()
	switch {
	case db.Dialect == SQLite:
		return 1
	case size == 0:
		return limit
	}
	return min(max(size/4, 1), limit)
}

// WarnIfNotDurable logs each setting under which a commit can be lost.
func (db *DB[T]) WarnIfNotDurable(ctx context.Context, log *slog.Logger) error {
	query := db.SQL(Statement{
		Postgres: `SELECT name, setting FROM pg_catalog.pg_settings
			WHERE name IN ('fsync', 'synchronous_commit') AND (setting = 'off'
				OR setting IN ('local', 'remote_write') AND current_setting('synchronous_standby_names') <> '')`,
		// NORMAL does not sync a commit to the write-ahead log either.
		SQLite: `SELECT 'synchronous', CASE synchronous WHEN 0 THEN 'off' ELSE 'normal' END
			FROM pragma_synchronous WHERE synchronous < 2`,
	})
	return db.Query(ctx, func(row Row) error {
		var name, value string
		if err := row.Scan(&name, &value); err != nil {
			return err
		}
		log.Warn("a crash or a failover can lose committed transactions, after which the database and the broker disagree",
			"setting", name, "value", value)
		return nil
	}, query)
}
