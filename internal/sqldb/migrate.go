package sqldb

import (
	"context"
	"database/sql"
	"fmt"
	"hash/fnv"
	"strings"
	"time"
)

// migrateTimeout bounds a migration, with its wait for other processes.
const migrateTimeout = time.Minute

// Migrations are the steps that make one package's tables. Packages share a
// schema, and each has its own version in the table "formats".
type Migrations struct {
	Package string
	// Steps[n] leads to version n+1. A step that has been released never changes.
	Steps []Statement
}

var createFormats = Statement{Postgres: `CREATE TABLE IF NOT EXISTS {formats} (
	package text PRIMARY KEY,
	version integer NOT NULL
);
`}

// Scripts returns the plain SQL of each step, for the user's own tool.
func (s Schema) Scripts(m Migrations) []string {
	scripts := make([]string, len(m.Steps))
	for i := range scripts {
		scripts[i] = s.script(m, i+1)
	}
	if s.Dialect == Postgres {
		scripts[0] = s.createSchema() + scripts[0]
	}
	return scripts
}

func (s Schema) createSchema() string { return "CREATE SCHEMA IF NOT EXISTS " + quote(s.name) + ";\n" }

func (s Schema) script(m Migrations, version int) string {
	step := s.SQL(m.Steps[version-1]) + "\n"
	if version == 1 {
		record := fmt.Sprintf("INSERT INTO {formats} (package, version) VALUES ('%s', 1);\n", m.Package)
		return s.SQL(createFormats) + step + s.SQL(Statement{Postgres: record})
	}
	record := fmt.Sprintf("UPDATE {formats} SET version = %d WHERE package = '%s';\n", version, m.Package)
	return step + s.SQL(Statement{Postgres: record})
}

// Migrate brings m's tables up to date, in one transaction. Any number of
// processes may call it at once. If the tables are current it only reads, so
// it then needs no right to create anything. With checkOnly it fails rather
// than change them. A newer format is refused, and left untouched.
func (db *DB[T]) Migrate(ctx context.Context, m Migrations, checkOnly bool) error {
	return db.migrate(ctx, Plan{m.Package, db.Scripts(m)}, checkOnly)
}

// Plan is [Migrations] as a package shows them to its users.
type Plan struct {
	Package string
	// Scripts are those of [Schema.Scripts].
	Scripts []string
}

// Apply is [DB.Migrate] for a plan.
func (db *DB[T]) Apply(ctx context.Context, p Plan) error { return db.migrate(ctx, p, false) }

// Version returns how many of p's scripts have been applied.
func (db *DB[T]) Version(ctx context.Context, p Plan) (version int, err error) {
	err = whileBusy(ctx, func() (err error) {
		version, err = db.version(ctx, db.driver, p)
		return err
	})
	return version, db.aboutTables(p, err)
}

func (db *DB[T]) migrate(ctx context.Context, p Plan, checkOnly bool) error {
	ctx, cancel := context.WithTimeout(ctx, migrateTimeout)
	defer cancel()
	return db.aboutTables(p, whileBusy(ctx, func() error {
		version, err := db.version(ctx, db.driver, p)
		switch {
		case err != nil || version == len(p.Scripts):
			return err
		case checkOnly:
			return fmt.Errorf("they are at version %d, and must be migrated to %d", version, len(p.Scripts))
		}
		return db.upgrade(ctx, p)
	}))
}

func (s Schema) aboutTables(p Plan, err error) error {
	if err != nil {
		return fmt.Errorf("the %s tables in schema %q: %w", p.Package, s.name, err)
	}
	return nil
}

// upgrade needs no lock of its own on SQLite, where the loser of a race gets
// SQLITE_BUSY and starts again.
func (db *DB[T]) upgrade(ctx context.Context, p Plan) error {
	tx, err := db.begin(ctx, sql.LevelReadCommitted)
	if err != nil {
		return err
	}
	defer tx.Rollback(ctx)
	if db.Dialect == Postgres {
		if err := db.lockSchema(ctx, tx); err != nil {
			return err
		}
	}
	version, err := db.version(ctx, tx, p)
	if err != nil {
		return err
	}
	for version++; version <= len(p.Scripts); version++ {
		// lockSchema has made the schema, with fewer rights than the script would need.
		if _, err := tx.Exec(ctx, strings.TrimPrefix(p.Scripts[version-1], db.createSchema())); err != nil {
			return fmt.Errorf("migrating to version %d: %w", version, err)
		}
	}
	return tx.Commit(ctx)
}

// lockSchema keeps other migrations out until the transaction ends, and makes
// the schema if need be.
func (s Schema) lockSchema(ctx context.Context, tx Querier) error {
	key := fnv.New64a()
	key.Write([]byte("lanemq migration " + s.name))
	if _, err := tx.Exec(ctx, "SELECT pg_advisory_xact_lock($1)", int64(key.Sum64())); err != nil {
		return err
	}
	// IF NOT EXISTS alone would need the right to create schemas, even for one that exists.
	var found int
	err := tx.Query(ctx, Into(&found), "SELECT 1 FROM pg_catalog.pg_namespace WHERE nspname = $1", s.name)
	if err == nil && found == 0 {
		_, err = tx.Exec(ctx, s.createSchema())
	}
	return err
}

// version is 0 before the first migration.
func (s Schema) version(ctx context.Context, q Querier, p Plan) (int, error) {
	var found, version int
	err := q.Query(ctx, Into(&found), s.SQL(Statement{
		Postgres: "SELECT 1 FROM pg_catalog.pg_tables WHERE schemaname = $1 AND tablename = 'formats'",
		SQLite:   "SELECT 1 FROM sqlite_master WHERE name = $1 || '_formats' COLLATE NOCASE",
	}), s.name)
	if err != nil || found == 0 {
		return 0, err
	}
	err = q.Query(ctx, Into(&version), s.SQL(Statement{Postgres: "SELECT version FROM {formats} WHERE package = $1"}), p.Package)
	switch {
	case err != nil:
		return 0, err
	case version > len(p.Scripts):
		return 0, fmt.Errorf("they have the newer format %d, and this program knows up to %d; upgrade it", version, len(p.Scripts))
	case version < 0:
		return 0, fmt.Errorf("they have the impossible format %d", version)
	}
	return version, nil
}
