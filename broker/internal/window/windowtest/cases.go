package windowtest

import (
	"context"
	"math"
	"slices"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq/broker/internal/window"
)

const month = 30 * 24 * time.Hour

func (s *suite) unknown() {
	s.lacks(Entries(0, 3, Epoch))
	s.lacks(nil)
	s.expire(math.MaxInt64)
	require.NoError(s.t, s.Store.Clear(s.t.Context(), subject))
	require.NoError(s.t, s.Store.Check(s.t.Context()))
	s.lacks(Entries(0, 3, Epoch))
}

func (s *suite) order() {
	e := Entries(0, 4, Epoch)
	s.add(time.Hour, e[:3])
	asked := []window.Entry{e[2], e[3], e[0], e[2], e[1], e[3], e[2]}
	Expect(s.t, s.Peer, subject, IDs(asked), Mark(1), []window.Entry{e[2], e[0], e[2], e[1], e[2]})
	s.has(nil)
}

func (s *suite) bits() {
	// Each differs from the zero ID in one bit, and most look alike where a
	// store might search among entries that lie side by side.
	var entries []window.Entry
	for bit := range 14 * 8 {
		e := window.Entry{Offset: 1 << (bit % 64), Time: 1<<(bit*63/112) - 1}
		e.ID[bit/8] = 1 << (bit % 8)
		entries = append(entries, e)
	}
	s.add(month, entries)
	s.has(entries)
	s.lacks([]window.Entry{{}})

	last := []window.Entry{{Offset: math.MaxUint64, Time: math.MaxInt64}}
	top := window.Mark{Count: math.MaxUint64, Checksum: math.MaxUint64}
	Add(s.t, s.Store, subject, window.Addition{From: Mark(1), To: top, Entries: last, Window: month})
	s.expire(math.MinInt64)
	Expect(s.t, s.Peer, subject, IDs(entries), top, entries)
	s.expire(math.MaxInt64)
	Expect(s.t, s.Peer, subject, IDs(slices.Concat(entries, last)), top, last)
}

func (s *suite) replaces() {
	at := func(offset uint64, t int64) window.Entry {
		return window.Entry{ID: ID(0), Offset: offset, Time: Epoch + t}
	}
	s.add(time.Second, []window.Entry{at(9, 0), at(8, 1000), at(7, 2000)})
	s.has([]window.Entry{at(7, 2000)})
	s.add(time.Second, []window.Entry{at(6, 2000)})
	s.has([]window.Entry{at(6, 2000)})
	s.add(time.Second, []window.Entry{at(5, 9000)})
	s.expire(Epoch + 9000)
	s.has([]window.Entry{at(5, 9000)})
	s.expire(Epoch + 9500)
	s.lacks([]window.Entry{at(5, 9000)})
}

func (s *suite) marks() {
	refused := func(from window.Mark) {
		s.t.Helper()
		stray := Entries(100, 2, Epoch)
		mark, err := s.Peer.Add(s.t.Context(), subject, window.Addition{From: from, To: Mark(99), Entries: stray, Window: time.Hour})
		require.NoError(s.t, err)
		assert.Equal(s.t, Mark(s.added), mark)
		s.lacks(stray)
	}
	refused(Mark(1))
	s.add(time.Hour, nil)
	s.add(time.Hour, Entries(0, 2, Epoch))
	refused(Mark(0))
	refused(Mark(1))
	refused(Mark(3))
	refused(window.Mark{Count: 2, Checksum: Mark(2).Checksum ^ 1})
	refused(window.Mark{Count: 3, Checksum: Mark(2).Checksum})

	// A repeat, as after a lost reply.
	Add(s.t, s.Store, subject, Addition(1, time.Hour, Entries(0, 2, Epoch)))
	s.has(Entries(0, 2, Epoch))
}

func (s *suite) largest() {
	entries := Entries(0, window.MaxIDs, Epoch)
	s.add(time.Hour, entries)
	s.has(entries)
	s.lacks(Entries(window.MaxIDs, window.MaxIDs, Epoch))

	same := slices.Repeat(Entries(0, 1, Epoch+1), window.MaxIDs)
	s.add(time.Hour, same)
	s.has(same)
}

func (s *suite) apart() {
	theirs := func(i int) []window.Entry { return Entries(0, 10, Epoch+int64(i)+1) }
	for i, p := range neighbours {
		Add(s.t, s.Store, p, window.Addition{To: Mark(uint64(10 + i)), Entries: theirs(i), Window: time.Second})
	}
	ours := Entries(0, 10, Epoch)
	s.lacks(ours)
	s.add(time.Second, ours)
	s.has(ours)
	s.add(time.Second, Entries(10, 1, Epoch+5000))
	s.expire(Epoch + 5000)
	s.lacks(ours)
	s.expire(Epoch + 9000)
	require.NoError(s.t, s.Store.Clear(s.t.Context(), subject))
	for i, p := range neighbours {
		Expect(s.t, s.Peer, p, IDs(ours), Mark(uint64(10+i)), theirs(i))
	}
}

func (s *suite) changedWindows() {
	long, short, longAgain := Entries(0, 50, Epoch), Entries(50, 50, Epoch+1000), Entries(100, 50, Epoch+2000)
	s.add(month, long)
	s.add(time.Second, short)
	s.add(month, longAgain)

	// A window says nothing of when Expire will come.
	s.expire(Epoch)
	s.has(slices.Concat(long, short, longAgain))
	s.expire(Epoch + 1000)
	s.has(slices.Concat(short, longAgain))
	s.expire(Epoch + 1500)
	s.lacks(short)
	s.has(longAgain)
	s.expire(Epoch + 2000 + month.Milliseconds()/2)
	s.lacks(slices.Concat(long, short, longAgain))
}

func (s *suite) cancelled() {
	s.add(time.Second, Entries(0, 1, Epoch))
	ctx, cancel := context.WithCancel(s.t.Context())
	cancel()
	_, _, err := s.Store.Lookup(ctx, subject, []window.ID{ID(0)})
	assert.ErrorIs(s.t, err, context.Canceled)
	_, err = s.Store.Add(ctx, neighbours[0], Addition(0, time.Second, nil))
	assert.ErrorIs(s.t, err, context.Canceled)
	assert.ErrorIs(s.t, s.Store.Expire(ctx, neighbours[0], Epoch), context.Canceled)
	assert.ErrorIs(s.t, s.Store.Clear(ctx, neighbours[0]), context.Canceled)
	assert.ErrorIs(s.t, s.Store.Check(ctx), context.Canceled)
	s.has(Entries(0, 1, Epoch))
}

// space passes many windows through the store, and then wants it to be about
// as small as after the first. A store may reuse space rather than return it.
func (s *suite) space() {
	const perStep, stepsPerWindow, windows = 4096, 8, 10
	const length, step = stepsPerWindow * time.Second, 1000
	empty := s.Bytes()
	var one int64
	for i := range uint64(stepsPerWindow * windows) {
		now := Epoch + int64(i)*step
		s.add(length, Entries(i*perStep, perStep, now))
		s.expire(now - length.Milliseconds())
		if i == stepsPerWindow-1 {
			one = s.Bytes() - empty
			require.Greater(s.t, one, int64(14*perStep*stepsPerWindow), "the measure of space misses the entries")
		}
	}
	s.shrinksTo(empty + one*windows/2)

	for round := range uint64(windows) {
		require.NoError(s.t, s.Store.Clear(s.t.Context(), subject))
		s.added = 0
		for i := range uint64(stepsPerWindow) {
			s.add(length, Entries((round*stepsPerWindow+i)*perStep, perStep, Epoch))
		}
	}
	s.shrinksTo(empty + one*windows/2)
}

func (s *suite) shrinksTo(limit int64) {
	s.t.Helper()
	for deadline := time.Now().Add(time.Minute); s.Bytes() > limit; time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			require.LessOrEqual(s.t, s.Bytes(), limit)
		}
	}
}
