package outbox

import (
	"context"
	"math/bits"

	"github.com/lanemq/lanemq/internal/sqldb"
)

// shardSet has a bit for each shard.
type shardSet uint16

func (s shardSet) count() int { return bits.OnesCount16(uint16(s)) }
func (s shardSet) first() int { return bits.TrailingZeros16(uint16(s)) }

// claim is the shards that a relay holds. It loses them all together.
//
// A relay renews one row, by the database's clock. Any relay deletes those that
// have expired and frees their shards. Each then takes or gives up shards until
// it has its share.
type claim struct {
	shards shardSet
	// version tells the shards' rows from those of a later claim, and from
	// their copies in another server.
	version string
}

const shardVersion = `concat(xmin, ' ', extract(epoch FROM pg_postmaster_start_time()))`

var (
	enrol = sqldb.Statement{
		Postgres: `INSERT INTO {outbox_relays} (id, expires_at) VALUES ($1, clock_timestamp() + make_interval(secs => $2))
			ON CONFLICT (id) DO UPDATE SET expires_at = excluded.expires_at`,
		SQLite: `INSERT INTO {outbox_relays} (id, expires_at) VALUES ($1, unixepoch('subsec') + $2)
			ON CONFLICT (id) DO UPDATE SET expires_at = excluded.expires_at`,
	}
	deleteExpired = sqldb.Statement{
		Postgres: `DELETE FROM {outbox_relays} WHERE id = ANY (ARRAY(
			SELECT id FROM {outbox_relays} WHERE expires_at < clock_timestamp() AND id <> $1 FOR UPDATE SKIP LOCKED))`,
		SQLite: `DELETE FROM {outbox_relays} WHERE expires_at < unixepoch('subsec') AND id <> $1`,
	}
	// The subquery names the old owner, so a shard that another has just claimed stays so.
	freeOrphans = sqldb.Statement{Postgres: `UPDATE {outbox_shards} SET relay = NULL WHERE relay IN (
		SELECT relay FROM {outbox_shards} WHERE relay NOT IN (SELECT id FROM {outbox_relays}))`}
	countShards = sqldb.Statement{Postgres: `SELECT count(*), count(*) FILTER (WHERE relay IS NULL),
		count(*) FILTER (WHERE relay = $1), (SELECT count(*) FROM {outbox_relays}) FROM {outbox_shards}`}

	giveUpShards = sqldb.Statement{Postgres: `UPDATE {outbox_shards} SET relay = NULL WHERE relay = $1`}
	takeShards   = sqldb.Statement{
		Postgres: `UPDATE {outbox_shards} SET relay = $1 WHERE shard = ANY (ARRAY(
			SELECT shard FROM {outbox_shards} WHERE relay IS NULL ORDER BY shard LIMIT $2 FOR UPDATE SKIP LOCKED))
			RETURNING shard, ` + shardVersion,
		SQLite: `UPDATE {outbox_shards} SET relay = $1 WHERE relay IS NULL AND $2 > 0 RETURNING shard, ''`,
	}
	resign = sqldb.Statement{Postgres: `DELETE FROM {outbox_relays} WHERE id = $1`}
)

// census is how the shards are spread.
type census struct {
	shards, free, own, relays int
}

func (c census) share() int { return (c.shards + c.relays - 1) / max(c.relays, 1) }

// balanced reports whether the relay has no shard to give up or to take.
func (c census) balanced() bool { return c.own == c.share() || c.own < c.share() && c.free == 0 }

// renewIn extends the relay's lease, and ends those that have expired.
func (t *table) renewIn(ctx context.Context, tx sqldb.Querier) (c census, err error) {
	if _, err := tx.Exec(ctx, t.db.SQL(enrol), t.relay, t.lease.Seconds()); err != nil {
		return c, err
	}
	if _, err := tx.Exec(ctx, t.db.SQL(deleteExpired), t.relay); err != nil {
		return c, err
	}
	if _, err := tx.Exec(ctx, t.db.SQL(freeOrphans)); err != nil {
		return c, err
	}
	err = tx.Query(ctx, sqldb.Into(&c.shards, &c.free, &c.own, &c.relays), t.db.SQL(countShards), t.relay)
	return c, err
}

func (t *table) renew(ctx context.Context) (c census, err error) {
	err = t.write(ctx, func(ctx context.Context, tx sqldb.Querier, _ string) (err error) {
		c, err = t.renewIn(ctx, tx)
		return err
	})
	return c, err
}

// claim swaps the relay's shards for its share, or as many as are free.
func (t *table) claim(ctx context.Context) (c claim, err error) {
	err = t.write(ctx, func(ctx context.Context, tx sqldb.Querier, _ string) error {
		counted, err := t.renewIn(ctx, tx)
		if err != nil {
			return err
		}
		if _, err := tx.Exec(ctx, t.db.SQL(giveUpShards), t.relay); err != nil {
			return err
		}
		return tx.Query(ctx, func(result sqldb.Row) error {
			var shard uint
			err := result.Scan(&shard, &c.version)
			c.shards |= 1 << shard
			return err
		}, t.db.SQL(takeShards), t.relay, counted.share())
	})
	return c, err
}

// leave lets the others take over without waiting for the lease to expire.
func (t *table) leave(ctx context.Context) error {
	return t.write(ctx, func(ctx context.Context, tx sqldb.Querier, _ string) error {
		if _, err := tx.Exec(ctx, t.db.SQL(resign), t.relay); err != nil {
			return err
		}
		_, err := tx.Exec(ctx, t.db.SQL(giveUpShards), t.relay)
		return err
	})
}
