package outbox

import (
	"context"
	"encoding/json"
	"fmt"
	"math"

	"github.com/lanemq/lanemq/internal/sqldb"
)

// A page ends with the row that reaches either limit.
const (
	pageRows  = 2048
	pageBytes = 4 << 20
)

// scanSpan is how many positions one read crosses: a page for each shard. The
// backlog of a parked key or a failing topic has no limit, and a statement that
// crossed all of it could time out in every term.
const scanSpan = 16 * pageRows

// cursor says which rows need not be read again: those that were visible in its
// snapshot and are at or below its position.
//
// A position alone would skip late commits, because it is drawn at the insert.
// Reading from the start each time is right, but walks every deleted row that an
// open transaction keeps from vacuum. So a read takes, in one statement,
//
//   - the rows above the position, and
//   - the rows below it of transactions that have ended since the snapshot. The
//     difference of two snapshots names those, and the index on xid finds their
//     rows. A transaction that stays open costs nothing.
//
// Together these are all the visible rows that the cursor does not cover. A page
// is the first of them by position, so the next cursor is the new snapshot and
// the page's last position, even if that is a step back. After a page with room
// to spare it is just below the first row beyond the span. With no such row it is
// the end, and from there reads cost only what has been committed.
//
// Order follows. If one transaction committed before another inserted, as a row
// lock ensures, its row has the lower position and is visible whenever the
// other's is: it is in an earlier page, or earlier in the same.
//
// An older snapshot or a lower position only makes rows be read again, so it is
// always safe to go back. A cursor lives in memory for one [term] and starts
// below every row, so the transaction IDs in a restored dump do no harm.
//
// SQLite commits in the order of positions. It needs no snapshot, and its end is
// the last row.
type cursor struct {
	position int64
	snapshot string
	// read numbers the snapshots of a term.
	read uint64
}

var firstCursor = cursor{position: math.MinInt64, snapshot: "1:1:"}

// rewind makes the row at position be read again.
func (c *cursor) rewind(position int64) {
	c.position = min(c.position, max(position, math.MinInt64+1)-1)
}

// include moves c back until it covers no more than other does.
func (c *cursor) include(other cursor) {
	c.position = min(c.position, other.position)
	if other.read < c.read {
		c.snapshot, c.read = other.snapshot, other.read
	}
}

// scan is what to read: the rows after from, in the listed topics or in all others.
type scan struct {
	from   cursor
	topics []string
	only   bool
}

// page is the result of a scan.
type page struct {
	rows []*row
	// full means that there may be more.
	full bool
	next cursor
}

// The table is often empty when it is analysed and huge a moment later, so the
// planner must not go by statistics. The timeout frees a frozen relay's locks.
// All settings end with the transaction, as a pooler needs.
const prepareSession = `SELECT pg_current_snapshot()::text, concat(
	set_config('enable_seqscan', 'off', true), set_config('enable_bitmapscan', 'off', true),
	set_config('enable_hashjoin', 'off', true), set_config('enable_mergejoin', 'off', true),
	set_config('jit', 'off', true), set_config('plan_cache_mode', 'force_generic_plan', true),
	set_config('max_parallel_workers_per_gather', '0', true),
	set_config('idle_in_transaction_session_timeout', $1, true))`

// inShards selects the rows of the shards whose bits are set in $1. Only relays
// on one server need to agree on the hash.
const inShards = `($1::integer >> (coalesce(hashtext(nullif(o.key, '')), o.position) & 15)::integer) & 1 = 1`

// notParked leaves out a parked row, and the later rows of its key. The offset
// and the addition keep each test to one probe, however many are parked.
// SQLite needs the casts, here and below, for names that were bound as bytes.
const notParked = `((SELECT NOT EXISTS (SELECT 1 FROM {outbox_parked}))
	OR NOT EXISTS (SELECT 1 FROM {outbox_parked} p WHERE p.position = o.position LIMIT 1 OFFSET 0)
	AND NOT EXISTS (SELECT 1 FROM {outbox_parked} p WHERE p.key = CAST(o.key AS text) AND p.position + 0 < o.position
		AND p.topic = replace(o.topic, 'lane://default/', '')))`

const wantedOnPostgres = inShards + `
	AND (o.topic IN (SELECT json_array_elements_text($3::text::json))) = $4::boolean AND ` + notParked

// OFFSET 0 keeps the planner from finding late rows by walking the primary key,
// and a parameter in a subquery from walking an index for its first live row.
var readPage = sqldb.Statement{
	Postgres: fmt.Sprintf(`WITH late AS (
		SELECT * FROM {outbox} WHERE $2::bigint > %[1]d
			AND xid >= (SELECT pg_snapshot_xmax($6::text::pg_snapshot))
			AND xid < (SELECT pg_snapshot_xmax(pg_current_snapshot()))
		UNION ALL
		SELECT * FROM {outbox} WHERE xid = ANY (ARRAY(
			SELECT x FROM pg_snapshot_xip($6::text::pg_snapshot) x
			WHERE pg_visible_in_snapshot(x, (SELECT pg_current_snapshot()))))
		OFFSET 0
	), page AS (
		(SELECT * FROM late o WHERE position <= $2::bigint AND %[2]s ORDER BY position LIMIT %[3]d)
		UNION ALL
		(SELECT * FROM {outbox} o WHERE position > (SELECT $2::bigint) AND position <= (SELECT $5::bigint)
			AND %[2]s ORDER BY position LIMIT %[3]d)
		ORDER BY position LIMIT %[3]d
	), sized AS (
		SELECT *, octet_length(topic)::bigint + coalesce(octet_length(key), 0) + coalesce(octet_length(sub_key), 0)
			+ coalesce(octet_length(message_id), 0) + coalesce(octet_length(dedup_id), 0) + coalesce(octet_length(metadata), 0)
			+ coalesce(octet_length(binary_metadata), 0) + coalesce(octet_length(payload), 0) AS size
		FROM page
	)
	SELECT position, size, uuid::text, %[4]s,
		coalesce(delay_seconds::text, ''), coalesce(extract(epoch FROM due_at)::text, ''), coalesce(retain::text, ''),
		CASE WHEN delay_seconds IS NULL THEN 0 ELSE date_part('epoch', now()) - date_part('epoch', created_at) END
	FROM (SELECT *, sum(size::float8) OVER (ORDER BY position ROWS UNBOUNDED PRECEDING) AS total FROM sized) o
	WHERE total - size < %[5]d ORDER BY position`,
		int64(math.MinInt64+1), wantedOnPostgres, pageRows, messageColumns, pageBytes),

	SQLite: fmt.Sprintf(`WITH sized AS (
		SELECT position, octet_length(topic) + ifnull(octet_length(key), 0) + ifnull(octet_length(sub_key), 0)
			+ ifnull(octet_length(message_id), 0) + ifnull(octet_length(dedup_id), 0) + ifnull(octet_length(metadata), 0)
			+ ifnull(octet_length(binary_metadata), 0) + ifnull(octet_length(payload), 0) AS size
		FROM {outbox} o WHERE $1 AND position > $2 AND position <= $5
			AND (CAST(topic AS text) IN (SELECT value FROM json_each($3))) = $4 AND %[1]s
		ORDER BY position LIMIT %[2]d
	)
	SELECT position, size, uuid, %[3]s,
		ifnull(substr(delay_seconds, 1, 64), ''), ifnull(substr(due_at, 1, 64), ''), ifnull(substr(retain, 1, 64), ''),
		unixepoch('subsec') - created_at
	FROM (SELECT *, sum(size) OVER (ORDER BY position ROWS UNBOUNDED PRECEDING) AS total FROM sized)
	CROSS JOIN {outbox} USING (position)
	WHERE total - size < %[4]d ORDER BY position`, notParked, pageRows, messageColumns, pageBytes),
}

var messageColumns = fmt.Sprintf(`CASE WHEN size <= %[1]d THEN topic ELSE '' END,
	coalesce(CASE WHEN size <= %[1]d THEN key END, ''), coalesce(CASE WHEN size <= %[1]d THEN sub_key END, ''),
	coalesce(CASE WHEN size <= %[1]d THEN message_id END, ''), coalesce(CASE WHEN size <= %[1]d THEN dedup_id END, ''),
	CASE WHEN size <= %[1]d THEN metadata END, CASE WHEN size <= %[1]d THEN binary_metadata END,
	CASE WHEN size <= %[1]d THEN payload END`, maxRowBytes)

var lastPosition = sqldb.Statement{SQLite: `SELECT ifnull(max(position), 0) FROM {outbox}`}

var (
	nextPosition = sqldb.Statement{Postgres: `SELECT position FROM {outbox}
		WHERE position > (SELECT CAST($1 AS bigint)) ORDER BY position LIMIT 1`}
	beyondSpan = sqldb.Statement{Postgres: fmt.Sprintf(`SELECT 1 FROM {outbox} ORDER BY position LIMIT 1 OFFSET %d`, scanSpan)}
)

// read runs a scan. On PostgreSQL, snapshot must have been taken before.
func (t *table) read(ctx context.Context, q querier, shards shardSet, s scan, snapshot string) (page, error) {
	spellings := make([]string, 0, 2*len(s.topics))
	for _, topic := range s.topics {
		spellings = append(spellings, topic, "lane://default/"+topic)
	}
	horizon := min(s.from.position, math.MaxInt64-scanSpan) + scanSpan
	args := []any{int32(shards), s.from.position, jsonArray(spellings), s.only, horizon}
	end := int64(math.MaxInt64)
	if t.dialect == sqldb.Postgres {
		args = append(args, s.from.snapshot)
	} else if err := q.Query(ctx, sqldb.Into(&end), t.lastSQL); err != nil {
		return page{}, err
	}
	p, size := page{next: cursor{position: s.from.position, snapshot: snapshot}}, 0
	err := q.Query(ctx, func(result sqldb.Row) error {
		r, err := scanRow(result)
		if err == nil {
			p.rows, p.next.position, size = append(p.rows, r), r.position, size+r.size
		}
		return err
	}, t.readSQL, args...)
	if p.full = len(p.rows) == pageRows || size >= pageBytes; p.full || err != nil {
		return p, err
	}
	// The cursor goes past the rows that were left out, and past any gap.
	if horizon < end {
		err = q.Query(ctx, func(result sqldb.Row) error {
			err := result.Scan(&end)
			end, p.full = end-1, true
			return err
		}, t.nextSQL, horizon)
	}
	p.next.position = max(p.next.position, end)
	return p, err
}

// isShort reports whether the table has no more rows than one read crosses.
func (t *table) isShort(ctx context.Context) (bool, error) {
	var beyond int
	err := t.write(ctx, func(ctx context.Context, tx sqldb.Querier, _ string) error {
		return tx.Query(ctx, sqldb.Into(&beyond), t.db.SQL(beyondSpan))
	})
	return beyond == 0, err
}

// jsonArray passes a list as text, which every driver can.
func jsonArray[E string | int64](list []E) string {
	if len(list) == 0 {
		return "[]"
	}
	encoded, _ := json.Marshal(list) // cannot fail on these types
	return string(encoded)
}
