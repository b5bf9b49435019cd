package dedup

import (
	"context"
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

// keepCleaning starts at once, for the sake of programs that do not run for long.
func (in *Inbox[T]) keepCleaning(ctx context.Context) {
	for {
		deleted, err := in.cleanBatch(ctx)
		if err != nil && ctx.Err() == nil {
			in.cfg.Logger.Warn("cleaning the inbox failed", "error", err)
		}
		pause := in.cfg.CleanInterval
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

func (in *Inbox[T]) cleanBatch(ctx context.Context) (deleted int64, err error) {
	ctx, cancel := context.WithTimeout(ctx, batchTimeout)
	defer cancel()
	err = in.db.Write(ctx, func(tx sqldb.Querier) (err error) {
		deleted, err = tx.Exec(ctx, in.db.SQL(deleteExpired), batchEntries)
		return err
	})
	return deleted, err
}
