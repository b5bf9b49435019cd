package pebble_test

import (
	"bytes"
	"log/slog"
	"math"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq/broker/internal/store"
	"github.com/lanemq/lanemq/broker/internal/store/pebble"
)

// fillable is a disk on which, while full is set, no file with that suffix can be written.
type fillable struct {
	vfs.FS
	full atomic.Pointer[string]
}

func newFillable() *fillable {
	d := &fillable{}
	d.FS = errorfs.Wrap(vfs.NewMem(), errorfs.InjectorFunc(func(op errorfs.Op) error {
		if suffix := d.full.Load(); suffix != nil && op.Kind == errorfs.OpFileWrite && strings.HasSuffix(op.Path, *suffix) {
			return syscall.ENOSPC
		}
		return nil
	}))
	return d
}

func (d *fillable) fill(suffix string) { d.full.Store(&suffix) }
func (d *fillable) free()              { d.full.Store(nil) }

func openOn(files vfs.FS) (*pebble.Store, error) {
	return pebble.Open(files, "data", slog.New(slog.DiscardHandler))
}

// claimed opens a new store, with partitions 1 and 2 at epoch 1.
func claimed(t *testing.T, files vfs.FS) *pebble.Store {
	s, err := openOn(files)
	require.NoError(t, err)
	require.NoError(t, s.Claim(t.Context(), 1, 0))
	require.NoError(t, s.Claim(t.Context(), 2, 0))
	return s
}

// put writes batch n of partition 1.
func put(t *testing.T, s *pebble.Store, n, size int) error {
	at := store.Position{NextOffset: uint64(n), Sequence: uint64(n)}
	batch := store.Batch{Position: at, Data: bytes.Repeat([]byte{byte(n)}, size)}
	fenced, err := s.Write(t.Context(), []store.Write{{Partition: 1, Epoch: 1, Batches: []store.Batch{batch}}})
	require.NotContains(t, fenced, true)
	return err
}

func batchesOf(t *testing.T, s *pebble.Store, partition uint64) ([][]byte, error) {
	return s.ReadBatches(t.Context(), partition, store.Position{}, math.MaxInt)
}

func TestAFullDiskIsAnErrorUntilThereIsRoom(t *testing.T) {
	for _, suffix := range []string{"", ".sst"} {
		d := newFillable()
		s := claimed(t, d)
		require.NoError(t, put(t, s, 1, 2000))
		d.fill(suffix)
		// Past Pebble's limit on memtables, so that it would wait for a flush.
		acked, err := 0, error(nil)
		for ; err == nil && acked < 64; acked++ {
			err = put(t, s, acked+2, 1<<20)
		}
		require.ErrorContains(t, err, "no space left", suffix)
		require.ErrorContains(t, err, "the disk of data has failed")
		require.ErrorContains(t, put(t, s, acked+1, 1), "no space left")

		d.free()
		var batches [][]byte
		require.Eventually(t, func() bool {
			batches, err = batchesOf(t, s, 1)
			return err == nil
		}, patience, 10*time.Millisecond)
		require.Contains(t, []int{acked, acked + 1}, len(batches))
		require.NoError(t, put(t, s, acked+2, 1))
		require.NoError(t, s.Close())
	}
}

func TestOpenAndCloseEndOnAFullDiskAndLeaveNoGarbage(t *testing.T) {
	for _, suffix := range []string{".sst", ".blob"} {
		d := newFillable()
		s := claimed(t, d)
		require.NoError(t, put(t, s, 1, 2000))
		d.fill(suffix)
		require.ErrorIs(t, s.Close(), syscall.ENOSPC)
		_, err := openOn(d)
		require.ErrorIs(t, err, syscall.ENOSPC)
		assert.Zero(t, tableBytes(t, d))

		d.free()
		batches, err := readAll(t, d)
		require.NoError(t, err)
		assert.Len(t, batches, 1)
	}
}

func TestAFailedDiskEndsSnapshotsAndFencesEventualWriters(t *testing.T) {
	d := newFillable()
	s := claimed(t, d)
	defer s.Close()
	snapshot, err := s.Snapshot(t.Context())
	require.NoError(t, err)
	eventual := []store.Write{{Partition: 2, Epoch: 1, Eventual: true, Chunks: []store.Chunk{{Key: "k", Data: []byte{1}}}}}
	_, err = s.Write(t.Context(), eventual)
	require.NoError(t, err)
	d.fill(".log")
	require.ErrorContains(t, put(t, s, 1, 1), "no space left")
	d.free()
	require.Eventually(t, func() bool { return put(t, s, 1, 1) == nil }, patience, 10*time.Millisecond)

	_, err = snapshot.Entries(t.Context())
	require.ErrorContains(t, err, "the snapshot has ended")
	require.NoError(t, snapshot.Close())
	fenced, err := s.Write(t.Context(), eventual)
	require.NoError(t, err)
	assert.Equal(t, []bool{true}, fenced)
	_, err = batchesOf(t, s, 2)
	require.ErrorContains(t, err, "eventual writes may be lost")
	require.NoError(t, s.Claim(t.Context(), 2, 1))
	_, err = batchesOf(t, s, 2)
	require.NoError(t, err)
}

func TestAWritePastPebblesLimitIsAnError(t *testing.T) {
	s := claimed(t, vfs.NewMem())
	defer s.Close()
	batches := slices.Repeat([]store.Batch{{Data: make([]byte, 1<<20)}}, 4097)
	_, err := s.Write(t.Context(), []store.Write{{Partition: 1, Epoch: 1, Batches: batches}})
	require.ErrorContains(t, err, "past the store's limit")
	require.NoError(t, put(t, s, 1, 1))
}

func tableBytes(t *testing.T, files vfs.FS) (total int64) {
	names, err := files.List("data")
	assert.NoError(t, err)
	for _, name := range names {
		// One may go meanwhile.
		if info, err := files.Stat("data/" + name); err == nil && (strings.HasSuffix(name, ".sst") || strings.HasSuffix(name, ".blob")) {
			total += info.Size()
		}
	}
	return total
}

func TestAnIdleStoreGivesUpTheSpaceOfDeletedBatches(t *testing.T) {
	t.Parallel()
	const batches, size = 40, 64 << 10
	files := vfs.NewMem()
	s := claimed(t, files)
	for n := 1; n <= batches; n++ {
		require.NoError(t, put(t, s, n, size))
	}
	require.NoError(t, s.Close())
	s, err := openOn(files)
	require.NoError(t, err)
	defer s.Close()
	require.Greater(t, tableBytes(t, files), int64(batches*size))

	_, err = s.Write(t.Context(), []store.Write{{Partition: 1, Epoch: 1, Deletes: []store.Range{{To: store.Position{NextOffset: batches}}}}})
	require.NoError(t, err)
	require.Eventually(t, func() bool { return tableBytes(t, files) < batches*size/2 }, patience, 20*time.Millisecond)
}
