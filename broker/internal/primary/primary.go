// Package primary drives partitions against a store: it gives the state
// machine its clock, does its reads and writes, and holds answers back until
// they are durable.
package primary

import (
	"context"
	"log/slog"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lanemq/lanemq/broker/internal/catalog"
	"github.com/lanemq/lanemq/broker/internal/partition"
	"github.com/lanemq/lanemq/broker/internal/store"
	"github.com/lanemq/lanemq/internal/wire"
)

// Primary owns one partition for one epoch. It is safe for concurrent use.
//
// It has no goroutine. Each caller runs its own command under the lock, which
// saves a hand-off on the way in and another on the way out, and makes a quiet
// partition cost only its memory and one timer.
//
// Once it has ended it refuses everything, and the Set loads another.
type Primary struct {
	set       *Set
	slot      *slot
	partition catalog.Partition
	store     store.Store
	batches   *batchCache
	// The partition's time is origin plus the monotonic time since started, so
	// a jump of the wall clock expires and freezes nothing.
	origin  int64
	started time.Time

	// costly means that mu may be held for long, so the writer must not wait for it.
	costly atomic.Bool

	// reporting is set while a report waits for mu. reported belongs to [Set.Reports].
	reporting atomic.Bool
	reported  *wire.PartitionStatus

	done chan struct{} // closed when it ends
	err  *wire.Error   // why; set before done is closed

	mu    sync.Mutex
	state *partition.Partition
	// next is the write that is being collected, and inFlight the one before it.
	next, inFlight flush
	queued         bool // with the writer
	reading        bool // an index
	indexer        indexer
	memory         int // as counted in the set's
	timer          *time.Timer
	timerAt        int64
	// settings is nil until the first command.
	settings   *wire.Settings
	generation uint64
	quotas     []quota
	booked     partition.Usage
}

// flush is closed when one write is durable. If that fails, the primary ends.
type flush = chan struct{}

func (p *Primary) now() int64 { return p.origin + int64(time.Since(p.started)) }

func (p *Primary) logger() *slog.Logger {
	return p.set.cfg.Logger.With("topic", wire.ShortTopic(p.partition.Topic), "partition", p.partition.Index)
}

// do runs a command on the state machine, and then does what that asks for.
func (p *Primary) do(command func() *wire.Error) error {
	p.mu.Lock()
	if !p.set.owner.Leased() {
		p.mu.Unlock()
		return p.set.fail(p, errNoLease)
	}
	defer p.mu.Unlock()
	if p.err != nil {
		return p.err
	}
	p.state.Advance(p.now())
	p.configure()
	refusal := command()

	p.book(p.state.Usage())
	p.costly.Store(p.state.HasExpressions())
	if p.state.WantsWrite() && !p.queued {
		p.queued = true
		p.slot.writer.enqueue(share{primary: p})
	}
	if segment, wanted := p.state.WantedIndex(false); wanted && !p.reading {
		p.reading = true
		p.set.goroutines.Go(func() { p.provideIndex(segment) })
	}
	if f := p.state.NextFetch(); f != nil {
		p.set.goroutines.Go(func() { p.fetch(f) })
	}
	if memory := p.state.Memory(); memory != p.memory {
		p.set.memory.Add(int64(memory - p.memory))
		p.memory = memory
	}
	if x := &p.indexer; !x.running && (x.unsure || p.state.WantsIndexing()) {
		x.running = true
		p.set.goroutines.Go(p.keepIndexed)
	}
	for _, producerGroup := range p.state.TakeDueChanges() {
		p.offerChecks(producerGroup)
	}
	if at := p.state.Deadline(); at < p.timerAt {
		p.timerAt = at
		p.timer.Reset(time.Duration(at - p.state.Now()))
	}
	if refusal != nil {
		return refusal
	}
	return nil
}

// tell runs a command that nobody waits for. If the primary has ended, its
// successor starts from the journal and has no use for it.
func (p *Primary) tell(command func()) {
	_ = p.do(func() *wire.Error {
		command()
		return nil
	})
}

func (p *Primary) onTimer() { p.tell(func() { p.timerAt = math.MaxInt64 }) }

// doDurably is do, and then waits until every change so far is on disk. Even
// a command that changed nothing must wait: its answer may rest on another's.
func (p *Primary) doDurably(ctx context.Context, command func() *wire.Error) error {
	var durable flush
	err := p.do(func() *wire.Error {
		if refusal := command(); refusal != nil {
			return refusal
		}
		if durable = p.inFlight; p.state.Sync() {
			if p.next == nil {
				p.next = make(flush)
			}
			durable = p.next
		}
		return nil
	})
	if err != nil || durable == nil {
		return err
	}
	select {
	case <-durable:
		return nil
	case <-p.done:
		return p.err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// end stops the primary, and reports whether this call did.
func (p *Primary) end(reason *wire.Error) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.err != nil {
		return false
	}
	p.err, p.state = reason, nil
	p.timer.Stop()
	p.set.memory.Add(-int64(p.memory))
	p.closeAccounts()
	close(p.done)
	p.set.cache.drop(p.batches)
	return true
}

// hasEnded takes no lock.
func (p *Primary) hasEnded() bool {
	select {
	case <-p.done:
		return true
	default:
		return false
	}
}

// Wait returns the reason once the primary or ctx has ended.
func (p *Primary) Wait(ctx context.Context) error {
	select {
	case <-p.done:
		return p.err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// Produce answers a producer's request once its effects are durable. rate is its user's.
func (p *Primary) Produce(ctx context.Context, from partition.Sender, rate *wire.Rate, request *wire.ProduceRequest) (*wire.ProduceResponse, error) {
	a := arrival{at: time.Now(), messages: len(request.GetMessages()), cause: causeRate}
	for _, message := range request.GetMessages() {
		a.bytes += int64(len(message))
	}
	response, err := p.produce(ctx, from, rate, request, &a)
	p.set.instruments.answered(&a, response, err)
	return response, err
}

func (p *Primary) produce(ctx context.Context, from partition.Sender, rate *wire.Rate, request *wire.ProduceRequest, a *arrival) (*wire.ProduceResponse, error) {
	if err := partition.CheckShape(request); err != nil {
		return nil, wire.Untouched(err)
	}
	var overload *wire.Error
	if unwritten := p.slot.writer.unwritten; a.bytes > 0 {
		cause := causeDisk
		if overload = unwritten.checkDisk(p.store, uint64(p.set.cfg.MinFreeBytes)); overload == nil {
			var release func()
			release, overload = unwritten.reserve(ctx, from.User, a.bytes)
			defer release()
			cause = causeInFlight
		}
		if ctx.Err() != nil {
			return nil, wire.Untouched(context.Cause(ctx))
		}
		if overload != nil {
			a.cause = cause
			unwritten.warn(p.set.cfg.Logger, overload)
		}
	}
	lookup, done := partition.NewLookup(request.GetMessages(), p.partition.Routing), func() {}
	if lookup != nil {
		done = p.lookUp(ctx, lookup)
	}
	var response *wire.ProduceResponse
	// Not cancelled with ctx: the bytes stay in memory until they are written.
	err := p.doDurably(context.WithoutCancel(ctx), func() (refusal *wire.Error) {
		defer done()
		if p.set.owner.Deleting(p.partition) {
			return wire.Unavailablef("topic %s is being deleted", wire.ShortTopic(p.partition.Topic))
		}
		if from.Admit = p.meter(from.User, rate); overload != nil {
			from.Admit = func(partition.Usage) *wire.Error { return overload }
		}
		response, refusal = p.state.Produce(from, request, lookup)
		if overload != nil {
			request.Messages, request.Prepares = nil, nil // not to be kept while the refusal is written
		}
		return refusal
	})
	if err != nil && response == nil {
		return nil, wire.Untouched(err)
	}
	return response, err
}

// DescribePartition describes it as it is on disk.
func (p *Primary) DescribePartition(ctx context.Context, _ *wire.DescribePartitionRequest) (*wire.DescribePartitionResponse, error) {
	response := &wire.DescribePartitionResponse{}
	err := p.doDurably(ctx, func() *wire.Error {
		response.Status = p.state.Status()
		return nil
	})
	return response, err
}
