package pebble

import (
	"log/slog"
	"sync"
	"time"

	"github.com/cockroachdb/pebble/v2"
)

// syncDelay is how long after an eventual write the sync that covers it begins,
// unless the one before is still running.
const syncDelay = 50 * time.Millisecond

// syncer makes eventual writes durable. Left alone, Pebble would keep them in
// memory until its log's block is full. It takes no lock of the store's, so
// that those writes do not wait behind it.
type syncer struct {
	unsynced, closing chan struct{}
	running           sync.WaitGroup
}

func startSyncer(db *pebble.DB, log *slog.Logger) *syncer {
	s := &syncer{unsynced: make(chan struct{}, 1), closing: make(chan struct{})}
	s.running.Go(func() {
		for s.await() {
			// An empty batch would not be committed at all.
			if err := db.LogData(nil, pebble.Sync); err != nil {
				log.Error("syncing the store failed", "error", err)
			}
		}
	})
	return s
}

// await reports whether a sync is due, and not that the store is closing.
func (s *syncer) await() bool {
	select {
	case <-s.unsynced:
	case <-s.closing:
		return false
	}
	select {
	case <-time.After(syncDelay):
		return true
	case <-s.closing:
		return false
	}
}

// schedule follows an eventual write.
func (s *syncer) schedule() {
	select {
	case s.unsynced <- struct{}{}:
	default:
	}
}

// stop leaves the last sync to the caller.
func (s *syncer) stop() {
	close(s.closing)
	s.running.Wait()
}
