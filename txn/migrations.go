package txn

import "github.com/lanemq/lanemq/internal/sqldb"

var migrations = sqldb.Migrations{Package: "txn", Steps: []sqldb.Statement{{
	Postgres: `CREATE TABLE {database_id} (
	only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row),
	id       uuid NOT NULL
);
INSERT INTO {database_id} (id) VALUES (gen_random_uuid());
CREATE TABLE {txn_markers} (
	id         uuid PRIMARY KEY,
	state      text NOT NULL CHECK (state IN ('committed', 'rolled back')),
	broker     uuid,
	partitions text,
	touched_at timestamptz NOT NULL DEFAULT clock_timestamp()
);`,
	SQLite: `CREATE TABLE {database_id} (
	only_row integer PRIMARY KEY CHECK (only_row = 1),
	id       text NOT NULL
);
INSERT INTO {database_id} (only_row, id) VALUES (1, lower(hex(randomblob(16))));
CREATE TABLE {txn_markers} (
	id         text PRIMARY KEY,
	state      text NOT NULL CHECK (state IN ('committed', 'rolled back')),
	broker     text,
	partitions text,
	touched_at real NOT NULL DEFAULT (unixepoch('subsec'))
) WITHOUT ROWID;`,
}}}

// Migrations returns the plain SQL that makes this package's tables: one script
// for each version, oldest first, each to be run once. dialect is "postgres" or
// "sqlite", and schema is [Config.Schema].
func Migrations(dialect, schema string) ([]string, error) {
	s, err := sqldb.NewSchema(sqldb.Dialect(dialect), schema)
	if err != nil {
		return nil, public(err)
	}
	return s.Scripts(migrations), nil
}
