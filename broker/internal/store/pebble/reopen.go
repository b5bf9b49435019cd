package pebble

import (
	"cmp"
	"fmt"
	"time"

	"github.com/lanemq/lanemq/broker/internal/pebbledb"
)

// reopenPause is how long calls fail at once after the database could not be opened again.
const reopenPause = 500 * time.Millisecond

// use calls f with s.db open, and returns the disk's error if that has failed by
// the time that f ends, whatever f made of it. The next call then opens the database
// again, as after a crash, so that a node goes on by itself once its disk does.
func (s *Store) use(f func() error) error {
	s.life.RLock()
	if s.db == nil || s.db.Failure() != nil {
		s.life.RUnlock()
		s.reopen()
		s.life.RLock()
	}
	defer s.life.RUnlock()
	if s.db == nil {
		return s.failure
	}
	err := f()
	return cmp.Or(s.db.Failure(), err)
}

// decide is use, under s.mu.
func (s *Store) decide(f func() error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.use(f)
}

func (s *Store) reopen() {
	s.life.Lock()
	defer s.life.Unlock()
	if s.db != nil {
		if s.db.Failure() == nil {
			return // Another call has opened it again.
		}
		s.failure = s.db.Failure()
		s.log.Error("the store has stopped, and will be opened again", "error", s.failure)
		for held := range s.snapshots {
			_ = held.release() // Its reads say why.
		}
		_ = s.db.Close() // It repeats the failure.
		s.db = nil
		clear(s.epochs)
		for partition := range s.eventual {
			s.lost.Store(partition, struct{}{})
		}
	}
	if time.Since(s.refused) < reopenPause {
		return
	}
	if err := s.open(); err != nil {
		// The fault may well be the disk's, and pass, so it stops no partition for good.
		s.failure, s.refused = fmt.Errorf("cannot open the data folder %s again: %s", s.dir, err.Error()), time.Now()
		return
	}
	s.log.Info("the store is open again")
}

func (s *Store) open() (err error) {
	// A read of a corrupt file fails, which stops one partition.
	s.db, err = pebbledb.Open(s.dir, options(s.files, s.lock), s.log, func() {})
	return err
}

// checkWhole fails for a partition that may have lost eventual writes, until it is claimed.
func (s *Store) checkWhole(partition uint64) error {
	if _, lost := s.lost.Load(partition); lost {
		return fmt.Errorf("the last eventual writes may be lost: %w", s.failure)
	}
	return nil
}
