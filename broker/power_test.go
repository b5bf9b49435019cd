package broker

import (
	"flag"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"path"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/cespare/xxhash/v2"
	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq/broker/internal/pebbledb/crashtest"
)

var (
	diskSeed = flag.Uint64("disk.seed", 1, "decides which unsynced data a power cut keeps")
	diskAll  = flag.Bool("disk.all", false, "fail every file operation in turn, and not only a sample")
)

// eachFile visits the files below dir in order.
func eachFile(t *testing.T, files vfs.FS, dir string, visit func(name string, data []byte)) {
	names, err := files.List(dir)
	require.NoError(t, err)
	for _, name := range slices.Sorted(slices.Values(names)) {
		name = path.Join(dir, name)
		info, err := files.Stat(name)
		require.NoError(t, err)
		if info.IsDir() {
			eachFile(t, files, name, visit)
			continue
		}
		file, err := files.Open(name)
		require.NoError(t, err)
		data, err := io.ReadAll(file)
		require.NoError(t, err)
		require.NoError(t, file.Close())
		visit(name, data)
	}
}

func afterCut(files *crashtest.Disk, unsyncedPercent int, random *rand.Rand) *vfs.MemFS {
	return files.CrashClone(vfs.CrashCloneCfg{UnsyncedDataPercent: unsyncedPercent, RNG: random})
}

// powerCut is what a disk would hold, and how far the script had got.
type powerCut struct {
	name         string
	files        *vfs.MemFS
	acked, begun int
}

func TestAPowerCutAtAnyWriteLosesNothingThatWasAcked(t *testing.T) {
	script, files := newDiskScript(), crashtest.NewDisk()
	random := rand.New(rand.NewPCG(*diskSeed, 0))
	var mu sync.Mutex
	var cuts []*powerCut
	cut := func(when string) {
		mu.Lock()
		defer mu.Unlock()
		for _, percent := range []int{0, 50, 100} {
			c := &powerCut{name: fmt.Sprintf("%s, keeping %d%%", when, percent), acked: int(script.acked.Load())}
			c.files, c.begun = afterCut(files, percent, random), int(script.acked.Load())+1
			cuts = append(cuts, c)
		}
	}
	require.NoError(t, script.run(t.Context(), errorfs.Wrap(files, errorfs.InjectorFunc(func(op errorfs.Op) error {
		if op.Kind.ReadOrWrite() == errorfs.OpIsWrite {
			cut(fmt.Sprintf("before %s", diskOperation(op)))
		}
		return nil
	})), func() { cut("after an ack") }))

	// Cuts that leave the same bytes are checked once, for all that any of them promises.
	var distinct []*powerCut
	byContent := map[uint64]*powerCut{}
	for _, c := range cuts {
		sum := xxhash.New()
		eachFile(t, c.files, "/", func(name string, data []byte) { _, _ = fmt.Fprintln(sum, name, xxhash.Sum64(data)) })
		if same := byContent[sum.Sum64()]; same != nil {
			same.acked = c.acked
		} else {
			byContent[sum.Sum64()], distinct = c, append(distinct, c)
		}
	}
	t.Logf("%d cuts leave %d different disks", len(cuts), len(distinct))
	deleted := 0
	for _, c := range distinct {
		require.True(t, t.Run(fmt.Sprintf("step %d %s", c.begun, c.name), func(t *testing.T) {
			deleted += script.check(t, c.files, c.acked, max(c.acked, c.begun))
		}))
	}
	require.Positive(t, deleted, "retention never deleted anything")
}

var diskOperations = map[errorfs.OpKind]string{
	errorfs.OpCreate: "create", errorfs.OpReuseForWrite: "reuse", errorfs.OpRename: "rename", errorfs.OpRemove: "remove",
	errorfs.OpMkdirAll: "mkdir", errorfs.OpLock: "lock", errorfs.OpFilePreallocate: "preallocate",
	errorfs.OpFileWrite: "write", errorfs.OpFileWriteAt: "write",
	errorfs.OpFileSync: "sync", errorfs.OpFileSyncData: "sync", errorfs.OpFileSyncTo: "sync",
	errorfs.OpOpen: "open", errorfs.OpOpenDir: "open", errorfs.OpList: "list", errorfs.OpStat: "stat", errorfs.OpFileStat: "stat",
	errorfs.OpFileRead: "read", errorfs.OpFileReadAt: "read", errorfs.OpGetDiskUsage: "measure",
}

// diskOperation leaves the numbers out of the file's name, as they differ from run to run.
func diskOperation(op errorfs.Op) string {
	return diskOperations[op.Kind] + " " + strings.Map(func(r rune) rune {
		if r >= '0' && r <= '9' {
			return -1
		}
		return r
	}, op.Path)
}

// runWithError fails the nth operation of a kind, and returns how many there were of each.
func runWithError(t *testing.T, kind string, nth int) map[string]int {
	script, files := newDiskScript(), crashtest.NewDisk()
	var mu sync.Mutex
	counts := map[string]int{}
	err := script.run(t.Context(), errorfs.Wrap(files, errorfs.InjectorFunc(func(op errorfs.Op) error {
		mu.Lock()
		defer mu.Unlock()
		name := diskOperation(op)
		if counts[name]++; name == kind && counts[name] == nth {
			return syscall.EIO
		}
		return nil
	})), func() {})
	if kind == "" {
		require.NoError(t, err)
	} else if err != nil {
		require.ErrorContains(t, err, syscall.EIO.Error())
	}
	acked := int(script.acked.Load())
	for _, percent := range []int{0, 100} {
		script.check(t, afterCut(files, percent, rand.New(rand.NewPCG(*diskSeed, 0))), acked, acked+1)
	}
	mu.Lock()
	defer mu.Unlock()
	return counts
}

// The client resends, so most errors pass unseen. Any that it sees must name the cause.
func TestADiskErrorAtAnyOperationGivesNoFalseAck(t *testing.T) {
	counts, random := runWithError(t, "", 0), rand.New(rand.NewPCG(*diskSeed, 0))
	kinds := []string{
		"write srv/data/.log", "sync srv/data/.log", "create srv/data/.log", "sync srv/data", "sync srv/data/MANIFEST-",
		"write srv/data/.sst", "sync srv/data/.blob", "read srv/data/.sst", "read srv/data/.blob", "write srv/data/dedup/.log",
	}
	if *diskAll {
		kinds = slices.Sorted(maps.Keys(counts))
	}
	for _, kind := range kinds {
		require.Positive(t, counts[kind], kind)
		chosen := 1 + random.IntN(counts[kind])
		for nth := 1; nth <= counts[kind]; nth++ {
			if *diskAll || nth == chosen {
				t.Run(fmt.Sprint(kind, " ", nth), func(t *testing.T) { runWithError(t, kind, nth) })
			}
		}
	}
}

func TestDamageToTheDedupFolderLetsNoDuplicateIn(t *testing.T) {
	script, files := newDiskScript(), crashtest.NewDisk()
	require.NoError(t, script.run(t.Context(), files, func() {}))
	eachFile(t, files, "srv/data/"+windowDir, func(name string, data []byte) {
		t.Run(name, func(t *testing.T) {
			damaged := afterCut(files, 100, rand.New(rand.NewPCG(*diskSeed, 0)))
			require.NoError(t, damaged.Remove(name))
			if len(data) > 0 {
				file, err := damaged.Create(name, vfs.WriteCategoryUnspecified)
				require.NoError(t, err)
				data[len(data)-len(data)/4-1] ^= 4
				_, err = file.Write(data)
				require.NoError(t, err)
				require.NoError(t, file.Close())
			}
			script.check(t, damaged, len(script.steps), len(script.steps))
		})
	})
}
