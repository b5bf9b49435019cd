package ordering

import (
	"container/heap"
	"math/bits"
)

const (
	defaultRegion = 1 << 14
	nearRegions   = 4
)

// terrain divides offsets into regions. The last few are near the tail, and the rest far.
type terrain struct {
	// region is a power of two, and near the first offset that is near.
	region, near uint64
}

func (t terrain) regionOf(offset uint64) uint64 { return offset &^ (t.region - 1) }

func (s *Scheduler) terrain() terrain {
	t := terrain{region: s.region}
	t.near = max(t.regionOf(s.next), nearRegions*t.region) - nearRegions*t.region
	return t
}

// SetRegion says roughly how many consecutive messages are cheap to have at hand
// together: an eighth of what the caller can cache. Default: 16,384.
func (s *Scheduler) SetRegion(messages int) {
	s.region = 1 << (bits.Len32(uint32(min(max(messages, 1), 1<<30))) - 1)
}

// rota decides whose turn it is, among keys or among one key's lanes.
//
// Those whose next message is near the tail take plain turns. That would be
// ruinous for a deep backlog, whose payloads are on disk: with many keys, each
// turn would read from another place. So the far ones take their turns in
// sweeps, each in the order of the journal, like a lift. A run ends with its
// region, and whoever has some of its turn left joins the same sweep again
// further on. Near and far alternate, so that no backlog delays a new key.
type rota[T any] struct {
	near    list[T]
	far     *sweeps[T] // nil while empty
	farNext bool
}

type sweeps[T any] struct {
	now, later sweep[T]
}

// sweep has a list for each region.
type sweep[T any] struct {
	regions map[uint64]*list[T]
	order   offsetHeap
}

func (s *sweep[T]) push(n *link[T], value *T, offset, region uint64) {
	if s.regions == nil {
		s.regions = map[uint64]*list[T]{}
	}
	if s.regions[region] == nil {
		s.regions[region] = &list[T]{}
		heap.Push(&s.order, region)
	}
	s.regions[region].push(n, value, offset)
}

func (s *sweep[T]) first() *link[T] {
	for len(s.order) > 0 {
		if head := s.regions[s.order[0]].head; head != nil {
			return head
		}
		delete(s.regions, heap.Pop(&s.order).(uint64))
	}
	return nil
}

// push adds a value whose next message is at offset.
func (r *rota[T]) push(n *link[T], value *T, offset uint64, t terrain, midTurn bool) {
	if offset >= t.near {
		r.near.push(n, value, offset)
		return
	}
	if r.far == nil {
		r.far = &sweeps[T]{}
	}
	if midTurn {
		r.far.now.push(n, value, offset, t.regionOf(offset))
	} else {
		r.far.later.push(n, value, offset, t.regionOf(offset))
	}
}

func (r *rota[T]) firstFar() *link[T] {
	if r.far == nil {
		return nil
	}
	if r.far.now.first() == nil {
		r.far.now, r.far.later = r.far.later, r.far.now
	}
	first := r.far.now.first()
	if first == nil {
		r.far = nil
	}
	return first
}

// first returns one that is in the rota, or nil. It is likely to be next.
func (r *rota[T]) first() *link[T] {
	if r.near.head != nil {
		return r.near.head
	}
	return r.firstFar()
}

// next takes out the one whose turn it is. The rota must not be empty.
func (r *rota[T]) next(t terrain) *T {
	// The tail has moved on since these joined.
	for n := r.near.head; n != nil && n.offset < t.near; n = r.near.head {
		value, offset := n.value, n.offset
		n.unlink()
		r.push(n, value, offset, t, false)
	}
	n, far := r.near.head, r.firstFar()
	if n == nil || far != nil && r.farNext {
		n = far
	}
	r.farNext = n != far && far != nil
	value := n.value
	n.unlink()
	return value
}

// allowance is how many more messages a far key or lane may have in its turn.
type allowance int32

func (a *allowance) spend(n, limit int) {
	if *a == 0 {
		*a = allowance(min(limit, defaultRegion))
	}
	*a = max(*a-allowance(n), 0)
}
