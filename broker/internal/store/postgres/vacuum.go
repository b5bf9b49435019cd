package postgres

import (
	"context"
	"errors"
	"log/slog"
	"sync/atomic"
	"time"
)

const (
	// A vacuum is due after minGarbage bytes, or 1/garbageShare of the tables if
	// that is more, because each one reads all of their indexes.
	minGarbage    = 16 << 20
	garbageShare  = 16
	vacuumTimeout = 10 * time.Minute

	// rowBytesSQL is about what a row takes, with its header and index entry.
	rowBytesSQL = `octet_length(data) + 100 AS size`
	sizeSQL     = `SELECT pg_total_relation_size('batches') + pg_total_relation_size('chunks')`
	vacuumSQL   = `VACUUM (SKIP_LOCKED, INDEX_CLEANUP ON) batches, chunks`
)

// vacuum makes deleted space reusable at the pace of deletion. Autovacuum looks
// once a minute, in which a busy journal leaves gigabytes of dead rows.
type vacuum struct {
	pool *pool
	// garbage is the bytes that this node has deleted or rewritten since its last vacuum.
	garbage, limit atomic.Int64
	due            chan struct{}
	stop           func()
}

func startVacuum(p *pool, log *slog.Logger) *vacuum {
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	v := &vacuum{pool: p, due: make(chan struct{}, 1), stop: func() { cancel(); <-done }}
	v.limit.Store(minGarbage)
	go func() {
		defer close(done)
		v.run(ctx, log)
	}()
	return v
}

func (v *vacuum) add(garbage int64) {
	if garbage > 0 && v.garbage.Add(garbage) >= v.limit.Load() {
		select {
		case v.due <- struct{}{}:
		default:
		}
	}
}

func (v *vacuum) run(ctx context.Context, log *slog.Logger) {
	for failing := false; ; {
		select {
		case <-ctx.Done():
			return
		case <-v.due:
		}
		if v.garbage.Load() < v.limit.Load() {
			continue
		}
		err := v.once(ctx)
		if err != nil && !failing && ctx.Err() == nil {
			log.Warn("cannot vacuum the journal's tables, so they will grow until autovacuum comes", "error", err)
		}
		failing = err != nil
	}
}

func (v *vacuum) once(ctx context.Context) error {
	err := v.pool.query(ctx, forVacuum, func(row [][]byte) {
		v.limit.Store(max(minGarbage, int64(be.Uint64(row[0]))/garbageShare))
	}, sizeSQL)
	if err == nil && v.garbage.Load() < v.limit.Load() {
		return nil
	}
	v.garbage.Store(0)
	if err != nil {
		return err
	}
	err = v.pool.with(ctx, forVacuum, vacuumTimeout, func(ctx context.Context, c *conn) error { return c.script(ctx, vacuumSQL) })
	if warning, ok := errors.AsType[*warningError](err); ok {
		if warning.Code == lockNotAvailable { // Another vacuum is at work.
			return nil
		}
		return errors.New(warning.Message)
	}
	return err
}
