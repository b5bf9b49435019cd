package catalog

import (
	"context"
	"errors"

	"github.com/google/uuid"
)

// IdentityKey names the entry that has an [Identity]. It never changes once a node can use the store.
const IdentityKey = "id"

// Identity says which store this is. The first store of a cluster holds the
// catalog, and its ID is the cluster's.
type Identity struct {
	Cluster uuid.UUID `json:"cluster"`
	Store   uuid.UUID `json:"store"`
	// Importing is set until an import has written everything.
	Importing bool `json:"importing,omitempty"`
}

// Identify returns a store's identity, and gives a new store the one offered.
func Identify(ctx context.Context, s Store, offered Identity) (Identity, error) {
	if version, err := s.Swap(ctx, Entry{Key: IdentityKey, Value: encode(offered)}); err != nil || version != 0 {
		return offered, err
	}
	entries, err := s.Changes(ctx, 0)
	if err != nil {
		return Identity{}, err
	}
	for _, e := range entries {
		if e.Key == IdentityKey {
			return decode[Identity](e)
		}
	}
	return Identity{}, errors.New("the store has lost its ID")
}
