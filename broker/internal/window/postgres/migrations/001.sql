-- Format 1 of LaneMQ's dedup store. A node applies this by itself. To apply it
-- with another tool, run it in one transaction, after:
--
--   CREATE SCHEMA IF NOT EXISTS lanemq_broker;
--   SET search_path = lanemq_broker;

CREATE TABLE IF NOT EXISTS formats (
	package text PRIMARY KEY,
	version integer NOT NULL
);

-- A partition's watermark. Clearing a partition retires its row at once, and
-- the row goes when its IDs have gone.
CREATE TABLE window_marks (
	id           bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
	broker       uuid NOT NULL,
	partition_id bigint NOT NULL,
	retired      boolean NOT NULL DEFAULT false,
	count        bigint NOT NULL,
	checksum     bigint NOT NULL,
	additions    bigint NOT NULL DEFAULT 1
) WITH (fillfactor = 50, vacuum_truncate = false);
CREATE UNIQUE INDEX window_marks_current ON window_marks (broker, partition_id) WHERE NOT retired;
CREATE INDEX window_marks_retired ON window_marks (id) WHERE retired;

-- Rows are never updated: of those with one ID, the latest addition's counts.
-- An ID is in two halves, and the first is XORed with mark_id, so that one
-- small column serves as the index of all partitions.
CREATE TABLE window_ids (
	mark_id   bigint NOT NULL,
	head      bigint NOT NULL,
	tail      bigint NOT NULL,
	addition  bigint NOT NULL,
	at_offset bigint NOT NULL,
	at_time   bigint NOT NULL
) WITH (autovacuum_vacuum_scale_factor = 0.05, autovacuum_vacuum_cost_limit = 2000, vacuum_truncate = false);
CREATE INDEX window_ids_by_head ON window_ids (head) WITH (deduplicate_items = off);
CREATE INDEX window_ids_by_time ON window_ids (mark_id, at_time);

INSERT INTO formats (package, version) VALUES ('window', 1);
