package ordering

import (
	"cmp"
	"math"
	"slices"
)

// Run is the next few messages of one lane, in the hands of one worker. It
// must be ended, once, by [Scheduler.Release] or [Scheduler.Fail].
type Run struct {
	lane    *lane
	offsets []uint64
}

// Lane returns the lane that the run belongs to.
func (r *Run) Lane() Lane { return Lane{Key: r.lane.key.name, SubKey: r.lane.subKey} }

// Offsets returns the run's unconfirmed messages, in order. The scheduler never
// changes the slice, and neither may the caller.
func (r *Run) Offsets() []uint64 { return r.offsets }

// Next starts a run of the lane whose turn it is, or returns nil if no lane is
// ready. The run has from one to limit messages, and ends before a held message
// and before any that must wait for another lane. A keyless run has one, so
// that a slow message holds up no other.
func (s *Scheduler) Next(limit int) *Run {
	return s.NextWithin(limit, func(uint64) uint64 { return math.MaxUint64 })
}

// NextWithin is [Scheduler.Next] for a caller to whom messages far apart are
// costly to fetch. The run also ends before the offset that horizon returns for
// its first message.
func (s *Scheduler) NextWithin(limit int, horizon func(first uint64) uint64) *Run {
	k := s.turns.first()
	if k == nil {
		return nil
	}
	// Its rank may stay the same, and it must still go to the back.
	k.turn.unlink()
	l := k.ready.head.value
	if k == s.keyless {
		return s.start(l, []uint64{s.pool.takeOldest()})
	}
	n, end := 1, min(l.limit(), horizon(l.offsets.first()))
	for n < min(limit, len(l.offsets)) && l.offsets[n] < end && !s.held(l.offsets[n]) {
		n++
	}
	return s.start(l, slices.Clone(l.offsets[:n]))
}

func (s *Scheduler) start(l *lane, offsets []uint64) *Run {
	l.leased = l.key != s.keyless
	l.key.runs++
	s.update(l)
	return &Run{lane: l, offsets: offsets}
}

// Confirm drops the run's next n messages. It panics if there are fewer.
func (s *Scheduler) Confirm(r *Run, n int) {
	r.offsets = r.offsets[n:]
	s.length -= n
	if n > 0 && r.lane.key != s.keyless {
		r.lane.offsets.drop(n)
		s.update(r.lane)
	}
}

// Release ends a run. What is left of it is next in its lane.
func (s *Scheduler) Release(r *Run) {
	l := r.lane
	if l.key == s.keyless && len(r.offsets) > 0 {
		s.pool.add(r.offsets[0], s.held(r.offsets[0]))
	}
	*r = Run{}
	l.leased = false
	l.key.runs--
	s.update(l)
}

// Fail ends a run, and holds its first unconfirmed message as [Failed] until
// [Scheduler.Unblock]. It panics if there is none.
func (s *Scheduler) Fail(r *Run) {
	s.holds[r.offsets[0]] = Failed
	s.Release(r)
}

// Claim starts a run of one given message, for a worker that had reached it
// before the scheduler was rebuilt. That worker could not have been given the
// message until all that is ordered before it had been handled, so Claim
// confirms those messages, and returns their offsets in order.
//
// It returns a nil run, and changes nothing, if the message is not there, or
// if it or one before it is undecided or in a lane that has a run.
func (s *Scheduler) Claim(id Lane, offset uint64) (run *Run, confirmed []uint64) {
	l := s.lane(id)
	if l == nil || l.leased || s.holds[offset] == Undecided {
		return nil, nil
	}
	if l.key == s.keyless {
		if !s.pool.release(offset) && !s.pool.take(offset) {
			return nil, nil
		}
	} else {
		var ok bool
		if confirmed, ok = s.confirmBefore(l, offset); !ok {
			return nil, nil
		}
	}
	delete(s.holds, offset)
	return s.start(l, []uint64{offset}), confirmed
}

// confirmBefore drops all that is ordered before a message of l, if it can.
func (s *Scheduler) confirmBefore(l *lane, offset uint64) (confirmed []uint64, ok bool) {
	if _, found := l.offsets.before(offset); !found {
		return nil, false
	}
	// Other lanes come before it only by way of a barrier.
	k, ends := l.key, map[*lane]uint64{}
	if barriers, _ := k.barriers.offsets.before(offset + 1); barriers > 0 {
		for _, sub := range k.subs {
			ends[sub] = k.barriers.offsets[barriers-1]
		}
		ends[&k.barriers] = offset
	}
	ends[l] = offset

	var passed []*lane
	for other, end := range ends {
		n, _ := other.offsets.before(end)
		if n == 0 {
			continue
		}
		undecided := func(offset uint64) bool { return s.holds[offset] == Undecided }
		if other.leased || slices.ContainsFunc(other.offsets[:n], undecided) {
			return nil, false
		}
		passed, confirmed = append(passed, other), append(confirmed, other.offsets[:n]...)
	}
	// In a fixed order, so that the same calls always give the same turns.
	slices.SortFunc(passed, func(a, b *lane) int { return cmp.Compare(a.offsets.first(), b.offsets.first()) })
	slices.Sort(confirmed)
	for _, offset := range confirmed {
		delete(s.holds, offset)
	}
	s.length -= len(confirmed)
	for _, other := range passed {
		n, _ := other.offsets.before(ends[other])
		other.offsets.drop(n)
		s.update(other)
	}
	return confirmed, true
}
