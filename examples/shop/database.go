package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"path/filepath"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"
)

// databases has one pool for each service. No service reads another's tables.
type databases struct {
	orders, stock, billing *sql.DB

	kind string
	// schema is for LaneMQ's own tables: the markers or the outbox, and the inbox.
	schema  string
	closers closers
}

func (d *databases) open(pool func(service string) *sql.DB) {
	d.orders, d.stock, d.billing = pool("orders"), pool("stock"), pool("billing")
	d.closers = closers{d.orders.Close, d.stock.Close, d.billing.Close}
}

// openSQLite gives each service a file, because a file has one writer at a time.
func openSQLite(dir string) *databases {
	d := &databases{kind: "SQLite"}
	d.open(func(service string) *sql.DB { return openSQLiteFile(filepath.Join(dir, service+".db")) })
	return d
}

// openPostgres keeps every table in a new schema, which close drops.
func openPostgres(ctx context.Context, postgresURL, schema string) (*databases, error) {
	cfg, err := pgx.ParseConfig(postgresURL)
	if err != nil {
		// pgx's error may quote the password.
		return nil, errors.New("--db is not a valid PostgreSQL URL")
	}
	cfg.RuntimeParams["search_path"] = schema
	d := &databases{kind: "PostgreSQL", schema: schema}
	d.open(func(string) *sql.DB {
		db := stdlib.OpenDB(*cfg)
		db.SetMaxOpenConns(concurrency)
		db.SetMaxIdleConns(concurrency)
		return db
	})
	exec := func(ctx context.Context, statement string) error {
		ctx, cancel := context.WithTimeout(ctx, firstContact)
		defer cancel()
		_, err := d.orders.ExecContext(ctx, statement)
		return err
	}
	if err := exec(ctx, "CREATE SCHEMA "+schema); err != nil {
		return nil, errors.Join(fmt.Errorf("--db: making a schema for this run: %w", err), d.close())
	}
	d.closers.add(func() error {
		if err := exec(context.WithoutCancel(ctx), "DROP SCHEMA "+schema+" CASCADE"); err != nil {
			return fmt.Errorf("dropping schema %s: %w", schema, err)
		}
		return nil
	})
	return d, nil
}

func (d *databases) close() error { return d.closers.close() }
