package postgres

import (
	"context"
	"log/slog"

	"github.com/lanemq/lanemq/broker/internal/pgpool"
	"github.com/lanemq/lanemq/internal/diagnosis"
)

const atRisk = "acked messages"

// Copies implements [store.Store].
func (s *Store) Copies(ctx context.Context) (int, error) {
	d, err := readDurability(ctx, s.pool, forStatus)
	if err != nil {
		return 0, err
	}
	return d.Copies()
}

func readDurability(ctx context.Context, pool *pgpool.Pool, use pgpool.Purpose) (d diagnosis.Durability, err error) {
	err = pool.Query(ctx, use, d.Add, diagnosis.DurabilitySQL)
	return d, err
}

func warn(log *slog.Logger, d diagnosis.Durability) {
	var r diagnosis.Report
	d.JudgeSettings(&r, atRisk)
	for _, f := range r.Findings {
		if f.Level != diagnosis.OK {
			log.Warn(f.Found, "advice", f.Advice)
		}
	}
}

// Examine makes the checks of [Config.Open], and changes nothing.
func (c *Config) Examine(ctx context.Context, r *diagnosis.Report) {
	pool := pgpool.New(c.Config, pgpool.Options{Sizes: []int{1}})
	defer pool.Close()
	if !pool.Examine(ctx, r) {
		return
	}
	if d, err := readDurability(ctx, pool, 0); err != nil {
		r.Fail("settings", err.Error(), "let the role read pg_stat_replication and pg_replication_slots")
	} else {
		d.JudgeSettings(r, atRisk)
		d.JudgeStandbys(r, atRisk)
	}
	pool.ExamineTables(ctx, r, tables)
}
