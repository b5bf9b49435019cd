package ordering

import "math/bits"

// ranks is how many counts of runs are told apart. Keys with more runs out
// than that take plain turns.
const ranks = 64

// turns holds the keys that have a ready lane, by how many runs each has out,
// and within that by how long it has waited.
type turns struct {
	byRuns [ranks]list[key]
	// filled has a bit for each list that may have a key.
	filled uint64
}

func (t *turns) first() *key {
	for t.filled != 0 {
		rank := bits.TrailingZeros64(t.filled)
		if head := t.byRuns[rank].head; head != nil {
			return head.value
		}
		t.filled &^= 1 << rank
	}
	return nil
}

// update leaves k in its place unless its rank has changed.
func (t *turns) update(k *key) {
	rank := min(k.runs, ranks-1)
	if k.ready.head == nil {
		k.turn.unlink()
	} else if k.turn.list != &t.byRuns[rank] {
		k.turn.unlink()
		t.byRuns[rank].push(&k.turn, k)
		t.filled |= 1 << rank
	}
}

// list is a queue whose links live in its values, so that moving one allocates nothing.
type list[T any] struct {
	head, tail *link[T]
}

type link[T any] struct {
	value          *T
	list           *list[T] // nil when in none
	previous, next *link[T]
}

func (l *list[T]) push(n *link[T], value *T) {
	*n = link[T]{value: value, list: l, previous: l.tail}
	if l.tail != nil {
		l.tail.next = n
	} else {
		l.head = n
	}
	l.tail = n
}

func (n *link[T]) unlink() {
	if n.list == nil {
		return
	}
	if n.previous != nil {
		n.previous.next = n.next
	} else {
		n.list.head = n.next
	}
	if n.next != nil {
		n.next.previous = n.previous
	} else {
		n.list.tail = n.previous
	}
	*n = link[T]{}
}
