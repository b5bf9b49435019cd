package ordering

import (
	"cmp"
	"iter"
	"slices"
)

// Roughly what each thing costs in memory, with its map entry.
const (
	keyBytes    = 200
	splitBytes  = 340
	subKeyBytes = 190
	offsetBytes = 12
	holdBytes   = 40
)

const (
	// largeKey is the backlog from which Largest is sure to find a key.
	largeKey = 32
	// maxSampled is how many smaller keys it looks at.
	maxSampled = 50_000
)

// Bytes estimates the scheduler's memory.
func (s *Scheduler) Bytes() int { return s.laneBytes + s.length*offsetBytes + len(s.holds)*holdBytes }

// KeyStatus describes one key. The empty key stands for the keyless messages.
type KeyStatus struct {
	Key string
	// Backlog counts its messages, Lanes those of its lanes that have any, and
	// Runs how many workers it has.
	Backlog, Lanes, Runs int
}

func (k *key) status() KeyStatus {
	return KeyStatus{Key: k.name, Backlog: k.length, Lanes: len(k.subs) + min(k.barriers.offsets.len(), 1), Runs: int(k.runs)}
}

// Key describes a key, which may have no messages.
func (s *Scheduler) Key(name string) KeyStatus {
	if l := s.lane(Lane{Key: name}); l != nil {
		return l.key.status()
	}
	return KeyStatus{Key: name}
}

// Largest returns up to n keys with the most messages, largest first. So that it
// stays quick, it may miss keys of under 32 messages when there are over 50,000.
func (s *Scheduler) Largest(n int) []KeyStatus {
	var top []KeyStatus
	before := func(a, b KeyStatus) int { return cmp.Or(b.Backlog-a.Backlog, cmp.Compare(a.Key, b.Key)) }
	offer := func(k *key) {
		if k.length > 0 && (len(top) < n || n > 0 && before(k.status(), top[n-1]) < 0) {
			i, _ := slices.BinarySearchFunc(top, k.status(), before)
			top = slices.Insert(top, i, k.status())[:min(len(top)+1, n)]
		}
	}
	for k := range s.large {
		offer(k)
	}
	if s.keyless.length < largeKey {
		offer(s.keyless)
	}
	sampled := 0
	for _, k := range s.keys {
		if sampled++; sampled > maxSampled || len(s.large) >= n {
			break
		}
		if k.length < largeKey {
			offer(k)
		}
	}
	return top
}

// LaneStatus describes a lane that has a key and messages.
type LaneStatus struct {
	Lane
	Backlog int
	// First is the offset of its next message, and Hold why that is held, if it is.
	First uint64
	Hold  Hold
	// Leased means that a run has it.
	Leased bool
	// Waits means that First waits for other lanes of the key: for the barrier
	// at the offset Barrier, or as that barrier for all before it.
	Waits   bool
	Barrier uint64
}

func (s *Scheduler) laneStatus(l *lane) LaneStatus {
	k := l.key
	return LaneStatus{
		Lane: Lane{Key: k.name, SubKey: l.subKey}, Backlog: l.offsets.len(), First: l.offsets.first(),
		Hold: s.holds[l.offsets.first()], Leased: l.leased,
		Waits: l.side == behind || l == &k.barriers && k.ahead > 0, Barrier: k.barriers.offsets.first(),
	}
}

// Lane describes a lane, unless it is empty or keyless.
func (s *Scheduler) Lane(id Lane) (LaneStatus, bool) {
	if l := s.lane(id); l != nil && l.offsets.len() > 0 {
		return s.laneStatus(l), true
	}
	return LaneStatus{}, false
}

// Ahead counts the messages before one in its lane. For a keyless one it leaves
// out those that are held or have been in a run. It reports false if the lane
// lacks the message, or that is keyless and in a run.
func (s *Scheduler) Ahead(id Lane, offset uint64) (int, bool) {
	l := s.lane(id)
	switch {
	case l == nil:
		return 0, false
	case l.key != s.keyless:
		return l.offsets.before(offset)
	}
	n, _ := s.pool.fresh.before(offset)
	return n, s.pool.has(offset)
}

// Lanes describes a key's lanes: its barriers, and then its sub-keys in no order.
// The scheduler must not change meanwhile.
func (s *Scheduler) Lanes(name string) iter.Seq[LaneStatus] {
	return func(yield func(LaneStatus) bool) {
		k := s.keys[name]
		if k == nil || k.barriers.offsets.len() > 0 && !yield(s.laneStatus(&k.barriers)) {
			return
		}
		for _, l := range k.subs {
			if l.offsets.len() > 0 && !yield(s.laneStatus(l)) {
				return
			}
		}
	}
}
