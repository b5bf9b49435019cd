package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/spf13/pflag"
	_ "modernc.org/sqlite" // the driver "sqlite"

	"github.com/lanemq/lanemq/internal/pgurl"
	"github.com/lanemq/lanemq/outbox"
)

const (
	sqlitePrefix = "sqlite:"
	// connectTimeout holds unless the URL has a connect_timeout.
	connectTimeout = 10 * time.Second
)

// databaseFlags are those of every command that works in the user's database.
type databaseFlags struct {
	url, schema string
}

func (f *databaseFlags) register(flags *pflag.FlagSet) {
	flags.SortFlags = false
	flags.StringVar(&f.url, "db", "", "your service's database: a PostgreSQL `URL`, or sqlite:FILE")
	flags.StringVar(&f.schema, "schema", "lanemq", "the `SCHEMA` of LaneMQ's tables there")
}

// database is the user's. Either pool or sqlite is set.
type database struct {
	pool   *pgxpool.Pool
	sqlite *sql.DB
}

// open makes a missing SQLite file only with create.
func (f *databaseFlags) open(ctx context.Context, create bool) (database, error) {
	if path, ok := strings.CutPrefix(f.url, sqlitePrefix); ok {
		return openSQLite(path, create)
	}
	switch {
	case f.url == "":
		return database{}, errors.New("--db is required: a PostgreSQL URL, or sqlite:FILE")
	case strayAt.MatchString(f.url):
		return database{}, errors.New("--db has a misplaced @; in a user or password, write @ as %40 and / as %2F")
	case !isURL(f.url) && (!strings.Contains(f.url, "=") || strings.HasPrefix(f.url, "file:") || strings.Contains(f.url, "://")):
		return database{}, errors.New("--db must be a PostgreSQL URL or connection string, or sqlite:FILE")
	}
	cfg, err := pgxpool.ParseConfig(f.url)
	if err != nil {
		return database{}, fmt.Errorf("--db is not valid: %s", pgurl.Problem(err))
	}
	// It prepares nothing by name, so it works behind every PgBouncer.
	if !strings.Contains(f.url, "default_query_exec_mode") {
		cfg.ConnConfig.DefaultQueryExecMode = pgx.QueryExecModeCacheDescribe
	}
	if cfg.ConnConfig.ConnectTimeout == 0 {
		cfg.ConnConfig.ConnectTimeout = connectTimeout
	}
	pool, err := pgxpool.NewWithConfig(context.WithoutCancel(ctx), cfg)
	return database{pool: pool}, err
}

func openSQLite(path string, create bool) (database, error) {
	if path == "" {
		return database{}, errors.New("--db names no file; write sqlite:FILE")
	}
	if _, err := os.Stat(path); err != nil && !create {
		return database{}, fmt.Errorf("--db: %w", err)
	}
	// An absolute path cannot be taken for a URL's host, or for :memory:.
	path, err := filepath.Abs(path)
	if err != nil {
		return database{}, fmt.Errorf("--db: %w", err)
	}
	db, err := sql.Open("sqlite", "file:"+(&url.URL{Path: filepath.ToSlash(path)}).EscapedPath()+"?_pragma=busy_timeout(5000)")
	return database{sqlite: db}, err
}

func (d database) close() {
	if d.pool != nil {
		d.pool.Close()
	} else {
		_ = d.sqlite.Close()
	}
}

// anyOutbox is what the commands need of an outbox of either driver.
type anyOutbox interface {
	StartRelay(outbox.RelayConfig) (*outbox.Relay, error)
	Status(context.Context) (outbox.Status, error)
	Parked(ctx context.Context, after int64) ([]outbox.ParkedRow, error)
	Retry(ctx context.Context, positions ...int64) error
	Drop(ctx context.Context, positions ...int64) error
}

// withOutbox makes no tables, or a mistyped --db or --schema would show an
// empty outbox while the real one fills.
func (f *databaseFlags) withOutbox(ctx context.Context, log *slog.Logger, use func(anyOutbox) error) error {
	db, err := f.open(ctx, false)
	if err != nil {
		return err
	}
	defer db.close()
	var box anyOutbox
	cfg := outbox.Config{Schema: f.schema, SkipMigrations: true, Logger: log}
	if db.pool != nil {
		box, err = outbox.NewPgx(ctx, db.pool, cfg)
	} else {
		box, err = outbox.NewSQL(ctx, db.sqlite, cfg)
	}
	if err == nil {
		err = use(box)
	} else if strings.Contains(err.Error(), "must be migrated") {
		err = fmt.Errorf("%w; check --db and --schema, or run lanemq migrate", err)
	}
	if errors.Is(err, context.Canceled) && ctx.Err() != nil {
		return errInterrupted
	}
	return err
}
