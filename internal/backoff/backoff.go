// Package backoff spaces retries out.
package backoff

import (
	"context"
	"math/rand/v2"
	"time"
)

// Policy doubles a wait from Min to Max.
type Policy struct {
	Min, Max time.Duration
}

// Delay returns the wait after the given failure, counted from 1. jitter, in
// [0, 1), takes up to a quarter off, so that those who failed together do not
// retry together.
func (p Policy) Delay(failure int, jitter float64) time.Duration {
	delay := p.Min
	for ; failure > 1 && 0 < delay && delay < p.Max; failure-- {
		delay *= 2
	}
	delay = min(delay, p.Max)
	return delay - time.Duration(float64(delay)*jitter/4)
}

// Wait sleeps for a randomly jittered Delay. It reports false if ctx ended first.
func (p Policy) Wait(ctx context.Context, failure int) bool {
	timer := time.NewTimer(p.Delay(failure, rand.Float64()))
	defer timer.Stop()
	select {
	case <-timer.C:
		return true
	case <-ctx.Done():
		return false
	}
}
