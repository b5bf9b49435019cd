package main

import (
	"context"
	"time"
)

// maxBurstBytes ends a burst early, so that large payloads do not fill the disk.
const maxBurstBytes = 2 << 30

// burst is a stretch of load with nothing in flight at either end, so all that
// was spent in it was spent on its messages.
type burst struct {
	messages float64
	took     time.Duration
}

func (b burst) rate() float64 { return b.messages / b.took.Seconds() }

// microsEach divides CPU time among the messages.
func (b burst) microsEach(cpu time.Duration) float64 { return cpu.Seconds() * 1e6 / b.messages }

// burstTime is short because these studies have many trials.
func (t timing) burstTime() time.Duration { return t.duration / 2 }

// warmUp starts the handler and has a first burst. Each call of next has another.
func (w throughput) warmUp(ctx context.Context, c client, l *ledger, t timing) (next func() (burst, error), err error) {
	room, err := w.consume(ctx, c, l)
	if err != nil {
		return nil, err
	}
	run := func(d time.Duration, bytes int64) (burst, error) {
		start, before := time.Now(), l.made()
		err := w.publish(ctx, c, l, room, untilMade(l, d, bytes))
		if err == nil {
			err = l.drain(ctx)
		}
		return burst{float64(l.made() - before), time.Since(start)}, err
	}
	_, err = run(t.duration/5, maxBurstBytes/4)
	return func() (burst, error) { return run(t.burstTime(), maxBurstBytes) }, err
}

// untilMade is a watch that ends after d, or after so many more bytes of payloads.
func untilMade(l *ledger, d time.Duration, bytes int64) func(context.Context) error {
	most := l.made() + bytes/int64(l.size)
	return func(ctx context.Context) error {
		until(ctx, d, func() bool { return l.made() >= most })
		return context.Cause(ctx)
	}
}

// measureBurst warms up, and has one burst.
func (w throughput) measureBurst(ctx context.Context, c client, l *ledger, t timing) (burst, error) {
	next, err := w.warmUp(ctx, c, l, t)
	if err != nil {
		return burst{}, err
	}
	return next()
}
