package pebble

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/bloom"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/lanemq/lanemq/broker/internal/pebbledb"
)

const (
	// formatFile is empty, and there only beside a whole database. Another
	// format has another name.
	formatFile = "LANEMQ-DEDUP-1"

	memTableBytes = 4 << 20
	// cacheBytes includes the memtables. The rest is mostly for the tables'
	// own filters.
	cacheBytes      = 32 << 20
	filterBitsPerID = 10
)

// database is made by the first write, and discarded when it proves corrupt or its disk fails.
type database struct {
	files   vfs.FS
	dir     string
	log     *slog.Logger
	lock    *pebble.Lock
	corrupt atomic.Bool
	filters filters
	garbage atomic.Int64 // about the bytes deleted since the last tidy

	mu sync.RWMutex // held to read while db is in use
	db *pebbledb.DB // nil while the store is empty
}

// Open opens the store in dir, which is made if it is missing. A store that is
// corrupt or has another format is discarded.
func Open(files vfs.FS, dir string, log *slog.Logger) (*Store, error) {
	s := &Store{database: database{files: files, dir: dir, log: log.With("dedup", dir)}}
	for i := range s.turns {
		s.turns[i] = make(chan struct{}, 1)
	}
	err := files.MkdirAll(dir, 0o750)
	if err == nil {
		s.lock, err = pebble.LockDirectory(dir, files)
	}
	if err == nil {
		if err = s.load(); err != nil {
			err = errors.Join(err, s.lock.Close())
		}
	}
	if err != nil {
		return nil, fmt.Errorf("cannot open the dedup folder %s: %w", dir, err)
	}
	return s, nil
}

func (d *database) load() error {
	names, err := d.files.List(d.dir)
	if err != nil || !slices.ContainsFunc(names, isOurs) {
		return err
	}
	if !slices.Contains(names, formatFile) {
		return d.discard("its format is unknown")
	}
	o := d.options()
	o.ErrorIfNotExists = true
	d.db, err = d.open(o)
	// Pebble does not mark all damage as such, so go by what is not damage.
	if _, system := errors.AsType[syscall.Errno](err); err == nil || system && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return d.discard(err.Error())
}

func (d *database) open(o *pebble.Options) (*pebbledb.DB, error) {
	return pebbledb.Open(d.dir, o, d.log, func() { d.corrupt.Store(true) })
}

func isOurs(name string) bool {
	return slices.ContainsFunc([]string{"LANEMQ-DEDUP-", "MANIFEST-", "OPTIONS-", "marker.", "temporary."}, func(prefix string) bool {
		return strings.HasPrefix(name, prefix)
	}) || name[0] >= '0' && name[0] <= '9' && (strings.HasSuffix(name, ".sst") || strings.HasSuffix(name, ".log"))
}

func (d *database) discard(reason string) error {
	d.log.Warn("discarding the dedup index, which will be rebuilt from the journal", "reason", reason)
	return d.wipe()
}

// wipe takes the format file first, so that a crash leaves no part of a
// database to be taken for a whole one.
func (d *database) wipe() error {
	if err := d.files.Remove(d.files.PathJoin(d.dir, formatFile)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := d.syncFolder(); err != nil {
		return err
	}
	names, err := d.files.List(d.dir)
	for _, name := range names {
		if isOurs(name) {
			err = errors.Join(err, d.files.Remove(d.files.PathJoin(d.dir, name)))
		}
	}
	d.corrupt.Store(false)
	return errors.Join(err, d.syncFolder())
}

func (d *database) syncFolder() error { return pebbledb.SyncFolder(d.files, d.dir) }

func (d *database) create() error {
	if err := d.wipe(); err != nil {
		return err
	}
	db, err := d.open(d.options())
	if err != nil {
		return err
	}
	file, err := d.files.Create(d.files.PathJoin(d.dir, formatFile), vfs.WriteCategoryUnspecified)
	if err == nil {
		err = errors.Join(file.Close(), d.syncFolder())
	}
	if err != nil {
		return errors.Join(err, db.Close())
	}
	d.db = db
	return nil
}

// use calls f, unless the store is empty and need not be made. If f meets
// corruption or a failed disk, it is tried once more on an empty store.
func (d *database) use(ctx context.Context, create bool, f func(*pebble.DB) error) (err error) {
	for range 2 {
		if err = ctx.Err(); err == nil {
			err = d.prepare(create)
		}
		if err != nil {
			break
		}
		d.mu.RLock()
		if d.db != nil {
			err = f(d.db.DB)
			if failure := d.db.Failure(); failure != nil || pebble.IsCorruptionError(err) || errors.Is(err, errMalformed) {
				err = cmp.Or(failure, err)
				d.corrupt.Store(true)
			}
		}
		d.mu.RUnlock()
		if err == nil || !d.corrupt.Load() {
			break
		}
	}
	if err != nil {
		return fmt.Errorf("the dedup store in %s: %w", d.dir, err)
	}
	return nil
}

func (d *database) prepare(create bool) error {
	d.mu.RLock()
	ready := !d.corrupt.Load() && (d.db != nil || !create)
	d.mu.RUnlock()
	if ready {
		return nil
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.corrupt.Load() {
		reason := "it is corrupt"
		if d.db != nil {
			if failure := d.db.Failure(); failure != nil {
				reason = failure.Error()
			}
			_ = d.db.Close() // Nothing in it is wanted.
			d.db = nil
		}
		if err := d.discard(reason); err != nil {
			return err
		}
	}
	if d.db == nil && create {
		return d.create()
	}
	return nil
}

// Close implements [window.Store].
func (d *database) Close() (err error) {
	if d.db != nil {
		err = d.db.Close()
	}
	return errors.Join(err, d.lock.Close())
}

func (d *database) options() *pebble.Options {
	o := &pebble.Options{
		FS: d.files, Lock: d.lock,
		FormatMajorVersion:          pebble.FormatValueSeparation,
		CacheSize:                   cacheBytes,
		MemTableSize:                memTableBytes,
		MemTableStopWritesThreshold: 3,
		// Few lookups get past the filter, so deep levels cost less than merging them would.
		L0CompactionThreshold: 24,
		L0StopWritesThreshold: 64,
		// Or an idle store would keep the files of entries that have all gone.
		FlushDelayDeleteRange: time.Second,
	}
	for i := range o.Levels {
		o.Levels[i].FilterPolicy = bloom.FilterPolicy(filterBitsPerID)
	}
	// Digests do not shrink.
	o.ApplyCompressionSettings(func() pebble.DBCompressionSettings { return pebble.DBCompressionNone })
	return o
}
