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
	if errors.Is(err, fs.ErrPermission) || errors.Is(err, syscall.EROFS) {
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
	db, err := pebble.Open(dir, options(files, lock, log))
	if err != nil {
		return nil, err
	}
	return &Store{db: db, lock: lock, files: files, dir: dir, syncer: startSyncer(db, log), epochs: map[uint64]uint64{}}, nil
}

func options(files vfs.FS, lock *pebble.Lock, log *slog.Logger) *pebble.Options {
	o := &pebble.Options{
		FS: files, Lock: lock, Logger: logger{log},
		// From this format on, Pebble tells damage within its log from a torn tail.
		FormatMajorVersion:          pebble.FormatValueSeparation,
		MemTableSize:                memTableBytes,
		MemTableStopWritesThreshold: 4,
		CacheSize:                   blockCacheBytes,
		L0StopWritesThreshold:       100,
		EventListener: &pebble.EventListener{
			// The default ends the process. The read fails anyway, and stops one partition.
			DataCorruption: func(info pebble.DataCorruptionInfo) {
				log.Error("the store has a corrupt file", "file", info.Path, "error", info.Details)
			},
		},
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
	return syncFolder(files, parent)
}

func syncFolder(files vfs.FS, dir string) error {
	folder, err := files.OpenDir(dir)
	if err != nil {
		return err
	}
	return errors.Join(folder.Sync(), folder.Close())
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
	return syncFolder(files, dir)
}

// logger passes Pebble's messages on.
type logger struct{ log *slog.Logger }

func (l logger) Infof(format string, args ...any) {
	l.log.Debug("pebble", "message", fmt.Sprintf(format, args...))
}

func (l logger) Errorf(format string, args ...any) {
	l.log.Error("pebble", "message", fmt.Sprintf(format, args...))
}

// Fatalf must not return. Pebble calls it when a write to its log has failed,
// after which only a restart can tell what is on disk.
func (l logger) Fatalf(format string, args ...any) {
	l.Errorf(format, args...)
	panic("lanemq: the store cannot go on: " + fmt.Sprintf(format, args...))
}
