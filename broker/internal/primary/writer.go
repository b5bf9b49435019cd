package primary

import (
	"context"
	"errors"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/lanemq/lanemq/broker/internal/journal"
	"github.com/lanemq/lanemq/broker/internal/store"
	"github.com/lanemq/lanemq/broker/internal/window"
)

// Limits for each store, so that one which hangs holds up no other.
const (
	// writeBytes ends a transaction. The partition that passes it still goes in.
	writeBytes = 8 << 20
	// deleteWeight is what a range to delete counts for, as it may cover many megabytes.
	deleteWeight = 1 << 20
	// maxLoads is how many partitions load at once.
	maxLoads = 8
)

var errFenced = errors.New("another primary has claimed the partition, or a failover may have lost its last eventual writes")

// writer is group commit. One transaction is in flight at a time, and all that
// any partition collects meanwhile goes into the next. There is no timer: a
// lone message is written at once, and batches grow by themselves under load.
type writer struct {
	store     store.Store
	window    window.Store // for the dedup IDs of the store's partitions
	unwritten *budget
	loads     *semaphore.Weighted
	wake      chan struct{}

	mu     sync.Mutex
	queue  []share            // each primary at most once
	cancel context.CancelFunc // of the latest transaction
	since  time.Time          // when the one in flight began, or zero
}

// share is one partition's part of a transaction.
type share struct {
	primary *Primary
	// write is nil until it has been taken.
	write   *store.Write
	batches []*journal.Batch
}

func newWriter(s store.Store, ids window.Store, unwrittenBytes int64) *writer {
	return &writer{
		store: s, window: ids, unwritten: newBudget(unwrittenBytes), loads: semaphore.NewWeighted(maxLoads),
		wake: make(chan struct{}, 1), cancel: func() {},
	}
}

// abort stops waiting for the transaction in flight.
func (w *writer) abort() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.cancel()
}

func (w *writer) enqueue(next share) {
	w.mu.Lock()
	w.queue = append(w.queue, next)
	w.mu.Unlock()
	signal(w.wake)
}

func (w *writer) dequeue() (next share, ok bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.queue) == 0 {
		return next, false
	}
	next = w.queue[0]
	w.queue[0], w.queue = share{}, w.queue[1:]
	return next, true
}

func (w *writer) run(s *Set) {
	for s.ctx.Err() == nil {
		if shares, writes := w.collect(); len(writes) > 0 {
			w.commit(s, shares, writes)
			continue
		}
		select {
		case <-w.wake:
		case <-s.ctx.Done():
		}
	}
}

// collect leaves each primary marked as queued until its write is durable, so
// that none can be in one transaction twice.
func (w *writer) collect() (shares []share, writes []store.Write) {
	for size := 0; size < writeBytes; {
		next, ok := w.dequeue()
		if !ok {
			break
		}
		if p := next.primary; next.write == nil && p.costly.Load() {
			p.set.goroutines.Go(func() { p.tell(func() { w.enqueue(p.take()) }) })
		} else if next.write == nil {
			p.tell(func() { next = p.take() })
		}
		if write := next.write; write != nil {
			shares, writes = append(shares, next), append(writes, *write)
			size += write.Bytes() + len(write.Deletes)*deleteWeight
		}
	}
	return shares, writes
}

// take is called under p.mu.
func (p *Primary) take() share {
	write, batches := p.state.Take()
	if p.inFlight, p.next = p.next, nil; p.inFlight == nil {
		p.inFlight = make(flush)
	}
	return share{p, &write, batches}
}

func (w *writer) commit(s *Set, shares []share, writes []store.Write) {
	ctx, cancel := context.WithCancel(s.ctx)
	start := time.Now()
	w.mu.Lock()
	w.cancel, w.since = cancel, start
	w.mu.Unlock()
	fenced, err := w.store.Write(ctx, writes)
	cancel()
	w.mu.Lock()
	w.since = time.Time{}
	w.mu.Unlock()
	s.instruments.wrote(start, err)
	if errors.Is(err, store.ErrCorrupt) && len(shares) > 1 {
		// It is not known whose. They load again, and the guilty one fails alone.
		err = errors.New(err.Error())
	}
	for i, share := range shares {
		outcome := err
		if err == nil && fenced[i] {
			outcome = errFenced
		}
		if share.primary.costly.Load() {
			s.goroutines.Go(func() { share.finish(outcome) })
		} else {
			share.finish(outcome)
		}
	}
}

func (s share) finish(err error) {
	p := s.primary
	if err != nil {
		_ = p.set.fail(p, err)
		return
	}
	p.tell(func() {
		p.set.cache.add(p.batches, s.batches...)
		// Producers first: they have waited longest.
		close(p.inFlight)
		p.inFlight, p.queued = nil, false
		p.state.Durable()
	})
}

// signal wakes whoever waits on c, a channel with room for one.
func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
