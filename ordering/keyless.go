package ordering

import (
	"container/heap"
	"slices"
)

// pool is the keyless messages that are in no run. Those that come back
// are kept apart, so that putting one back never shifts a long queue.
type pool struct {
	fresh    queue
	returned offsetHeap
	held     map[uint64]bool
}

func (p *pool) empty() bool { return len(p.fresh)+len(p.returned) == 0 }

func (p *pool) add(offset uint64, held bool) {
	switch {
	case held:
		p.held[offset] = true
	case len(p.fresh) == 0 || offset > p.fresh[len(p.fresh)-1]:
		p.fresh.push(offset)
	default:
		heap.Push(&p.returned, offset)
	}
}

// release takes a held offset out, and reports whether it was there.
func (p *pool) release(offset uint64) bool {
	was := p.held[offset]
	delete(p.held, offset)
	return was
}

func (p *pool) takeOldest() uint64 {
	offset := p.fresh.first()
	if len(p.returned) > 0 && p.returned[0] < offset {
		return heap.Pop(&p.returned).(uint64)
	}
	p.fresh.drop(1)
	return offset
}

// take reports whether the offset was there.
func (p *pool) take(offset uint64) bool {
	if _, found := p.fresh.before(offset); found {
		p.fresh.remove(offset)
		return true
	}
	i := slices.Index(p.returned, offset)
	if i >= 0 {
		heap.Remove(&p.returned, i)
	}
	return i >= 0
}

func (s *Scheduler) updateKeyless() {
	k := s.keyless
	s.setReady(&k.barriers, !s.pool.empty())
	s.turns.update(k)
}

type offsetHeap []uint64

func (h offsetHeap) Len() int           { return len(h) }
func (h offsetHeap) Less(i, j int) bool { return h[i] < h[j] }
func (h offsetHeap) Swap(i, j int)      { h[i], h[j] = h[j], h[i] }
func (h *offsetHeap) Push(x any)        { *h = append(*h, x.(uint64)) }

func (h *offsetHeap) Pop() any {
	last := len(*h) - 1
	offset := (*h)[last]
	*h = (*h)[:last]
	return offset
}
