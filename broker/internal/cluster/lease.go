package cluster

import (
	"context"
	"errors"
	"math"
	"sync/atomic"
	"time"

	"github.com/google/uuid"

	"github.com/lanemq/lanemq/broker/internal/catalog"
)

// leaseMargin is the part of its lease that a node gives up, in case its clock
// runs slower than another's.
const leaseMargin = 20

// lease is this node's entry in the catalog.
//
// No two clocks are compared, so none can be wrong. The node counts its lease
// from before it sends a renewal. Another node counts from after it has seen
// that renewal (see watch), and then deletes the entry by compare-and-swap,
// which a later renewal would defeat. So the node has stopped before anyone
// takes its partitions, and once its entry is deleted it can only join again
// under a new ID, with nothing.
type lease struct {
	store  catalog.Store
	origin time.Time
	until  atomic.Int64 // since origin
	self   atomic.Pointer[uuid.UUID]
	ranOut *time.Timer

	// node is used by one goroutine at a time.
	node catalog.Node
}

func newLease(s catalog.Store, addr string, length time.Duration, ranOut func()) *lease {
	l := &lease{store: s, origin: time.Now(), node: catalog.Node{Addr: addr, Lease: length}, ranOut: time.AfterFunc(math.MaxInt64, ranOut)}
	l.takeNewID()
	return l
}

func (l *lease) takeNewID() {
	id := uuid.Must(uuid.NewV7())
	l.node.ID, l.node.Version = id, 0
	l.self.Store(&id)
}

func (l *lease) id() uuid.UUID { return *l.self.Load() }

func (l *lease) held() bool { return int64(time.Since(l.origin)) < l.until.Load() }

// renew returns the version of its write. If the lease has been ended, it
// calls ended and then takes a new one.
func (l *lease) renew(ctx context.Context, stores []uuid.UUID, draining bool, ended func()) (uint64, error) {
	l.node.Stores, l.node.Draining = stores, draining
	// Each earlier try whose answer was lost can get in the way once.
	for range 4 {
		start := time.Since(l.origin)
		version, err := l.store.Swap(ctx, l.node.Entry())
		if err != nil {
			return 0, err
		}
		if version != 0 {
			until := start + l.node.Lease - l.node.Lease/leaseMargin
			l.node.Version = version
			l.until.Store(int64(until))
			l.ranOut.Reset(until - time.Since(l.origin))
			return version, nil
		}
		if err := l.reread(ctx, ended); err != nil {
			return 0, err
		}
	}
	return 0, errors.New("the node's entry keeps changing")
}

// reread finds out why the entry has another version.
func (l *lease) reread(ctx context.Context, ended func()) error {
	entries, err := l.store.Changes(ctx, l.node.Version)
	if err != nil {
		return err
	}
	key := l.node.End().Key
	for _, e := range entries {
		if e.Key == key && e.Value != nil {
			l.node.Version = e.Version
			return nil
		}
	}
	l.until.Store(0)
	ended()
	l.takeNewID()
	return nil
}

// end gives the lease up. The node must have no primary.
func (l *lease) end(ctx context.Context) error {
	l.ranOut.Stop()
	held := l.held()
	l.until.Store(0)
	if !held {
		return nil
	}
	version, err := l.store.Swap(ctx, l.node.End())
	if err != nil || version != 0 {
		return err
	}
	// The last renewal was cut short, and got through.
	if err := l.reread(ctx, func() {}); err != nil || l.node.Version == 0 {
		return err
	}
	_, err = l.store.Swap(ctx, l.node.End())
	return err
}

// watch tells which nodes have let their leases run out.
type watch map[uuid.UUID]sighting

type sighting struct {
	version uint64
	since   time.Time
}

// expired takes a view that was read before now, and returns the nodes that
// have not renewed for as long as their leases last.
func (w *watch) expired(nodes []catalog.Node, now time.Time) (expired []catalog.Node) {
	seen := make(watch, len(nodes))
	for _, node := range nodes {
		s, known := (*w)[node.ID]
		if !known || s.version != node.Version {
			s = sighting{version: node.Version, since: now}
		}
		if seen[node.ID] = s; now.Sub(s.since) >= node.Lease {
			expired = append(expired, node)
		}
	}
	*w = seen
	return expired
}
