package postgres

import (
	"bytes"
	"context"

	"github.com/lanemq/lanemq/broker/internal/catalog"
)

// A swap holds the counter's row until it is visible, so version order is
// commit order, which a sequence would not give. A swap that loses uses up a
// version too: it is then a real commit, and what beat it is as durable.
const (
	nextVersionSQL = `WITH next AS (UPDATE catalog_counter SET version = version + 1 WHERE one RETURNING version)`
	createSQL      = nextVersionSQL + `
		INSERT INTO catalog (key, version, value) SELECT $1::bytea, version, $2::bytea FROM next
		ON CONFLICT (key) DO NOTHING RETURNING version`
	replaceSQL = nextVersionSQL + `
		UPDATE catalog SET version = (SELECT version FROM next), value = $2
		WHERE key = $1 AND version + 0 = $3 RETURNING version` // "+ 0" leaves the planner one index.
	changesSQL = `SELECT key, version, value FROM catalog WHERE version > $1 ORDER BY version`
)

// Swap implements [catalog.Store].
func (s *Store) Swap(ctx context.Context, e catalog.Entry) (uint64, error) {
	sql, args := createSQL, [][]byte{bytea(e.Key), e.Value}
	if e.Version != 0 {
		sql, args = replaceSQL, append(args, bigint(e.Version))
	}
	var version uint64
	if err := s.pool.Query(ctx, forCatalog, func(row [][]byte) { version = be.Uint64(row[0]) }, sql, args...); err != nil {
		return 0, err
	}
	return version, nil
}

// Changes implements [catalog.Store].
func (s *Store) Changes(ctx context.Context, after uint64) ([]catalog.Entry, error) {
	var entries []catalog.Entry
	err := s.pool.Query(ctx, forCatalog, func(row [][]byte) { entries = append(entries, entryOf(row)) }, changesSQL, bigint(ordered(after)))
	if err != nil {
		return nil, err
	}
	return entries, nil
}

func entryOf(row [][]byte) catalog.Entry {
	return catalog.Entry{Key: string(row[0]), Version: be.Uint64(row[1]), Value: bytes.Clone(row[2])}
}
