package cluster

import (
	"context"
	"math"
	"slices"
	"time"

	"github.com/google/uuid"

	"github.com/lanemq/lanemq/broker/internal/catalog"
	"github.com/lanemq/lanemq/internal/wire"
)

// round can be waited for from before it starts.
type round struct {
	done chan struct{}
	err  error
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
			// The store may have been down for the other nodes too.
			c.leases = nil
			select {
			case <-c.ctx.Done():
			case <-time.After(failedRoundPause):
			}
		}
	}
}

// failedRoundPause keeps clients' retries from hammering a store that is down.
const failedRoundPause = 50 * time.Millisecond

// round takes at most timeout, unless that is 0 or the last one left changes unread.
func (c *Cluster) round(ctx context.Context, timeout time.Duration) error {
	// A node that cannot read the catalog must not keep its lease.
	if c.unread != 0 {
		if err := c.catchUp(ctx, c.unread); err != nil {
			return err
		}
	}
	if timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, timeout)
		defer cancel()
	}
	if c.lease == nil {
		return c.catchUp(ctx, math.MaxUint64)
	}
	c.lease.node.Usage = c.primaries.Usage()
	upTo, err := c.lease.renew(ctx, c.stores.reachable(c.cfg.Lease), c.draining.Load(), c.leaseEnded)
	if err == nil {
		err = c.catchUp(ctx, upTo)
	}
	if err != nil {
		return err
	}
	// Any node ends another's lease, since the leader may be among the dead.
	for _, node := range c.leases.expired(c.catalog.Nodes(), time.Now()) {
		// A failure leaves it expired, for the next round.
		if version, _ := c.stores.first().store.Swap(ctx, node.End()); version != 0 {
			c.cfg.Logger.Warn("a node has let its lease run out", "node", node.ID, "addr", node.Addr)
			signal(c.wake)
		}
	}
	return nil
}

func (c *Cluster) catchUp(ctx context.Context, upTo uint64) error {
	generation := c.catalog.Generation()
	changes, nodesChanged, err := c.catalog.CatchUp(ctx, upTo)
	configured := generation != c.catalog.Generation()
	if configured {
		c.primaries.Reconfigure()
	}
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
	if configured || nodesChanged || len(changes) > 0 {
		c.mu.Lock()
		close(c.changed)
		c.changed = make(chan struct{})
		c.mu.Unlock()
	}
	if nodesChanged || len(changes) > 0 {
		c.unplanned.Store(true)
	}
	if c.unread = upTo; err == nil {
		c.unread = 0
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
			c.primaries.Own(t.Partition(index), in, c.stores.windowOf(p.Store))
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

// swap stores an entry over the version that it was read at; see [catalog.Store].
func (c *Cluster) swap(ctx context.Context, e catalog.Entry) (uint64, error) {
	if err := c.swapping.Acquire(ctx, 1); err != nil {
		return 0, err
	}
	defer c.swapping.Release(1)
	// Even after an error it may have happened.
	defer signal(c.wake)
	return c.stores.first().store.Swap(ctx, e)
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
