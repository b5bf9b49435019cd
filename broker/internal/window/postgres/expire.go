package postgres

import (
	"context"
	"math"

	"github.com/lanemq/lanemq/broker/internal/window"
)

const (
	// deleteStep is the most rows in one statement.
	deleteStep = 10_000
	// rowBytes is about what a row takes, with its index entries.
	rowBytes = 110
	// minGarbage is the fewest deleted bytes that are worth a vacuum.
	minGarbage = 2 << 20

	// $2 is where the previous step ended, so that its dead index entries are not read again.
	deleteSQL = `
	WITH gone AS (
		DELETE FROM window_ids WHERE ctid = ANY (ARRAY(
			SELECT ctid FROM window_ids WHERE mark_id = $1 AND at_time BETWEEN $2 AND $3
			ORDER BY at_time LIMIT $4 FOR UPDATE
		)) RETURNING at_time
	)
	SELECT count(*), coalesce(max(at_time), 0) FROM gone`

	findSQL    = `SELECT id FROM window_marks WHERE ` + currentSQL
	retireSQL  = `UPDATE window_marks SET retired = true WHERE ` + currentSQL
	retiredSQL = `SELECT id FROM window_marks WHERE retired AND broker = $1::uuid AND partition_id = $2::bigint`
	forgetSQL  = `DELETE FROM window_marks WHERE id = $1`
)

// Expire implements [window.Store]. It also finishes a Clear that was interrupted.
func (s *Store) Expire(ctx context.Context, p window.Partition, before int64) error {
	marks, err := s.marks(ctx, findSQL, p)
	if len(marks) > 0 && err == nil && before > math.MinInt64 {
		err = s.delete(ctx, marks[0], before-1)
	}
	if err != nil {
		return err
	}
	return s.purge(ctx, p)
}

// Clear implements [window.Store].
func (s *Store) Clear(ctx context.Context, p window.Partition) error {
	// This waits for an addition in flight, so the deletes that follow see its rows.
	if err := s.query(ctx, forIDs, nil, retireSQL, p.Broker[:], bigint(p.ID)); err != nil {
		return err
	}
	return s.purge(ctx, p)
}

// purge deletes what belongs to the partition's retired marks.
func (s *Store) purge(ctx context.Context, p window.Partition) error {
	marks, err := s.marks(ctx, retiredSQL, p)
	for _, mark := range marks {
		if err == nil {
			err = s.delete(ctx, mark, math.MaxInt64)
		}
		if err == nil {
			err = s.query(ctx, forExpiry, nil, forgetSQL, bigint(mark))
		}
	}
	return err
}

func (s *Store) marks(ctx context.Context, sql string, p window.Partition) (ids []uint64, err error) {
	err = s.query(ctx, forExpiry, func(row [][]byte) { ids = append(ids, be.Uint64(row[0])) }, sql, p.Broker[:], bigint(p.ID))
	return ids, err
}

// delete takes a mark's rows up to and including a time, oldest first.
func (s *Store) delete(ctx context.Context, mark uint64, through int64) error {
	from := int64(math.MinInt64)
	for deleted := uint64(deleteStep); deleted == deleteStep; {
		err := s.query(ctx, forExpiry, func(row [][]byte) { deleted, from = be.Uint64(row[0]), int64(be.Uint64(row[1])) },
			deleteSQL, bigint(mark), bigint(uint64(from)), bigint(uint64(through)), bigint(deleteStep))
		if err != nil {
			return err
		}
		s.vacuum.Add(int64(deleted) * rowBytes)
	}
	return nil
}
