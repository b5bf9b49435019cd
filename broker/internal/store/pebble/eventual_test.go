package pebble_test

import (
	"bytes"
	"log/slog"
	"math"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq/broker/internal/pebbledb/crashtest"
	"github.com/lanemq/lanemq/broker/internal/store"
	"github.com/lanemq/lanemq/broker/internal/store/pebble"
)

const patience = time.Minute

// disk is a store on a file system that can lose power, and whose syncs can be held up.
type disk struct {
	*pebble.Store
	t     *testing.T
	files *crashtest.Disk
	syncs sync.RWMutex // none ends while it is locked
	close func() error
}

func onDisk(t *testing.T) *disk {
	d := &disk{t: t, files: crashtest.NewDisk()}
	var err error
	d.Store, err = pebble.Open(errorfs.Wrap(d.files, errorfs.InjectorFunc(func(op errorfs.Op) error {
		if op.Kind == errorfs.OpFileSync || op.Kind == errorfs.OpFileSyncData {
			d.syncs.RLock()
			defer d.syncs.RUnlock()
		}
		return nil
	})), "data", slog.New(slog.DiscardHandler))
	require.NoError(t, err)
	d.close = sync.OnceValue(d.Close)
	t.Cleanup(func() { require.NoError(t, d.close()) })
	require.NoError(t, d.Claim(t.Context(), 1, 0))
	require.NoError(t, d.Claim(t.Context(), 2, 0))
	return d
}

// numbered is write n of partition 1. A hundred fill some blocks of Pebble's log,
// and not its first memtable, whose end would wait for a sync.
func numbered(n int) store.Write {
	at := store.Position{NextOffset: uint64(n), Sequence: uint64(n)}
	return store.Write{
		Partition: 1, Epoch: 1, Eventual: true,
		Batches: []store.Batch{{Position: at, Data: bytes.Repeat([]byte{byte(n)}, 1500)}},
		Chunks:  []store.Chunk{{Key: "last", Data: []byte{byte(n)}}},
	}
}

func (d *disk) write(writes ...store.Write) {
	fenced, err := d.Write(d.t.Context(), writes)
	require.NoError(d.t, err)
	require.NotContains(d.t, fenced, true)
}

// survivors returns how many writes a power cut would leave, which must be the first ones, whole.
func (d *disk) survivors(crash vfs.CrashCloneCfg) int {
	s, err := pebble.Open(d.files.CrashClone(crash), "data", slog.New(slog.DiscardHandler))
	require.NoError(d.t, err)
	defer func() { require.NoError(d.t, s.Close()) }()
	batches, err := s.ReadBatches(d.t.Context(), 1, store.Position{}, math.MaxInt)
	require.NoError(d.t, err)
	var last []store.Chunk
	for i, batch := range batches {
		require.Equal(d.t, numbered(i + 1).Batches[0].Data, batch)
		last = numbered(i + 1).Chunks
	}
	chunks, err := s.ReadChunks(d.t.Context(), 1, "")
	require.NoError(d.t, err)
	require.Equal(d.t, last, chunks)
	return len(batches)
}

func TestEventualWritesReturnBeforeTheSyncAndAreLostOnlyFromTheEnd(t *testing.T) {
	d := onDisk(t)
	d.write(numbered(1), store.Write{Partition: 2, Epoch: 1})
	d.syncs.Lock()
	release := sync.OnceFunc(d.syncs.Unlock)
	defer release()
	watchdog := time.AfterFunc(patience, release)
	for n := 2; n <= 100; n++ {
		d.write(numbered(n))
	}
	require.True(t, watchdog.Stop(), "a write waited for the disk")
	require.Equal(t, 1, d.survivors(vfs.CrashCloneCfg{}), "the first shared its transaction with a strong write")
	for seed := range uint64(10) {
		require.Positive(t, d.survivors(vfs.CrashCloneCfg{UnsyncedDataPercent: 90, RNG: rand.New(rand.NewPCG(seed, 0))}))
	}
}

func TestEventualWritesAreSynced(t *testing.T) {
	d := onDisk(t)
	for n := 1; n <= 2; n++ {
		d.write(numbered(n))
		for deadline := time.Now().Add(patience); d.survivors(vfs.CrashCloneCfg{}) < n; time.Sleep(10 * time.Millisecond) {
			require.True(t, time.Now().Before(deadline), "nothing synced write %d", n)
		}
	}

	strong := numbered(4)
	strong.Eventual = false
	d.write(numbered(3))
	d.write(strong)
	require.Equal(t, 4, d.survivors(vfs.CrashCloneCfg{}), "by a strong write")

	d.write(numbered(5))
	require.NoError(t, d.close())
	require.Equal(t, 5, d.survivors(vfs.CrashCloneCfg{}), "by Close")
}
