package primary

import (
	"context"
	"math"
	"time"

	"github.com/lanemq/lanemq/broker/internal/catalog"
	"github.com/lanemq/lanemq/broker/internal/journal"
	"github.com/lanemq/lanemq/broker/internal/partition"
)

// replayBytes is how much of the journal one read fetches during a load.
const replayBytes = 4 << 20

// load claims a partition and reads it. The claim comes first: it fences any
// write of an earlier epoch that is still on its way, so what is then read is
// all there will ever be. That is how an unknown outcome becomes known.
func (s *Set) load(ctx context.Context, target catalog.Partition) (*Primary, error) {
	epoch, err := s.store.Epoch(ctx, target.ID)
	if err != nil {
		return nil, err
	}
	if err := s.store.Claim(ctx, target.ID, epoch); err != nil {
		return nil, err
	}
	chunks, err := s.store.ReadChunks(ctx, target.ID, partition.StatePrefix)
	if err != nil {
		return nil, err
	}
	state, err := partition.Restore(target.ID, epoch+1, s.cfg.Partition, chunks)
	if err != nil {
		return nil, err
	}
	p := &Primary{
		set: s, partition: target, state: state, batches: &batchCache{},
		done: make(chan struct{}), timerAt: math.MaxInt64,
	}
	if err := p.replay(ctx); err != nil {
		return nil, err
	}

	state.Start(time.Now().UnixNano())
	// The lanes must be whole before a consumer can reclaim its runs.
	for segment, wanted := state.WantedIndex(); wanted; segment, wanted = state.WantedIndex() {
		index, err := p.readIndex(ctx, segment)
		if err != nil {
			return nil, err
		}
		if err := state.ProvideIndex(segment, index); err != nil {
			return nil, err
		}
	}
	// The clock starts only now, so that loading uses up nobody's lease.
	p.origin, p.started = state.Now(), time.Now()
	p.timer = time.AfterFunc(math.MaxInt64, p.onTimer)
	p.onTimer()
	return p, nil
}

func (p *Primary) replay(ctx context.Context) error {
	for {
		stored, err := p.set.store.ReadBatches(ctx, p.partition.ID, p.state.ReplayFrom(), replayBytes)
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
	chunks, err := p.set.store.ReadChunks(ctx, p.partition.ID, partition.IndexKey(segment))
	if err != nil || len(chunks) == 0 {
		return nil, err
	}
	return journal.DecodeIndex(segment, chunks[0].Data)
}

// provideIndex reads an index while the partition goes on serving.
func (p *Primary) provideIndex(segment uint64) {
	ctx, cancel := context.WithTimeout(p.set.ctx, storeTimeout)
	defer cancel()
	index, err := p.readIndex(ctx, segment)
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
