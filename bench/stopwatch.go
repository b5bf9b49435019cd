package main

import (
	"math"
	"slices"
	"sync"
	"time"
)

// stopwatch times events on their way to the handler.
type stopwatch struct {
	mu      sync.Mutex
	running map[[2]uint32]time.Time // by key and number
	laps    laps
}

type lap struct{ sent, handled time.Time }

type laps []lap

func newStopwatch() *stopwatch { return &stopwatch{running: map[[2]uint32]time.Time{}} }

func (s *stopwatch) start(payload []byte) {
	now := time.Now()
	key, number, _ := readPayload(payload)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.running[[2]uint32{key, number}] = now
}

// stop ignores an event that is not being timed.
func (s *stopwatch) stop(payload []byte) {
	now := time.Now()
	key, number, _ := readPayload(payload)
	id := [2]uint32{key, number}
	s.mu.Lock()
	defer s.mu.Unlock()
	if sent, ok := s.running[id]; ok {
		delete(s.running, id)
		s.laps = append(s.laps, lap{sent, now})
	}
}

// take returns the laps since the last call, in the order that they were sent.
func (s *stopwatch) take() laps {
	s.mu.Lock()
	defer s.mu.Unlock()
	taken := s.laps
	s.laps = nil
	slices.SortFunc(taken, func(a, b lap) int { return a.sent.Compare(b.sent) })
	return taken
}

// percentile is in milliseconds, by nearest rank. There must be a lap.
func (all laps) percentile(p float64) float64 {
	took := make([]time.Duration, len(all))
	for i, l := range all {
		took[i] = l.handled.Sub(l.sent)
	}
	slices.Sort(took)
	return milliseconds(took[int(math.Ceil(p*float64(len(took))/100))-1])
}

// percentUnder is the share of the laps that took less than limit.
func (all laps) percentUnder(limit time.Duration) float64 {
	var under int
	for _, l := range all {
		if l.handled.Sub(l.sent) < limit {
			under++
		}
	}
	return 100 * float64(under) / float64(len(all))
}

// handledBetween counts from the first time, up to but not including the second.
func (all laps) handledBetween(from, to time.Time) (n int) {
	for _, l := range all {
		if !l.handled.Before(from) && l.handled.Before(to) {
			n++
		}
	}
	return n
}

func milliseconds(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }
