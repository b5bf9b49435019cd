package ordering

import "container/heap"

// pool is the keyless messages that are in no run. Those that come back
// are kept apart, so that putting one back never shifts a long queue.
type pool struct {
	fresh    queue
	returned indexedHeap
	held     map[uint64]bool
}

// len leaves out the held.
func (p *pool) len() int { return p.fresh.len() + p.returned.Len() }

func (p *pool) empty() bool { return p.len() == 0 }

func (p *pool) add(offset uint64, held bool) {
	switch {
	case held:
		p.held[offset] = true
	case p.fresh.len() == 0 || offset > p.fresh.all[p.fresh.len()-1]:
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

func (p *pool) oldest() uint64 {
	if p.returned.Len() > 0 {
		return min(p.returned.offsetHeap[0], p.fresh.first())
	}
	return p.fresh.first()
}

func (p *pool) takeOldest() uint64 {
	offset := p.oldest()
	if offset == p.fresh.first() {
		p.fresh.drop(1)
	} else {
		heap.Pop(&p.returned)
	}
	return offset
}

func (p *pool) has(offset uint64) bool {
	_, fresh := p.fresh.before(offset)
	_, returned := p.returned.places[offset]
	return fresh || returned || p.held[offset]
}

// take reports whether the offset was there.
func (p *pool) take(offset uint64) bool {
	if _, found := p.fresh.before(offset); found {
		p.fresh.remove(offset)
		return true
	}
	i, found := p.returned.places[offset]
	if found {
		heap.Remove(&p.returned, i)
	}
	return found
}

func (s *Scheduler) updateKeyless() {
	s.keyless.barrierReady = !s.pool.empty()
	s.updateTurn(s.keyless)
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

// indexedHeap finds any of its offsets at once, as a command on many of them needs.
type indexedHeap struct {
	offsetHeap
	places map[uint64]int // nil while empty, since a map never shrinks
}

func (h *indexedHeap) Swap(i, j int) {
	h.offsetHeap.Swap(i, j)
	h.places[h.offsetHeap[i]], h.places[h.offsetHeap[j]] = i, j
}

func (h *indexedHeap) Push(x any) {
	if h.places == nil {
		h.places = map[uint64]int{}
	}
	h.places[x.(uint64)] = h.Len()
	h.offsetHeap.Push(x)
}

func (h *indexedHeap) Pop() any {
	offset := h.offsetHeap.Pop()
	if delete(h.places, offset.(uint64)); h.Len() == 0 {
		*h = indexedHeap{}
	}
	return offset
}
