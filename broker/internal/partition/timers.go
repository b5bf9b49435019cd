package partition

import (
	"container/heap"
	"math"
)

// timers runs functions when the partition's time reaches theirs.
type timers struct {
	heap timerHeap
}

type timer struct {
	at    int64
	do    func()
	index int // in the heap, or -1
}

func (t *timers) add(at int64, do func()) *timer {
	added := &timer{at: at, do: do}
	heap.Push(&t.heap, added)
	return added
}

// cancel takes nil, and a timer that has fired.
func (t *timers) cancel(old *timer) {
	if old != nil && old.index >= 0 {
		heap.Remove(&t.heap, old.index)
	}
}

func (t *timers) next() int64 {
	if len(t.heap) == 0 {
		return math.MaxInt64
	}
	return t.heap[0].at
}

func (t *timers) fire(now int64) {
	for t.next() <= now {
		heap.Pop(&t.heap).(*timer).do()
	}
}

type timerHeap []*timer

func (h timerHeap) Len() int           { return len(h) }
func (h timerHeap) Less(i, j int) bool { return h[i].at < h[j].at }

func (h timerHeap) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].index, h[j].index = i, j
}

func (h *timerHeap) Push(x any) {
	t := x.(*timer)
	t.index = len(*h)
	*h = append(*h, t)
}

func (h *timerHeap) Pop() any {
	last := len(*h) - 1
	t := (*h)[last]
	(*h)[last], *h, t.index = nil, (*h)[:last], -1
	return t
}
