package postgres

import (
	"bytes"
	"context"
	"math"

	"github.com/lanemq/lanemq/broker/internal/pgpool"
	"github.com/lanemq/lanemq/broker/internal/store"
)

// dropped is the epoch of a partition that is no more.
const dropped = math.MaxInt64

// Epoch implements [store.Store].
func (s *Store) Epoch(ctx context.Context, partition uint64) (epoch uint64, err error) {
	err = s.pool.Query(ctx, forPartitions, func(row [][]byte) { epoch = be.Uint64(row[0]) },
		`SELECT epoch FROM partitions WHERE id = $1`, bigint(partition))
	return epoch, err
}

// Claim implements [store.Store].
func (s *Store) Claim(ctx context.Context, partition, from uint64) error {
	if from >= dropped {
		return store.ErrConflict
	}
	sql := `UPDATE partitions SET epoch = $2::bigint + 1 WHERE id = $1 AND epoch = $2 RETURNING id`
	if from == 0 {
		sql = `INSERT INTO partitions (id, epoch) VALUES ($1, $2::bigint + 1) ON CONFLICT (id) DO NOTHING RETURNING id`
	}
	claimed := false
	err := s.pool.Query(ctx, forPartitions, func([][]byte) { claimed = true }, sql, bigint(partition), bigint(from))
	if err != nil {
		return err
	}
	if !claimed {
		return store.ErrConflict
	}
	s.risks.forget(partition)
	return nil
}

// read queries a partition's data, unless the server may have lost some.
func (s *Store) read(ctx context.Context, partition uint64, each func(row [][]byte), sql string, args ...[]byte) error {
	return s.pool.QueryFor(ctx, forPartitions, each, func(server pgpool.Server) (pgpool.Statement, error) {
		return pgpool.Statement{SQL: sql, Args: args}, s.risks.checkRead(server, partition)
	})
}

// readBatchesSQL steps along the index until it has enough. octet_length reads
// only a value's header, so nothing is detoasted that is not sent.
const readBatchesSQL = `
WITH RECURSIVE found AS (
	(SELECT next_offset, sequence, data, octet_length(data)::bigint AS total FROM batches
	WHERE partition_id = $1 AND (next_offset, sequence) >= ($2, $3)
	ORDER BY next_offset, sequence LIMIT 1)
	UNION ALL
	SELECT b.next_offset, b.sequence, b.data, f.total + octet_length(b.data) FROM found f, LATERAL (
		SELECT next_offset, sequence, data FROM batches
		WHERE partition_id = $1 AND (next_offset, sequence) > (f.next_offset, f.sequence)
		ORDER BY next_offset, sequence LIMIT 1
	) b WHERE f.total < $4
)
SELECT data FROM found ORDER BY next_offset, sequence`

// ReadBatches implements [store.Store].
func (s *Store) ReadBatches(ctx context.Context, partition uint64, from store.Position, maxBytes int) ([][]byte, error) {
	var batches [][]byte
	err := s.read(ctx, partition, func(row [][]byte) { batches = append(batches, bytes.Clone(row[0])) },
		readBatchesSQL, bigint(partition), bigint(ordered(from.NextOffset)), bigint(ordered(from.Sequence)), bigint(uint64(maxBytes)))
	if err != nil {
		return nil, err
	}
	return batches, nil
}

// ReadChunks implements [store.Store].
func (s *Store) ReadChunks(ctx context.Context, partition uint64, prefix string) ([]store.Chunk, error) {
	const from = `SELECT key, data FROM chunks WHERE partition_id = $1 AND key >= $2`
	sql, args := from+` ORDER BY key`, [][]byte{bigint(partition), bytea(prefix)}
	end := bytea(prefix)
	for len(end) > 0 && end[len(end)-1] == 0xff {
		end = end[:len(end)-1]
	}
	if len(end) > 0 {
		end[len(end)-1]++
		sql, args = from+` AND key < $3 ORDER BY key`, append(args, end)
	}
	var chunks []store.Chunk
	err := s.read(ctx, partition, func(row [][]byte) {
		chunks = append(chunks, store.Chunk{Key: string(row[0]), Data: bytes.Clone(row[1])})
	}, sql, args...)
	if err != nil {
		return nil, err
	}
	return chunks, nil
}

// dropSomeSQL deletes up to 10,000 rows or about 32 MiB, so that a journal of
// any size goes in statements that end in time.
func dropSomeSQL(table string) string {
	return `
	WITH gone AS (
		DELETE FROM ` + table + ` WHERE ctid = ANY (ARRAY(
			SELECT ctid FROM (
				SELECT ctid, sum(size) OVER (ROWS UNBOUNDED PRECEDING) - size AS before
				FROM (SELECT ctid, octet_length(data) AS size FROM ` + table + ` WHERE partition_id = $1 LIMIT 10000) candidates
			) summed WHERE before < 32 << 20
		)) RETURNING ` + rowBytesSQL + `
	)
	SELECT coalesce(sum(size), 0), EXISTS (SELECT FROM ` + table + ` WHERE partition_id = $1) FROM gone`
}

// Drop implements [store.Store].
func (s *Store) Drop(ctx context.Context, partition uint64) error {
	// This waits for a write in flight, so the deletes that follow see its rows.
	err := s.pool.Query(ctx, forPartitions, nil,
		`INSERT INTO partitions (id, epoch) VALUES ($1, $2) ON CONFLICT (id) DO UPDATE SET epoch = $2`, bigint(partition), bigint(dropped))
	for _, table := range []string{"batches", "chunks"} {
		for hadRows := true; hadRows && err == nil; {
			var freed uint64
			err = s.pool.Query(ctx, forPartitions, func(row [][]byte) { freed, hadRows = be.Uint64(row[0]), row[1][0] != 0 },
				dropSomeSQL(table), bigint(partition))
			s.vacuum.Add(int64(freed))
		}
	}
	return err
}
