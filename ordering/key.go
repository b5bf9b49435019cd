package ordering

import (
	"container/heap"
	"maps"
	"math"
)

// key is the lanes of one key: its barriers, and one for each sub-key.
//
// Offsets alone say what waits for what. A sub-key's lane is ahead if its
// first message is before the key's first barrier, and behind otherwise. Lanes
// ahead may run. The first barrier may run once there are none. When it goes,
// the lanes behind it move ahead, as far as the next barrier. So a hot key fans
// out and folds back with no threshold and no switch-over.
//
// There may be millions of keys, so what only sub-keys need is kept apart. A key
// without any, and a key's barriers, point to an empty one that is never written.
type key struct {
	name     string
	barriers lane
	*split
	length int
	runs   int32

	left   allowance
	rank   uint8
	paused bool
	// barrierReady stands for the barriers' turn: no sub-key is ready when they are.
	barrierReady bool
	// counted is its part of Scheduler.ready.
	counted int32
	turn    link[key]
}

// split is a key's sub-keys.
type split struct {
	subs   map[string]*lane
	behind laneHeap
	ready  rota[lane]
	// mostSubs is for shrinking subs.
	ahead, mostSubs int32
	// free counts the lanes in ready.
	free int32
}

type lane struct {
	key     *key
	offsets queue
	leased  bool
	*sub
}

// sub is the rest of a sub-key's lane.
type sub struct {
	subKey  string
	side    side
	isReady bool  // as counted in split.free
	index   int32 // in split.behind
	left    allowance
	turn    link[lane]
}

// side is where a sub-key's lane is counted.
type side uint8

const (
	nowhere side = iota
	ahead
	behind
)

// maxSpareKeys bounds Scheduler.spare.
const maxSpareKeys = 256

func (s *Scheduler) newKey(name string) (k *key) {
	if last := len(s.spare) - 1; last >= 0 {
		k, s.spare = s.spare[last], s.spare[:last]
	} else {
		k = &key{split: &s.noSplit}
	}
	k.name, k.barriers, k.paused = name, lane{key: k, sub: &s.noSub}, s.paused[name]
	return k
}

func (s *Scheduler) dropKey(k *key) {
	s.keys = without(s.keys, k.name, &s.mostKeys)
	s.laneBytes -= keyBytes + len(k.name)
	if k.split != &s.noSplit {
		s.laneBytes -= splitBytes
	}
	if len(s.spare) < maxSpareKeys {
		*k = key{split: &s.noSplit}
		s.spare = append(s.spare, k)
	}
}

// without deletes a name, and makes the map anew once most of it has gone,
// because a Go map never shrinks.
func without[V any](m map[string]V, name string, most *int32) map[string]V {
	const smallMap = 1024
	*most = max(*most, int32(len(m)))
	if delete(m, name); *most < smallMap || len(m) > int(*most/8) {
		return m
	}
	*most = 0
	return maps.Collect(maps.All(m))
}

// update restores every invariant after a change to l.
func (s *Scheduler) update(l *lane) {
	k := l.key
	if k == s.keyless {
		s.updateKeyless()
		return
	}
	if l != &k.barriers {
		s.place(l)
	}
	for len(k.behind) > 0 && k.behind[0].offsets.first() < k.barriers.offsets.first() {
		s.place(k.behind[0])
	}
	k.barrierReady = k.ahead == 0 && k.barriers.offsets.len() > 0 && s.isFree(&k.barriers)
	s.updateTurn(k)
	if len(k.subs) == 0 && k.barriers.offsets.len() == 0 && k.runs == 0 {
		s.dropKey(k)
	}
}

// place puts a sub-key's lane on its side of the first barrier.
func (s *Scheduler) place(l *lane) {
	k := l.key
	switch l.side {
	case ahead:
		k.ahead--
	case behind:
		heap.Remove(&k.behind, int(l.index))
	}
	switch {
	case l.offsets.len() == 0:
		l.side = nowhere
		if !l.leased {
			k.subs = without(k.subs, l.subKey, &k.mostSubs)
			s.laneBytes -= subKeyBytes + len(l.subKey)
		}
	case l.offsets.first() < k.barriers.offsets.first():
		l.side = ahead
		k.ahead++
	default:
		l.side = behind
		heap.Push(&k.behind, l)
	}
	if l.isReady {
		k.free--
	}
	if l.isReady = l.side == ahead && s.isFree(l); l.isReady {
		k.free++
	}
	if !l.isReady {
		l.turn.unlink()
	} else if l.turn.list == nil {
		k.ready.push(&l.turn, l, l.offsets.first(), s.terrain(), l.left > 0)
	}
}

// isFree reports whether nothing but other lanes can stop l.
func (s *Scheduler) isFree(l *lane) bool { return !l.leased && !s.held(l.offsets.first()) }

// limit is the offset before which a run of l must end.
func (l *lane) limit() uint64 {
	k := l.key
	switch {
	case l != &k.barriers:
		return k.barriers.offsets.first()
	case len(k.behind) > 0:
		return k.behind[0].offsets.first()
	default:
		return math.MaxUint64
	}
}

// laneHeap orders lanes by their first offset.
type laneHeap []*lane

func (h laneHeap) Len() int           { return len(h) }
func (h laneHeap) Less(i, j int) bool { return h[i].offsets.first() < h[j].offsets.first() }

func (h laneHeap) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].index, h[j].index = int32(i), int32(j)
}

func (h *laneHeap) Push(x any) {
	l := x.(*lane)
	l.index = int32(len(*h))
	*h = append(*h, l)
}

func (h *laneHeap) Pop() any {
	last := len(*h) - 1
	l := (*h)[last]
	(*h)[last], *h = nil, (*h)[:last]
	return l
}
