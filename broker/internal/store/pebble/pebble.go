package pebble

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"sync"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/lanemq/lanemq/broker/internal/pebbledb"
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

// maxWriteBytes leaves room for keys below the 4 GiB at which a Pebble batch panics.
const maxWriteBytes = 3 << 30

var be = binary.BigEndian

// Store implements [store.Store].
type Store struct {
	lock   *pebble.Lock
	files  vfs.FS
	dir    string
	log    *slog.Logger
	syncer *syncer

	// mu is held from a change's check until it is committed, which is the fence.
	// Pebble shows a change before it has synced it, so what is read in order
	// to decide something is read under mu too.
	mu sync.Mutex

	// life, which is taken after mu, is held to read while db is in use, and to
	// write while it is replaced.
	life    sync.RWMutex
	db      *pebbledb.DB // nil while it cannot be opened again
	failure error        // the latest reason to open it again
	refused time.Time    // when that last failed
	// lost has the partitions that were in eventual when the disk failed.
	lost sync.Map

	// These need life, and mu too unless life is held to write.
	epochs    map[uint64]uint64 // a cache
	eventual  map[uint64]bool   // partitions with an eventual write since their last claim
	snapshots map[*snapshot]bool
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
func (s *Store) Epoch(_ context.Context, partition uint64) (epoch uint64, err error) {
	err = s.decide(func() (err error) {
		epoch, err = s.epoch(partition)
		return err
	})
	return epoch, err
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
	return s.decide(func() error {
		if epoch, err := s.epoch(partition); err != nil {
			return err
		} else if epoch != from || epoch == dropped {
			return store.ErrConflict
		}
		return s.setEpoch(partition, from+1, func(*pebble.Batch) error { return nil })
	})
}

// setEpoch commits a partition's new epoch, together with what fill adds.
func (s *Store) setEpoch(partition, epoch uint64, fill func(*pebble.Batch) error) error {
	delete(s.epochs, partition)
	err := s.commit(pebble.Sync, func(b *pebble.Batch) error {
		return errors.Join(b.Set(partitionKey(spaceEpoch, partition), be.AppendUint64(nil, epoch), nil), fill(b))
	})
	if err = cmp.Or(s.db.Failure(), err); err != nil {
		return err
	}
	if epoch != dropped {
		s.epochs[partition] = epoch
	}
	delete(s.eventual, partition)
	s.lost.Delete(partition)
	return nil
}

// Write implements [store.Store].
func (s *Store) Write(_ context.Context, writes []store.Write) (fenced []bool, err error) {
	var size int64
	for _, w := range writes {
		size += int64(w.Bytes())
	}
	if size > maxWriteBytes {
		return nil, fmt.Errorf("a write of %d bytes is past the store's limit of %d", size, int64(maxWriteBytes))
	}
	fenced = make([]bool, len(writes))
	how := pebble.Sync
	if store.AllEventual(writes) {
		how = pebble.NoSync
		defer s.syncer.schedule()
	}
	fill := func(b *pebble.Batch) error {
		for i, w := range writes {
			epoch, err := s.epoch(w.Partition)
			if err != nil {
				return err
			}
			if fenced[i] = epoch != w.Epoch || epoch == 0 || epoch == dropped || s.checkWhole(w.Partition) != nil; fenced[i] {
				continue
			}
			if !how.Sync {
				s.eventual[w.Partition] = true
			}
			if err := addWrite(b, w); err != nil {
				return err
			}
		}
		return nil
	}
	return fenced, s.decide(func() error { return s.commit(how, fill) })
}

// sync makes eventual writes durable.
func (s *Store) sync() {
	// An empty batch would not be committed at all.
	if err := s.use(func() error { return s.db.LogData(nil, pebble.Sync) }); err != nil {
		s.log.Error("syncing the store failed", "error", err)
	}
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
	err := s.read(ctx, partition, batchKey(partition, from), partitionKey(spaceBatch, partition), func(_, value []byte) bool {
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
	err := s.read(ctx, partition, from, from, func(key, value []byte) bool {
		chunks = append(chunks, store.Chunk{Key: string(key[len(from)-len(prefix):]), Data: value})
		return true
	})
	return chunks, err
}

// read is scan, of a partition's keys.
func (s *Store) read(ctx context.Context, partition uint64, from, prefix []byte, visit func(key, value []byte) bool) error {
	return s.use(func() error {
		if err := s.checkWhole(partition); err != nil {
			return err
		}
		return scan(ctx, s.db, from, prefix, visit)
	})
}

// Drop implements [store.Store].
func (s *Store) Drop(_ context.Context, partition uint64) error {
	return s.decide(func() error {
		return s.setEpoch(partition, dropped, func(b *pebble.Batch) error {
			return errors.Join(
				b.DeleteRange(partitionKey(spaceBatch, partition), partitionKey(spaceBatch, partition+1), nil),
				b.DeleteRange(partitionKey(spaceChunk, partition), partitionKey(spaceChunk, partition+1), nil),
			)
		})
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
		if value, err = valueOf(it); err != nil || !visit(it.Key(), bytes.Clone(value)) {
			break
		}
	}
	return classify(cmp.Or(err, it.Close()))
}

// valueOf is it.ValueAndErr. When a blob file is missing or its footer is damaged,
// Pebble panics in its report of that. It holds no lock then.
func valueOf(it *pebble.Iterator) (_ []byte, err error) {
	defer func() {
		if value := recover(); value == "unknown metadata type: <nil>" {
			err = fmt.Errorf("%w: a blob file is missing, or its end is damaged", store.ErrCorrupt)
		} else if value != nil {
			panic(value)
		}
	}()
	return it.ValueAndErr()
}

func classify(err error) error {
	if pebble.IsCorruptionError(err) || errors.Is(err, pebbledb.ErrDamaged) {
		return fmt.Errorf("%w: %w", store.ErrCorrupt, err)
	}
	return err
}

// Close implements [store.Store].
func (s *Store) Close() error {
	s.syncer.stop()
	if s.db == nil {
		return errors.Join(s.failure, s.lock.Close())
	}
	// Flushed data has checksums that are always believed. In the log, damage
	// to the last write looks like a write that never finished.
	return errors.Join(s.db.Flush(), s.db.Close(), s.lock.Close())
}
