package primary

import (
	"context"
	"errors"
	"sync"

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
	// maxUnwrittenBytes makes producers wait while so much is on its way.
	maxUnwrittenBytes = 128 << 20
	// maxLoads is how many partitions load at once.
	maxLoads = 8
)

var errFenced = errors.New("another primary has claimed the partition, or a failover may have lost its last eventual writes")

// writer is group commit. One transaction is in flight at a time, and all that
// any partition collects meanwhile goes into the next. There is no timer: a
// lone message is written at once, and batches grow by themselves under load.
type writer struct {
	store            store.Store
	window           window.Store // for the dedup IDs of the store's partitions
	unwritten, loads *semaphore.Weighted
	wake             chan struct{}

	mu     sync.Mutex
	queue  []*Primary         // each at most once
	cancel context.CancelFunc // of the latest transaction
}

// share is one partition's part of a transaction.
type share struct {
	primary *Primary
	batches []*journal.Batch
}

func newWriter(s store.Store, ids window.Store) *writer {
	return &writer{
		store: s, window: ids, unwritten: semaphore.NewWeighted(maxUnwrittenBytes), loads: semaphore.NewWeighted(maxLoads),
		wake: make(chan struct{}, 1), cancel: func() {},
	}
}

// abort stops waiting for the transaction in flight.
func (w *writer) abort() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.cancel()
}

func (w *writer) enqueue(p *Primary) {
	w.mu.Lock()
	w.queue = append(w.queue, p)
	w.mu.Unlock()
	signal(w.wake)
}

func (w *writer) dequeue() *Primary {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.queue) == 0 {
		return nil
	}
	p := w.queue[0]
	w.queue[0], w.queue = nil, w.queue[1:]
	return p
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
		p := w.dequeue()
		if p == nil {
			break
		}
		p.tell(func() {
			write, batches := p.state.Take()
			if p.inFlight, p.next = p.next, nil; p.inFlight == nil {
				p.inFlight = make(flush)
			}
			shares, writes = append(shares, share{p, batches}), append(writes, write)
			size += write.Bytes() + len(write.Deletes)*deleteWeight
		})
	}
	return shares, writes
}

func (w *writer) commit(s *Set, shares []share, writes []store.Write) {
	ctx, cancel := context.WithCancel(s.ctx)
	w.mu.Lock()
	w.cancel = cancel
	w.mu.Unlock()
	fenced, err := w.store.Write(ctx, writes)
	cancel()
	if errors.Is(err, store.ErrCorrupt) && len(shares) > 1 {
		// It is not known whose. They load again, and the guilty one fails alone.
		err = errors.New(err.Error())
	}
	for i, share := range shares {
		switch p := share.primary; {
		case err != nil:
			_ = s.fail(p, err)
		case fenced[i]:
			_ = s.fail(p, errFenced)
		default:
			p.tell(func() {
				s.cache.add(p.batches, share.batches...)
				// Producers first: they have waited longest.
				close(p.inFlight)
				p.inFlight, p.queued = nil, false
				p.state.Durable()
			})
		}
	}
}

// signal wakes whoever waits on c, a channel with room for one.
func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
