// Package pebble is the store of a single node: one Pebble database in a folder.
package pebble

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/lanemq/lanemq/broker/internal/pebbledb"
	"github.com/lanemq/lanemq/broker/internal/store"
)

const (
	// formatFile is read before Pebble opens the folder, because opening
	// writes, and a store of a newer format must be left as it is.
	formatFile = "LANEMQ"
	format     = 1
	formatText = "LaneMQ store, format %d\n"

	// Small, so that memtables and log files are soon reused, which spares page
	// faults and makes an fsync cheaper.
	memTableBytes = 8 << 20
	// The node caches batches itself; this is for Pebble's index blocks.
	blockCacheBytes = 16 << 20
	// freeDelay is how soon deleted batches begin to give up their space. Pebble would
	// wait for a full memtable, which never comes while a full disk refuses publishes.
	freeDelay = 5 * time.Second
)

// Open opens the store in dir, and makes it if dir is missing or empty.
func Open(files vfs.FS, dir string, log *slog.Logger) (_ *Store, err error) {
	if err := makeFolder(files, dir); err != nil {
		return nil, fmt.Errorf("cannot make the data folder: %w", err)
	}
	exists, err := checkFormat(files, dir)
	if err != nil {
		return nil, err
	}
	lock, err := pebble.LockDirectory(dir, files)
	if errno, system := errors.AsType[syscall.Errno](err); system && errno != syscall.EAGAIN {
		return nil, fmt.Errorf("cannot write to the data folder: %w", err)
	} else if err != nil {
		return nil, fmt.Errorf("the data folder %s is in use by another broker: %w", dir, err)
	}
	defer func() {
		if err != nil {
			err = errors.Join(fmt.Errorf("cannot open the data folder %s: %w", dir, classify(err)), lock.Close())
		}
	}()
	if !exists {
		if err := writeFormat(files, dir); err != nil {
			return nil, err
		}
	}
	s := &Store{
		lock: lock, files: files, dir: dir, log: log,
		epochs: map[uint64]uint64{}, eventual: map[uint64]bool{}, snapshots: map[*snapshot]bool{},
	}
	if err := s.open(); err != nil {
		return nil, err
	}
	s.syncer = startSyncer(s.sync)
	return s, nil
}

func options(files vfs.FS, lock *pebble.Lock) *pebble.Options {
	o := &pebble.Options{
		FS: files, Lock: lock,
		// From this format on, Pebble tells damage within its log from a torn tail.
		FormatMajorVersion:          pebble.FormatValueSeparation,
		MemTableSize:                memTableBytes,
		MemTableStopWritesThreshold: 4,
		CacheSize:                   blockCacheBytes,
		L0StopWritesThreshold:       100,
		FlushDelayDeleteRange:       freeDelay,
	}
	// A batch never changes, so compactions should move a reference to it
	// rather than copy it.
	o.Experimental.ValueSeparationPolicy = func() pebble.ValueSeparationPolicy {
		return pebble.ValueSeparationPolicy{
			Enabled: true, MinimumSize: 1 << 10, MaxBlobReferenceDepth: 100,
			RewriteMinimumAge: 5 * time.Minute, TargetGarbageRatio: 0.2,
		}
	}
	// Compressing took a tenth of the node's CPU, whether or not payloads shrank.
	o.ApplyCompressionSettings(func() pebble.DBCompressionSettings { return pebble.DBCompressionNone })
	return o
}

// makeFolder also syncs the parents that it changes: a power cut must not take
// the folder's name away.
func makeFolder(files vfs.FS, dir string) error {
	if _, err := files.Stat(dir); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	dir = files.PathJoin(dir) // without a final slash
	parent := files.PathDir(dir)
	if parent != dir {
		if err := makeFolder(files, parent); err != nil {
			return err
		}
	}
	if err := files.MkdirAll(dir, 0o750); err != nil {
		return err
	}
	if err := pebbledb.SyncFolder(files, parent); err != nil {
		// Or the next try would take it for a folder that is on disk.
		return errors.Join(err, files.Remove(dir))
	}
	return nil
}

// checkFormat reports whether dir has a store, and fails if it has anything else.
func checkFormat(files vfs.FS, dir string) (bool, error) {
	names, err := files.List(dir)
	if err != nil {
		return false, fmt.Errorf("cannot read the data folder: %w", err)
	}
	if !slices.Contains(names, formatFile) {
		for _, name := range names {
			// Pebble would replay, and then delete, any file that is named like its own.
			if strings.HasPrefix(name, "MANIFEST-") || name[0] >= '0' && name[0] <= '9' {
				return false, fmt.Errorf("the data folder %s holds %q and no LaneMQ store; choose an empty folder", dir, name)
			}
		}
		return false, nil
	}
	file, err := files.Open(files.PathJoin(dir, formatFile))
	if err != nil {
		return false, err
	}
	text, err := io.ReadAll(io.LimitReader(file, 256))
	if err := errors.Join(err, file.Close()); err != nil {
		return false, err
	}
	var found int
	if _, err := fmt.Sscanf(string(text), formatText, &found); err != nil || found < 1 {
		return false, fmt.Errorf("%w: the file %s in %s names no format", store.ErrCorrupt, formatFile, dir)
	}
	if found > format {
		return false, fmt.Errorf("the store in %s was written by a newer version of LaneMQ: it has format %d, and this version reads %d",
			dir, found, format)
	}
	return true, nil
}

func writeFormat(files vfs.FS, dir string) error {
	path := files.PathJoin(dir, formatFile)
	file, err := files.Create(path+".new", vfs.WriteCategoryUnspecified)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintf(file, formatText, format)
	if err := errors.Join(err, file.Sync(), file.Close()); err != nil {
		return err
	}
	if err := files.Rename(path+".new", path); err != nil {
		return err
	}
	return pebbledb.SyncFolder(files, dir)
}
