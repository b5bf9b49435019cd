-- Format 1 of LaneMQ's store. A node applies this by itself. To apply it with
-- another tool, run it in one transaction, after:
--
--   CREATE SCHEMA IF NOT EXISTS lanemq_broker;
--   SET search_path = lanemq_broker;

CREATE TABLE IF NOT EXISTS formats (
	package text PRIMARY KEY,
	version integer NOT NULL
);

-- A write locks its partition's row, and a claim updates it: that is the fence.
CREATE TABLE partitions (
	id    bigint PRIMARY KEY,
	epoch bigint NOT NULL
) WITH (fillfactor = 70, vacuum_truncate = false);

-- Vacuum does not truncate these tables, because that locks out every write.
-- Their TOAST tables inherit the autovacuum settings.
CREATE TABLE batches (
	partition_id bigint NOT NULL,
	next_offset  bigint NOT NULL,
	sequence     bigint NOT NULL,
	data         bytea NOT NULL,
	PRIMARY KEY (partition_id, next_offset, sequence)
) WITH (
	toast_tuple_target = 8160,
	autovacuum_vacuum_scale_factor = 0.05, autovacuum_vacuum_cost_limit = 2000,
	vacuum_truncate = false, toast.vacuum_truncate = false
);
ALTER TABLE batches ALTER data SET STORAGE EXTERNAL;

CREATE TABLE chunks (
	partition_id bigint NOT NULL,
	key          bytea NOT NULL,
	data         bytea NOT NULL,
	PRIMARY KEY (partition_id, key)
) WITH (
	fillfactor = 70,
	autovacuum_vacuum_scale_factor = 0.05, autovacuum_vacuum_cost_limit = 2000,
	vacuum_truncate = false, toast.vacuum_truncate = false
);
ALTER TABLE chunks ALTER data SET STORAGE EXTERNAL;

-- A deleted entry keeps its row, with no value.
CREATE TABLE catalog (
	key     bytea PRIMARY KEY,
	version bigint NOT NULL,
	value   bytea
) WITH (
	autovacuum_vacuum_scale_factor = 0.01, autovacuum_vacuum_threshold = 200,
	vacuum_truncate = false, toast.vacuum_truncate = false
);
CREATE INDEX catalog_by_version ON catalog (version);

-- One row: the catalog's latest version.
CREATE TABLE catalog_counter (
	one     boolean PRIMARY KEY DEFAULT true CHECK (one),
	version bigint NOT NULL
) WITH (vacuum_truncate = false);
INSERT INTO catalog_counter (version) VALUES (0);

INSERT INTO formats (package, version) VALUES ('store', 1);
