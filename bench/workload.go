package main

import (
	"context"
	"errors"
	"time"
)

var workloads = []workload{
	{name: "single", figure: "handled a second", isRate: true, keys: throughputKeys, run: singleLoad.run},
	{name: "batch", figure: "handled a second", isRate: true, keys: throughputKeys, run: batchLoad.run},
	{name: "poison", figure: "healthy keys stuck", handlersWait: true, keys: poisonKeys + healthyKeys, run: poison},
}

// workload drives any system in the same way, for one figure.
type workload struct {
	name, figure string
	// isRate means that more is better, and that ratios make sense.
	isRate bool
	// handlersWait means that a peer does best with a partition for each worker.
	handlersWait bool
	keys         int
	// run takes its events from the ledger, tells it of each one handled, and drains it.
	run func(ctx context.Context, c client, l *ledger, t timing) (float64, error)
}

func (w workload) String() string { return w.name }

// timing is how long workloads take.
type timing struct {
	duration, stuckAfter, openFor time.Duration
}

// measure runs the workload, closes c, and checks what was handled.
func (w workload) measure(ctx context.Context, c client, t timing) (float64, error) {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	l := newLedger(w.keys, fail)
	figure, err := w.run(ctx, c, l, t)
	closeErr := c.close()
	// A violation is the cause of whatever else went wrong.
	if cause := context.Cause(ctx); cause != nil {
		err = cause
	}
	return figure, errors.Join(err, closeErr)
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(d):
		return nil
	}
}

// until reports whether done became true within limit.
func until(ctx context.Context, limit time.Duration, done func() bool) bool {
	const interval = 5 * time.Millisecond
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	for !done() {
		if sleep(ctx, interval) != nil {
			return false
		}
	}
	return true
}
