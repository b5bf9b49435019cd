package postgres

import (
	"bytes"
	"context"

	"github.com/cespare/xxhash/v2"

	"github.com/lanemq/lanemq/broker/internal/catalog"
	"github.com/lanemq/lanemq/broker/internal/pgpool"
	"github.com/lanemq/lanemq/broker/internal/store"
)

// Exists reports whether the schema has a store's tables, and changes nothing.
func (c *Config) Exists(ctx context.Context) (bool, error) {
	pool := pgpool.New(c.Config, pgpool.Options{Sizes: []int{1}})
	defer pool.Close()
	return pool.Migrated(ctx, 0, tables)
}

// historySQL reads what a dump does not carry: the OID of a table, and the
// transaction that wrote the store's ID. Standbys and vacuum keep both. Two new
// servers may hand out the same ones, so History adds the system identifier.
//
// A base backup keeps all three, and its new timeline looks like a failover's.
const historySQL = `SELECT 'catalog'::regclass::oid,
	(SELECT xmin::text FROM catalog WHERE key = $1), (SELECT value FROM catalog WHERE key = $2)`

// History implements [store.Store]. It changes by itself after a restore from pg_dump.
func (s *Store) History(ctx context.Context) (uint64, error) {
	var parts []byte
	err := s.pool.Query(ctx, forPartitions, func(row [][]byte) { parts = bytes.Join(row, []byte{0}) },
		historySQL, bytea(catalog.IdentityKey), bytea(catalog.HistoryKey))
	if err != nil {
		return 0, err
	}
	return xxhash.Sum64(be.AppendUint64(parts, s.pool.SystemID())), nil
}

// pageSQL returns up to 1,024 rows of partition $1, until they have $2 bytes.
func pageSQL(table, key, from string) string {
	return `
	SELECT ` + key + `, data FROM (
		SELECT *, sum(octet_length(data)) OVER (ORDER BY ` + key + ` ROWS UNBOUNDED PRECEDING) - octet_length(data) AS before
		FROM (
			SELECT ` + key + `, data FROM ` + table + ` WHERE partition_id = $1 AND (` + key + `) >= (` + from + `)
			ORDER BY ` + key + ` LIMIT 1024
		) candidates
	) summed WHERE before < $2::bigint ORDER BY ` + key
}

type snapshot struct{ tx *pgpool.Snapshot }

// Snapshot implements [store.Store]. Vacuum frees nothing newer while it is open.
func (s *Store) Snapshot(ctx context.Context) (store.Snapshot, error) {
	tx, err := s.pool.Snapshot(ctx, forSnapshots)
	if err != nil {
		return nil, err
	}
	return snapshot{tx}, nil
}

func (s snapshot) Entries(ctx context.Context) (entries []catalog.Entry, err error) {
	err = s.tx.Query(ctx, func(row [][]byte) { entries = append(entries, entryOf(row)) }, changesSQL, bigint(0))
	return entries, err
}

func (s snapshot) Batches(ctx context.Context, partition uint64, from store.Position, maxBytes int) (batches []store.Batch, err error) {
	err = s.tx.Query(ctx, func(row [][]byte) {
		position := store.Position{NextOffset: be.Uint64(row[0]), Sequence: be.Uint64(row[1])}
		batches = append(batches, store.Batch{Position: position, Data: bytes.Clone(row[2])})
	}, pageSQL("batches", "next_offset, sequence", "$3, $4"),
		bigint(partition), bigint(uint64(maxBytes)), bigint(ordered(from.NextOffset)), bigint(ordered(from.Sequence)))
	return batches, err
}

func (s snapshot) Chunks(ctx context.Context, partition uint64, from string, maxBytes int) (chunks []store.Chunk, err error) {
	err = s.tx.Query(ctx, func(row [][]byte) {
		chunks = append(chunks, store.Chunk{Key: string(row[0]), Data: bytes.Clone(row[1])})
	}, pageSQL("chunks", "key", "$3"), bigint(partition), bigint(uint64(maxBytes)), bytea(from))
	return chunks, err
}

func (s snapshot) Close() error {
	s.tx.Close()
	return nil
}
