package catalog

import (
	"errors"
	"slices"
	"strings"

	"github.com/google/uuid"
)

// HistoryKey names the entry that a restore or an import gives a new value. Every store has its own.
const HistoryKey = "history"

// ErrImporting refuses a store that has only a part of an export.
var ErrImporting = errors.New("it holds an import that has not finished; if that has failed, " +
	"delete the folder or drop the schema, and import again")

// NewHistory is the swap that gives a store with these entries a history that none has had.
func NewHistory(entries []Entry) Entry {
	return Entry{Key: HistoryKey, Version: find(entries, HistoryKey).Version, Value: encode(uuid.New())}
}

func find(entries []Entry, key string) Entry {
	if i := slices.IndexFunc(entries, func(e Entry) bool { return e.Key == key }); i >= 0 {
		return entries[i]
	}
	return Entry{}
}

// IdentityIn returns the identity among a store's entries, which is zero if it was never used.
func IdentityIn(entries []Entry) (Identity, error) {
	if e := find(entries, IdentityKey); e.Value != nil {
		return decode[Identity](e)
	}
	return Identity{}, nil
}

// Entry is the swap that stores id over the given version.
func (id Identity) Entry(version uint64) Entry {
	return Entry{Key: IdentityKey, Version: version, Value: encode(id)}
}

// NodesIn returns the leases among some entries.
func NodesIn(entries []Entry) (nodes []Node, _ error) {
	for _, e := range entries {
		if strings.HasPrefix(e.Key, nodePrefix) && e.Value != nil {
			node, err := decode[Node](e)
			if err != nil {
				return nil, err
			}
			nodes = append(nodes, node)
		}
	}
	return nodes, nil
}

// Portable reports whether an export carries the entry. That is all of them, of
// whatever kind, but those that describe the store itself or its nodes.
func (e Entry) Portable() bool {
	return e.Value != nil && e.Key != IdentityKey && e.Key != HistoryKey && !strings.HasPrefix(e.Key, nodePrefix)
}

// AsTopic returns the topic in an entry that is not deleted, unless it is of another kind.
func (e Entry) AsTopic() (t Topic, isTopic bool, err error) {
	name, isTopic := strings.CutPrefix(e.Key, topicPrefix)
	if isTopic {
		t, err = decode[Topic](e)
		t.Name = name
	}
	return t, isTopic, err
}
