// Package cluster decides which node owns which partition, and makes this node
// the primary of its own. Nodes agree through the catalog alone.
package cluster

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/google/uuid"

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
	Logger    *slog.Logger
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

	draining atomic.Bool
	// recheck has the next round go through every topic, and unplanned the manager.
	recheck, unplanned atomic.Bool

	mu   sync.Mutex
	next *round
	// nodesChanged is closed and replaced when a node comes, goes or changes.
	nodesChanged chan struct{}
	// known has the nodes as of then, and lastJoin is when it last gained one.
	known    map[uuid.UUID]bool
	lastJoin time.Time
}

// round can be waited for from before it starts.
type round struct {
	done chan struct{}
	err  error
}

// Join opens the stores, takes a lease and reads the catalog.
func Join(ctx context.Context, cfg Config) (_ *Cluster, err error) {
	c := &Cluster{
		cfg: cfg, wake: make(chan struct{}, 1), work: make(chan struct{}, 1),
		next: &round{done: make(chan struct{})}, nodesChanged: make(chan struct{}),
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
	c.goroutines.Go(func() { c.stores.keepOpening(c.ctx, c.recheckAll) })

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

func (c *Cluster) keepRounds() {
	var tick <-chan time.Time
	if c.lease != nil {
		ticker := time.NewTicker(c.cfg.Lease / roundsPerLease)
		defer ticker.Stop()
		tick = ticker.C
	}
	for failing := false; ; {
		select {
		case <-c.ctx.Done():
			return
		case <-tick:
		case <-c.wake:
		}
		c.mu.Lock()
		r := c.next
		c.next = &round{done: make(chan struct{})}
		c.mu.Unlock()

		// Half a lease leaves time for a second try on another connection.
		r.err = c.round(c.ctx, c.cfg.Lease/2)
		close(r.done)
		if r.err != nil && !failing && c.ctx.Err() == nil {
			c.cfg.Logger.Warn("the catalog's store does not answer", "error", r.err)
		} else if r.err == nil && failing {
			c.cfg.Logger.Info("the catalog's store answers again")
		}
		if failing = r.err != nil; failing {
			select {
			case <-c.ctx.Done():
			case <-time.After(failedRoundPause):
			}
		}
	}
}

// failedRoundPause keeps clients' retries from hammering a store that is down.
const failedRoundPause = 50 * time.Millisecond

// round takes at most timeout, unless that is 0.
func (c *Cluster) round(ctx context.Context, timeout time.Duration) error {
	if timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, timeout)
		defer cancel()
	}
	upTo := uint64(math.MaxUint64)
	if c.lease != nil {
		var err error
		if upTo, err = c.lease.renew(ctx, c.stores.opened(), c.draining.Load(), c.leaseEnded); err != nil {
			return err
		}
	}
	changes, nodesChanged, err := c.catalog.CatchUp(ctx, upTo)
	for _, change := range changes {
		c.follow(change)
	}
	if c.recheck.Swap(false) {
		for _, t := range c.catalog.Topics() {
			c.follow(catalog.TopicChange{New: t})
		}
		c.unplanned.Store(true)
	}
	if nodesChanged {
		c.announceNodes()
	}
	if nodesChanged || len(changes) > 0 {
		c.unplanned.Store(true)
	}
	if err == nil {
		signal(c.work)
	}
	return err
}

func (c *Cluster) announceNodes() {
	nodes := c.catalog.Nodes()
	c.mu.Lock()
	defer c.mu.Unlock()
	if slices.ContainsFunc(nodes, func(n catalog.Node) bool { return n.ID != c.Self() && !c.known[n.ID] }) {
		c.lastJoin = time.Now()
	}
	c.known = map[uuid.UUID]bool{}
	for _, node := range nodes {
		c.known[node.ID] = true
	}
	close(c.nodesChanged)
	c.nodesChanged = make(chan struct{})
}

// follow starts and stops primaries as a topic's entry says.
func (c *Cluster) follow(change catalog.TopicChange) {
	t := change.New
	if change.Old.ID() != t.ID() {
		for _, p := range change.Old.Partitions {
			c.primaries.Drop(errDeleted(t.Name), p.ID)
		}
	}
	for index, p := range t.Partitions {
		if !c.owns(p) {
			c.primaries.Drop(nil, p.ID)
		} else if in := c.stores.byID(p.Store); in != nil && !c.leaving(p) {
			c.primaries.Own(t.Partition(index), in)
		}
	}
}

func (c *Cluster) owns(p catalog.Placement) bool { return c.lease == nil || p.Owner == c.Self() }

// leaving reports whether a partition that this node owns is to be handed over.
func (c *Cluster) leaving(p catalog.Placement) bool { return p.Next != uuid.Nil || c.draining.Load() }

func (c *Cluster) recheckAll() {
	c.recheck.Store(true)
	signal(c.wake)
}

func (c *Cluster) leaseRanOut() {
	c.cfg.Logger.Warn("the node's lease has run out; it serves no partition until it is renewed")
	c.primaries.Interrupt()
}

func (c *Cluster) leaseEnded() {
	c.cfg.Logger.Warn("the other nodes have taken this node's partitions; it joins again")
	c.primaries.Drop(nil, c.primaries.Owned()...)
}

// Refresh returns once the view has all that was in the catalog when it was called.
func (c *Cluster) Refresh(ctx context.Context) error {
	c.mu.Lock()
	r := c.next
	c.mu.Unlock()
	signal(c.wake)
	select {
	case <-r.done:
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-c.ctx.Done():
		return wire.Unavailablef("the broker is stopping")
	}
	if r.err != nil {
		return wire.Unavailablef("the catalog's store: %v", r.err)
	}
	return nil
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

// Primaries returns this node's.
func (c *Cluster) Primaries() *primary.Set { return c.primaries }

// Leased implements [primary.Owner].
func (c *Cluster) Leased() bool { return c.lease == nil || c.lease.held() }

// Deleting implements [primary.Owner].
func (c *Cluster) Deleting(topic string) bool { return c.catalog.Topic(topic).Deleting != uuid.Nil }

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
