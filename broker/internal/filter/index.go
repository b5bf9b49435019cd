package filter

import "slices"

// Index finds the filters that select a message by the text that their key
// patterns start with, so that those for other keys cost it nothing. Its zero
// value is empty.
type Index[T any] struct {
	byPrefix map[string][]entry[T]
	lengths  []int // of the prefixes, rising
}

type entry[T any] struct {
	filter *Filter
	owner  T
}

// Empty reports whether nothing has been added.
func (x *Index[T]) Empty() bool { return len(x.lengths) == 0 }

// Add enters a filter that is not nil.
func (x *Index[T]) Add(f *Filter, owner T) {
	prefix := ""
	if len(f.parts) > 0 {
		prefix = string(f.parts[0])
	}
	if x.byPrefix == nil {
		x.byPrefix = map[string][]entry[T]{}
	}
	x.byPrefix[prefix] = append(x.byPrefix[prefix], entry[T]{f, owner})
	if i, found := slices.BinarySearch(x.lengths, len(prefix)); !found {
		x.lengths = slices.Insert(x.lengths, i, len(prefix))
	}
}

// Match calls selected with the owner of each filter that selects m.
func (x *Index[T]) Match(m *Message, selected func(T)) {
	for _, length := range x.lengths {
		if length > len(m.Key) {
			return
		}
		for _, e := range x.byPrefix[string(m.Key[:length])] {
			if e.filter.Match(m) {
				selected(e.owner)
			}
		}
	}
}
