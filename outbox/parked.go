package outbox

import (
	"context"
	"database/sql"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/internal/sqldb"
	"github.com/lanemq/lanemq/internal/wire"
)

// maxParkedPage is how many rows one call of Parked returns.
const maxParkedPage = 1000

// ParkedRow is a row that is invalid, or that the broker has refused for good.
// The later rows of its topic and key wait behind it.
type ParkedRow struct {
	// Position is the row's primary key.
	Position int64
	// Topic and Key are cut off after 1,024 characters.
	Topic, Key string
	Reason     string
	// Age is how long it has been parked, by the database's clock.
	Age time.Duration
}

// An operator only marks an entry as released. The relay that holds its shard
// deletes it and goes back for the key's rows in one step, or later rows could
// overtake them. A mended key may be in another relay's shard, whose cursor has
// passed the row. A new xid makes it a late commit there.
var (
	parkRow = sqldb.Statement{Postgres: `INSERT INTO {outbox_parked} (position, topic, key, reason)
		SELECT position, replace(topic, 'lane://default/', ''), nullif(CAST(key AS text), ''), $2 FROM {outbox} WHERE position = $1
		ON CONFLICT (position) DO NOTHING`}
	releaseEntry   = sqldb.Statement{Postgres: `UPDATE {outbox_parked} SET released = true WHERE position = $1 AND NOT released`}
	deleteRow      = sqldb.Statement{Postgres: `DELETE FROM {outbox} WHERE position = $1`}
	deleteReleased = sqldb.Statement{
		Postgres: `WITH gone AS (DELETE FROM {outbox_parked} o WHERE released AND ` + inShards + ` RETURNING position),
			renewed AS (UPDATE {outbox} SET xid = DEFAULT WHERE position = ANY (ARRAY(SELECT position FROM gone)))
			SELECT min(position) FROM gone`,
		SQLite: `DELETE FROM {outbox_parked} WHERE released AND $1 RETURNING position`,
	}
	listParked = sqldb.Statement{
		Postgres: `SELECT position, left(topic, 1024), coalesce(left(key, 1024), ''), reason,
			extract(epoch FROM clock_timestamp() - parked_at)::float8
			FROM {outbox_parked} WHERE position > $1 AND NOT released ORDER BY position LIMIT $2`,
		SQLite: `SELECT position, substr(topic, 1, 1024), ifnull(substr(key, 1, 1024), ''), reason,
			unixepoch('subsec') - parked_at
			FROM {outbox_parked} WHERE position > $1 AND NOT released ORDER BY position LIMIT $2`,
	}
)

// Parked lists up to 1,000 parked rows, in order, from the first whose position
// is above after. Start with 0.
func (o *Outbox[T]) Parked(ctx context.Context, after int64) ([]ParkedRow, error) {
	var rows []ParkedRow
	err := o.db.Query(ctx, func(result sqldb.Row) error {
		var r ParkedRow
		var age float64
		err := result.Scan(&r.Position, &r.Topic, &r.Key, &r.Reason, &age)
		r.Age = toAge(age)
		rows = append(rows, r)
		return err
	}, o.db.SQL(listParked), after, maxParkedPage)
	if err != nil {
		return nil, fmt.Errorf("outbox: listing parked rows: %w", err)
	}
	return rows, nil
}

// Retry has the relay read parked rows again, once their cause has been put
// right. A row that fails again is parked again. If one is not parked, Retry
// changes nothing and fails with [lanemq.ErrNotFound].
func (o *Outbox[T]) Retry(ctx context.Context, positions ...int64) error {
	return o.release(ctx, positions, false)
}

// Drop deletes parked rows for good, and lets their keys go on. If one is not
// parked, Drop changes nothing and fails with [lanemq.ErrNotFound].
func (o *Outbox[T]) Drop(ctx context.Context, positions ...int64) error {
	return o.release(ctx, positions, true)
}

func (o *Outbox[T]) release(ctx context.Context, positions []int64, drop bool) error {
	releaseSQL, deleteSQL := o.db.SQL(releaseEntry), o.db.SQL(deleteRow)
	err := o.db.Write(ctx, func(tx sqldb.Querier) error {
		for _, position := range slices.Compact(slices.Sorted(slices.Values(positions))) {
			released, err := tx.Exec(ctx, releaseSQL, position)
			if err == nil && released == 0 {
				err = fmt.Errorf("%w: no row is parked at position %d", lanemq.ErrNotFound, position)
			}
			if err == nil && drop {
				_, err = tx.Exec(ctx, deleteSQL, position)
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return wrap(err)
	}
	return nil
}

// park enters rows with the reason why each is invalid.
func (t *table) park(ctx context.Context, c claim, rows []*row) error {
	parkSQL := t.db.SQL(parkRow)
	return t.write(ctx, func(ctx context.Context, tx sqldb.Querier, _ string) error {
		err := t.fence(ctx, tx, c)
		for i := 0; i < len(rows) && err == nil; i++ {
			_, err = tx.Exec(ctx, parkSQL, rows[i].position, reasonOf(rows[i].invalid))
		}
		return err
	})
}

// reasonOf returns what a text column can hold.
func reasonOf(err error) string {
	reason := strings.TrimPrefix(err.Error(), "lanemq: ")
	return wire.Reason(strings.ReplaceAll(reason, "\x00", "?"))
}

// unpark deletes the released entries of c's shards, and tells where to go back to.
func (t *table) unpark(ctx context.Context, c claim, rewind func(position int64)) error {
	return t.write(ctx, func(ctx context.Context, tx sqldb.Querier, _ string) error {
		found := false
		err := tx.Query(ctx, func(result sqldb.Row) error {
			var position sql.NullInt64
			err := result.Scan(&position)
			if position.Valid {
				found = true
				rewind(position.Int64)
			}
			return err
		}, t.db.SQL(deleteReleased), int32(c.shards))
		if err != nil || !found {
			return err
		}
		return t.fence(ctx, tx, c)
	})
}
