package outbox

import (
	"context"
	"errors"
	"strconv"
	"time"

	"github.com/lanemq/lanemq/internal/sqldb"
)

// statementTimeout bounds each of a relay's transactions.
const statementTimeout = time.Minute

var errLeaseLost = errors.New("the relay's lease has ended")

// database is a sqldb.DB of either driver.
type database interface {
	querier
	SQL(sqldb.Statement) string
	Write(context.Context, func(sqldb.Querier) error) error
}

type querier interface {
	Query(ctx context.Context, each func(sqldb.Row) error, query string, args ...any) error
}

// table is one relay's access to the database.
type table struct {
	db      database
	dialect sqldb.Dialect
	relay   string
	lease   time.Duration

	readSQL, lastSQL, nextSQL, fenceSQL, deleteSQL string
}

func newTable(db database, dialect sqldb.Dialect, relay string, lease time.Duration) *table {
	return &table{
		db: db, dialect: dialect, relay: relay, lease: lease,
		readSQL: db.SQL(readPage), lastSQL: db.SQL(lastPosition), nextSQL: db.SQL(nextPosition),
		fenceSQL: db.SQL(lockShard), deleteSQL: db.SQL(deleteRows),
	}
}

// The lock is a real write that leaves no dead row. So its commit waits until
// the standby has all that the transaction has read, and no transaction ID in
// its snapshot can be used again after a crash.
var lockShard = sqldb.Statement{
	Postgres: `SELECT 1 FROM {outbox_shards} WHERE shard = $1 AND relay = $2 AND ` + shardVersion + ` = $3 FOR UPDATE`,
	SQLite:   `SELECT 1 FROM {outbox_shards} WHERE shard = $1 AND relay = $2 AND $3 = ''`,
}

var deleteRows = sqldb.Statement{
	Postgres: `DELETE FROM {outbox} WHERE position = ANY ((SELECT translate($1::text, '[]', '{}')::bigint[])::bigint[])`,
	SQLite:   `DELETE FROM {outbox} WHERE position IN (SELECT value FROM json_each($1))`,
}

// write commits work, and gives it a snapshot from before its first statement.
func (t *table) write(ctx context.Context, work func(ctx context.Context, tx sqldb.Querier, snapshot string) error) error {
	ctx, cancel := context.WithTimeout(ctx, statementTimeout)
	defer cancel()
	return t.db.Write(ctx, func(tx sqldb.Querier) error {
		var snapshot, settings string
		if t.dialect == sqldb.Postgres {
			idle := strconv.FormatInt((t.lease / 2).Milliseconds(), 10)
			if err := tx.Query(ctx, sqldb.Into(&snapshot, &settings), prepareSession, idle); err != nil {
				return err
			}
		}
		return work(ctx, tx, snapshot)
	})
}

// fence fails unless c still holds, and keeps it so until tx ends.
func (t *table) fence(ctx context.Context, tx querier, c claim) error {
	var held int
	err := tx.Query(ctx, sqldb.Into(&held), t.fenceSQL, c.shards.first(), t.relay, c.version)
	if err == nil && held == 0 {
		return errLeaseLost
	}
	return err
}

// exchange runs s, unless it is nil, and deletes the rows that have been
// published. A glance writes nothing if it has no cause to; it then returns no
// page, because its snapshot might not outlive a crash.
func (t *table) exchange(ctx context.Context, c claim, s *scan, published []int64, glance bool) (*page, error) {
	var result *page
	read := func(ctx context.Context, q querier, snapshot string) error {
		if s == nil {
			return nil
		}
		p, err := t.read(ctx, q, c.shards, *s, snapshot)
		result = &p
		return err
	}
	if t.dialect == sqldb.SQLite {
		// A transaction would take the one write lock.
		if err := read(ctx, t.db, ""); err != nil || len(published) == 0 {
			return result, err
		}
		s = nil
	}
	err := t.write(ctx, func(ctx context.Context, tx sqldb.Querier, snapshot string) error {
		// First, because no timeout frees the locks of a server that is blocked in sending.
		if err := read(ctx, tx, snapshot); err != nil {
			return err
		}
		if glance && len(published) == 0 && len(result.rows) == 0 {
			result = nil
			return nil
		}
		err := t.fence(ctx, tx, c)
		if err == nil && len(published) > 0 {
			_, err = tx.Exec(ctx, t.deleteSQL, jsonArray(published))
		}
		return err
	})
	return result, err
}
