package catalog

import (
	"context"
	"encoding/json"
	"fmt"
)

// format is the version of every entry's JSON.
const format = 1

// Store is where a catalog is kept.
//
// Versions come from one counter for the whole store, in commit order. So a
// reader can ask for what has changed, and a swap's version is a point up to
// which every change is as durable as the swap itself.
type Store interface {
	// Swap gives an entry e's value if it now has e's version, and returns its
	// new version, or 0 if it had another. A key that was never used has version 0.
	Swap(ctx context.Context, e Entry) (uint64, error)
	// Changes returns the entries whose version is above the given one, deleted
	// ones too, as of one moment and in version order.
	Changes(ctx context.Context, after uint64) ([]Entry, error)
}

// Entry is one record of the catalog.
type Entry struct {
	Key     string
	Version uint64
	// Value is nil once the entry is deleted, and otherwise not empty.
	Value []byte
}

// stored is an entry's value.
type stored[T any] struct {
	Format int `json:"format"`
	Value  T   `json:"value"`
}

func encode[T any](value T) []byte {
	data, err := json.Marshal(stored[T]{Format: format, Value: value})
	if err != nil {
		panic(err) // the types are this package's, and all encode
	}
	return data
}

func decode[T any](e Entry) (value T, err error) {
	var s stored[json.RawMessage]
	if err = json.Unmarshal(e.Value, &s); err == nil && s.Format > format {
		return value, fmt.Errorf("the catalog's entry %q was written by a newer version of LaneMQ: it has format %d, and this version reads %d",
			e.Key, s.Format, format)
	}
	if err == nil {
		err = json.Unmarshal(s.Value, &value)
	}
	if err != nil {
		return value, fmt.Errorf("the catalog's entry %q is corrupt: %w", e.Key, err)
	}
	return value, nil
}
