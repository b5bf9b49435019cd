package primary

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/google/uuid"

	"github.com/lanemq/lanemq/broker/internal/catalog"
	"github.com/lanemq/lanemq/broker/internal/journal"
	"github.com/lanemq/lanemq/broker/internal/partition"
	"github.com/lanemq/lanemq/broker/internal/store"
	"github.com/lanemq/lanemq/broker/internal/window"
	"github.com/lanemq/lanemq/internal/backoff"
	"github.com/lanemq/lanemq/internal/wire"
)

// Bounds on the wait between two tries to load a partition.
const (
	minReload = 10 * time.Millisecond
	maxReload = 500 * time.Millisecond
	// healthyTime is how long a primary must last for its failure to count as a first.
	healthyTime = 5 * time.Second
)

var errNoLease = errors.New("the node's lease has run out")

// Config is a Set's settings. Every field is required.
type Config struct {
	Partition partition.Config
	// CacheBytes bounds the batches that are kept in memory for consumers.
	CacheBytes int
	// LaneBytes refuses messages while the partitions take so much memory.
	LaneBytes int64
	// InFlightBytes bounds what is on its way to each store.
	InFlightBytes int64
	// MinFreeBytes refuses messages while a local disk has less.
	MinFreeBytes int64
	Logger       *slog.Logger
}

// Owner is the node as its primaries need it. Its methods are called under a
// primary's lock, and must be quick.
type Owner interface {
	// Leased reports whether the node may act as a primary at this instant. The
	// epoch alone keeps the data safe, but a deposed primary that went on
	// renewing consumers' leases would let two of them hold one lane.
	Leased() bool
	// Deleting reports whether a partition's topic is being deleted, or has been.
	Deleting(catalog.Partition) bool
	// Settings returns those that hold for a partition now, with its routes among
	// the groups. They change only together with Generation.
	Settings(catalog.Partition) *wire.Settings
	Generation() uint64
	// UsageElsewhere is what other nodes have of a domain or topic that has a quota.
	UsageElsewhere(name string) catalog.Usage
	// ID is the cluster's.
	ID() uuid.UUID
}

// Set is the primaries of the partitions that a node owns. It replaces one
// that has failed, unless its data is corrupt.
type Set struct {
	cfg    Config
	owner  Owner
	cache  *cache
	checks *checks
	ledger ledger
	meters meters
	traces chan struct{} // a place for each that is running
	memory atomic.Int64  // of all its partitions

	instruments *instruments

	ctx        context.Context // ends with Close
	cancel     context.CancelFunc
	goroutines sync.WaitGroup

	mu      sync.Mutex
	writers map[store.Store]*writer
	slots   map[uint64]*slot
}

// slot is one attempt to have a partition's primary.
type slot struct {
	target catalog.Partition
	writer *writer
	cancel context.CancelFunc // ends the load
	// failures counts the loads and the short-lived primaries just before it.
	failures int

	loaded  chan struct{} // closed once one of the others is set
	primary *Primary
	err     *wire.Error
}

// running returns the slot's primary, if it has loaded one.
func (s *slot) running() *Primary {
	select {
	case <-s.loaded:
		return s.primary
	default:
		return nil
	}
}

// NewSet returns a Set that owns nothing yet.
func NewSet(cfg Config, owner Owner) *Set {
	s := &Set{
		cfg: cfg, owner: owner, cache: &cache{limit: cfg.CacheBytes}, checks: newChecks(), traces: make(chan struct{}, maxTraces),
		meters:  meters{byName: map[string]*meter{}},
		writers: map[store.Store]*writer{}, slots: map[uint64]*slot{}, instruments: newInstruments(),
	}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	return s
}

// Own begins to load a partition, unless it is owned already.
func (s *Set) Own(target catalog.Partition, in store.Store, ids window.Store) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.slots[target.ID] != nil {
		return
	}
	w := s.writers[in]
	if w == nil {
		w = newWriter(in, ids, s.cfg.InFlightBytes)
		s.writers[in] = w
		s.goroutines.Go(func() { w.run(s) })
	}
	s.startLoad(target, w, 0)
}

// Primary waits for an owned partition's primary to load, or fail to.
func (s *Set) Primary(ctx context.Context, target catalog.Partition) (*Primary, error) {
	s.mu.Lock()
	current := s.slots[target.ID]
	s.mu.Unlock()
	if current == nil {
		return nil, wire.Unavailablef("%s has no primary at the moment", target)
	}
	select {
	case <-current.loaded:
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	if current.err != nil {
		return nil, current.err
	}
	return current.primary, nil
}

// startLoad fills a new slot in the background. s.mu is held.
func (s *Set) startLoad(target catalog.Partition, w *writer, failures int) {
	ctx, cancel := context.WithCancel(s.ctx)
	next := &slot{target: target, writer: w, cancel: cancel, failures: failures, loaded: make(chan struct{})}
	s.slots[target.ID] = next
	s.goroutines.Go(func() {
		defer cancel()
		if failures > 0 {
			backoff.Policy{Min: minReload, Max: maxReload}.Wait(ctx, failures)
		}
		p, err := s.load(ctx, next)
		s.mu.Lock()
		switch {
		case ctx.Err() != nil:
			next.err = errMoved(target)
		case err != nil:
			if next.err = explain(target, err); failures == 0 || next.err.GetCode() == wire.Code_CODE_CORRUPT {
				s.log(target, next.err, err)
			}
		default:
			next.primary = p
		}
		close(next.loaded)
		s.mu.Unlock()

		switch {
		case next.primary != nil:
			p.onTimer()
		case p != nil:
			p.end(next.err)
		case next.err.GetCode() == wire.Code_CODE_UNAVAILABLE:
			s.replace(next, func() { s.startLoad(target, w, failures+1) })
		}
	})
}

// replace runs with under s.mu, unless the partition has been given up since old was made.
func (s *Set) replace(old *slot, with func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.slots[old.target.ID] == old {
		with()
	}
}

// fail ends a primary that can no longer be sure of its state, and returns the
// error for its clients. Nothing is guessed: a new one finds out what was stored.
func (s *Set) fail(p *Primary, cause error) *wire.Error {
	reason := explain(p.partition, cause)
	if !p.end(reason) {
		return p.err
	}
	s.replace(p.slot, func() {
		s.log(p.partition, reason, cause)
		if reason.GetCode() == wire.Code_CODE_UNAVAILABLE {
			failures := p.slot.failures
			if time.Since(p.started) > healthyTime {
				failures = 0
			}
			s.startLoad(p.partition, p.slot.writer, failures+1)
			return
		}
		stopped := &slot{target: p.partition, cancel: func() {}, loaded: make(chan struct{}), err: reason}
		close(stopped.loaded)
		s.slots[p.partition.ID] = stopped
	})
	return reason
}

// explain puts a partition's failure in a client's terms.
func explain(target catalog.Partition, cause error) *wire.Error {
	if isCorrupt(cause) {
		return wire.Errorf(wire.Code_CODE_CORRUPT, "%s has stopped: %v", target, cause)
	}
	return wire.Unavailablef("%s: %v", target, cause)
}

func (s *Set) log(target catalog.Partition, reason *wire.Error, cause error) {
	log := s.cfg.Logger.With("topic", wire.ShortTopic(target.Topic), "partition", target.Index, "error", cause)
	switch {
	case reason.GetCode() == wire.Code_CODE_CORRUPT:
		log.Error("partition stopped; nothing was deleted")
	case !errors.Is(cause, errNoLease): // that is said once, for the node
		log.Warn("partition failed; loading it again")
	}
}

func errMoved(target catalog.Partition) *wire.Error {
	return wire.Unavailablef("%s has left this node", target)
}

// take removes the partitions' slots, and returns the primaries that they had loaded.
func (s *Set) take(ids []uint64) (running []*Primary) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, id := range ids {
		if old := s.slots[id]; old != nil {
			delete(s.slots, id)
			old.cancel()
			if p := old.running(); p != nil {
				running = append(running, p)
			}
		}
	}
	return running
}

// Owned lists the partitions' IDs.
func (s *Set) Owned() []uint64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Keys(s.slots))
}

// Reconfigure has every primary notice new settings now, not at its next command.
func (s *Set) Reconfigure() {
	s.mu.Lock()
	slots := slices.Collect(maps.Values(s.slots))
	s.mu.Unlock()
	s.goroutines.Go(func() {
		for _, slot := range slots {
			if p := slot.running(); p != nil {
				p.tell(func() {})
			}
		}
	})
}

// Drop gives partitions up at once. Their clients get reason, or if that is
// nil are told to look elsewhere.
func (s *Set) Drop(reason *wire.Error, ids ...uint64) {
	for _, p := range s.take(ids) {
		p.end(cmp.Or(reason, errMoved(p.partition)))
	}
}

// Release gives partitions up after a checkpoint, so that their next primaries
// have nothing to replay. After an error they are given up all the same.
func (s *Set) Release(ctx context.Context, ids ...uint64) error {
	running := s.take(ids)
	// All are asked before any is waited for, so that they share a few writes.
	for _, p := range running {
		p.tell(func() { p.state.Checkpoint() })
	}
	var err error
	for _, p := range running {
		err = cmp.Or(err, p.doDurably(ctx, func() *wire.Error { return nil }))
		p.end(errMoved(p.partition))
	}
	return err
}

// Interrupt ends every primary, and every write in flight, because the lease
// has run out. They are loaded again once it has been renewed.
func (s *Set) Interrupt() {
	s.mu.Lock()
	slots, writers := slices.Collect(maps.Values(s.slots)), slices.Collect(maps.Values(s.writers))
	s.mu.Unlock()
	for _, slot := range slots {
		if p := slot.running(); p != nil {
			_ = s.fail(p, errNoLease)
		}
	}
	for _, w := range writers {
		w.abort()
	}
}

// Close drops what is still owned, and waits for every goroutine. Own must not
// be called again.
func (s *Set) Close() {
	s.Drop(nil, s.Owned()...)
	s.cancel()
	s.goroutines.Wait()
}

// isCorrupt reports whether stored data is damaged, or in a format that this version cannot read.
func isCorrupt(err error) bool {
	return errors.Is(err, journal.ErrCorrupt) || errors.Is(err, journal.ErrNewerFormat) || errors.Is(err, store.ErrCorrupt)
}
