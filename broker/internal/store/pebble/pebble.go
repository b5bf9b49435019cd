package pebble

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"sync"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/lanemq/lanemq/broker/internal/store"
)

// A key is one of these letters, then big-endian numbers or a name.
const (
	spaceBatch = 'b' // partition, next offset, sequence
	spaceChunk = 'c' // partition, key
	spaceEpoch = 'e' // partition
	spaceEntry = 'n' // the catalog's key; the value is its version
	spaceLast  = 'r' // nothing; the value is the catalog's latest version
	spaceValue = 'v' // version, the catalog's key; the value is the entry's
)

// dropped is the epoch of a partition that is no more.
const dropped = math.MaxInt64

var be = binary.BigEndian

// Store implements [store.Store].
type Store struct {
	db     *pebble.DB
	lock   *pebble.Lock
	files  vfs.FS
	dir    string
	syncer *syncer

	// mu is held from a change's check until it is committed, which is the fence.
	// Pebble shows a change before it has synced it, so what is read in order
	// to decide something is read under mu too.
	mu     sync.Mutex
	epochs map[uint64]uint64 // a cache
}

var _ store.Store = (*Store)(nil)

// FreeBytes implements [store.Disk].
func (s *Store) FreeBytes() uint64 {
	usage, err := s.files.GetDiskUsage(s.dir)
	if err != nil {
		return math.MaxUint64
	}
	return usage.AvailBytes
}

func partitionKey(space byte, partition uint64) []byte {
	return be.AppendUint64(append(make([]byte, 0, 32), space), partition)
}

func batchKey(partition uint64, p store.Position) []byte {
	return be.AppendUint64(be.AppendUint64(partitionKey(spaceBatch, partition), p.NextOffset), p.Sequence)
}

func chunkKey(partition uint64, key string) []byte {
	return append(partitionKey(spaceChunk, partition), key...)
}

// Epoch implements [store.Store].
func (s *Store) Epoch(_ context.Context, partition uint64) (uint64, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.epoch(partition)
}

func (s *Store) epoch(partition uint64) (uint64, error) {
	if epoch, ok := s.epochs[partition]; ok {
		return epoch, nil
	}
	return s.number(partitionKey(spaceEpoch, partition))
}

// number reads a 64-bit value, or 0 if there is none.
func (s *Store) number(key []byte) (uint64, error) {
	value, closer, err := s.db.Get(key)
	if errors.Is(err, pebble.ErrNotFound) {
		return 0, nil
	} else if err != nil {
		return 0, classify(err)
	}
	if len(value) != 8 {
		return 0, errors.Join(fmt.Errorf("%w: the value of %q is no number", store.ErrCorrupt, key), closer.Close())
	}
	n := be.Uint64(value)
	return n, closer.Close()
}

// Claim implements [store.Store].
func (s *Store) Claim(_ context.Context, partition, from uint64) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if epoch, err := s.epoch(partition); err != nil {
		return err
	} else if epoch != from || epoch == dropped {
		return store.ErrConflict
	}
	delete(s.epochs, partition)
	if err := s.db.Set(partitionKey(spaceEpoch, partition), be.AppendUint64(nil, from+1), pebble.Sync); err != nil {
		return err
	}
	s.epochs[partition] = from + 1
	return nil
}

// Write implements [store.Store].
func (s *Store) Write(_ context.Context, writes []store.Write) (fenced []bool, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	fenced = make([]bool, len(writes))
	how := pebble.Sync
	if store.AllEventual(writes) {
		how = pebble.NoSync
		defer s.syncer.schedule()
	}
	return fenced, s.commit(how, func(b *pebble.Batch) error {
		for i, w := range writes {
			epoch, err := s.epoch(w.Partition)
			if fenced[i] = epoch != w.Epoch || epoch == 0 || epoch == dropped; err == nil && !fenced[i] {
				err = addWrite(b, w)
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
}

func addWrite(b *pebble.Batch, w store.Write) (err error) {
	for _, batch := range w.Batches {
		err = errors.Join(err, b.Set(batchKey(w.Partition, batch.Position), batch.Data, nil))
	}
	for _, chunk := range w.Chunks {
		if chunk.Data == nil {
			err = errors.Join(err, b.Delete(chunkKey(w.Partition, chunk.Key), nil))
		} else {
			err = errors.Join(err, b.Set(chunkKey(w.Partition, chunk.Key), chunk.Data, nil))
		}
	}
	for _, r := range w.Deletes {
		err = errors.Join(err, b.DeleteRange(batchKey(w.Partition, r.From), batchKey(w.Partition, r.To), nil))
	}
	return err
}

// ReadBatches implements [store.Store].
func (s *Store) ReadBatches(ctx context.Context, partition uint64, from store.Position, maxBytes int) ([][]byte, error) {
	var batches [][]byte
	err := scan(ctx, s.db, batchKey(partition, from), partitionKey(spaceBatch, partition), func(_, value []byte) bool {
		batches = append(batches, value)
		maxBytes -= len(value)
		return maxBytes > 0
	})
	return batches, err
}

// ReadChunks implements [store.Store].
func (s *Store) ReadChunks(ctx context.Context, partition uint64, prefix string) ([]store.Chunk, error) {
	var chunks []store.Chunk
	from := chunkKey(partition, prefix)
	err := scan(ctx, s.db, from, from, func(key, value []byte) bool {
		chunks = append(chunks, store.Chunk{Key: string(key[len(from)-len(prefix):]), Data: value})
		return true
	})
	return chunks, err
}

// Drop implements [store.Store].
func (s *Store) Drop(_ context.Context, partition uint64) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.epochs, partition)
	return s.commit(pebble.Sync, func(b *pebble.Batch) error {
		return errors.Join(
			b.Set(partitionKey(spaceEpoch, partition), be.AppendUint64(nil, dropped), nil),
			b.DeleteRange(partitionKey(spaceBatch, partition), partitionKey(spaceBatch, partition+1), nil),
			b.DeleteRange(partitionKey(spaceChunk, partition), partitionKey(spaceChunk, partition+1), nil),
		)
	})
}

// commit writes what fill puts in a batch, unless it fails.
func (s *Store) commit(how *pebble.WriteOptions, fill func(*pebble.Batch) error) error {
	b := s.db.NewBatch()
	err := fill(b)
	if err == nil {
		err = b.Commit(how)
	}
	return errors.Join(err, b.Close())
}

// Now implements [store.Store].
func (s *Store) Now(context.Context) (time.Time, error) { return time.Now(), nil }

// Copies implements [store.Store].
func (s *Store) Copies(context.Context) (int, error) { return 1, nil }

// scan visits the keys from from on that have the prefix, until visit returns
// false. visit may keep the value and not the key.
func scan(ctx context.Context, in pebble.Reader, from, prefix []byte, visit func(key, value []byte) bool) error {
	// The space's letter is never 0xff, so there is a byte to raise.
	end := bytes.Clone(prefix)
	for end[len(end)-1] == 0xff {
		end = end[:len(end)-1]
	}
	end[len(end)-1]++

	it, err := in.NewIterWithContext(ctx, &pebble.IterOptions{LowerBound: from, UpperBound: end})
	if err != nil {
		return classify(err)
	}
	for it.First(); it.Valid(); it.Next() {
		var value []byte
		if value, err = it.ValueAndErr(); err != nil || !visit(it.Key(), bytes.Clone(value)) {
			break
		}
	}
	return classify(cmp.Or(err, it.Close()))
}

func classify(err error) error {
	if err != nil && pebble.IsCorruptionError(err) {
		return fmt.Errorf("%w: %w", store.ErrCorrupt, err)
	}
	return err
}

// Close implements [store.Store].
func (s *Store) Close() error {
	s.syncer.stop()
	// Flushed data has checksums that are always believed. In the log, damage
	// to the last write looks like a write that never finished.
	return errors.Join(s.db.Flush(), s.db.Close(), s.lock.Close())
}
