package pebble

import (
	"context"
	"errors"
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
	s.mu.Lock()
	defer s.mu.Unlock()
	version, err := s.number(append([]byte{spaceEntry}, catalog.HistoryKey...))
	if err != nil || version == 0 {
		return 0, err
	}
	key := valueKey(version, catalog.HistoryKey)
	err = scan(ctx, s.db, key, key, func(_, value []byte) bool {
		history = xxhash.Sum64(value)
		return false
	})
	return history, err
}

type snapshot struct{ *pebble.Snapshot }

// Snapshot implements [store.Store].
func (s *Store) Snapshot(context.Context) (store.Snapshot, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return snapshot{s.db.NewSnapshot()}, nil
}

func (s snapshot) Entries(ctx context.Context) ([]catalog.Entry, error) {
	return changes(ctx, s.Snapshot, 0)
}

func (s snapshot) Batches(ctx context.Context, partition uint64, from store.Position, maxBytes int) (batches []store.Batch, err error) {
	prefix := partitionKey(spaceBatch, partition)
	err = scan(ctx, s.Snapshot, batchKey(partition, from), prefix, func(key, value []byte) bool {
		key = key[len(prefix):]
		batches = append(batches, store.Batch{Position: store.Position{NextOffset: be.Uint64(key), Sequence: be.Uint64(key[8:])}, Data: value})
		maxBytes -= len(value)
		return maxBytes > 0
	})
	return batches, err
}

func (s snapshot) Chunks(ctx context.Context, partition uint64, from string, maxBytes int) (chunks []store.Chunk, err error) {
	prefix := partitionKey(spaceChunk, partition)
	err = scan(ctx, s.Snapshot, chunkKey(partition, from), prefix, func(key, value []byte) bool {
		chunks = append(chunks, store.Chunk{Key: string(key[len(prefix):]), Data: value})
		maxBytes -= len(key) + len(value)
		return maxBytes > 0
	})
	return chunks, err
}
