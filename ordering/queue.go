package ordering

import (
	"math"
	"slices"
)

// queue is offsets in rising order.
type queue struct {
	all []uint64
	// dropped counts those that may still be in the array, before all.
	dropped int
}

func (q *queue) len() int { return len(q.all) }

// first is after every offset when the queue is empty.
func (q *queue) first() uint64 {
	if len(q.all) == 0 {
		return math.MaxUint64
	}
	return q.all[0]
}

// before counts the offsets below the given one, and tells whether that one is there.
func (q *queue) before(offset uint64) (int, bool) {
	return slices.BinarySearch(q.all, offset)
}

func (q *queue) push(offset uint64) { q.all = append(q.all, offset) }

// drop lets the array go once most of it is spent, so that one stuck message
// does not keep the memory of a backlog.
func (q *queue) drop(n int) {
	const smallQueue = 64
	q.all, q.dropped = q.all[n:], q.dropped+n
	if len(q.all) == 0 {
		*q = queue{}
	} else if q.dropped > len(q.all)+smallQueue {
		*q = queue{all: slices.Clone(q.all)}
	}
}

// remove shifts the shorter side: what is removed is near one end or the other.
func (q *queue) remove(offset uint64) {
	i, found := q.before(offset)
	switch {
	case !found:
	case i <= len(q.all)/2:
		copy(q.all[1:], q.all[:i])
		q.drop(1)
	default:
		q.all = slices.Delete(q.all, i, i+1)
	}
}
