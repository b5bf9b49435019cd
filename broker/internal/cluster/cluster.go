// Package cluster decides which node owns which partition, and makes this node
// the primary of its own. Nodes agree through the catalog alone.
package cluster

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/google/uuid"
	"golang.org/x/sync/semaphore"

	"github.com/lanemq/lanemq/broker/internal/catalog"
	"github.com/lanemq/lanemq/broker/internal/primary"
	"github.com/lanemq/lanemq/internal/wire"
)

// roundsPerLease is how often a node renews its lease and reads the catalog.
const roundsPerLease = 10

// Config configures a node's part in a cluster.
type Config struct {
	// Stores has at least one. The first holds the catalog.
	Stores []Source
	// Lease is how long a silent node keeps its partitions. Zero is for a node
	// that has its store to itself: it needs no lease, and owns everything.
	Lease time.Duration
	// Listen is called once the stores are open, and returns where other nodes
	// and clients will reach this one.
	Listen    func() (advertise string, err error)
	Primaries primary.Config
	// Defaults are the settings that every domain inherits.
	Defaults *wire.Settings
	Logger   *slog.Logger
}

// Cluster is the cluster as one node sees it. It is safe for concurrent use.
//
// One goroutine works in rounds: it renews the lease, reads what has changed in
// the catalog up to that write, and starts and stops primaries to match. As
// nothing else starts one, a partition that was given away cannot come back by
// a race. Whoever needs a fresher view asks for a round and waits for it.
//
// Another goroutine does what takes longer (manage.go): handing partitions
// over, and the leader's work.
type Cluster struct {
	cfg       Config
	id        uuid.UUID
	addr      string
	stores    *stores
	catalog   *catalog.Catalog
	primaries *primary.Set
	lease     *lease // nil for a lone node

	ctx        context.Context
	cancel     context.CancelFunc
	goroutines sync.WaitGroup
	// wake asks for a round, and work tells the manager that one has ended.
	wake, work chan struct{}

	// swapping lets one change of a topic at a time go to the store, so that
	// however many wait, a renewal is never behind them.
	swapping *semaphore.Weighted

	// Used by the rounds alone.
	leases watch
	// unread is the version of a renewal whose changes could not be read, if any.
	unread uint64

	draining atomic.Bool
	// drained is closed once Drain has returned.
	drained chan struct{}
	// recheck has the next round go through every topic, and unplanned the manager.
	recheck, unplanned atomic.Bool

	mu   sync.Mutex
	next *round
	// changed is closed and replaced when a topic, settings or a route does.
	changed chan struct{}
	// nodesChanged is closed and replaced when a node comes, goes or changes.
	nodesChanged chan struct{}
	// known has the nodes as of then, and lastJoin is when it last gained one.
	known    map[uuid.UUID]bool
	lastJoin time.Time
}

// Join opens the stores, takes a lease and reads the catalog.
func Join(ctx context.Context, cfg Config) (_ *Cluster, err error) {
	c := &Cluster{
		cfg: cfg, wake: make(chan struct{}, 1), work: make(chan struct{}, 1), swapping: semaphore.NewWeighted(1),
		next: &round{done: make(chan struct{})}, nodesChanged: make(chan struct{}), changed: make(chan struct{}), drained: make(chan struct{}),
	}
	if c.stores, err = openStores(ctx, cfg.Stores, cfg.Logger); err != nil {
		return nil, err
	}
	if c.addr, err = cfg.Listen(); err != nil {
		return nil, errors.Join(err, c.stores.close())
	}
	c.id, c.catalog = c.stores.first().id, catalog.New(c.stores.first().store)
	c.primaries = primary.NewSet(cfg.Primaries, c)
	if cfg.Lease > 0 {
		c.lease = newLease(c.stores.first().store, c.addr, cfg.Lease, c.leaseRanOut)
	}
	c.ctx, c.cancel = context.WithCancel(context.Background())
	if err := c.round(ctx, 0); err != nil {
		return nil, errors.Join(fmt.Errorf("reading the catalog: %w", err), c.Close())
	}
	c.goroutines.Go(c.keepRounds)
	c.goroutines.Go(c.manage)
	c.goroutines.Go(func() { c.stores.keepChecking(c.ctx, c.recheckAll) })

	for _, t := range c.catalog.Topics() {
		for index := range t.Partitions {
			// One that fails has been logged, and must not keep the others down.
			if _, err := c.primaries.Primary(ctx, t.Partition(index)); err != nil && ctx.Err() != nil {
				return nil, errors.Join(err, c.Close())
			}
		}
	}
	return c, nil
}

// ID is the cluster's.
func (c *Cluster) ID() uuid.UUID { return c.id }

// Self is this node's ID under its present lease. A lone node's is zero.
func (c *Cluster) Self() uuid.UUID {
	if c.lease == nil {
		return uuid.Nil
	}
	return c.lease.id()
}

// Nodes returns those with a lease, and a channel that is closed when that changes.
func (c *Cluster) Nodes() ([]catalog.Node, <-chan struct{}) {
	c.mu.Lock()
	changed := c.nodesChanged
	c.mu.Unlock()
	return c.catalog.Nodes(), changed
}

func (c *Cluster) changes() <-chan struct{} {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.changed
}

// Primaries returns this node's.
func (c *Cluster) Primaries() *primary.Set { return c.primaries }

// Leased implements [primary.Owner].
func (c *Cluster) Leased() bool { return c.lease == nil || c.lease.held() }

// Deleting implements [primary.Owner].
func (c *Cluster) Deleting(p catalog.Partition) bool {
	t := c.catalog.Topic(p.Topic)
	return t.Deleting != uuid.Nil || p.Index >= len(t.Partitions) || t.Partitions[p.Index].ID != p.ID
}

// Ready reports whether the node can take a publish and means to go on.
func (c *Cluster) Ready() bool { return c.Leased() && !c.draining.Load() && c.ctx.Err() == nil }

// Close checkpoints what the node still owns, ends its lease, so that nobody
// waits for it, and closes the stores. No other call may be running.
func (c *Cluster) Close() error {
	c.cancel()
	c.goroutines.Wait()
	ctx, cancel := context.WithTimeout(context.Background(), drainTimeout)
	defer cancel()
	err := c.primaries.Release(ctx, c.primaries.Owned()...)
	c.primaries.Close()
	if c.lease != nil {
		// Its successors need nothing from it, so a store that is down costs only time.
		if err = errors.Join(err, c.lease.end(ctx)); err != nil {
			c.cfg.Logger.Warn("the node could not sign off; the others will wait for its lease", "error", err)
		}
		err = nil
	}
	return errors.Join(err, c.stores.close())
}

// signal wakes whoever waits on c, a channel with room for one.
func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
