package ordering

import (
	"cmp"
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
func (s *Scheduler) Next(limit int) *Run { return s.nextRun(limit, 1) }

// NextBatch is [Scheduler.Next] for a worker that handles a whole run at once.
// A keyless run may then have up to limit messages too.
func (s *Scheduler) NextBatch(limit int) *Run { return s.nextRun(limit, limit) }

func (s *Scheduler) nextRun(limit, keylessLimit int) *Run {
	keys, land := s.turns.first(), s.terrain()
	if keys == nil {
		return nil
	}
	k := keys.next(land)
	if k == s.keyless {
		offsets := []uint64{s.pool.takeOldest()}
		for len(offsets) < keylessLimit && !s.pool.empty() {
			offsets = append(offsets, s.pool.takeOldest())
		}
		return s.start(&k.barriers, offsets)
	}
	l := &k.barriers
	if !k.barrierReady {
		l = k.ready.next(land)
	}
	offsets, n, end := l.offsets.all, 1, l.limit()
	far := offsets[0] < land.near
	if far {
		end = min(end, land.regionOf(offsets[0])+land.region)
	}
	for n < min(limit, len(offsets)) && offsets[n] < end && !s.held(offsets[n]) {
		n++
	}
	if far {
		k.left.spend(n, limit)
	}
	if far && l != &k.barriers {
		l.left.spend(n, limit)
	}
	return s.start(l, slices.Clone(offsets[:n]))
}

// Shorten keeps the first n messages of a run, and gives the others back.
func (s *Scheduler) Shorten(r *Run, n int) {
	if r.lane.key == s.keyless {
		for _, offset := range r.offsets[n:] {
			s.pool.add(offset, s.held(offset))
		}
		s.updateKeyless()
	}
	r.offsets = r.offsets[:n]
}

func (s *Scheduler) start(l *lane, offsets []uint64) *Run {
	l.leased = l.key != s.keyless
	l.key.runs++
	s.running++
	s.update(l)
	return &Run{lane: l, offsets: offsets}
}

// Confirm drops the run's next n messages. It panics if there are fewer.
func (s *Scheduler) Confirm(r *Run, n int) {
	r.offsets = r.offsets[n:]
	s.count(r.lane.key, -n)
	if n > 0 && r.lane.key != s.keyless {
		r.lane.offsets.drop(n)
		s.update(r.lane)
	}
}

// Release ends a run. What is left of it is next in its lane.
func (s *Scheduler) Release(r *Run) {
	l := r.lane
	s.Shorten(r, 0)
	*r = Run{}
	l.leased = false
	l.key.runs--
	s.running--
	s.update(l)
}

// Fail ends a run, and holds its first unconfirmed message as [Failed] until
// [Scheduler.Unblock]. It panics if there is none.
func (s *Scheduler) Fail(r *Run) {
	s.holds[r.offsets[0]] = Failed
	s.Release(r)
}

// Claim starts a run of the given messages, for a worker that had reached them
// before the scheduler was rebuilt. That worker could not have been given the
// first until all that is ordered before it had been handled, so Claim confirms
// those messages, and returns their offsets in order.
//
// It returns a nil run, and changes nothing, if the messages are not there or
// could not be one run, or if they or one before them is undecided or in a lane
// that has a run.
func (s *Scheduler) Claim(id Lane, offsets ...uint64) (run *Run, confirmed []uint64) {
	l := s.lane(id)
	if l == nil || l.leased || !s.couldRun(l, offsets) {
		return nil, nil
	}
	if l.key != s.keyless {
		var ok bool
		if confirmed, ok = s.confirmBefore(l, offsets[0]); !ok {
			return nil, nil
		}
	}
	for _, offset := range offsets {
		if l.key == s.keyless && !s.pool.release(offset) {
			s.pool.take(offset)
		}
		delete(s.holds, offset)
	}
	return s.start(l, slices.Clone(offsets)), confirmed
}

func (s *Scheduler) couldRun(l *lane, offsets []uint64) bool {
	for i, offset := range offsets {
		if !s.has(l, offset) || s.holds[offset] == Undecided || i > 0 && offset <= offsets[i-1] {
			return false
		}
	}
	if len(offsets) < 2 || l.key == s.keyless {
		return len(offsets) > 0
	}
	// Nothing that is ordered with them may lie between.
	between := func(other *lane) int {
		from, _ := other.offsets.before(offsets[0])
		to, _ := other.offsets.before(offsets[len(offsets)-1] + 1)
		return to - from
	}
	k, n := l.key, between(l)
	if l != &k.barriers {
		return n+between(&k.barriers) == len(offsets)
	}
	for _, sub := range k.subs {
		n += between(sub)
	}
	return n == len(offsets)
}

// confirmBefore drops all that is ordered before a message of l, if it can.
func (s *Scheduler) confirmBefore(l *lane, offset uint64) (confirmed []uint64, ok bool) {
	// Other lanes come before it only by way of a barrier.
	k, ends := l.key, map[*lane]uint64{}
	if barriers, _ := k.barriers.offsets.before(offset + 1); barriers > 0 {
		for _, sub := range k.subs {
			ends[sub] = k.barriers.offsets.all[barriers-1]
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
		if other.leased || slices.ContainsFunc(other.offsets.all[:n], undecided) {
			return nil, false
		}
		passed, confirmed = append(passed, other), append(confirmed, other.offsets.all[:n]...)
	}
	// In a fixed order, so that the same calls always give the same turns.
	slices.SortFunc(passed, func(a, b *lane) int { return cmp.Compare(a.offsets.first(), b.offsets.first()) })
	slices.Sort(confirmed)
	for _, offset := range confirmed {
		delete(s.holds, offset)
	}
	s.count(k, -len(confirmed))
	for _, other := range passed {
		n, _ := other.offsets.before(ends[other])
		other.offsets.drop(n)
		s.update(other)
	}
	return confirmed, true
}
