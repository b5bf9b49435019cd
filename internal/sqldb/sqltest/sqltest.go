// Package sqltest runs one test on each supported driver, against real
// databases. A package that uses it must call testenv.Main.
package sqltest

import (
	"context"
	"database/sql"
	"net/url"
	"path/filepath"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	_ "github.com/jackc/pgx/v5/stdlib" // the driver "pgx"
	"github.com/stretchr/testify/require"
	_ "modernc.org/sqlite" // the driver "sqlite"

	"github.com/lanemq/lanemq/internal/sqldb"
	"github.com/lanemq/lanemq/internal/testenv"
	"github.com/lanemq/lanemq/internal/testenv/proxy"
)

// Patience bounds a wait for what should happen at once.
const Patience = time.Minute

// The ways to reach a database.
const (
	Pgx      = "pgx"
	Postgres = "sql-postgres"
	SQLite   = "sql-sqlite"
)

const defaultConns = 8

var sqlDrivers = map[string]string{Pgx: "pgx", Postgres: "pgx", SQLite: "sqlite"}

// Database is a pool. Either Pool or SQL is set.
type Database struct {
	Driver, URL string
	Pool        *pgxpool.Pool
	SQL         *sql.DB

	t testing.TB
	// own is the test's view, which takes no connection from the pool.
	own *sql.DB
}

// Each runs test on an empty database of each driver.
func Each(t *testing.T, test func(*testing.T, *Database)) { Only(t, test, Pgx, Postgres, SQLite) }

// EachPostgres is [Each] for what SQLite does not have.
func EachPostgres(t *testing.T, test func(*testing.T, *Database)) { Only(t, test, Pgx, Postgres) }

// Only is [Each] for the given drivers.
func Only(t *testing.T, test func(*testing.T, *Database), drivers ...string) {
	for _, driver := range drivers {
		t.Run(driver, func(t *testing.T) { test(t, New(t, driver)) })
	}
}

// New returns an empty database. SQLite gets no busy_timeout, as the hardest case.
func New(t testing.TB, driver string) *Database {
	if driver == SQLite {
		return Open(t, driver, "file:"+filepath.Join(t.TempDir(), "test.db")+"?_pragma=journal_mode(wal)", defaultConns)
	}
	return Open(t, driver, testenv.Postgres(t), defaultConns)
}

// Connect returns a pool of at most conns connections, for a process that a
// test has started. Only its fields are of use.
func Connect(ctx context.Context, driver, address string, conns int) (*Database, error) {
	d := &Database{Driver: driver, URL: address}
	if driver == Pgx {
		cfg, err := pgxpool.ParseConfig(address)
		if err != nil {
			return nil, err
		}
		cfg.MaxConns = int32(conns)
		d.Pool, err = pgxpool.NewWithConfig(context.WithoutCancel(ctx), cfg)
		return d, err
	}
	var err error
	if d.SQL, err = sql.Open(sqlDrivers[driver], address); err != nil {
		return nil, err
	}
	d.SQL.SetMaxOpenConns(conns)
	d.SQL.SetMaxIdleConns(conns)
	return d, nil
}

// Open returns a pool of at most conns connections, closed when the test ends.
func Open(t testing.TB, driver, address string, conns int) *Database {
	t.Helper()
	d, err := Connect(t.Context(), driver, address, conns)
	require.NoError(t, err)
	if driver == SQLite {
		address += "&_pragma=busy_timeout(60000)"
	}
	d.t = t
	d.own, err = sql.Open(sqlDrivers[driver], address)
	require.NoError(t, err)
	t.Cleanup(func() {
		if d.Pool != nil {
			d.Pool.Close()
		} else {
			_ = d.SQL.Close()
		}
		_ = d.own.Close()
	})
	require.NoError(t, d.own.PingContext(t.Context()))
	return d
}

// Again returns another pool on the same database, as another process would have.
func (d *Database) Again(conns int) *Database { return Open(d.t, d.Driver, d.URL, conns) }

// With returns another pool whose URL has one more parameter.
func (d *Database) With(name, value string) *Database {
	return Open(d.t, d.Driver, d.URL+"&"+name+"="+url.PathEscape(value), defaultConns)
}

// Proxied returns another pool on a PostgreSQL database, behind a proxy.
func (d *Database) Proxied() (*Database, *proxy.Proxy) {
	u, err := url.Parse(d.URL)
	require.NoError(d.t, err)
	p := proxy.Start(d.t, u.Host)
	u.Host = p.Addr()
	return Open(d.t, d.Driver, u.String(), defaultConns), p
}

// Dialect is the database's kind.
func (d *Database) Dialect() sqldb.Dialect {
	if d.Driver == SQLite {
		return sqldb.SQLite
	}
	return sqldb.Postgres
}

// Render names the default schema's table for each {name} in query.
func (d *Database) Render(query string) string {
	schema, err := sqldb.NewSchema(d.Dialect(), "")
	require.NoError(d.t, err)
	return schema.SQL(sqldb.Statement{Postgres: query})
}

// Exec renders and runs a statement, which must succeed.
func (d *Database) Exec(query string, args ...any) {
	d.t.Helper()
	_, err := d.own.Exec(d.Render(query), args...)
	require.NoError(d.t, err)
}

// Int renders and runs a query for one number.
func (d *Database) Int(query string, args ...any) (n int) {
	d.t.Helper()
	require.NoError(d.t, d.own.QueryRow(d.Render(query), args...).Scan(&n))
	return n
}

// Await waits until query returns want.
func (d *Database) Await(want int, query string, args ...any) {
	d.t.Helper()
	Until(d.t, query, func() bool { return d.Int(query, args...) == want })
}

// Until polls, on the caller's goroutine, for a state that sends no event.
func Until(t testing.TB, what string, done func() bool) {
	t.Helper()
	ticker := time.NewTicker(5 * time.Millisecond)
	defer ticker.Stop()
	for deadline := time.Now().Add(Patience); !done(); <-ticker.C {
		require.False(t, time.Now().After(deadline), "still waiting for %s", what)
	}
}

// Next waits for a value, or for the channel to close.
func Next[T any](t testing.TB, c <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-c:
	case <-time.After(Patience):
		require.FailNow(t, "nothing came from the channel")
	}
	return value
}

// Tx is a transaction of either driver. Either Pgx or SQL is set.
type Tx struct {
	Pgx pgx.Tx
	SQL *sql.Tx
}

// Begin starts a transaction that is rolled back, at the latest, when the test ends.
func (d *Database) Begin() Tx {
	d.t.Helper()
	ctx := context.WithoutCancel(d.t.Context())
	var tx Tx
	var err error
	if d.Pool != nil {
		tx.Pgx, err = d.Pool.Begin(ctx)
	} else {
		tx.SQL, err = d.SQL.BeginTx(ctx, nil)
	}
	require.NoError(d.t, err)
	d.t.Cleanup(func() { _ = tx.Rollback(ctx) })
	return tx
}

// Exec runs a statement.
func (tx Tx) Exec(ctx context.Context, query string, args ...any) (err error) {
	if tx.Pgx != nil {
		_, err = tx.Pgx.Exec(ctx, query, args...)
	} else {
		_, err = tx.SQL.ExecContext(ctx, query, args...)
	}
	return err
}

// Row runs a query for one row.
func (tx Tx) Row(ctx context.Context, query string, args ...any) sqldb.Row {
	if tx.Pgx != nil {
		return tx.Pgx.QueryRow(ctx, query, args...)
	}
	return tx.SQL.QueryRowContext(ctx, query, args...)
}

// Commit commits.
func (tx Tx) Commit(ctx context.Context) error {
	if tx.Pgx != nil {
		return tx.Pgx.Commit(ctx)
	}
	return tx.SQL.Commit()
}

// Rollback rolls back.
func (tx Tx) Rollback(ctx context.Context) error {
	if tx.Pgx != nil {
		return tx.Pgx.Rollback(ctx)
	}
	return tx.SQL.Rollback()
}
