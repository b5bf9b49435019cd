package main

import (
	"context"
	"errors"
	"time"
)

// schedule is an open loop: each message is due at a time that is fixed from
// the start, so a stall counts against every message that was due in it.
type schedule struct {
	interval time.Duration
	// warmUp messages come before those that are counted.
	warmUp, counted int
}

// follow passes send the times that have come due since its last call, together, as one write may serve them all.
func (s schedule) follow(ctx context.Context, send func(due []time.Time) error) error {
	m, err := startMetronome(s.interval)
	if err != nil {
		return err
	}
	defer m.stop()
	var due []time.Time
	next := m.start.Add(s.interval)
	for left := s.warmUp + s.counted; left > 0; left -= len(due) {
		if err := errors.Join(m.await(next), context.Cause(ctx)); err != nil {
			return err
		}
		due = due[:0]
		for now := time.Now(); len(due) < left && !next.After(now); next = next.Add(s.interval) {
			due = append(due, next)
		}
		if err := send(due); err != nil {
			return err
		}
	}
	return nil
}
