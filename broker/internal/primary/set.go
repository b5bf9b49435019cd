package primary

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"github.com/lanemq/lanemq/broker/internal/catalog"
	"github.com/lanemq/lanemq/broker/internal/journal"
	"github.com/lanemq/lanemq/broker/internal/partition"
	"github.com/lanemq/lanemq/broker/internal/store"
	"github.com/lanemq/lanemq/internal/backoff"
	"github.com/lanemq/lanemq/internal/wire"
)

const (
	// maxUnwrittenBytes makes producers wait while so much is on its way to the store.
	maxUnwrittenBytes = 128 << 20
	// storeTimeout bounds one read or write of a running partition.
	storeTimeout = 30 * time.Second
	// maxLoads is how many partitions load at once.
	maxLoads = 8
	// Bounds on the wait between two tries to load a partition.
	minReload = 10 * time.Millisecond
	maxReload = 2 * time.Second
)

// Config is a Set's settings. Every field is required.
type Config struct {
	Partition partition.Config
	// CacheBytes bounds the batches that are kept in memory for consumers.
	CacheBytes int
	Logger     *slog.Logger
}

// Set is the primaries of the partitions that a node owns in one store. It
// replaces one that has failed, unless its data is corrupt.
type Set struct {
	store     store.Store
	cfg       Config
	writer    *writer
	cache     *cache
	checks    *checks
	unwritten *semaphore.Weighted
	loads     *semaphore.Weighted

	ctx        context.Context // ends with Close
	cancel     context.CancelFunc
	goroutines sync.WaitGroup

	mu     sync.Mutex
	closed bool
	slots  map[uint64]*slot
}

// slot is one attempt to have a partition's primary.
type slot struct {
	loaded  chan struct{} // closed once one of the others is set
	primary *Primary
	err     *wire.Error
}

// NewSet returns a Set that owns nothing yet.
func NewSet(s store.Store, cfg Config) *Set {
	set := &Set{
		store: s, cfg: cfg, writer: newWriter(), cache: &cache{limit: cfg.CacheBytes}, checks: newChecks(),
		unwritten: semaphore.NewWeighted(maxUnwrittenBytes), loads: semaphore.NewWeighted(maxLoads),
		slots: map[uint64]*slot{},
	}
	set.ctx, set.cancel = context.WithCancel(context.Background())
	set.goroutines.Go(func() { set.writer.run(set) })
	return set
}

// Own takes the partitions over, and waits until each has loaded or failed to.
func (s *Set) Own(ctx context.Context, partitions []catalog.Partition) error {
	var loads errgroup.Group
	loads.SetLimit(maxLoads)
	for _, target := range partitions {
		loads.Go(func() error {
			// One that fails has been logged, and must not keep the others down.
			_, _ = s.Primary(ctx, target)
			return ctx.Err()
		})
	}
	return loads.Wait()
}

// Primary returns a partition's primary, and takes the partition over if need be.
func (s *Set) Primary(ctx context.Context, target catalog.Partition) (*Primary, error) {
	s.mu.Lock()
	current := s.slots[target.ID]
	if current == nil {
		current = s.startLoad(target, 0)
	}
	s.mu.Unlock()
	select {
	case <-current.loaded:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if current.err != nil {
		return nil, current.err
	}
	return current.primary, nil
}

// startLoad fills a new slot in the background. s.mu is held.
func (s *Set) startLoad(target catalog.Partition, failures int) *slot {
	next := &slot{loaded: make(chan struct{})}
	if s.closed {
		next.err = errClosing()
		close(next.loaded)
		return next
	}
	s.slots[target.ID] = next
	s.goroutines.Go(func() {
		err := s.loads.Acquire(s.ctx, 1)
		if err == nil {
			next.primary, err = s.load(s.ctx, target)
			s.loads.Release(1)
		}
		if err != nil {
			next.err = s.explain(target, err)
		}
		close(next.loaded)
		// Callers get the error until then, rather than wait without end.
		if next.err.GetCode() == wire.Code_CODE_UNAVAILABLE && (backoff.Policy{Min: minReload, Max: maxReload}).Wait(s.ctx, failures+1) {
			s.mu.Lock()
			defer s.mu.Unlock()
			s.startLoad(target, failures+1)
		}
	})
	return next
}

// fail ends a primary after a read or write has failed, and returns the error
// for its clients. Nothing is guessed: a new primary finds out what was stored.
func (s *Set) fail(p *Primary, cause error) *wire.Error {
	reason := s.explain(p.partition, cause)
	if p.end(reason) {
		s.mu.Lock()
		defer s.mu.Unlock()
		if reason.GetCode() == wire.Code_CODE_UNAVAILABLE {
			s.startLoad(p.partition, 0)
		} else {
			stopped := &slot{loaded: make(chan struct{}), err: reason}
			close(stopped.loaded)
			s.slots[p.partition.ID] = stopped
		}
	}
	return reason
}

// explain logs a partition's failure and puts it in a client's terms.
func (s *Set) explain(target catalog.Partition, cause error) *wire.Error {
	log := s.cfg.Logger.With("topic", wire.ShortTopic(target.Topic), "partition", target.Index, "error", cause)
	switch {
	case s.ctx.Err() != nil:
		return errClosing()
	case errors.Is(cause, journal.ErrCorrupt), errors.Is(cause, journal.ErrNewerFormat), errors.Is(cause, store.ErrCorrupt):
		log.Error("partition stopped; nothing was deleted")
		return wire.Errorf(wire.Code_CODE_CORRUPT, "%s has stopped: %v", target, cause)
	default:
		log.Warn("partition failed; loading it again")
		return wire.Errorf(wire.Code_CODE_UNAVAILABLE, "%s: %v", target, cause)
	}
}

func errClosing() *wire.Error {
	return wire.Errorf(wire.Code_CODE_UNAVAILABLE, "the broker is stopping")
}

// Close checkpoints every partition, so that the next start has nothing to
// replay, and stops. Its callers must have stopped first.
func (s *Set) Close() error {
	s.mu.Lock()
	s.closed = true
	slots := slices.Collect(maps.Values(s.slots))
	s.mu.Unlock()

	// All are asked before any is waited for, so that they share a few writes.
	var running []*Primary
	for _, slot := range slots {
		select {
		case <-slot.loaded:
			if p := slot.primary; p != nil {
				running = append(running, p)
				p.tell(func() { p.state.Checkpoint() })
			}
		default:
		}
	}
	ctx, cancel := context.WithTimeout(s.ctx, storeTimeout)
	defer cancel()
	var err error
	for _, p := range running {
		err = cmp.Or(err, p.doDurably(ctx, func() *wire.Error { return nil }))
	}

	s.cancel()
	for _, slot := range slots {
		if <-slot.loaded; slot.primary != nil {
			slot.primary.end(errClosing())
		}
	}
	s.goroutines.Wait()
	return err
}
