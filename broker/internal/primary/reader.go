package primary

import (
	"context"
	"errors"

	"github.com/lanemq/lanemq/broker/internal/journal"
	"github.com/lanemq/lanemq/broker/internal/partition"
	"github.com/lanemq/lanemq/broker/internal/store"
	"github.com/lanemq/lanemq/internal/wire"
)

const (
	// readAheadBytes is how much a cache miss reads, since a backlog is mostly
	// consumed in the order that it was written.
	readAheadBytes = 64 << 10
	// fetchBytes ends a fetch. The message that passes it still goes in.
	fetchBytes = 1 << 20
)

var errGone = wire.Unavailablef("the message is no longer stored")

// reader finds messages by offset.
type reader struct {
	primary *Primary
	last    *journal.Batch
	misses  int // of the cache
}

// read returns the messages at the first so many offsets: all, or as many as
// reach maxBytes, or those before an error.
func (r *reader) read(ctx context.Context, offsets []uint64, maxBytes int) (messages [][]byte, bytes int, err error) {
	messages = make([][]byte, 0, len(offsets))
	for _, offset := range offsets {
		if bytes >= maxBytes {
			break
		}
		if !has(r.last, offset) {
			r.last = r.primary.set.cache.find(r.primary.batches, offset)
		}
		if r.last == nil {
			r.misses++
			r.primary.slot.writer.unwritten.giveWay(ctx)
			if r.last, err = r.primary.readBatchOf(ctx, offset); err != nil {
				break
			}
		}
		message := r.last.Message(offset)
		messages, bytes = append(messages, message), bytes+len(message)
	}
	return messages, bytes, err
}

// fetch reads for the state machine while the partition goes on serving.
func (p *Primary) fetch(f *partition.Fetch) {
	messages, _, err := (&reader{primary: p}).read(p.set.ctx, f.Offsets, fetchBytes)
	// Any other error has ended the primary.
	if err == nil || errors.Is(err, errGone) {
		p.tell(func() { p.state.Fetched(f, messages) })
	}
}

func has(batch *journal.Batch, offset uint64) bool {
	return batch != nil && batch.FirstOffset <= offset && offset < batch.NextOffset()
}

func (p *Primary) readBatchOf(ctx context.Context, offset uint64) (*journal.Batch, error) {
	batches, err := p.readBatches(ctx, offset)
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	if err != nil {
		return nil, p.set.fail(p, err)
	}
	if len(batches) > 0 && has(batches[0], offset) {
		p.set.cache.add(p.batches, batches...)
		return batches[0], nil
	}
	// The consumer may have lost its run, and retention have taken it since.
	retained := false
	p.tell(func() { retained = p.state.Retains(offset) })
	if retained {
		return nil, p.set.fail(p, journal.Corruptf("the batch with message %d is missing", offset))
	}
	return nil, errGone
}

func (p *Primary) readBatches(ctx context.Context, offset uint64) ([]*journal.Batch, error) {
	stored, err := p.store.ReadBatches(ctx, p.partition.ID, store.Position{NextOffset: offset + 1}, readAheadBytes)
	if err != nil {
		return nil, err
	}
	batches := make([]*journal.Batch, len(stored))
	for i, data := range stored {
		if batches[i], err = journal.DecodeBatch(data); err != nil {
			return nil, err
		}
		if batches[i].Partition != p.partition.ID {
			return nil, journal.Corruptf("batch %d belongs to another partition", batches[i].Sequence)
		}
	}
	return batches, nil
}
