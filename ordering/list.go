package ordering

// list is a queue whose links live in its values, so that moving one allocates nothing.
type list[T any] struct {
	head, tail *link[T]
}

type link[T any] struct {
	value          *T
	list           *list[T] // nil when in none
	previous, next *link[T]
	// offset is where the value's next message was when it joined.
	offset uint64
}

func (l *list[T]) push(n *link[T], value *T, offset uint64) {
	*n = link[T]{value: value, list: l, previous: l.tail, offset: offset}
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
