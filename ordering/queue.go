package ordering

import (
	"math"
	"slices"
)

// queue is offsets in rising order.
type queue []uint64

// first is after every offset when the queue is empty.
func (q queue) first() uint64 {
	if len(q) == 0 {
		return math.MaxUint64
	}
	return q[0]
}

// before counts the offsets below the given one, and tells whether that one is there.
func (q queue) before(offset uint64) (int, bool) {
	return slices.BinarySearch(q, offset)
}

func (q *queue) push(offset uint64) { *q = append(*q, offset) }

func (q *queue) drop(n int) {
	if *q = (*q)[n:]; len(*q) == 0 {
		*q = nil
	}
}

// remove shifts the shorter side: what is removed is near one end or the other.
func (q *queue) remove(offset uint64) {
	i, found := q.before(offset)
	switch {
	case !found:
	case i <= len(*q)/2:
		copy((*q)[1:], (*q)[:i])
		q.drop(1)
	default:
		*q = slices.Delete(*q, i, i+1)
	}
}
