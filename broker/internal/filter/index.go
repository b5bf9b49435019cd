package filter

import "slices"

// Index finds the filters that select a message, by an MQTT filter's levels or
// else by the text that a key pattern starts with, so that those for other keys
// cost it nothing. Its zero value is empty.
type Index[T comparable] struct {
	count, expressions int
	byLevels           branch[T]
	byPrefix           map[string][]entry[T]
	lengths            []int // that prefixes have had, rising
}

type entry[T comparable] struct {
	filter *Filter
	owner  T
}

// Len counts the filters.
func (x *Index[T]) Len() int { return x.count }

// Expressions counts those of them that have one.
func (x *Index[T]) Expressions() int { return x.expressions }

func (f *Filter) expressions() int {
	if f == nil || f.program == nil {
		return 0
	}
	return 1
}

// Add enters an owner's one filter, which may be nil.
func (x *Index[T]) Add(f *Filter, owner T) {
	x.expressions += f.expressions()
	if x.count++; f != nil && f.levels != nil {
		x.byLevels.add(f.levels, entry[T]{f, owner})
		return
	}
	if x.byPrefix == nil {
		x.byPrefix = map[string][]entry[T]{}
	}
	prefix := f.Prefix()
	x.byPrefix[prefix] = append(x.byPrefix[prefix], entry[T]{f, owner})
	if i, found := slices.BinarySearch(x.lengths, len(prefix)); !found {
		x.lengths = slices.Insert(x.lengths, i, len(prefix))
	}
}

// Remove undoes an Add.
func (x *Index[T]) Remove(f *Filter, owner T) {
	prefix := f.Prefix()
	x.expressions -= f.expressions()
	if x.count--; x.count == 0 {
		*x = Index[T]{}
	} else if f != nil && f.levels != nil {
		x.byLevels.remove(f.levels, owner)
	} else if x.byPrefix[prefix] = without(x.byPrefix[prefix], owner); len(x.byPrefix[prefix]) == 0 {
		delete(x.byPrefix, prefix)
	}
}

// Match calls selected with the owner of each filter that selects m.
func (x *Index[T]) Match(m *Message, selected func(T)) {
	if len(x.byLevels.children) > 0 {
		x.byLevels.match(m, m.Key, true, selected)
	}
	for _, length := range x.lengths {
		if length > len(m.Key) {
			return
		}
		matchEach(x.byPrefix[string(m.Key[:length])], m, selected)
	}
}

func matchEach[T comparable](entries []entry[T], m *Message, selected func(T)) {
	for _, e := range entries {
		if e.filter.Match(m) {
			selected(e.owner)
		}
	}
}

func without[T comparable](entries []entry[T], owner T) []entry[T] {
	return slices.DeleteFunc(entries, func(e entry[T]) bool { return e.owner == owner })
}
