package dedup

import "github.com/lanemq/lanemq/internal/sqldb"

// The longest group, topic and ID together fit PostgreSQL's limit on an index row.
var migrations = sqldb.Migrations{Package: "dedup", Steps: []sqldb.Statement{{
	Postgres: `CREATE TABLE {dedup_inbox} (
	group_name text COLLATE "C" NOT NULL,
	topic      text COLLATE "C" NOT NULL,
	message_id text COLLATE "C" NOT NULL,
	repeats    bigint NOT NULL DEFAULT 0,
	expires_at timestamptz NOT NULL,
	PRIMARY KEY (group_name, topic, message_id)
);
CREATE INDEX dedup_inbox_expiry ON {dedup_inbox} (expires_at);`,
	SQLite: `CREATE TABLE {dedup_inbox} (
	group_name text NOT NULL,
	topic      text NOT NULL,
	message_id text NOT NULL,
	repeats    integer NOT NULL DEFAULT 0,
	expires_at real NOT NULL,
	PRIMARY KEY (group_name, topic, message_id)
) WITHOUT ROWID;
CREATE INDEX {dedup_inbox_expiry} ON {dedup_inbox} (expires_at);`,
}}}

var guardMigrations = sqldb.Migrations{Package: "guard", Steps: []sqldb.Statement{{
	Postgres: `CREATE TABLE {dedup_guard} (
	id         uuid PRIMARY KEY,
	owner      uuid NOT NULL,
	expires_at timestamptz NOT NULL,
	done       boolean NOT NULL DEFAULT false,
	result     bytea
);
CREATE INDEX dedup_guard_expiry ON {dedup_guard} (expires_at);`,
	SQLite: `CREATE TABLE {dedup_guard} (
	id         text PRIMARY KEY NOT NULL,
	owner      text NOT NULL,
	expires_at real NOT NULL,
	done       integer NOT NULL DEFAULT false,
	result     blob
);
CREATE INDEX {dedup_guard_expiry} ON {dedup_guard} (expires_at);`,
}}}

// Migrations returns the plain SQL that makes the inbox's table: one script for
// each version, oldest first, each to be run once. dialect is "postgres" or
// "sqlite", and schema is [InboxConfig.Schema].
func Migrations(dialect, schema string) ([]string, error) {
	return scripts(migrations, dialect, schema)
}

// GuardMigrations is [Migrations] for the guard's table.
func GuardMigrations(dialect, schema string) ([]string, error) {
	return scripts(guardMigrations, dialect, schema)
}

func scripts(m sqldb.Migrations, dialect, schema string) ([]string, error) {
	s, err := sqldb.NewSchema(sqldb.Dialect(dialect), schema)
	if err != nil {
		return nil, wrap(err)
	}
	return s.Scripts(m), nil
}
