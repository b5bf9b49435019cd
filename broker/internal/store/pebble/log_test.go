package pebble_test

import (
	"strings"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq/broker/internal/pebbledb/crashtest"
	"github.com/lanemq/lanemq/broker/internal/store/pebble"
)

// latestLog returns the path and size of the write-ahead log that is in use.
func latestLog(t *testing.T, files vfs.FS) (path string, size int64) {
	names, err := files.List("data")
	require.NoError(t, err)
	for _, name := range names {
		if strings.HasSuffix(name, ".log") {
			path = max(path, "data/"+name)
		}
	}
	info, err := files.Stat(path)
	require.NoError(t, err)
	return path, info.Size()
}

// cutPower returns what is left on the disk, and closes s.
func cutPower(t *testing.T, disk *crashtest.Disk, s *pebble.Store) *crashtest.Disk {
	left := &crashtest.Disk{MemFS: disk.CrashClone(vfs.CrashCloneCfg{})}
	require.NoError(t, s.Close())
	return left
}

func TestSmallWritesDoNotGrowTheLog(t *testing.T) {
	disk := vfs.NewMem()
	s := claimed(t, disk)
	defer s.Close()
	_, before := latestLog(t, disk)
	for n := 1; n <= 100; n++ {
		require.NoError(t, put(t, s, n, 500))
	}
	_, after := latestLog(t, disk)
	assert.Equal(t, before, after)
}

func TestLargeWritesAreNotPadded(t *testing.T) {
	disk := vfs.NewMem()
	s := claimed(t, disk)
	require.NoError(t, s.Close())
	s, err := openOn(disk)
	require.NoError(t, err)
	defer s.Close()
	require.NoError(t, put(t, s, 1, 80_000))
	_, size := latestLog(t, disk)
	assert.InDelta(t, 80_000, size, 1000)
}

func TestALogThatEndsInZerosSurvivesCutAfterCut(t *testing.T) {
	disk := crashtest.NewDisk()
	s, acked := claimed(t, disk), 0
	// Past the zeros, past a memtable, and with large writes that are not padded.
	for _, round := range []struct{ writes, size int }{{1, 1}, {0, 0}, {40, 9000}, {3, 100_000}, {1, 1}} {
		for range round.writes {
			acked++
			require.NoError(t, put(t, s, acked, round.size))
		}
		disk = cutPower(t, disk, s)
		var err error
		s, err = openOn(disk)
		require.NoError(t, err)
		batches, err := batchesOf(t, s, 1)
		require.NoError(t, err)
		require.Len(t, batches, acked)
	}
	require.NoError(t, s.Close())
}

// A cut in a log's first sync can keep its zeros and lose its record. Pebble then has
// nothing to flush, and must still not take that log for a damaged one after the next cut.
func TestALogOfOnlyZerosSurvivesTwoCuts(t *testing.T) {
	disk := crashtest.NewDisk()
	s := claimed(t, disk)
	require.NoError(t, put(t, s, 1, 1))
	require.NoError(t, s.Close())
	s, err := openOn(disk)
	require.NoError(t, err)
	disk = cutPower(t, disk, s)

	path, _ := latestLog(t, disk)
	log, err := disk.OpenReadWrite(path, vfs.WriteCategoryUnspecified)
	require.NoError(t, err)
	_, err = log.WriteAt(make([]byte, 256<<10), 0)
	require.NoError(t, err)
	require.NoError(t, log.Sync())
	require.NoError(t, log.Close())

	s, err = openOn(disk)
	require.NoError(t, err)
	require.NoError(t, put(t, s, 2, 1))
	s, err = openOn(cutPower(t, disk, s))
	require.NoError(t, err)
	defer s.Close()
	batches, err := batchesOf(t, s, 1)
	require.NoError(t, err)
	assert.Len(t, batches, 2)
}
