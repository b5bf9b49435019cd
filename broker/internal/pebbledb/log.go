package pebbledb

import (
	"errors"
	"strings"

	"github.com/cockroachdb/pebble/v2/vfs"
)

const (
	// padBytes is how far ahead of its writes a log is filled.
	padBytes = 256 << 10
	// A sync of largeSync bytes or more would gain less than the zeros cost.
	largeSync = padBytes / 8
)

// zeros is never written.
var zeros [padBytes]byte

// paddedLog is a write-ahead log that keeps zeros ahead of its end.
//
// A sync after an append must also write the file's size and extents; after an
// overwrite it need not. Pebble gets that by reusing its logs, but only once it has
// filled several, which takes a quiet node days. It reads zeros as it does the old
// records of a reused log: as the end.
type paddedLog struct {
	vfs.File
	written, synced, size int64
}

// padIfLog takes the result of opening a file to write it from the start.
func padIfLog(name string, file vfs.File, err error) (vfs.File, error) {
	if err != nil || !strings.HasSuffix(name, ".log") {
		return file, err
	}
	info, err := file.Stat()
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return &paddedLog{File: file, size: info.Size()}, nil
}

func (l *paddedLog) Write(data []byte) (int, error) {
	n, err := l.File.Write(data)
	l.written += int64(n)
	return n, err
}

// SyncData is how Pebble syncs a log, from the goroutine that writes it.
func (l *paddedLog) SyncData() error {
	if l.written > l.size && l.written-l.synced < largeSync {
		if _, err := l.WriteAt(zeros[:], l.written); err != nil {
			return err
		}
		l.size = l.written + padBytes
	}
	l.synced = l.written
	return l.File.SyncData()
}
