CREATE SCHEMA IF NOT EXISTS "lanemq";
CREATE TABLE IF NOT EXISTS "lanemq".formats (
	package text PRIMARY KEY,
	version integer NOT NULL
);
CREATE TABLE "lanemq".database_id (
	only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row),
	id       uuid NOT NULL
);
INSERT INTO "lanemq".database_id (id) VALUES (gen_random_uuid());
CREATE TABLE "lanemq".txn_markers (
	id         uuid PRIMARY KEY,
	state      text NOT NULL CHECK (state IN ('committed', 'rolled back')),
	broker     uuid,
	partitions text,
	touched_at timestamptz NOT NULL DEFAULT clock_timestamp()
);
INSERT INTO "lanemq".formats (package, version) VALUES ('txn', 1);
CREATE SCHEMA IF NOT EXISTS "lanemq";
CREATE TABLE IF NOT EXISTS "lanemq".formats (
	package text PRIMARY KEY,
	version integer NOT NULL
);
CREATE TABLE "lanemq".outbox (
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
CREATE INDEX outbox_xid ON "lanemq".outbox (xid);
CREATE TABLE "lanemq".outbox_parked (
	position  bigint PRIMARY KEY,
	topic     text COLLATE "C" NOT NULL,
	key       text COLLATE "C",
	reason    text NOT NULL,
	parked_at timestamptz NOT NULL DEFAULT clock_timestamp(),
	released  boolean NOT NULL DEFAULT false
);
CREATE INDEX outbox_parked_key ON "lanemq".outbox_parked USING hash (key);
CREATE INDEX outbox_parked_released ON "lanemq".outbox_parked (position) WHERE released;
CREATE TABLE "lanemq".outbox_relays (
	id         text PRIMARY KEY,
	expires_at timestamptz NOT NULL
);
CREATE TABLE "lanemq".outbox_shards (
	shard integer PRIMARY KEY,
	relay text
);
INSERT INTO "lanemq".outbox_shards (shard) SELECT generate_series(0, 15);
INSERT INTO "lanemq".formats (package, version) VALUES ('outbox', 1);
CREATE SCHEMA IF NOT EXISTS "lanemq";
CREATE TABLE IF NOT EXISTS "lanemq".formats (
	package text PRIMARY KEY,
	version integer NOT NULL
);
CREATE TABLE "lanemq".dedup_inbox (
	group_name text COLLATE "C" NOT NULL,
	topic      text COLLATE "C" NOT NULL,
	message_id text COLLATE "C" NOT NULL,
	repeats    bigint NOT NULL DEFAULT 0,
	expires_at timestamptz NOT NULL,
	PRIMARY KEY (group_name, topic, message_id)
);
CREATE INDEX dedup_inbox_expiry ON "lanemq".dedup_inbox (expires_at);
INSERT INTO "lanemq".formats (package, version) VALUES ('dedup', 1);
CREATE SCHEMA IF NOT EXISTS "lanemq";
CREATE TABLE IF NOT EXISTS "lanemq".formats (
	package text PRIMARY KEY,
	version integer NOT NULL
);
CREATE TABLE "lanemq".dedup_guard (
	id         uuid PRIMARY KEY,
	owner      uuid NOT NULL,
	expires_at timestamptz NOT NULL,
	done       boolean NOT NULL DEFAULT false,
	result     bytea
);
CREATE INDEX dedup_guard_expiry ON "lanemq".dedup_guard (expires_at);
INSERT INTO "lanemq".formats (package, version) VALUES ('guard', 1);

-- The rows.
DELETE FROM lanemq.database_id;
INSERT INTO lanemq.database_id (only_row, id) OVERRIDING SYSTEM VALUE VALUES
('true','ef154adb-4020-492e-902a-82ca1fb0f5b3');
DELETE FROM lanemq.dedup_guard;
INSERT INTO lanemq.dedup_guard (id, owner, expires_at, done, result) OVERRIDING SYSTEM VALUE VALUES
('b5fd6e98-5696-844e-b45c-b30b60520307','1963ad77-9fe1-4eb8-8312-26aae8151615','2226-11-08 10:32:52.293373+00','true',E'\\x7468656e00ff');
DELETE FROM lanemq.dedup_inbox;
INSERT INTO lanemq.dedup_inbox (group_name, topic, message_id, repeats, expires_at) OVERRIDING SYSTEM VALUE VALUES
('billing','orders','handled','0','2226-11-08 10:32:52.241858+00');
DELETE FROM lanemq.formats;
INSERT INTO lanemq.formats (package, version) OVERRIDING SYSTEM VALUE VALUES
('dedup','1'),
('guard','1'),
('outbox','1'),
('txn','1');
DELETE FROM lanemq.outbox;
INSERT INTO lanemq.outbox ("position", xid, created_at, uuid, topic, key, sub_key, message_id, dedup_id, delay_seconds, due_at, retain, metadata, binary_metadata, payload) OVERRIDING SYSTEM VALUE VALUES
('1','1488','2001-01-01 00:00:00+00','01a2b1e9-1430-7e3a-9b37-aa56e6f52cbf','from-postgres','parked',NULL,'parked/first',NULL,NULL,NULL,NULL,'no JSON',NULL,E'\\x6669727374'),
('2','1488','2001-01-01 00:00:00+00','01a2b1e9-1430-7e5e-b2a7-44c82cf734eb','from-postgres','parked',NULL,'parked/second',NULL,NULL,NULL,NULL,NULL,NULL,E'\\x7365636f6e64'),
('3','1496','2001-01-01 00:00:00+00','01a2b1e9-14e1-7e06-b4d6-6e873a234653','from-postgres','flowing','№7','flowing/rich','rich',NULL,NULL,NULL,NULL,E'\\x0a00120022110a0474797065120969742773207465787422090a03726177120200ff2a00',E'\\x00fe27'),
('4','1496','2001-01-01 00:00:00+00','01a2b1e9-14e1-7e26-8770-e74fad61bf73','from-postgres','due',NULL,'due/row',NULL,NULL,'2001-01-01 00:00:00+00',NULL,NULL,NULL,E'\\x726f77'),
('5','1496','2001-01-01 00:00:00+00','01a2b1e9-14e2-750f-9d2f-6886bc61e02b','from-postgres','retained',NULL,'retained/row',NULL,NULL,NULL,'true',NULL,NULL,E'\\x726f77');
DELETE FROM lanemq.outbox_parked;
INSERT INTO lanemq.outbox_parked ("position", topic, key, reason, parked_at, released) OVERRIDING SYSTEM VALUE VALUES
('1','from-postgres','parked','invalid: the column metadata must be a JSON object of strings: invalid character ''o'' in literal null (expecting ''u'')','2001-01-01 00:00:00+00','false');
DELETE FROM lanemq.outbox_relays;
DELETE FROM lanemq.outbox_shards;
INSERT INTO lanemq.outbox_shards (shard, relay) OVERRIDING SYSTEM VALUE VALUES
('0',NULL),
('1',NULL),
('10',NULL),
('11',NULL),
('12',NULL),
('13',NULL),
('14',NULL),
('15',NULL),
('2',NULL),
('3',NULL),
('4',NULL),
('5',NULL),
('6',NULL),
('7',NULL),
('8',NULL),
('9',NULL);
DELETE FROM lanemq.txn_markers;
INSERT INTO lanemq.txn_markers (id, state, broker, partitions, touched_at) OVERRIDING SYSTEM VALUE VALUES
('01a2b1e9-127a-7217-a6ad-a4760f41ef56','rolled back',NULL,NULL,'2001-01-01 00:00:00+00'),
('01a2b1e9-1347-7580-bf64-95811ec40ae3','committed','0b49b887-9634-4dc4-9583-f734a437ef2b','[{"topic":"from-postgres","index":0}]','2001-01-01 00:00:00+00');
SELECT setval('lanemq.outbox_position_seq', 5);
