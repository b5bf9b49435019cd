package primary

import (
	"context"
	"math"
	"time"

	"github.com/lanemq/lanemq/broker/internal/journal"
	"github.com/lanemq/lanemq/broker/internal/partition"
	"github.com/lanemq/lanemq/broker/internal/store"
	"github.com/lanemq/lanemq/broker/internal/window"
)

// replayBytes is how much of the journal one read fetches during a load.
const replayBytes = 4 << 20

// load claims a partition and reads it. The claim comes first: it fences any
// write of an earlier epoch that is still on its way, so what is then read is
// all there will ever be. That is how an unknown outcome becomes known.
func (s *Set) load(ctx context.Context, into *slot) (*Primary, error) {
	target, w := into.target, into.writer
	if err := w.loads.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer w.loads.Release(1)
	epoch, err := s.claim(ctx, w.store, target.ID)
	if err != nil {
		return nil, err
	}
	chunks, err := w.store.ReadChunks(ctx, target.ID, partition.StatePrefix)
	if err != nil {
		return nil, err
	}
	p := &Primary{
		set: s, slot: into, partition: target, store: w.store, batches: &batchCache{},
		done: make(chan struct{}), timerAt: math.MaxInt64,
		indexer: indexer{store: w.window, partition: window.Partition{Broker: s.owner.ID(), ID: target.ID}, lookups: map[uint64]int{}},
	}
	cfg := s.cfg.Partition
	cfg.Index, cfg.Routing = target.Index, target.Routing
	cfg.Settings, cfg.Quotas = partitionSettings(s.owner.Settings(target)), p.currentQuotas
	cfg.NodeIsFull = func() bool { return s.memory.Load() >= s.cfg.LaneBytes }
	if cfg.History, err = w.store.History(ctx); err != nil {
		return nil, err
	}
	cfg.NodeIsPressed = func() bool { return w.unwritten.pressed() || s.nearlyFull() }
	state, err := partition.Restore(target.ID, epoch, cfg, chunks)
	if err != nil {
		return nil, err
	}
	p.state = state
	if err := p.replay(ctx); err != nil {
		return nil, err
	}

	now, err := w.store.Now(ctx)
	if err != nil {
		return nil, err
	}
	p.started = time.Now()
	state.Start(now.UnixNano())
	p.origin = state.Now()
	p.indexer.unsure = state.WantsIndexing()
	// The lanes must be whole before a consumer can reclaim its runs.
	for segment, wanted := state.WantedIndex(true); wanted; segment, wanted = state.WantedIndex(true) {
		index, err := p.readIndex(ctx, segment)
		if err != nil {
			return nil, err
		}
		if err := state.ProvideIndex(segment, index); err != nil {
			return nil, err
		}
	}
	p.reported = state.Status()
	state.CatchUp(p.now())
	p.timer = time.AfterFunc(math.MaxInt64, p.onTimer)
	return p, nil
}

func (s *Set) nearlyFull() bool { return s.memory.Load() >= s.cfg.LaneBytes-s.cfg.LaneBytes/8 }

// claim returns the partition's new epoch.
func (s *Set) claim(ctx context.Context, in store.Store, id uint64) (uint64, error) {
	if !s.owner.Leased() {
		return 0, errNoLease
	}
	epoch, err := in.Epoch(ctx, id)
	if err != nil {
		return 0, err
	}
	// An epoch read under the lease is from before any successor's claim, so
	// however late this claim arrives, it cannot depose one.
	if !s.owner.Leased() {
		return 0, errNoLease
	}
	return epoch + 1, in.Claim(ctx, id, epoch)
}

func (p *Primary) replay(ctx context.Context) error {
	for {
		stored, err := p.store.ReadBatches(ctx, p.partition.ID, p.state.ReplayFrom(), replayBytes)
		if err != nil || len(stored) == 0 {
			return err
		}
		for _, data := range stored {
			batch, err := journal.DecodeBatch(data)
			if err != nil {
				return err
			}
			if err := p.state.Replay(batch); err != nil {
				return err
			}
		}
	}
}

// readIndex returns nil if the store has none.
func (p *Primary) readIndex(ctx context.Context, segment uint64) (*journal.Index, error) {
	chunks, err := p.store.ReadChunks(ctx, p.partition.ID, partition.IndexKey(segment))
	if err != nil || len(chunks) == 0 {
		return nil, err
	}
	return journal.DecodeIndex(segment, chunks[0].Data)
}

// provideIndex reads an index while the partition goes on serving.
func (p *Primary) provideIndex(segment uint64) {
	index, err := p.readIndex(p.set.ctx, segment)
	if err == nil {
		p.tell(func() {
			err = p.state.ProvideIndex(segment, index)
			p.reading = err != nil
		})
	}
	if err != nil {
		_ = p.set.fail(p, err)
	}
}
