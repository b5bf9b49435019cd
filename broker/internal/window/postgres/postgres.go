// Package postgres is a dedup store in PostgreSQL, with a row for each ID.
//
// A change is one statement. Its commit waits for no disk and no standby, since
// a crash or a failover loses only the latest transactions, whole.
package postgres

import (
	"context"
	"embed"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"

	"github.com/lanemq/lanemq/broker/internal/pgpool"
	"github.com/lanemq/lanemq/broker/internal/window"
	"github.com/lanemq/lanemq/internal/diagnosis"
)

// Expiry has a connection of its own, so that no publish waits behind it.
const (
	forIDs pgpool.Purpose = iota
	forExpiry
	forVacuum
)

//go:embed migrations/*.sql
var migrations embed.FS

var tables = pgpool.Migrations{Package: "window", Format: 1, Files: migrations}

// Store implements [window.Store]. It compares all 128 bits of an ID.
type Store struct {
	name     string
	pool     *pgpool.Pool
	vacuum   *pgpool.Vacuum
	migrated atomic.Bool
}

var _ window.Store = (*Store)(nil)

// New checks a connection URL and a schema's name, which if empty is
// "lanemq_broker". The first call that needs to connects, and makes the tables.
func New(url, schema string, log *slog.Logger) (*Store, error) {
	config, err := pgpool.Parse(url, schema)
	if err != nil {
		return nil, err
	}
	pool := pgpool.New(config, pgpool.Options{Sizes: []int{forIDs: 4, forExpiry: 1, forVacuum: 1}, AsyncCommit: true})
	vacuum := pool.StartVacuum(forVacuum, log.With("dedup", config.Name()), minGarbage, "window_ids")
	return &Store{name: config.Name(), pool: pool, vacuum: vacuum}, nil
}

// Name is the hosts and the database, with no credentials.
func (s *Store) Name() string { return s.name }

// Check implements [window.Store].
func (s *Store) Check(ctx context.Context) error {
	if err := s.migrate(ctx); err != nil {
		return s.explain(err)
	}
	// No partition has this mark, so it only tries the rights to read and write.
	_, err := s.Add(ctx, window.Partition{}, window.Addition{From: window.Mark{Checksum: 1}})
	return err
}

// Examine is like Check, but makes no tables.
func (s *Store) Examine(ctx context.Context, r *diagnosis.Report) {
	if s.pool.Examine(ctx, r) {
		s.pool.ExamineTables(ctx, r, tables)
	}
}

// Close implements [window.Store].
func (s *Store) Close() error {
	s.vacuum.Stop()
	s.pool.Close()
	return nil
}

func (s *Store) migrate(ctx context.Context) error {
	err := s.pool.Migrate(ctx, forIDs, tables)
	if err == nil || !pgpool.MayPass(err) {
		s.migrated.Store(err == nil)
	}
	return err
}

// query makes the tables when they are missing, which they are again after a
// restore or a failover to a state before them.
func (s *Store) query(ctx context.Context, use pgpool.Purpose, each func(row [][]byte), sql string, args ...[]byte) (err error) {
	for range 2 {
		if err = ctx.Err(); err == nil && !s.migrated.Load() {
			err = s.migrate(ctx)
		}
		if err == nil {
			err = s.pool.Query(ctx, use, each, sql, args...)
		}
		if !pgpool.IsMissingTable(err) {
			break
		}
		s.migrated.Store(false)
	}
	return s.explain(err)
}

func (s *Store) explain(err error) error {
	switch {
	case err == nil || errors.Is(err, context.Canceled):
		return err
	case pgpool.MayPass(err):
		return fmt.Errorf("%w: %s: %w", window.ErrUnreachable, s.name, err)
	}
	return fmt.Errorf("the dedup store %s: %w", s.name, err)
}
