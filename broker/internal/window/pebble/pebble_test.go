package pebble

import (
	"log/slog"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq/broker/internal/window/windowtest"
	"github.com/lanemq/lanemq/internal/seeded"
)

func TestMain(m *testing.M) { seeded.Main(m, 50, 60) }

func open(t testing.TB, files vfs.FS, dir string) *Store {
	t.Helper()
	s, err := Open(files, dir, slog.New(slog.DiscardHandler))
	require.NoError(t, err)
	return s
}

func subject(t testing.TB) windowtest.Subject {
	s := open(t, vfs.Default, t.TempDir())
	t.Cleanup(func() { assert.NoError(t, s.Close()) })
	return windowtest.Subject{Store: s, Peer: s, Bytes: func() int64 {
		if s.db == nil {
			return 0
		}
		// The log's files are of a fixed size, and are reused.
		require.NoError(t, s.db.Flush())
		return s.db.Metrics().Total().TablesSize
	}}
}

func TestConformance(t *testing.T) { windowtest.Run(t, subject) }

func TestClearedEntriesCountAsGarbageBeforeTheyAreFlushed(t *testing.T) {
	const count = 1000
	s := open(t, vfs.NewMem(), "dedup")
	defer s.Close()
	windowtest.Add(t, s, partition, windowtest.Addition(0, time.Hour, windowtest.Entries(0, count, windowtest.Epoch)))
	require.NoError(t, s.Clear(t.Context(), partition))
	assert.GreaterOrEqual(t, s.garbage.Load(), int64(count*minEntryBytes))
}

func BenchmarkStore(b *testing.B) { windowtest.Benchmark(b, subject) }
