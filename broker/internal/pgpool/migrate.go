package pgpool

import (
	"context"
	"fmt"
	"hash/fnv"
	"io/fs"
)

// Migrations make one set of a schema's tables.
type Migrations struct {
	// Package names the set's row in the table formats, which each migration writes.
	Package string
	// Format is the number of the last migration. One that has been released never changes.
	Format uint32
	// Files holds migrations/001.sql and so on.
	Files fs.FS
}

// Migrate only reads if the tables are current, so it then needs no right to create.
func (p *Pool) Migrate(ctx context.Context, use Purpose, m Migrations) error {
	return p.with(ctx, use, callTimeout, func(ctx context.Context, db *conn) error {
		version, err := p.config.version(ctx, db, m)
		if err == nil && version < m.Format {
			err = p.config.upgrade(ctx, db, m)
		}
		if err != nil {
			return fmt.Errorf("the store's tables in schema %q: %w", p.config.schema, err)
		}
		return nil
	})
}

// Migrated reports whether the tables are there, in a format that Migrate takes. It changes nothing.
func (p *Pool) Migrated(ctx context.Context, use Purpose, m Migrations) (found bool, err error) {
	err = p.with(ctx, use, callTimeout, func(ctx context.Context, db *conn) error {
		version, err := p.config.version(ctx, db, m)
		if found = version > 0; err != nil {
			return fmt.Errorf("the store's tables in schema %q: %w", p.config.schema, err)
		}
		return nil
	})
	return found, err
}

// upgrade leaves its transaction open if it fails, and the pool then closes the connection.
func (c *Config) upgrade(ctx context.Context, db *conn, m Migrations) error {
	// Package sqldb takes the same lock, since it may share the schema and the table formats.
	key := fnv.New64a()
	key.Write([]byte("lanemq migration " + c.schema))
	if err := db.script(ctx, fmt.Sprintf("BEGIN; SELECT pg_advisory_xact_lock(%d)", int64(key.Sum64()))); err != nil {
		return err
	}
	// IF NOT EXISTS would need the right to create schemas, even for one that exists.
	found, err := exists(ctx, db, `SELECT 1 FROM pg_namespace WHERE nspname = $1::text`, c.schema)
	if err == nil && !found {
		err = db.script(ctx, "CREATE SCHEMA "+c.quotedSchema())
	}
	if err != nil {
		return err
	}
	version, err := c.version(ctx, db, m)
	if err != nil {
		return err
	}
	for version++; version <= m.Format; version++ {
		step, err := fs.ReadFile(m.Files, fmt.Sprintf("migrations/%03d.sql", version))
		if err == nil {
			err = db.script(ctx, string(step))
		}
		if err != nil {
			return fmt.Errorf("migrating to format %d: %w", version, err)
		}
	}
	return db.script(ctx, "COMMIT")
}

// version is 0 before the first migration.
func (c *Config) version(ctx context.Context, db *conn, m Migrations) (version uint32, err error) {
	found, err := exists(ctx, db, `SELECT 1 FROM pg_tables WHERE schemaname = $1::text AND tablename = 'formats'`, c.schema)
	if err != nil || !found {
		return 0, err
	}
	// With the schema named, a lack of rights to it does not pass for a missing table.
	err = db.query(ctx, func(row [][]byte) { version = be.Uint32(row[0]) },
		`SELECT version::integer FROM `+c.quotedSchema()+`.formats WHERE package = $1::text`, []byte(m.Package))
	if err == nil && version > m.Format {
		err = fmt.Errorf("they were written by a newer version of LaneMQ: they have format %d, and this version reads %d", version, m.Format)
	}
	return version, err
}

func exists(ctx context.Context, db *conn, sql, arg string) (found bool, err error) {
	err = db.query(ctx, func([][]byte) { found = true }, sql, []byte(arg))
	return found, err
}
