package primary

import (
	"context"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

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
	// expireTimeout bounds one sweep. The next goes on where it stopped.
	expireTimeout = time.Minute
)

var indexBackoff = backoff.Policy{Min: 10 * time.Millisecond, Max: 250 * time.Millisecond}

// indexer keeps the dedup store level with a partition's dedup log. The
// primary's lock guards it.
type indexer struct {
	store     window.Store
	partition window.Partition

	running, expiring bool
	// refusing means that the store's last change failed. A full store still
	// answers lookups, so only a change can show that it has recovered.
	refusing bool
	// mark is the store's, unless unsure.
	mark   window.Mark
	unsure bool
	// problem refuses lookups, and caughtUp wakes those that wait, until
	// memory has all that the store lacks.
	problem  *wire.Error
	caughtUp chan struct{}
	// lookups counts those under way, by how much was indexed when they began.
	lookups map[uint64]int

	// turns, which needs no lock, bounds the IDs being looked up. A burst then
	// queues here, where it neither runs into lookupTimeout nor starves the
	// additions, and a busy store is not taken for a dead one.
	turns     *semaphore.Weighted
	makeTurns sync.Once
}

// lookUp fills l in. The caller calls done, under the lock, once it has used l.
//
// It outlasts the request's stream: a refusal is journaled as the request's
// answer, so one for a broken connection would be given to the resend.
func (p *Primary) lookUp(ctx context.Context, l *partition.Lookup) (done func()) {
	ctx = context.WithoutCancel(ctx)
	x, began := &p.indexer, uint64(0)
	x.makeTurns.Do(func() { x.turns = semaphore.NewWeighted(window.MaxIDs) })
	weight := int64(min(len(l.IDs), window.MaxIDs))
	_ = x.turns.Acquire(ctx, weight) // Those ahead have deadlines, and ctx cannot end.
	defer x.turns.Release(weight)
	l.Err = wire.Unavailablef("the primary has ended")
	p.tell(func() {
		began, l.Err = p.state.Indexed(), x.problem
		x.lookups[began]++
	})
	if l.Err == nil {
		if l.Err = p.awaitLookup(ctx, l); l.Err != nil {
			p.tell(func() { p.noteProblem(l.Err) })
		}
	}
	return func() {
		if x.lookups[began]--; x.lookups[began] == 0 {
			delete(x.lookups, began)
		}
	}
}

// awaitLookup asks until the store's answer will do.
func (p *Primary) awaitLookup(ctx context.Context, l *partition.Lookup) *wire.Error {
	var late <-chan time.Time
	for {
		caughtUp, err := p.tryLookup(ctx, l)
		switch {
		case err != nil:
			return errDedupStore(err)
		case caughtUp == nil:
			return nil
		case late == nil:
			late = time.After(lookupTimeout)
		}
		select {
		case <-caughtUp:
			continue
		case <-p.done:
		case <-late:
		}
		return wire.Unavailablef("the dedup store is being filled again from the journal")
	}
}

// tryLookup returns a channel to wait for if the store's answer will not do.
func (p *Primary) tryLookup(ctx context.Context, l *partition.Lookup) (caughtUp <-chan struct{}, err error) {
	x := &p.indexer
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	if l.Mark, l.Found, err = x.store.Lookup(ctx, x.partition, l.IDs); err != nil {
		return nil, err
	}
	p.tell(func() {
		if p.state.Near(l.Mark) {
			return
		}
		if x.unsure = true; x.caughtUp == nil {
			x.caughtUp = make(chan struct{})
		}
		caughtUp = x.caughtUp
	})
	return caughtUp, nil
}

func errDedupStore(err error) *wire.Error {
	return wire.Unavailablef("cannot tell whether it is a duplicate: %v", err)
}

func (p *Primary) noteProblem(problem *wire.Error) {
	x := &p.indexer
	if x.problem == nil && p.set.ctx.Err() == nil {
		p.logger().Warn("messages with a dedup ID are refused for now", "error", problem.GetReason())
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
		if step.ExpireBefore != 0 {
			p.tell(func() { p.startExpiry(step.ExpireBefore) })
			continue
		}
		if p.set.owner.Deleting(p.partition) {
			// Nobody would free what is added after the leader has cleared the store.
			p.tell(func() { x.unsure = true })
			time.Sleep(indexBackoff.Min)
			continue
		}
		mark, err = p.index(step)
		p.tell(func() {
			if !ask {
				x.refusing = err != nil
			}
			if x.mark = mark; err != nil {
				p.noteProblem(errDedupStore(err))
			}
		})
		if err != nil {
			failures++
			indexBackoff.Wait(p.set.ctx, failures)
		} else if !ask {
			failures = 0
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
		if x.refusing = x.refusing && x.running; !x.refusing && p.state.Near(mark) {
			if x.problem != nil {
				p.logger().Info("messages with a dedup ID are accepted again")
			}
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

// startExpiry sweeps beside the additions, which cannot wait for the seconds
// that it may take. One that is left out, or fails, is made up for by the next.
func (p *Primary) startExpiry(before int64) {
	x := &p.indexer
	if x.expiring {
		return
	}
	x.expiring = true
	p.set.goroutines.Go(func() {
		ctx, cancel := context.WithTimeout(p.set.ctx, expireTimeout)
		defer cancel()
		err := x.store.Expire(ctx, x.partition, before)
		p.tell(func() {
			if x.expiring = false; err != nil && ctx.Err() == nil && x.problem == nil {
				p.logger().Warn("freeing expired dedup IDs failed", "error", err)
			}
		})
	})
}

// index adds, clears or only asks, and returns the store's mark after that.
func (p *Primary) index(step partition.Indexing) (mark window.Mark, err error) {
	x := &p.indexer
	ctx, cancel := context.WithTimeout(p.set.ctx, indexTimeout)
	defer cancel()
	switch {
	case step.Add != nil:
		return x.store.Add(ctx, x.partition, *step.Add)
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
