package pebble

import (
	"context"
	"errors"
	"fmt"
	"io/fs"

	"github.com/cespare/xxhash/v2"
	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/lanemq/lanemq/broker/internal/catalog"
	"github.com/lanemq/lanemq/broker/internal/store"
)

// Exists reports whether dir has a store, and changes nothing.
func Exists(files vfs.FS, dir string) (bool, error) {
	found, err := checkFormat(files, dir)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	return found, err
}

// History implements [store.Store]. Nothing tells a copy of a folder from the
// original: inodes and times are reused, and change for other reasons.
func (s *Store) History(ctx context.Context) (history uint64, err error) {
	err = s.decide(func() error {
		version, err := s.number(append([]byte{spaceEntry}, catalog.HistoryKey...))
		if err != nil || version == 0 {
			return err
		}
		key := valueKey(version, catalog.HistoryKey)
		return scan(ctx, s.db, key, key, func(_, value []byte) bool {
			history = xxhash.Sum64(value)
			return false
		})
	})
	return history, err
}

// snapshot ends with the database that it was taken of.
type snapshot struct {
	store *Store
	view  *pebble.Snapshot // nil once it is released
}

// Snapshot implements [store.Store].
func (s *Store) Snapshot(context.Context) (store.Snapshot, error) {
	taken := &snapshot{store: s}
	if err := s.decide(func() error {
		taken.view, s.snapshots[taken] = s.db.NewSnapshot(), true
		return nil
	}); err != nil {
		return nil, errors.Join(err, taken.Close())
	}
	return taken, nil
}

func (s *snapshot) Close() error {
	s.store.mu.Lock()
	defer s.store.mu.Unlock()
	s.store.life.RLock()
	defer s.store.life.RUnlock()
	return s.release()
}

func (s *snapshot) release() (err error) {
	if s.view != nil {
		err, s.view = s.view.Close(), nil
		delete(s.store.snapshots, s)
	}
	return err
}

func (s *snapshot) use(f func() error) error {
	return s.store.use(func() error {
		if s.view == nil {
			return fmt.Errorf("the snapshot has ended: %w", s.store.failure)
		}
		return f()
	})
}

func (s *snapshot) scan(ctx context.Context, from, prefix []byte, visit func(key, value []byte) bool) error {
	return s.use(func() error { return scan(ctx, s.view, from, prefix, visit) })
}

func (s *snapshot) Entries(ctx context.Context) (entries []catalog.Entry, err error) {
	err = s.use(func() (err error) {
		entries, err = changes(ctx, s.view, 0)
		return err
	})
	return entries, err
}

func (s *snapshot) Batches(ctx context.Context, partition uint64, from store.Position, maxBytes int) (batches []store.Batch, err error) {
	prefix := partitionKey(spaceBatch, partition)
	err = s.scan(ctx, batchKey(partition, from), prefix, func(key, value []byte) bool {
		key = key[len(prefix):]
		batches = append(batches, store.Batch{Position: store.Position{NextOffset: be.Uint64(key), Sequence: be.Uint64(key[8:])}, Data: value})
		maxBytes -= len(value)
		return maxBytes > 0
	})
	return batches, err
}

func (s *snapshot) Chunks(ctx context.Context, partition uint64, from string, maxBytes int) (chunks []store.Chunk, err error) {
	prefix := partitionKey(spaceChunk, partition)
	err = s.scan(ctx, chunkKey(partition, from), prefix, func(key, value []byte) bool {
		chunks = append(chunks, store.Chunk{Key: string(key[len(prefix):]), Data: value})
		maxBytes -= len(key) + len(value)
		return maxBytes > 0
	})
	return chunks, err
}
