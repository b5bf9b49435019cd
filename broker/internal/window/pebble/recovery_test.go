package pebble

import (
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/lanemq/lanemq/broker/internal/pebbledb/crashtest"
	"github.com/lanemq/lanemq/broker/internal/window"
	"github.com/lanemq/lanemq/broker/internal/window/windowtest"
)

var partition = window.Partition{ID: 1}

func TestACrashLeavesAnEarlierState(t *testing.T) {
	const additions, each, kept = 60, 500, 12
	var all []window.Entry
	for n := range uint64(additions) {
		all = append(all, windowtest.Entries(n*each, each, int64(n)*1000)...)
	}
	files, random := crashtest.NewDisk(), rand.New(rand.NewPCG(1, 2))
	s := open(t, files, "/")
	defer s.Close()
	var lost, survived int
	for n := range uint64(additions) {
		windowtest.Add(t, s, partition, windowtest.Addition(n, kept*time.Second, all[n*each:][:each]))
		oldest := max(n, kept) - kept
		require.NoError(t, s.Expire(t.Context(), partition, int64(oldest)*1000))
		if n%20 == 10 {
			require.NoError(t, s.db.Flush())
		}

		crashed := open(t, files.CrashClone(vfs.CrashCloneCfg{UnsyncedDataPercent: []int{0, 50, 97}[n%3], RNG: random}), "/")
		mark, _, err := crashed.Lookup(t.Context(), partition, nil)
		require.NoError(t, err)
		require.LessOrEqual(t, mark.Count, n+1)
		windowtest.Expect(t, crashed, partition, windowtest.IDs(all[oldest*each:]),
			windowtest.Mark(mark.Count), all[oldest*each:max(oldest, mark.Count)*each])
		windowtest.Add(t, crashed, partition, windowtest.Addition(mark.Count, time.Second, nil))
		require.NoError(t, crashed.Close())
		if mark.Count <= n {
			lost++
		}
		if mark.Count > 0 {
			survived++
		}
	}
	assert.NotZero(t, lost)
	assert.NotZero(t, survived)
}

func TestDamageEmptiesTheStore(t *testing.T) {
	scribble := func(path string) error {
		data, err := os.ReadFile(path)
		if err != nil {
			return err
		}
		for i := range data[:len(data)/2] {
			data[i] ^= 0x55
		}
		return os.WriteFile(path, data, 0o600)
	}
	for name, c := range map[string]struct {
		pattern string
		damage  func(path string) error
	}{
		"a corrupt table":    {"*.sst", scribble},
		"a missing table":    {"*.sst", os.Remove},
		"a corrupt manifest": {"MANIFEST-*", scribble},
		"a missing manifest": {"MANIFEST-*", os.Remove},
		"missing markers":    {"marker.*", os.Remove},
		"another format":     {formatFile, func(path string) error { return os.Rename(path, path+"0") }},
	} {
		t.Run(name, func(t *testing.T) {
			dir, entries := t.TempDir(), windowtest.Entries(0, 5000, windowtest.Epoch)
			first, ids := windowtest.Addition(0, time.Hour, entries), windowtest.IDs(entries)
			require.NoError(t, os.WriteFile(filepath.Join(dir, "notes.txt"), nil, 0o600))
			s := open(t, vfs.Default, dir)
			windowtest.Add(t, s, partition, first)
			require.NoError(t, s.db.Flush())
			require.NoError(t, s.Close())
			paths, err := filepath.Glob(filepath.Join(dir, c.pattern))
			require.NoError(t, err)
			require.NotEmpty(t, paths)
			for _, path := range paths {
				require.NoError(t, c.damage(path))
			}

			s = open(t, vfs.Default, dir)
			windowtest.Expect(t, s, partition, ids, window.Mark{}, nil)
			windowtest.Add(t, s, partition, first)
			require.NoError(t, s.Close())
			s = open(t, vfs.Default, dir)
			windowtest.Expect(t, s, partition, ids, first.To, entries)
			require.NoError(t, s.Close())
			assert.FileExists(t, filepath.Join(dir, "notes.txt"))
		})
	}
}

func TestAnUnusedStoreOnlyLocksItsFolder(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "dedup")
	s := open(t, vfs.Default, dir)
	require.NoError(t, s.Check(t.Context()))
	require.NoError(t, s.Expire(t.Context(), partition, 1))
	require.NoError(t, s.Clear(t.Context(), partition))
	_, err := Open(vfs.Default, dir, s.log)
	require.ErrorContains(t, err, "lock")
	require.NoError(t, s.Close())
	names, err := vfs.Default.List(dir)
	require.NoError(t, err)
	assert.Equal(t, []string{"LOCK"}, names)
}

// Several partitions add at once, through many rebuilds and a restart.
func TestTheFilterHidesNoEntry(t *testing.T) {
	const partitions, additions, each = 3, 200, 200
	files, all := vfs.NewMem(), windowtest.Entries(0, additions*each, windowtest.Epoch)
	for _, part := range [][2]uint64{{0, additions / 2}, {additions / 2, additions}} {
		s := open(t, files, "dedup")
		var g errgroup.Group
		for id := range uint64(partitions) {
			g.Go(func() error {
				p := window.Partition{ID: id}
				for n := part[0]; n < part[1]; n++ {
					if _, err := s.Add(t.Context(), p, windowtest.Addition(n, time.Hour, all[n*each:][:each])); err != nil {
						return err
					}
					sample := slices.Concat(all[n*each:][:10], all[n/2*each:][:10])
					_, found, err := s.Lookup(t.Context(), p, windowtest.IDs(sample))
					if err != nil || !assert.Equal(t, sample, found) {
						return err
					}
				}
				return nil
			})
		}
		require.NoError(t, g.Wait())
		held := all[:part[1]*each]
		for id := range uint64(partitions) {
			for chunk := range slices.Chunk(held, window.MaxIDs) {
				windowtest.Expect(t, s, window.Partition{ID: id}, windowtest.IDs(chunk), windowtest.Mark(part[1]), chunk)
			}
		}
		passed, stranger := 0, emptyState(window.Mark{})
		for _, e := range held {
			if s.filters.current.mayHave(stranger.appendKey(nil, e.ID)) {
				passed++
			}
		}
		assert.Less(t, passed, len(held)/10, "the filter stops most misses")
		require.NoError(t, s.Close())
	}
}
