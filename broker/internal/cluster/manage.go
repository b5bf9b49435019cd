package cluster

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/google/uuid"
	"golang.org/x/sync/errgroup"

	"github.com/lanemq/lanemq/broker/internal/catalog"
	"github.com/lanemq/lanemq/internal/wire"
)

const (
	// maxSwaps is how many topics are handed over at once.
	maxSwaps = 8
	// drainTimeout bounds handing partitions over, and again the last checkpoint.
	drainTimeout = 10 * time.Second
	// releaseTimeout is how long a handover waits for its checkpoint, which only
	// saves the next primary a replay.
	releaseTimeout = time.Second
	// managePause spaces out passes over every topic while many are being made.
	managePause = 10 * time.Millisecond
	// tidyInterval is how often the leader looks for garbage that it could not delete.
	tidyInterval = 5 * time.Second
)

// manage acts on what each round has found.
func (c *Cluster) manage() {
	tidy := make(chan struct{}, 1)
	c.goroutines.Go(func() { c.keepTidy(tidy) })
	for {
		select {
		case <-c.ctx.Done():
			return
		case <-c.work:
		}
		if !c.unplanned.Swap(false) {
			continue
		}
		signal(tidy)
		if c.lease == nil {
			continue
		}
		err := c.handOver(c.ctx)
		if c.leads() {
			err = cmp.Or(err, c.place(c.ctx))
		}
		if err != nil {
			c.unplanned.Store(true) // the round that follows has said why, or will succeed
		}
		time.Sleep(managePause)
	}
}

// leader is the oldest node that is not draining. Two that both think so for
// a moment do no harm, because all that a leader does is compare-and-swap.
func leader(nodes []catalog.Node) uuid.UUID {
	if nodes = takers(nodes); len(nodes) > 0 {
		return nodes[0].ID
	}
	return uuid.Nil
}

func (c *Cluster) leads() bool { return leader(c.catalog.Nodes()) == c.Self() }

func (c *Cluster) planner() (*planner, []catalog.Topic) {
	topics := c.catalog.Topics()
	return newPlanner(c.catalog.Nodes(), c.catalog.Gone, topics), topics
}

// swapAll stores each topic that change returns. One that someone else has
// changed meanwhile is skipped: that change will bring another pass.
func (c *Cluster) swapAll(ctx context.Context, topics []catalog.Topic, change func(catalog.Topic) catalog.Topic) error {
	if len(topics) == 0 {
		return nil
	}
	var swaps errgroup.Group
	swaps.SetLimit(maxSwaps)
	for _, t := range topics {
		swaps.Go(func() error {
			_, err := c.swap(ctx, change(t).Entry())
			return err
		})
	}
	return cmp.Or(swaps.Wait(), c.Refresh(ctx))
}

func (c *Cluster) place(ctx context.Context) error {
	p, topics := c.planner()
	return c.swapAll(ctx, p.plan(topics), func(t catalog.Topic) catalog.Topic { return t })
}

// outgoing returns the indexes of the partitions of t that this node should hand over.
func (c *Cluster) outgoing(t catalog.Topic) (indexes []int) {
	for index, p := range t.Partitions {
		if c.owns(p) && c.leaving(p) {
			indexes = append(indexes, index)
		}
	}
	return indexes
}

// handOver stops each primary before it names the next, so two never run at once.
func (c *Cluster) handOver(ctx context.Context) error {
	p, topics := c.planner()
	topics = slices.DeleteFunc(topics, func(t catalog.Topic) bool { return len(c.outgoing(t)) == 0 })
	if len(topics) > 0 {
		// If the leader has changed its mind meanwhile, they must be loaded again.
		defer c.recheckAll()
	}
	var planning sync.Mutex
	return c.swapAll(ctx, topics, func(t catalog.Topic) catalog.Topic {
		t = t.Clone()
		indexes := c.outgoing(t)
		var ids []uint64
		for _, index := range indexes {
			ids = append(ids, t.Partitions[index].ID)
		}
		ctx, cancel := context.WithTimeout(ctx, releaseTimeout)
		defer cancel()
		_ = c.primaries.Release(ctx, ids...) // the next primary replays what was not checkpointed
		planning.Lock()
		defer planning.Unlock()
		for _, index := range indexes {
			p.passOn(t, index)
		}
		return t
	})
}

// Drain gives this node's partitions to the others, while it goes on serving.
// What it cannot give away in time, they take once it has closed.
func (c *Cluster) Drain() {
	c.draining.Store(true)
	defer close(c.drained)
	if c.lease == nil {
		return
	}
	ctx, cancel := context.WithTimeout(c.ctx, drainTimeout)
	defer cancel()
	defer c.letClientsLearn()
	for c.Refresh(ctx) == nil {
		if !slices.ContainsFunc(c.catalog.Topics(), func(t catalog.Topic) bool { return len(c.outgoing(t)) > 0 }) {
			return
		}
		// The manager hands over. It has seen the node's entry change.
		time.Sleep(managePause)
	}
}

// letClientsLearn stays until clients have had time to hear of the newest
// node. For one that was given only this node's address, it may be the only way on.
func (c *Cluster) letClientsLearn() {
	c.mu.Lock()
	joined := c.lastJoin
	c.mu.Unlock()
	if len(takers(c.catalog.Nodes())) > 0 {
		time.Sleep(time.Until(joined.Add(2 * wire.WatchInterval)))
	}
}
