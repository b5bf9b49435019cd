package outbox

import "github.com/lanemq/lanemq/internal/sqldb"

// The table checks next to nothing, because a constraint would fail the
// transaction that inserts. The relay parks what is invalid.
//
// CACHE 1 hands positions out in the order in which they are asked for, and
// AUTOINCREMENT never uses one again. A hash index takes a key of any length.
var migrations = sqldb.Migrations{Package: "outbox", Steps: []sqldb.Statement{{
	Postgres: `CREATE TABLE {outbox} (
	position        bigint GENERATED ALWAYS AS IDENTITY (CACHE 1) PRIMARY KEY,
	xid             xid8 NOT NULL DEFAULT pg_current_xact_id(),
	created_at      timestamptz NOT NULL DEFAULT clock_timestamp(),
	uuid            uuid NOT NULL DEFAULT gen_random_uuid(),
	topic           text COLLATE "C" NOT NULL,
	key             text COLLATE "C",
	sub_key         text,
	message_id      text,
	dedup_id        text,
	delay_seconds   double precision,
	due_at          timestamptz,
	retain          boolean,
	metadata        text,
	binary_metadata bytea,
	payload         bytea
);
CREATE INDEX outbox_xid ON {outbox} (xid);
CREATE TABLE {outbox_parked} (
	position  bigint PRIMARY KEY,
	topic     text COLLATE "C" NOT NULL,
	key       text COLLATE "C",
	reason    text NOT NULL,
	parked_at timestamptz NOT NULL DEFAULT clock_timestamp(),
	released  boolean NOT NULL DEFAULT false
);
CREATE INDEX outbox_parked_key ON {outbox_parked} USING hash (key);
CREATE INDEX outbox_parked_released ON {outbox_parked} (position) WHERE released;
CREATE TABLE {outbox_relays} (
	id         text PRIMARY KEY,
	expires_at timestamptz NOT NULL
);
CREATE TABLE {outbox_shards} (
	shard integer PRIMARY KEY,
	relay text
);
INSERT INTO {outbox_shards} (shard) SELECT generate_series(0, 15);`,
	SQLite: `CREATE TABLE {outbox} (
	position        integer PRIMARY KEY AUTOINCREMENT,
	created_at      real NOT NULL DEFAULT (unixepoch('subsec')),
	uuid            text NOT NULL DEFAULT (lower(hex(randomblob(16)))),
	topic           text NOT NULL,
	key             text,
	sub_key         text,
	message_id      text,
	dedup_id        text,
	delay_seconds   real,
	due_at          real,
	retain          integer,
	metadata        text,
	binary_metadata blob,
	payload         blob
);
CREATE TABLE {outbox_parked} (
	position  integer PRIMARY KEY,
	topic     text NOT NULL,
	key       text,
	reason    text NOT NULL,
	parked_at real NOT NULL DEFAULT (unixepoch('subsec')),
	released  integer NOT NULL DEFAULT 0
);
CREATE INDEX {outbox_parked_key} ON {outbox_parked} (key);
CREATE INDEX {outbox_parked_released} ON {outbox_parked} (position) WHERE released;
CREATE TABLE {outbox_relays} (
	id         text PRIMARY KEY,
	expires_at real NOT NULL
);
CREATE TABLE {outbox_shards} (
	shard integer PRIMARY KEY,
	relay text
);
INSERT INTO {outbox_shards} (shard) VALUES (0);`,
}}}

// Migrations returns the plain SQL that makes this package's tables: one script
// for each version, oldest first, each to be run once. dialect is "postgres" or
// "sqlite", and schema is [Config.Schema].
func Migrations(dialect, schema string) ([]string, error) {
	s, err := sqldb.NewSchema(sqldb.Dialect(dialect), schema)
	if err != nil {
		return nil, wrap(err)
	}
	return s.Scripts(migrations), nil
}
