package dedup

import (
	"context"
	"log/slog"
	"time"

	"github.com/lanemq/lanemq/internal/sqldb"
)

const (
	// batchEntries is how many entries one transaction deletes.
	batchEntries = 1000
	batchTimeout = time.Minute
	// batchPause lets handlers have the connection, or SQLite's write lock.
	batchPause = 10 * time.Millisecond
)

// An entry holds its own expiry, so inboxes with different keep times can share
// the table. A locked one is being renewed, or deleted by another process.
var deleteExpired = sqldb.Statement{
	Postgres: `DELETE FROM {dedup_inbox} WHERE ctid = ANY (ARRAY(
		SELECT ctid FROM {dedup_inbox} WHERE expires_at < now() ORDER BY expires_at LIMIT $1 FOR UPDATE SKIP LOCKED))`,
	SQLite: `DELETE FROM {dedup_inbox} WHERE (group_name, topic, message_id) IN (
		SELECT group_name, topic, message_id FROM {dedup_inbox} WHERE expires_at < unixepoch('subsec') LIMIT $1)`,
}

var deleteExpiredClaims = sqldb.Statement{
	Postgres: `DELETE FROM {dedup_guard} WHERE ctid = ANY (ARRAY(
		SELECT ctid FROM {dedup_guard} WHERE expires_at < now() ORDER BY expires_at LIMIT $1 FOR UPDATE SKIP LOCKED))`,
	SQLite: `DELETE FROM {dedup_guard} WHERE id IN (
		SELECT id FROM {dedup_guard} WHERE expires_at < unixepoch('subsec') LIMIT $1)`,
}

func (in *Inbox[T]) keepCleaning(ctx context.Context) {
	cleaner[T]{"inbox", in.db, deleteExpired, in.cfg.CleanInterval, in.cfg.Logger}.run(ctx)
}

// cleaner deletes one table's expired entries.
type cleaner[T any] struct {
	name     string
	db       *sqldb.DB[T]
	delete   sqldb.Statement
	interval time.Duration
	log      *slog.Logger
}

// run starts at once, for the sake of programs that do not run for long.
func (c cleaner[T]) run(ctx context.Context) {
	for {
		deleted, err := c.cleanBatch(ctx)
		if err != nil && ctx.Err() == nil {
			c.log.Warn("cleaning the "+c.name+" failed", "error", err)
		}
		pause := c.interval
		if err == nil && deleted == batchEntries {
			pause = min(pause, batchPause)
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return
		}
	}
}

func (c cleaner[T]) cleanBatch(ctx context.Context) (deleted int64, err error) {
	ctx, cancel := context.WithTimeout(ctx, batchTimeout)
	defer cancel()
	err = c.db.Write(ctx, func(tx sqldb.Querier) (err error) {
		deleted, err = tx.Exec(ctx, c.db.SQL(c.delete), batchEntries)
		return err
	})
	return deleted, err
}
