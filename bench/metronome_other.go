//go:build !linux

package main

import "time"

// metronome uses Go's timers, which only on Linux wait for whole milliseconds.
type metronome struct{ start time.Time }

func startMetronome(time.Duration) (*metronome, error) { return &metronome{start: time.Now()}, nil }

func (*metronome) await(due time.Time) error {
	time.Sleep(time.Until(due))
	return nil
}

func (*metronome) stop() {}
