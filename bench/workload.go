package main

import (
	"context"
	"errors"
	"time"
)

var (
	rateGauges    = []gauge{{name: "handled a second", format: count}}
	poisonGauges  = []gauge{{name: "healthy keys stuck", format: count}}
	latencyGauges = []gauge{{name: "p50 ms", format: fine}, {name: "p99 ms", format: fine}, {name: "behind schedule, p99 ms", format: fine, isCheck: true}}
)

var workloads = []workload{
	{name: "single", gauges: rateGauges, isRate: true, keys: throughputKeys, run: oneFigure(singleLoad.run)},
	{name: "batch", gauges: rateGauges, isRate: true, keys: throughputKeys, run: oneFigure(batchLoad.run)},
	{name: "latency", gauges: latencyGauges, keys: throughputKeys, run: latency},
	{name: "poison", gauges: poisonGauges, handlersWait: true, keys: poisonKeys + healthyKeys, run: oneFigure(poison)},
}

// workload drives any system in the same way, for a figure on each gauge.
type workload struct {
	name   string
	gauges []gauge
	// isRate means that more is better, and that ratios make sense.
	isRate bool
	// handlersWait means that a peer does best with a partition for each worker.
	handlersWait bool
	keys         int
	run          measurement
}

// measurement takes its events from the ledger, tells it of each one handled, and drains it.
type measurement func(ctx context.Context, c client, l *ledger, t timing) ([]float64, error)

func oneFigure(run func(context.Context, client, *ledger, timing) (float64, error)) measurement {
	return func(ctx context.Context, c client, l *ledger, t timing) ([]float64, error) {
		figure, err := run(ctx, c, l, t)
		return []float64{figure}, err
	}
}

// gauge is one thing that a workload measures.
type gauge struct {
	name   string
	format func(float64) string
	// isCheck means that it judges the benchmark, and so chooses no mode.
	isCheck bool
}

func (w workload) String() string { return w.name }

// timing is how long workloads take.
type timing struct {
	duration, stuckAfter, openFor time.Duration
}

// measure runs the workload, closes c, and checks what was handled.
func (w workload) measure(ctx context.Context, c client, t timing) ([]float64, error) {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	l := newLedger(w.keys, fail)
	figures, err := w.run(ctx, c, l, t)
	closeErr := c.close()
	// A violation is the cause of whatever else went wrong.
	if cause := context.Cause(ctx); cause != nil {
		err = cause
	}
	return figures, errors.Join(err, closeErr)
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
