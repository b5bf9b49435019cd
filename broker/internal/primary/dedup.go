package primary

import (
	"context"
	"time"

	"github.com/lanemq/lanemq/broker/internal/partition"
	"github.com/lanemq/lanemq/broker/internal/window"
	"github.com/lanemq/lanemq/internal/backoff"
	"github.com/lanemq/lanemq/internal/wire"
)

const (
	// lookupTimeout is how long a request waits for a dedup store that is silent
	// or behind. Later ones are refused at once until it is level again, so that
	// the messages without a dedup ID which share their frames go on.
	lookupTimeout = 2 * time.Second
	// indexTimeout bounds each call that changes the dedup store.
	indexTimeout = 10 * time.Second
)

var indexBackoff = backoff.Policy{Min: 10 * time.Millisecond, Max: 250 * time.Millisecond}

// indexer keeps the dedup store level with a partition's dedup log. The
// primary's lock guards it.
type indexer struct {
	store     window.Store
	partition window.Partition

	running bool
	// mark is the store's, unless unsure.
	mark   window.Mark
	unsure bool
	// problem refuses lookups, and caughtUp wakes those that wait, until
	// memory has all that the store lacks.
	problem  *wire.Error
	caughtUp chan struct{}
	// lookups counts those under way, by how much was indexed when they began.
	lookups map[uint64]int
}

// lookUp fills l in. The caller calls done, under the lock, once it has used l.
func (p *Primary) lookUp(ctx context.Context, l *partition.Lookup) (done func()) {
	x, began := &p.indexer, uint64(0)
	p.tell(func() {
		began, l.Err = p.state.Indexed(), x.problem
		x.lookups[began]++
	})
	waiting, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	for l.Err == nil {
		caughtUp, err := p.tryLookup(waiting, l)
		if err == nil && caughtUp == nil {
			break
		}
		if err == nil {
			select {
			case <-caughtUp:
				continue
			case <-p.done:
			case <-waiting.Done():
			}
			l.Err = wire.Unavailablef("the dedup store is being filled again from the journal")
		} else {
			l.Err = wire.Unavailablef("the dedup store: %v", err)
		}
		if ctx.Err() == nil {
			p.tell(func() { p.noteProblem(l.Err) })
		}
	}
	return func() {
		if x.lookups[began]--; x.lookups[began] == 0 {
			delete(x.lookups, began)
		}
	}
}

// tryLookup returns a channel to wait for if the store's answer will not do.
func (p *Primary) tryLookup(ctx context.Context, l *partition.Lookup) (caughtUp <-chan struct{}, err error) {
	x := &p.indexer
	if l.Mark, l.Found, err = x.store.Lookup(ctx, x.partition, l.IDs); err != nil {
		return nil, err
	}
	p.tell(func() {
		if p.state.Covers(l.Mark) {
			return
		}
		if x.unsure = true; x.caughtUp == nil {
			x.caughtUp = make(chan struct{})
		}
		caughtUp = x.caughtUp
	})
	return caughtUp, nil
}

func (p *Primary) noteProblem(problem *wire.Error) {
	x := &p.indexer
	if x.problem == nil && p.set.ctx.Err() == nil {
		p.set.cfg.Logger.Warn("messages with a dedup ID are refused for now",
			"topic", wire.ShortTopic(p.partition.Topic), "partition", p.partition.Index, "error", problem.GetReason())
	}
	x.problem, x.unsure = problem, true
}

// keepIndexed runs until the store is level, or the primary has ended.
func (p *Primary) keepIndexed() {
	x := &p.indexer
	var pages *partition.Pages
	for failures := 0; ; {
		step, mark, ask, err := p.planIndexing(pages)
		if err != nil {
			_ = p.set.fail(p, err)
			return
		}
		if pages = step.Read; pages != nil {
			if pages.Chunks, err = p.store.ReadChunks(p.set.ctx, p.partition.ID, pages.Prefix); err != nil {
				_ = p.set.fail(p, err)
				return
			}
			continue
		}
		if !ask && step == (partition.Indexing{}) {
			return
		}
		mark, err = p.index(step, mark)
		p.tell(func() {
			if x.mark = mark; err != nil {
				p.noteProblem(wire.Unavailablef("the dedup store: %v", err))
			}
		})
		if failures++; err == nil {
			failures = 0
		} else {
			indexBackoff.Wait(p.set.ctx, failures)
		}
	}
}

// planIndexing returns the next step from the given mark, or else that the store must be asked for its mark.
func (p *Primary) planIndexing(pages *partition.Pages) (step partition.Indexing, mark window.Mark, ask bool, err error) {
	x := &p.indexer
	p.tell(func() {
		if ask, x.unsure = x.unsure, false; ask {
			return
		}
		mark = x.mark
		step, err = p.state.PlanIndexing(mark, pages)
		x.running = err != nil || step != partition.Indexing{}
		if p.state.Covers(mark) {
			if x.problem = nil; x.caughtUp != nil {
				close(x.caughtUp)
				x.caughtUp = nil
			}
		}
		needed := p.state.Indexed()
		for began := range x.lookups {
			needed = min(needed, began)
		}
		p.state.DropIndexed(needed)
	})
	return step, mark, ask, err
}

// index takes one step, and returns the store's mark after it.
func (p *Primary) index(step partition.Indexing, mark window.Mark) (_ window.Mark, err error) {
	x := &p.indexer
	ctx, cancel := context.WithTimeout(p.set.ctx, indexTimeout)
	defer cancel()
	switch {
	case step.Add != nil:
		return x.store.Add(ctx, x.partition, *step.Add)
	case step.ExpireBefore != 0:
		return mark, x.store.Expire(ctx, x.partition, step.ExpireBefore)
	case step.Clear:
		err = p.doDurably(ctx, func() *wire.Error {
			p.state.Prove()
			return nil
		})
		if err == nil {
			err = x.store.Clear(ctx, x.partition)
		}
		return window.Mark{}, err
	}
	ctx, cancel = context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	mark, _, err = x.store.Lookup(ctx, x.partition, nil)
	return mark, err
}
