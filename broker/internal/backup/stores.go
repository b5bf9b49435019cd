package backup

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/google/uuid"

	"github.com/lanemq/lanemq/broker/internal/catalog"
	"github.com/lanemq/lanemq/broker/internal/store"
)

// leasePoll is how often leases are read while waiting to see whether any is renewed.
const leasePoll = 50 * time.Millisecond

// Store is an open store. In a list of them, the first holds the catalog.
type Store struct {
	store.Store
	// Name is shown to operators. It has no password.
	Name string
}

func (s Store) fail(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("the store %s: %w", s.Name, err)
}

// put makes a swap that nobody else should get in the way of.
func (s Store) put(ctx context.Context, e catalog.Entry) (uint64, error) {
	version, err := s.Swap(ctx, e)
	if err == nil && version == 0 {
		err = errors.New("something else is writing to it; stop every node, and list each store once")
	}
	return version, s.fail(err)
}

// Summary describes an export.
type Summary struct {
	Broker             uuid.UUID
	Time               time.Time
	Topics, Partitions int
	Bytes              int64
	// Damaged names the partitions with data that was corrupt in the store.
	Damaged []string
}

// identify returns the stores' IDs, and fails unless they are of one broker. The first is that broker's.
func identify(ctx context.Context, stores []Store) (ids []uuid.UUID, _ error) {
	for i, s := range stores {
		entries, err := s.Changes(ctx, 0)
		if err != nil {
			return nil, s.fail(err)
		}
		found, err := catalog.IdentityIn(entries)
		switch ids = append(ids, found.Store); {
		case err != nil:
		case found.Importing:
			err = catalog.ErrImporting
		case found.Store == uuid.Nil:
			err = errors.New("no broker has used it")
		case i == 0 && found.Store != found.Cluster:
			err = errors.New("it is not its cluster's first store; list the one with the catalog first")
		case found.Cluster != ids[0]:
			err = fmt.Errorf("it belongs to cluster %s, and the first store to cluster %s", found.Cluster, ids[0])
		}
		if err != nil {
			return nil, s.fail(err)
		}
	}
	return ids, nil
}

// awaitStillness fails if a node is running. A lease alone does not show that,
// since a crash or a restore leaves them behind, so it waits for a renewal. It
// returns a check that the catalog has still not changed.
func awaitStillness(ctx context.Context, first Store, running error) (still func() error, _ error) {
	entries, err := first.Changes(ctx, 0)
	if err != nil {
		return nil, first.fail(err)
	}
	nodes, err := catalog.NodesIn(entries)
	if err != nil {
		return nil, first.fail(err)
	}
	var longest time.Duration
	for _, node := range nodes {
		longest = max(longest, node.Lease)
	}
	still = func() error {
		// There is an entry, since the store has been identified.
		changes, err := first.Changes(ctx, entries[len(entries)-1].Version)
		if len(changes) > 0 {
			return running
		}
		return first.fail(err)
	}
	for end := time.Now().Add(longest); time.Now().Before(end); {
		select {
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		case <-time.After(leasePoll):
		}
		if err := still(); err != nil {
			return nil, err
		}
	}
	return still, nil
}

// MarkRestored gives each store a new history, which flags the halves that are undecided in it.
func MarkRestored(ctx context.Context, stores []Store) error {
	ids, err := identify(ctx, stores)
	if err != nil {
		return err
	}
	entries, err := stores[0].Changes(ctx, 0)
	if err != nil {
		return stores[0].fail(err)
	}
	if _, err := locate(entries, ids); err != nil {
		return err
	}
	// A running primary would go on with the history that it has read.
	if _, err := awaitStillness(ctx, stores[0], errors.New("a node is running on these stores; stop every node first")); err != nil {
		return err
	}
	for _, s := range stores {
		entries, err := s.Changes(ctx, 0)
		if err != nil {
			return s.fail(err)
		}
		if _, err := s.put(ctx, catalog.NewHistory(entries)); err != nil {
			return err
		}
	}
	return nil
}
