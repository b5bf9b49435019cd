// Package pebble is the dedup store of a single node. It is a database of its
// own, so that its random keys cause no compactions of the journal.
//
// Each change is one batch in Pebble's log, which is never synced: a crash
// loses the latest batches, whole.
package pebble

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/cockroachdb/pebble/v2"

	"github.com/lanemq/lanemq/broker/internal/window"
)

// Store implements [window.Store]. It compares all 128 bits of an ID.
type Store struct {
	database
	// A partition's turn is held from reading its state to writing it.
	turns [64]chan struct{}
}

var _ window.Store = (*Store)(nil)

// Lookup implements [window.Store].
func (s *Store) Lookup(ctx context.Context, p window.Partition, ids []window.ID) (mark window.Mark, entries []window.Entry, err error) {
	err = s.use(ctx, false, func(db *pebble.DB) error {
		s.filters.mu.RLock()
		defer s.filters.mu.RUnlock()
		return view(db, p, func(it *pebble.Iterator, st state) error {
			found, err := find(it, st, s.filters.current, ids)
			if err == nil {
				mark, entries = st.Mark, found
			}
			return err
		})
	})
	return mark, entries, err
}

func find(it *pebble.Iterator, st state, f filter, ids []window.ID) ([]window.Entry, error) {
	var entries []window.Entry
	var key []byte
	var likely []window.ID
	for _, id := range ids {
		if key = st.appendKey(key[:0], id); f.mayHave(key) {
			likely = append(likely, id)
		}
	}
	for _, i := range keyOrder(len(likely), func(i int) *window.ID { return &likely[i] }) {
		if key = st.appendKey(key[:0], likely[i]); !it.SeekPrefixGE(key) {
			if err := it.Error(); err != nil {
				return nil, err
			}
			continue
		}
		r, err := parseRecord(it.Value())
		if err != nil {
			return nil, err
		}
		entries = append(entries, window.Entry{ID: likely[i], Offset: r.offset, Time: r.time})
	}
	return window.Arrange(ids, entries), nil
}

// keyOrder sorts the numbers below n by their IDs, stably. Pebble seeks and
// inserts faster when it only moves forward.
func keyOrder(n int, id func(int) *window.ID) []int {
	order := make([]int, n)
	for i := range order {
		order[i] = i
	}
	slices.SortFunc(order, func(i, j int) int {
		a, b := id(i), id(j)
		if c := cmp.Compare(be.Uint64(a[:]), be.Uint64(b[:])); c != 0 {
			return c
		}
		return cmp.Or(bytes.Compare(a[:], b[:]), i-j)
	})
	return order
}

// Add implements [window.Store].
func (s *Store) Add(ctx context.Context, p window.Partition, a window.Addition) (mark window.Mark, err error) {
	err = s.change(ctx, p, a.From == window.Mark{}, func(_ *pebble.DB, b *pebble.Batch, st state) error {
		if mark = st.Mark; mark != a.From {
			return nil
		}
		if st == (state{}) {
			st = emptyState(mark)
		}
		var key, value []byte
		for _, i := range keyOrder(len(a.Entries), func(i int) *window.ID { return &a.Entries[i].ID }) {
			e := a.Entries[i]
			r := record{offset: e.Offset, time: e.Time, grace: uint64(max(1, a.Window.Milliseconds()/2))}
			key, value = st.appendKey(key[:0], e.ID), r.append(value[:0])
			s.filters.current.add(key)
			s.filters.next.add(key)
			if err := b.Set(key, value, nil); err != nil {
				return err
			}
			st.Latest, st.Due, st.NextDue = max(st.Latest, e.Time), min(st.Due, r.deadline()), min(st.NextDue, r.deadline())
		}
		mark, st.Mark = a.To, a.To
		return st.write(b, p)
	})
	if err == nil && mark == a.To {
		s.tend(ctx, len(a.Entries))
	}
	return mark, err
}

// Clear implements [window.Store].
func (s *Store) Clear(ctx context.Context, p window.Partition) error {
	err := s.change(ctx, p, false, func(db *pebble.DB, b *pebble.Batch, st state) error {
		if st == (state{}) {
			return nil
		}
		return errors.Join(s.deleteEntries(db, b, st), b.Delete(stateKey(p), nil))
	})
	if err != nil {
		return err
	}
	return s.tidy(ctx)
}

// Check implements [window.Store].
func (s *Store) Check(ctx context.Context) error {
	_, _, err := s.Lookup(ctx, window.Partition{}, nil)
	return err
}

// view shows f a partition at one instant.
func view(db *pebble.DB, p window.Partition, f func(*pebble.Iterator, state) error) error {
	// By default Pebble expects a key to be there, and skips the last level's filters.
	it, err := db.NewIter(&pebble.IterOptions{UseL6Filters: true})
	if err != nil {
		return err
	}
	defer it.Close() // Its error is one that a seek has given.
	st, err := readState(it, p)
	if err != nil {
		return err
	}
	return f(it, st)
}

// change commits what f puts in the batch, with no other change to p between.
func (s *Store) change(ctx context.Context, p window.Partition, create bool, f func(*pebble.DB, *pebble.Batch, state) error) error {
	turn := s.turns[p.ID%uint64(len(s.turns))]
	select {
	case turn <- struct{}{}:
		defer func() { <-turn }()
	case <-ctx.Done():
		return ctx.Err()
	}
	return s.use(ctx, create, func(db *pebble.DB) error {
		s.filters.mu.RLock()
		defer s.filters.mu.RUnlock()
		b := db.NewBatch()
		defer b.Close()
		if err := view(db, p, func(_ *pebble.Iterator, st state) error { return f(db, b, st) }); err != nil {
			return err
		}
		return b.Commit(pebble.NoSync)
	})
}
