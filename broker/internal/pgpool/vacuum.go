package pgpool

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"sync/atomic"
	"time"
)

const (
	// A vacuum is due after minGarbage bytes, or 1/garbageShare of the tables if
	// that is more, because each one reads all of their indexes.
	garbageShare  = 16
	vacuumTimeout = 10 * time.Minute
)

// Vacuum makes deleted space reusable at the pace of deletion. Autovacuum looks
// once a minute, in which a busy journal leaves gigabytes of dead rows.
type Vacuum struct {
	minGarbage int64
	pool       *Pool
	use        Purpose
	tables     []string
	// garbage is the bytes that this node has deleted or rewritten since its last vacuum.
	garbage, limit atomic.Int64
	due            chan struct{}
	stop           func()
}

// StartVacuum looks after tables, whose names go into SQL as they are.
func (p *Pool) StartVacuum(use Purpose, log *slog.Logger, minGarbage int64, tables ...string) *Vacuum {
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	v := &Vacuum{minGarbage: minGarbage, pool: p, use: use, tables: tables, due: make(chan struct{}, 1), stop: func() { cancel(); <-done }}
	v.limit.Store(minGarbage)
	go func() {
		defer close(done)
		v.run(ctx, log)
	}()
	return v
}

// Stop waits until no vacuum is running.
func (v *Vacuum) Stop() { v.stop() }

// Add counts bytes that have been deleted or rewritten.
func (v *Vacuum) Add(garbage int64) {
	if garbage > 0 && v.garbage.Add(garbage) >= v.limit.Load() {
		select {
		case v.due <- struct{}{}:
		default:
		}
	}
}

func (v *Vacuum) run(ctx context.Context, log *slog.Logger) {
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
			log.Warn("cannot vacuum tables, so they will grow until autovacuum comes", "tables", v.tables, "error", err)
		}
		failing = err != nil
	}
}

func (v *Vacuum) once(ctx context.Context) error {
	sizeSQL := `SELECT pg_total_relation_size('` + strings.Join(v.tables, `') + pg_total_relation_size('`) + `')`
	vacuumSQL := `VACUUM (SKIP_LOCKED, INDEX_CLEANUP ON) ` + strings.Join(v.tables, ", ")
	err := v.pool.Query(ctx, v.use, func(row [][]byte) {
		v.limit.Store(max(v.minGarbage, int64(be.Uint64(row[0]))/garbageShare))
	}, sizeSQL)
	if err == nil && v.garbage.Load() < v.limit.Load() {
		return nil
	}
	v.garbage.Store(0)
	if err != nil {
		return err
	}
	err = v.pool.with(ctx, v.use, vacuumTimeout, func(ctx context.Context, c *conn) error { return c.script(ctx, vacuumSQL) })
	if warning, ok := errors.AsType[*warningError](err); ok {
		if warning.Code == lockNotAvailable { // Another vacuum is at work.
			return nil
		}
		return errors.New(warning.Message)
	}
	return err
}
