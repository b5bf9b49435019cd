package pebble

import (
	"context"
	"errors"
	"math"

	"github.com/cockroachdb/pebble/v2"

	"github.com/lanemq/lanemq/broker/internal/window"
)

const (
	// sweepStep is how many keys a sweep reads before an Add may have its turn.
	sweepStep = 4096
	// maxCounted is about a memtable of entries.
	maxCounted = 1 << 16
	// A tidy is for at least minGarbage bytes, in a database of at most maxTidyBytes.
	minGarbage, maxTidyBytes = 256 << 10, 128 << 20
)

// Expire implements [window.Store].
//
// Entries are keyed by ID alone, so that a lookup is one probe, and expiry must
// therefore read them all. It does so only when one has reached its deadline,
// which is twice in a window. A sweep that is interrupted goes on in the next call.
func (s *Store) Expire(ctx context.Context, p window.Partition, before int64) error {
	for began, more := false, true; more; {
		more = false
		err := s.change(ctx, p, false, func(db *pebble.DB, b *pebble.Batch, st state) error {
			switch {
			case st == state{} || !st.Sweeping && (began || before < st.Due):
				return nil
			case st.Latest < before:
				empty := emptyState(st.Mark)
				return errors.Join(s.deleteEntries(db, b, st), empty.write(b, p))
			case !st.Sweeping:
				st.Sweeping, st.Cursor, st.NextDue, began = true, window.ID{}, math.MaxInt64, true
			}
			if err := st.sweep(db, b, before); err != nil {
				return err
			}
			more = true
			s.garbage.Add(int64(b.Count()) * minEntryBytes)
			return st.write(b, p)
		})
		if err != nil {
			return err
		}
	}
	return s.tidy(ctx)
}

func (d *database) deleteEntries(db *pebble.DB, b *pebble.Batch, st state) error {
	lower, upper := st.bounds()
	size, err := db.EstimateDiskUsage(lower, upper)
	if err != nil {
		return err
	}
	// The estimate leaves out memtables, which may yet be flushed whole.
	it, err := db.NewIter(&pebble.IterOptions{LowerBound: lower, UpperBound: upper})
	if err != nil {
		return err
	}
	var counted int64
	for it.First(); it.Valid() && counted < maxCounted; it.Next() {
		counted++
	}
	d.garbage.Add(max(int64(size), counted*minEntryBytes))
	return errors.Join(it.Close(), b.DeleteRange(lower, upper, nil))
}

// tidy compacts a small database of which a third is garbage. Left to itself,
// Pebble waits for some tens of megabytes of writes, which may never come.
func (d *database) tidy(ctx context.Context) error {
	if d.garbage.Load() < minGarbage {
		return nil
	}
	return d.use(ctx, false, func(db *pebble.DB) error {
		size := db.Metrics().Total().TablesSize
		if d.garbage.Load() < size/3 {
			return nil
		}
		if d.garbage.Store(0); size > maxTidyBytes {
			return nil
		}
		return db.Compact(ctx, []byte{0}, []byte{0xff}, false)
	})
}

// sweep takes one step.
func (st *state) sweep(db *pebble.DB, b *pebble.Batch, before int64) error {
	lower, upper := st.bounds()
	it, err := db.NewIter(&pebble.IterOptions{LowerBound: lower, UpperBound: upper})
	if err != nil {
		return err
	}
	defer it.Close() // Its error is read below.
	it.SeekGE(st.appendKey(nil, st.Cursor))
	for n := 0; it.Valid() && n < sweepStep; n++ {
		r, err := parseRecord(it.Value())
		if err != nil {
			return err
		}
		if r.time >= before {
			st.NextDue = min(st.NextDue, r.deadline())
		} else if err := b.Delete(it.Key(), nil); err != nil {
			return err
		}
		it.Next()
	}
	if it.Valid() {
		copy(st.Cursor[:], it.Key()[len(lower)-len(st.Cursor):])
	} else {
		st.Sweeping, st.Due = false, st.NextDue
	}
	return it.Error()
}
