CREATE TABLE IF NOT EXISTS "lanemq_formats" (
	package text PRIMARY KEY,
	version integer NOT NULL
);
CREATE TABLE "lanemq_database_id" (
	only_row integer PRIMARY KEY CHECK (only_row = 1),
	id       text NOT NULL
);
INSERT INTO "lanemq_database_id" (only_row, id) VALUES (1, lower(hex(randomblob(16))));
CREATE TABLE "lanemq_txn_markers" (
	id         text PRIMARY KEY,
	state      text NOT NULL CHECK (state IN ('committed', 'rolled back')),
	broker     text,
	partitions text,
	touched_at real NOT NULL DEFAULT (unixepoch('subsec'))
) WITHOUT ROWID;
INSERT INTO "lanemq_formats" (package, version) VALUES ('txn', 1);
CREATE TABLE IF NOT EXISTS "lanemq_formats" (
	package text PRIMARY KEY,
	version integer NOT NULL
);
CREATE TABLE "lanemq_outbox" (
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
CREATE TABLE "lanemq_outbox_parked" (
	position  integer PRIMARY KEY,
	topic     text NOT NULL,
	key       text,
	reason    text NOT NULL,
	parked_at real NOT NULL DEFAULT (unixepoch('subsec')),
	released  integer NOT NULL DEFAULT 0
);
CREATE INDEX "lanemq_outbox_parked_key" ON "lanemq_outbox_parked" (key);
CREATE INDEX "lanemq_outbox_parked_released" ON "lanemq_outbox_parked" (position) WHERE released;
CREATE TABLE "lanemq_outbox_relays" (
	id         text PRIMARY KEY,
	expires_at real NOT NULL
);
CREATE TABLE "lanemq_outbox_shards" (
	shard integer PRIMARY KEY,
	relay text
);
INSERT INTO "lanemq_outbox_shards" (shard) VALUES (0);
INSERT INTO "lanemq_formats" (package, version) VALUES ('outbox', 1);
CREATE TABLE IF NOT EXISTS "lanemq_formats" (
	package text PRIMARY KEY,
	version integer NOT NULL
);
CREATE TABLE "lanemq_dedup_inbox" (
	group_name text NOT NULL,
	topic      text NOT NULL,
	message_id text NOT NULL,
	repeats    integer NOT NULL DEFAULT 0,
	expires_at real NOT NULL,
	PRIMARY KEY (group_name, topic, message_id)
) WITHOUT ROWID;
CREATE INDEX "lanemq_dedup_inbox_expiry" ON "lanemq_dedup_inbox" (expires_at);
INSERT INTO "lanemq_formats" (package, version) VALUES ('dedup', 1);
CREATE TABLE IF NOT EXISTS "lanemq_formats" (
	package text PRIMARY KEY,
	version integer NOT NULL
);
CREATE TABLE "lanemq_dedup_guard" (
	id         text PRIMARY KEY NOT NULL,
	owner      text NOT NULL,
	expires_at real NOT NULL,
	done       integer NOT NULL DEFAULT false,
	result     blob
);
CREATE INDEX "lanemq_dedup_guard_expiry" ON "lanemq_dedup_guard" (expires_at);
INSERT INTO "lanemq_formats" (package, version) VALUES ('guard', 1);

-- The rows.
DELETE FROM lanemq_database_id;
INSERT INTO lanemq_database_id (only_row, id) VALUES
(1,'5ad95315689b87361274ca1950969077');
DELETE FROM lanemq_dedup_guard;
INSERT INTO lanemq_dedup_guard (id, owner, expires_at, done, result) VALUES
('b5fd6e98-5696-844e-b45c-b30b60520307','695e8047-3355-466b-9b51-01c365e5f4e9',8105481173.5669994,1,X'7468656E00FF');
DELETE FROM lanemq_dedup_inbox;
INSERT INTO lanemq_dedup_inbox (group_name, topic, message_id, repeats, expires_at) VALUES
('billing','orders','handled',0,8105481173.465);
DELETE FROM lanemq_formats;
INSERT INTO lanemq_formats (package, version) VALUES
('dedup',1),
('guard',1),
('outbox',1),
('txn',1);
DELETE FROM lanemq_outbox;
INSERT INTO lanemq_outbox (position, created_at, uuid, topic, key, sub_key, message_id, dedup_id, delay_seconds, due_at, retain, metadata, binary_metadata, payload) VALUES
(1,978307200.0,'01a2b1e9-187a-79bf-8176-3e4d94234f5b','from-sqlite','parked',NULL,'parked/first',NULL,NULL,NULL,NULL,'no JSON',NULL,X'6669727374'),
(2,978307200.0,'01a2b1e9-187a-79db-bc50-c0bfe3afbcb3','from-sqlite','parked',NULL,'parked/second',NULL,NULL,NULL,NULL,NULL,NULL,X'7365636F6E64'),
(3,978307200.0,'01a2b1e9-1990-7e16-b396-a53ea6f963a8','from-sqlite','flowing','№7','flowing/rich','rich',NULL,NULL,NULL,NULL,X'0A00120022110A0474797065120969742773207465787422090A03726177120200FF2A00',X'00FE27'),
(4,978307200.0,'01a2b1e9-1990-7e35-8d1f-d7af70e3cce1','from-sqlite','due',NULL,'due/row',NULL,NULL,978307200.0,NULL,NULL,NULL,X'726F77'),
(5,978307200.0,'01a2b1e9-1991-7b1d-9d4c-c0bfd26d03ad','from-sqlite','retained',NULL,'retained/row',NULL,NULL,NULL,1,NULL,NULL,X'726F77');
DELETE FROM lanemq_outbox_parked;
INSERT INTO lanemq_outbox_parked (position, topic, key, reason, parked_at, released) VALUES
(1,'from-sqlite','parked','invalid: the column metadata must be a JSON object of strings: invalid character ''o'' in literal null (expecting ''u'')',978307200.0,0);
DELETE FROM lanemq_outbox_relays;
DELETE FROM lanemq_outbox_shards;
INSERT INTO lanemq_outbox_shards (shard, relay) VALUES
(0,NULL);
DELETE FROM lanemq_txn_markers;
INSERT INTO lanemq_txn_markers (id, state, broker, partitions, touched_at) VALUES
('01a2b1e9-1677-7447-b931-56738a40379f','rolled back',NULL,NULL,978307200.0),
('01a2b1e9-1731-75ea-a905-37d83c217da1','committed','0b49b887-9634-4dc4-9583-f734a437ef2b','[{"topic":"from-sqlite","index":0}]',978307200.0);
DELETE FROM sqlite_sequence;
INSERT INTO sqlite_sequence (name, seq) VALUES
('lanemq_outbox',5);
