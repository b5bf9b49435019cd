// Package crashtest has a disk whose power a test can cut while it is in use.
package crashtest

import (
	"io"
	"sync"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// Disk is a crashable [vfs.MemFS] that keeps a cut out of the calls that take
// its read lock twice. A cut between the two would deadlock.
type Disk struct {
	*vfs.MemFS
	cutting sync.Mutex
}

// NewDisk returns an empty disk.
func NewDisk() *Disk { return &Disk{MemFS: vfs.NewCrashableMem()} }

// CrashClone returns what a power cut would leave.
func (d *Disk) CrashClone(cfg vfs.CrashCloneCfg) *vfs.MemFS {
	d.cutting.Lock()
	defer d.cutting.Unlock()
	return d.MemFS.CrashClone(cfg)
}

// Lock implements [vfs.FS].
func (d *Disk) Lock(name string) (io.Closer, error) {
	d.cutting.Lock()
	defer d.cutting.Unlock()
	return d.MemFS.Lock(name)
}

// ReuseForWrite implements [vfs.FS].
func (d *Disk) ReuseForWrite(oldName, name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	d.cutting.Lock()
	defer d.cutting.Unlock()
	return d.MemFS.ReuseForWrite(oldName, name, category)
}
