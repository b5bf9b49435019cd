package pebbledb

import (
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// flushCategory is what Pebble calls the tables that it makes from a memtable.
const flushCategory vfs.DiskWriteCategory = "pebble-memtable-flush"

// fuse is a file system that cuts Pebble off from the disk at the first failed write.
//
// Pebble has no way back from an error in its log, its manifest or a folder's
// sync. It panics, on any goroutine and with its locks in any state, so recovering
// is of no use. A flush that fails it repeats for ever, while Open, Close and
// in the end every write wait. So it is never shown those errors. The fuse blows
// instead: the disk stays as it was at that instant, which is a crash, and from a
// crash Pebble can recover. Whatever it writes from then on goes to memory, so that
// it can finish what it is doing, and be closed.
//
// Errors in reads and in a compaction's tables are passed on, since Pebble survives
// those. It does not survive one at the end of a blob file.
type fuse struct {
	vfs.FS
	dir    string
	memory *vfs.MemFS
	blown  atomic.Pointer[error]
	// stalled is set while a write waits for a flush or a compaction.
	stalled atomic.Bool

	mu       sync.Mutex
	flushing []string // the tables of the latest flush
}

func newFuse(disk vfs.FS, dir string) *fuse { return &fuse{FS: disk, dir: dir, memory: vfs.NewMem()} }

func (f *fuse) failure() error {
	if err := f.blown.Load(); err != nil {
		return *err
	}
	return nil
}

// try calls op unless the fuse has blown, blows it if op fails, and reports success.
func (f *fuse) try(op func() error) bool {
	if f.failure() != nil {
		return false
	}
	err := op()
	if err != nil {
		failure := fmt.Errorf("the disk of %s has failed: %w", f.dir, err)
		f.blown.CompareAndSwap(nil, &failure)
	}
	return err == nil
}

func (f *fuse) beginFlush() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.flushing = nil
}

// checkFlush blows the fuse for an error, so that the flush's next try is in memory.
// What it has made so far is removed, or each Open would leave a full disk fuller.
func (f *fuse) checkFlush(err error) error {
	if err != nil {
		f.try(func() error { return err })
		f.mu.Lock()
		defer f.mu.Unlock()
		for _, name := range f.flushing {
			_ = f.FS.Remove(name) // Or the next Open does.
		}
	}
	return err
}

func (f *fuse) Create(name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	isBlob := strings.HasSuffix(name, ".blob")
	switch failure := f.failure(); {
	case !isBlob && !strings.HasSuffix(name, ".sst"):
		return f.create(name, func() (vfs.File, error) { return f.FS.Create(name, category) })
	case failure != nil && (category == flushCategory || f.stalled.Load()):
		return f.inMemory(name)
	case failure != nil:
		return nil, failure // A compaction may be of any size.
	}
	file, err := f.FS.Create(name, category)
	check := func(err error) error { return err }
	if category == flushCategory {
		check = f.checkFlush
		f.mu.Lock()
		f.flushing = append(f.flushing, name)
		f.mu.Unlock()
	}
	if err != nil {
		return nil, check(err)
	}
	if file = (checkedFile{file, check}); isBlob {
		file = fusedFile{file, f}
	}
	return file, nil
}

func (f *fuse) ReuseForWrite(oldName, name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	return f.create(name, func() (vfs.File, error) { return f.FS.ReuseForWrite(oldName, name, category) })
}

// create is for every file but a table.
func (f *fuse) create(name string, onDisk func() (vfs.File, error)) (vfs.File, error) {
	var file vfs.File
	if !f.try(func() (err error) {
		if file, err = onDisk(); err == nil && strings.HasPrefix(f.PathBase(name), manifestPrefix) {
			file, err = witnessed(f.FS, name, file)
		}
		file, err = padIfLog(name, file, err)
		return err
	}) {
		return f.inMemory(name)
	}
	return fusedFile{file, f}, nil
}

func (f *fuse) inMemory(name string) (vfs.File, error) {
	return f.memory.Create(f.PathBase(name), vfs.WriteCategoryUnspecified)
}

func (f *fuse) Open(name string, options ...vfs.OpenOption) (vfs.File, error) {
	if file, err := f.memory.Open(f.PathBase(name)); err == nil {
		return file, nil
	}
	return f.FS.Open(name, options...)
}

func (f *fuse) Stat(name string) (vfs.FileInfo, error) {
	if info, err := f.memory.Stat(f.PathBase(name)); err == nil {
		return info, nil
	}
	return f.FS.Stat(name)
}

func (f *fuse) OpenDir(name string) (vfs.File, error) {
	folder, err := f.FS.OpenDir(name)
	if err != nil {
		return nil, err
	}
	return fusedFile{folder, f}, nil
}

// List blows the fuse too, because a late error in Open leaves Pebble's goroutines running.
func (f *fuse) List(dir string) (names []string, _ error) {
	f.try(func() (err error) {
		names, err = f.FS.List(dir)
		return err
	})
	return names, nil
}

func (f *fuse) Rename(oldName, name string) error {
	f.try(func() error { return f.FS.Rename(oldName, name) })
	return nil
}

// Remove spares the disk once the fuse has blown: what is to replace the file never got there.
func (f *fuse) Remove(name string) error {
	if f.failure() != nil {
		return f.memory.RemoveAll(f.PathBase(name))
	}
	if strings.HasPrefix(f.PathBase(name), manifestPrefix) {
		if err := f.FS.Remove(name + witnessSuffix); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return f.FS.Remove(name)
}

// fusedFile is a folder or a file that never fails to be written.
type fusedFile struct {
	vfs.File
	fuse *fuse
}

func (f fusedFile) Write(data []byte) (int, error) {
	f.fuse.try(func() error {
		_, err := f.File.Write(data)
		return err
	})
	return len(data), nil
}

func (f fusedFile) Sync() error {
	f.fuse.try(f.File.Sync)
	return nil
}

func (f fusedFile) SyncData() error {
	f.fuse.try(f.File.SyncData)
	return nil
}

func (f fusedFile) SyncTo(length int64) (full bool, _ error) {
	f.fuse.try(func() (err error) {
		full, err = f.File.SyncTo(length)
		return err
	})
	return full, nil
}

func (f fusedFile) Stat() (info vfs.FileInfo, _ error) {
	if !f.fuse.try(func() (err error) {
		info, err = f.File.Stat()
		return err
	}) {
		return vfs.NewMemFile(nil).Stat()
	}
	return info, nil
}

func (f fusedFile) Close() error {
	err := f.File.Close()
	f.fuse.try(func() error { return err })
	return nil
}

// checkedFile passes the outcome of each change through check.
type checkedFile struct {
	vfs.File
	check func(error) error
}

func (f checkedFile) Write(data []byte) (int, error) {
	n, err := f.File.Write(data)
	return n, f.check(err)
}

func (f checkedFile) SyncTo(length int64) (bool, error) {
	full, err := f.File.SyncTo(length)
	return full, f.check(err)
}

func (f checkedFile) Sync() error     { return f.check(f.File.Sync()) }
func (f checkedFile) SyncData() error { return f.check(f.File.SyncData()) }
func (f checkedFile) Close() error    { return f.check(f.File.Close()) }
