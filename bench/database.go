package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"
)

// database is one run's schema in PostgreSQL.
type database struct {
	site site
	own  *postgresServer // nil for the user's server
}

// openDatabase starts a server in dir, unless it has the URL of one.
func openDatabase(ctx context.Context, url, dir string) (db *database, err error) {
	db = &database{site: site{Postgres: url, Schema: "lanemq_bench_" + strings.ToLower(rand.Text()[:12])}}
	if url == "" {
		if db.own, err = newPostgresServer(ctx, dir); err != nil {
			return nil, err
		}
		db.site.Postgres = db.own.url()
	}
	return db, nil
}

// close deletes what the run has stored.
func (db *database) close() error {
	if db.own != nil {
		return db.own.remove()
	}
	return db.connected(context.Background(), func(ctx context.Context, conn *pgx.Conn) error {
		_, err := conn.Exec(ctx, "DROP SCHEMA IF EXISTS "+db.site.Schema+" CASCADE")
		return err
	})
}

func (db *database) connected(ctx context.Context, use func(context.Context, *pgx.Conn) error) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	conn, err := pgx.Connect(ctx, db.site.Postgres)
	if err != nil {
		return err
	}
	return errors.Join(use(ctx, conn), conn.Close(ctx))
}

// describeDatabase asks the server for the settings that the figures depend on.
func describeDatabase(ctx context.Context, url, dir string) (description string, err error) {
	db, err := openDatabase(ctx, url, dir)
	if err != nil {
		return "", err
	}
	defer func() { err = errors.Join(err, db.close()) }()
	var version, transport, settings string
	err = db.connected(ctx, func(ctx context.Context, conn *pgx.Conn) error {
		return conn.QueryRow(ctx, `SELECT split_part(current_setting('server_version'), ' ', 1),
			CASE WHEN inet_client_addr() IS NULL THEN 'a Unix socket' ELSE 'TCP' END,
			string_agg(name || '=' || coalesce(nullif(current_setting(name), ''), 'none'), ', ')
			FROM unnest(ARRAY['fsync', 'synchronous_commit', 'synchronous_standby_names', 'wal_sync_method',
				'wal_level', 'shared_buffers', 'max_wal_size']) AS name`).Scan(&version, &transport, &settings)
	})
	return fmt.Sprintf("PostgreSQL %s over %s, with %s", version, transport, settings), err
}
