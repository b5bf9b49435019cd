package postgres

import (
	"cmp"
	"context"
	"encoding/binary"
	"slices"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/lanemq/lanemq/broker/internal/window"
)

var be = binary.BigEndian

// In each statement, $1 and $2 are the partition.
const (
	currentSQL = `broker = $1::uuid AND partition_id = $2::bigint AND NOT retired`

	// With no entry there is still a row, for the mark. OFFSET 0 keeps the
	// planner from the index on mark_id, and ANY probes in the index's order.
	lookupSQL = `
	SELECT m.count, m.checksum, e.head # m.id, e.tail, e.at_offset, e.at_time
	FROM window_marks m LEFT JOIN LATERAL (
		SELECT * FROM window_ids WHERE head = ANY (ARRAY(SELECT unnest($3::bigint[]) # m.id)) OFFSET 0
	) e ON e.mark_id = m.id
	WHERE ` + currentSQL + ` ORDER BY e.addition`

	// The mark's row lock puts additions in order: one that has waited for it
	// checks the new mark.
	advanceSQL = `
	WITH mark AS (
		UPDATE window_marks SET count = $3, checksum = $4, additions = additions + 1
		WHERE ` + currentSQL + ` AND count = $9 AND checksum = $10 RETURNING id, additions
	)` + insertSQL
	beginSQL = `
	WITH mark AS (
		INSERT INTO window_marks (broker, partition_id, count, checksum) VALUES ($1, $2, $3, $4)
		ON CONFLICT (broker, partition_id) WHERE NOT retired DO NOTHING RETURNING id, additions
	)` + insertSQL
	insertSQL = `, added AS (
		INSERT INTO window_ids (mark_id, addition, head, tail, at_offset, at_time)
		SELECT id, additions, unnest($5::bigint[]) # id, unnest($6::bigint[]), unnest($7::bigint[]), unnest($8::bigint[]) FROM mark
	)
	SELECT id FROM mark`
)

// Lookup implements [window.Store].
func (s *Store) Lookup(ctx context.Context, p window.Partition, ids []window.ID) (window.Mark, []window.Entry, error) {
	var mark window.Mark
	var found []window.Entry
	err := s.query(ctx, forIDs, func(row [][]byte) {
		mark = window.Mark{Count: be.Uint64(row[0]), Checksum: be.Uint64(row[1])}
		if row[2] != nil {
			e := window.Entry{Offset: be.Uint64(row[4]), Time: int64(be.Uint64(row[5]))}
			copy(e.ID[:], row[2])
			copy(e.ID[8:], row[3])
			found = append(found, e)
		}
	}, lookupSQL, p.Broker[:], bigint(p.ID), array(ids, func(id *window.ID) uint64 { return be.Uint64(id[:]) }))
	if err != nil {
		return window.Mark{}, nil, err
	}
	return mark, window.Arrange(ids, found), nil
}

// Add implements [window.Store].
func (s *Store) Add(ctx context.Context, p window.Partition, a window.Addition) (window.Mark, error) {
	entries := window.Latest(a.Entries)
	// Neighbours in the index share the upper pages, which are then in the CPU's cache.
	slices.SortFunc(entries, func(a, b window.Entry) int { return cmp.Compare(be.Uint64(a.ID[:]), be.Uint64(b.ID[:])) })
	sql, args := beginSQL, [][]byte{
		p.Broker[:], bigint(p.ID), bigint(a.To.Count), bigint(a.To.Checksum),
		array(entries, func(e *window.Entry) uint64 { return be.Uint64(e.ID[:]) }),
		array(entries, func(e *window.Entry) uint64 { return be.Uint64(e.ID[8:]) }),
		array(entries, func(e *window.Entry) uint64 { return e.Offset }),
		array(entries, func(e *window.Entry) uint64 { return uint64(e.Time) }),
	}
	if a.From != (window.Mark{}) {
		sql, args = advanceSQL, append(args, bigint(a.From.Count), bigint(a.From.Checksum))
	}
	made := false
	if err := s.query(ctx, forIDs, func([][]byte) { made = true }, sql, args...); err != nil {
		return window.Mark{}, err
	}
	if made {
		return a.To, nil
	}
	// The statement's snapshot may be from before the addition that beat it.
	mark, _, err := s.Lookup(ctx, p, nil)
	return mark, err
}

func bigint(n uint64) []byte { return be.AppendUint64(nil, n) }

// array is a bigint[] of one field of items.
func array[T any](items []T, field func(*T) uint64) []byte {
	// The number of dimensions, whether it has nulls, the element type, the length and the lower bound.
	header := []uint32{1, 0, pgtype.Int8OID, uint32(len(items)), 1}
	b := make([]byte, 0, 4*len(header)+12*len(items))
	for _, n := range header {
		b = be.AppendUint32(b, n)
	}
	for i := range items {
		b = be.AppendUint64(be.AppendUint32(b, 8), field(&items[i]))
	}
	return b
}
