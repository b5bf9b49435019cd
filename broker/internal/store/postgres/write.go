package postgres

import (
	"cmp"
	"context"
	"slices"

	"github.com/lanemq/lanemq/broker/internal/pgpool"
	"github.com/lanemq/lanemq/broker/internal/store"
)

// A write is one statement, so a node that freezes holds no lock meanwhile.
//
// It locks its partitions' rows, in ID order so that writes cannot deadlock. A
// claim that got there first makes it wait, and READ COMMITTED then checks the
// new epoch; a claim that comes later waits for its commit. Reading the epoch
// without the lock would let a claim slip in before the commit. A lock, unlike
// an update, leaves no dead row.
//
// The data of all rows is one argument, cut up by substring: an array's
// elements would be copied twice more, and spill to disk beyond work_mem.
// LATERAL with OFFSET 0 or a lock keeps each look-up on its index, whatever
// the statistics say.
const (
	appendOneSQL = `
	INSERT INTO batches (partition_id, next_offset, sequence, data)
	SELECT id, $3::bigint, $4::bigint, $5::bytea FROM partitions WHERE id = $1 AND epoch = $2 FOR NO KEY UPDATE
	RETURNING partition_id`

	// The partitions come sorted. $1 is the data.
	lockAndAppendSQL = `
	WITH held AS MATERIALIZED (
		SELECT p.id FROM unnest($2::bigint[], $3::bigint[]) AS w (id, epoch),
		LATERAL (SELECT id FROM partitions WHERE id = w.id AND epoch = w.epoch FOR NO KEY UPDATE) p
	), appended AS (
		INSERT INTO batches (partition_id, next_offset, sequence, data)
		SELECT id, next_offset, sequence, substring($1::bytea, start::integer, size::integer)
		FROM unnest($4::bigint[], $5::bigint[], $6::bigint[], $7::bigint[], $8::bigint[]) AS b (id, next_offset, sequence, start, size)
		WHERE (id IN (SELECT id FROM held)) IS TRUE
	)`
	// "IS TRUE" makes IN a look-up in a hash table, where a join might be quadratic.
	fencedSQL = `(
		SELECT coalesce(string_agg(int8send(id), ''), '') FROM unnest($2::bigint[]) AS id WHERE id NOT IN (SELECT id FROM held))`

	appendSQL = lockAndAppendSQL + ` SELECT ` + fencedSQL + `, 0::bigint`

	// A chunk's data follows its key, and a size of -1 deletes it.
	writeSQL = lockAndAppendSQL + `, changed AS (
		SELECT id, substring($1::bytea, start::integer, key_size::integer) AS key, start + key_size AS start, size
		FROM unnest($9::bigint[], $10::bigint[], $11::bigint[], $12::bigint[]) AS c (id, start, key_size, size)
		WHERE (id IN (SELECT id FROM held)) IS TRUE
	), put AS (
		INSERT INTO chunks (partition_id, key, data)
		SELECT id, key, substring($1::bytea, start::integer, size::integer) FROM changed WHERE size >= 0
		ON CONFLICT (partition_id, key) DO UPDATE SET data = excluded.data
		RETURNING ` + rowBytesSQL + `
	), removed AS (
		DELETE FROM chunks WHERE ctid = ANY (ARRAY(
			SELECT old.ctid FROM changed c,
			LATERAL (SELECT ctid FROM chunks WHERE partition_id = c.id AND key = c.key OFFSET 0) old
			WHERE c.size < 0
		)) RETURNING ` + rowBytesSQL + `
	), deleted AS (
		DELETE FROM batches WHERE ctid = ANY (ARRAY(
			SELECT old.ctid
			FROM unnest($13::bigint[], $14::bigint[], $15::bigint[], $16::bigint[], $17::bigint[])
				AS r (id, from_offset, from_sequence, to_offset, to_sequence),
			LATERAL (
				SELECT ctid FROM batches WHERE partition_id = r.id
				AND (next_offset, sequence) >= (r.from_offset, r.from_sequence)
				AND (next_offset, sequence) < (r.to_offset, r.to_sequence) OFFSET 0
			) old
			WHERE (r.id IN (SELECT id FROM held)) IS TRUE
		)) RETURNING ` + rowBytesSQL + `
	)
	SELECT ` + fencedSQL + `, (SELECT coalesce(sum(size), 0) FROM (TABLE put UNION ALL TABLE removed UNION ALL TABLE deleted) garbage)`

	// Each of those ends with its columns. With this one more, its own commit
	// waits for the server's disk and not for the standby.
	eventualSQL = `, set_config('synchronous_commit', 'local', true)`
)

// Write implements [store.Store].
func (s *Store) Write(ctx context.Context, writes []store.Write) ([]bool, error) {
	serial, eventual := s.risks.plan(writes)
	var server pgpool.Server
	run := func(each func(row [][]byte), build func([]store.Write) pgpool.Statement) error {
		return s.pool.QueryFor(ctx, forWrites, each, func(chosen pgpool.Server) (pgpool.Statement, error) {
			server = chosen
			statement := build(s.risks.fence(server, writes))
			if eventual {
				statement.SQL += eventualSQL
			}
			return statement, nil
		})
	}
	write := s.writeMany
	if onlyBatches(writes) && len(writes) == 1 && len(writes[0].Batches) == 1 && writes[0].Batches[0].Data != nil {
		write = appendOne
	}
	fenced, err := write(run, writes)
	switch {
	case err != nil:
		return nil, err
	case eventual:
		s.risks.add(server, writes, fenced)
	case slices.Contains(fenced, false): // or else it had nothing to commit
		s.risks.settle(server, serial)
	}
	return fenced, nil
}

// runner runs the statement that build makes of a transaction's writes.
type runner func(each func(row [][]byte), build func([]store.Write) pgpool.Statement) error

func onlyBatches(writes []store.Write) bool {
	return !slices.ContainsFunc(writes, func(w store.Write) bool { return len(w.Chunks)+len(w.Deletes) > 0 })
}

func (s *Store) writeMany(run runner, writes []store.Write) ([]bool, error) {
	buffer := s.buffers.Get().(*[]byte)
	defer s.buffers.Put(buffer)
	stale := map[uint64]bool{}
	var garbage uint64
	err := run(func(row [][]byte) {
		for id := range slices.Chunk(row[0], 8) {
			stale[be.Uint64(id)] = true
		}
		garbage = be.Uint64(row[1])
	}, func(writes []store.Write) pgpool.Statement {
		a := newArguments(*buffer, writes)
		*buffer = a.data
		args := slices.Concat(columns{a.data}, a.partitions, a.batches)
		if onlyBatches(writes) {
			return pgpool.Statement{SQL: appendSQL, Args: args}
		}
		return pgpool.Statement{SQL: writeSQL, Args: slices.Concat(args, a.chunks, a.deletes)}
	})
	if err != nil {
		return nil, err
	}
	s.vacuum.Add(int64(garbage))
	fenced := make([]bool, len(writes))
	for i := range writes {
		fenced[i] = stale[writes[i].Partition]
	}
	return fenced, nil
}

func appendOne(run runner, _ []store.Write) ([]bool, error) {
	fenced := []bool{true}
	return fenced, run(func([][]byte) { fenced[0] = false }, func(writes []store.Write) pgpool.Statement {
		w, b := &writes[0], writes[0].Batches[0]
		return pgpool.Statement{SQL: appendOneSQL, Args: [][]byte{
			bigint(w.Partition), bigint(liveEpoch(w)), bigint(b.Position.NextOffset), bigint(b.Position.Sequence), b.Data,
		}}
	})
}

// liveEpoch turns a dropped partition's epoch into one that no row has.
func liveEpoch(w *store.Write) uint64 {
	if w.Epoch == dropped {
		return 0
	}
	return w.Epoch
}

// arguments are those of writeSQL, in order.
type arguments struct {
	data                                 []byte
	partitions, batches, chunks, deletes columns
}

func newArguments(buffer []byte, writes []store.Write) *arguments {
	sorted, size := make([]*store.Write, len(writes)), 0
	for i := range writes {
		sorted[i], size = &writes[i], size+writes[i].Bytes()
	}
	slices.SortFunc(sorted, func(a, b *store.Write) int { return cmp.Compare(a.Partition, b.Partition) })
	a := &arguments{
		data:       slices.Grow(buffer[:0], size),
		partitions: newColumns(2, len(writes)), batches: newColumns(5, len(writes)),
		chunks: newColumns(4, 0), deletes: newColumns(5, 0),
	}
	for _, w := range sorted {
		a.add(w)
	}
	return a
}

// add leaves out what a later part of the write undoes, since the parts of one
// statement do not see each other's rows.
func (a *arguments) add(w *store.Write) {
	a.partitions.add(w.Partition, liveEpoch(w))
	for _, b := range w.Batches {
		if !slices.ContainsFunc(w.Deletes, func(r store.Range) bool { return !less(b.Position, r.From) && less(b.Position, r.To) }) {
			a.batches.add(w.Partition, b.Position.NextOffset, b.Position.Sequence, uint64(len(a.data)+1), uint64(len(b.Data)))
			a.data = append(a.data, b.Data...)
		}
	}
	seen := map[string]bool{}
	for _, c := range slices.Backward(w.Chunks) {
		if seen[c.Key] {
			continue
		}
		seen[c.Key] = true
		size := len(c.Data)
		if c.Data == nil {
			size = -1
		}
		a.chunks.add(w.Partition, uint64(len(a.data)+1), uint64(len(c.Key)), uint64(size))
		a.data = append(append(a.data, c.Key...), c.Data...)
	}
	for _, r := range w.Deletes {
		a.deletes.add(w.Partition, ordered(r.From.NextOffset), ordered(r.From.Sequence), ordered(r.To.NextOffset), ordered(r.To.Sequence))
	}
}

func less(a, b store.Position) bool {
	return a.NextOffset < b.NextOffset || a.NextOffset == b.NextOffset && a.Sequence < b.Sequence
}
