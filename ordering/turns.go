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

// update leaves k in its place unless its rank has changed.
func (t *turns) update(k *key, land terrain) {
	rank, ready := uint8(min(k.runs, ranks-1)), k.ready.first()
	if ready == nil || k.paused {
		k.turn.unlink()
	} else if k.turn.list == nil || k.rank != rank {
		k.turn.unlink()
		k.rank = rank
		t.byRuns[rank].push(&k.turn, k, ready.offset, land, k.left > 0)
		t.filled |= 1 << rank
	}
}
