package ordering

import "math/bits"

// ranks is how many counts of runs are told apart. Keys with more runs out
// than that take plain turns.
const ranks = 64

// turns holds the keys that have a ready lane, by how many runs each has out.
type turns struct {
	byRuns [ranks]rota[key]
	// filled has a bit for each rota that may have a key.
	filled uint64
}

// first returns the rota with the keys that go first, or nil.
func (t *turns) first() *rota[key] {
	for t.filled != 0 {
		rank := bits.TrailingZeros64(t.filled)
		if t.byRuns[rank].first() != nil {
			return &t.byRuns[rank]
		}
		t.filled &^= 1 << rank
	}
	return nil
}

// updateTurn leaves k in its place unless its rank has changed.
func (s *Scheduler) updateTurn(k *key) {
	s.countReady(k)
	rank := uint8(min(k.runs, ranks-1))
	if k.paused || !k.barrierReady && k.ready.first() == nil {
		k.turn.unlink()
	} else if k.turn.list == nil || k.rank != rank {
		k.turn.unlink()
		k.rank = rank
		s.turns.byRuns[rank].push(&k.turn, k, s.nextOffset(k), s.terrain(), k.left > 0)
		s.turns.filled |= 1 << rank
	}
}

func (s *Scheduler) countReady(k *key) {
	n := k.free
	switch {
	case k.paused:
		n = 0
	case k == s.keyless:
		n = int32(s.pool.len())
	case k.barrierReady:
		n = 1
	}
	s.ready, k.counted = s.ready+int(n-k.counted), n
}

// nextOffset is where a ready key's next run is likely to start.
func (s *Scheduler) nextOffset(k *key) uint64 {
	switch {
	case k == s.keyless:
		return s.pool.oldest()
	case k.barrierReady:
		return k.barriers.offsets.first()
	}
	return k.ready.first().offset
}
