// Package pebbledb opens a Pebble database that answers a failing disk and a
// damaged manifest with errors. Left to itself, Pebble ends the process or waits
// for ever on the first, and deletes data on the second.
package pebbledb

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"strings"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/pebble/v2"
)

const (
	// Pebble tries failed background work again at once. After a repeated failure
	// it is made to wait for retryPause, and only one in each reportInterval is logged.
	retryPause     = 50 * time.Millisecond
	reportInterval = 10 * time.Second
)

// DB is a Pebble database. No result of it counts until Failure has returned nil afterwards.
type DB struct {
	*pebble.DB
	fuse *fuse
}

// Open is [pebble.Open]. It sets o's logger and listener, and wraps its file system.
// onCorrupt is called whenever a read meets a damaged file, and fails.
func Open(dir string, o *pebble.Options, log *slog.Logger, onCorrupt func()) (*DB, error) {
	if err := checkManifest(o.FS, dir); err != nil {
		return nil, err
	}
	f := newFuse(o.FS, dir)
	background, corruption := &reporter{log: log}, &reporter{log: log}
	o.FS, o.Logger = f, logger{log}
	o.EventListener = &pebble.EventListener{
		FlushBegin:      func(pebble.FlushInfo) { f.beginFlush() },
		WriteStallBegin: func(pebble.WriteStallBeginInfo) { f.stalled.Store(true) },
		WriteStallEnd:   func() { f.stalled.Store(false) },
		BackgroundError: func(err error) {
			if f.failure() != nil || !background.report("the store's upkeep has failed, and will be tried again", "error", err) {
				time.Sleep(retryPause)
			}
		},
		// The default ends the process.
		DataCorruption: func(info pebble.DataCorruptionInfo) {
			// After a failure, files are incomplete for that reason.
			if f.failure() == nil {
				corruption.report("the store has a corrupt file", "file", info.Path, "error", info.Details)
				onCorrupt()
			}
		},
	}
	db, err := pebble.Open(dir, o)
	if failure := f.failure(); err != nil || failure != nil {
		if err == nil {
			_ = db.Close() // It can only repeat the failure.
		} else if errors.Is(err, fs.ErrNotExist) || strings.Contains(err.Error(), "object size mismatch") {
			err = fmt.Errorf("%w: %w", ErrDamaged, err) // Pebble does not call these corruption.
		}
		return nil, cmp.Or(failure, err)
	}
	return &DB{DB: db, fuse: f}, nil
}

// Failure returns the disk's error once it has failed. The folder is then as a
// crash would have left it, and all that remains is to close the database.
func (db *DB) Failure() error { return db.fuse.failure() }

// Close closes the database, and reports its failure too.
func (db *DB) Close() error {
	err := db.DB.Close()
	return errors.Join(db.Failure(), err)
}

// reporter logs an error that may be repeated without end.
type reporter struct {
	log  *slog.Logger
	last atomic.Pointer[time.Time]
}

// report returns false if it is too soon after the last.
func (r *reporter) report(message string, args ...any) bool {
	now := time.Now()
	if last := r.last.Load(); last != nil && now.Sub(*last) < reportInterval {
		return false
	}
	r.last.Store(&now)
	r.log.Error(message, args...)
	return true
}

// logger passes Pebble's messages on.
type logger struct{ log *slog.Logger }

func (l logger) Infof(format string, args ...any) {
	l.log.Debug("pebble", "message", fmt.Sprintf(format, args...))
}

func (l logger) Errorf(format string, args ...any) {
	l.log.Error("pebble", "message", fmt.Sprintf(format, args...))
}

// Fatalf must not return. Behind the fuse, Pebble calls it only when it finds a fault of its own.
func (l logger) Fatalf(format string, args ...any) {
	l.Errorf(format, args...)
	panic("lanemq: Pebble cannot go on: " + fmt.Sprintf(format, args...))
}
