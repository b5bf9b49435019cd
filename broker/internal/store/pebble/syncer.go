package pebble

import (
	"sync"
	"time"
)

// syncDelay is how long after an eventual write the sync that covers it begins,
// unless the one before is still running.
const syncDelay = 50 * time.Millisecond

// syncer makes eventual writes durable. Left alone, Pebble would keep them in
// memory until its log's block is full. It does not take the store's mu, so
// that those writes do not wait behind it.
type syncer struct {
	unsynced, closing chan struct{}
	running           sync.WaitGroup
}

func startSyncer(syncLog func()) *syncer {
	s := &syncer{unsynced: make(chan struct{}, 1), closing: make(chan struct{})}
	s.running.Go(func() {
		for s.await() {
			syncLog()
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
