package pebble

import (
	"context"
	"errors"
	"math"

	"github.com/cockroachdb/pebble/v2"

	"github.com/lanemq/lanemq/broker/internal/window"
)

// sweepStep is how many keys a sweep reads before an Add may have its turn.
const sweepStep = 4096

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
				lower, upper := st.bounds()
				st = emptyState(st.Mark)
				return errors.Join(b.DeleteRange(lower, upper, nil), st.write(b, p))
			case !st.Sweeping:
				st.Sweeping, st.Cursor, st.NextDue, began = true, window.ID{}, math.MaxInt64, true
			}
			if err := st.sweep(db, b, before); err != nil {
				return err
			}
			more = true
			return st.write(b, p)
		})
		if err != nil {
			return err
		}
	}
	return nil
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
