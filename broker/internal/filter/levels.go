package filter

import (
	"bytes"
	"errors"
	"slices"
	"strings"
)

// MQTT's wildcards, each a whole level.
const (
	oneLevel  = "+"
	allLevels = "#"
)

var separator = []byte("/")

func splitLevels(filter string) ([]string, error) {
	levels := strings.Split(filter, "/")
	for i, level := range levels {
		if len(level) > 1 && strings.ContainsAny(level, "+#") || level == allLevels && i < len(levels)-1 {
			return nil, errors.New("in an MQTT filter, + must be a whole level, and # the whole last one")
		}
	}
	return levels, nil
}

func isWildcard(level string) bool { return level == oneLevel || level == allLevels }

func matchLevels(levels []string, key []byte) bool {
	if isWildcard(levels[0]) && bytes.HasPrefix(key, []byte("$")) {
		return false
	}
	more := true
	for _, level := range levels {
		if level == allLevels || !more {
			return level == allLevels
		}
		var next []byte
		if next, key, more = bytes.Cut(key, separator); level != oneLevel && level != string(next) {
			return false
		}
	}
	return !more
}

// literalPrefix has no last separator, because a/# matches a.
func literalPrefix(levels []string) string {
	if i := slices.IndexFunc(levels, isWildcard); i >= 0 {
		levels = levels[:i]
	}
	return strings.Join(levels, "/")
}

// branch is a tree of MQTT filters, a level at a step.
type branch[T comparable] struct {
	entries  []entry[T]
	children map[string]*branch[T]
}

func (b *branch[T]) add(levels []string, e entry[T]) {
	for _, level := range levels {
		if b.children == nil {
			b.children = map[string]*branch[T]{}
		}
		if b.children[level] == nil {
			b.children[level] = &branch[T]{}
		}
		b = b.children[level]
	}
	b.entries = append(b.entries, e)
}

func (b *branch[T]) remove(levels []string, owner T) {
	if len(levels) == 0 {
		b.entries = without(b.entries, owner)
	} else if child := b.children[levels[0]]; child != nil {
		if child.remove(levels[1:], owner); len(child.entries)+len(child.children) == 0 {
			delete(b.children, levels[0])
		}
	}
}

// match follows what is left of a key, unless it has no more levels.
func (b *branch[T]) match(m *Message, key []byte, more bool, selected func(T)) {
	if b == nil {
		return
	}
	if rest := b.children[allLevels]; rest != nil {
		matchEach(rest.entries, m, selected)
	}
	if !more {
		matchEach(b.entries, m, selected)
		return
	}
	level, key, more := bytes.Cut(key, separator)
	if !isWildcard(string(level)) {
		b.children[string(level)].match(m, key, more, selected)
	}
	b.children[oneLevel].match(m, key, more, selected)
}

// Covers reports whether one MQTT filter matches every key that another does.
// Neither is empty.
func Covers(outer, inner string) bool {
	wide, narrow := strings.Split(outer, "/"), strings.Split(inner, "/")
	if isWildcard(wide[0]) && strings.HasPrefix(inner, "$") {
		return false
	}
	for i, level := range wide {
		switch {
		case level == allLevels:
			return true
		case i == len(narrow) || narrow[i] == allLevels || level != oneLevel && level != narrow[i]:
			return false
		}
	}
	return len(wide) == len(narrow)
}
