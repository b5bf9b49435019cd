package main

import (
	"context"
	"fmt"
	"math"
	"time"

	"golang.org/x/sync/semaphore"
)

// storeRate compares the batch load with what its store can write.
func storeRate(ctx context.Context, n *notebook) error {
	for _, s := range n.stores() {
		bare, err := n.bareRate(ctx, s)
		if err != nil {
			return fmt.Errorf("%v, bare store: %w", s, err)
		}
		n.note(s.name+", bare store, records a second", bare, count, "")
		for _, load := range []struct {
			name    string
			measure func(context.Context, client, *ledger, timing) (burst, error)
		}{{"publish only", batchLoad.measurePublishing}, {"publish and handle", batchLoad.measureBurst}} {
			with := setup{name: s.name + ", " + load.name, system: s, keys: throughputKeys}
			err := n.try(ctx, with, func(ctx context.Context, t *trial) error {
				b, err := load.measure(ctx, t.client, t.ledger, n.timing)
				if err == nil {
					n.note(t.name+", messages a second", b.rate(), count, "")
					n.note(t.name+", ratio to bare", b.rate()/bare, times, "at least 0.5×")
				}
				return err
			})
			if err != nil {
				return err
			}
		}
	}
	return nil
}

// measurePublishing starts the handler only afterwards, to check what was stored.
func (w throughput) measurePublishing(ctx context.Context, c client, l *ledger, t timing) (b burst, err error) {
	boundless := semaphore.NewWeighted(math.MaxInt64)
	for _, d := range []time.Duration{t.duration / 5, t.burstTime()} {
		start, before := time.Now(), l.made()
		if err := w.publish(ctx, c, l, boundless, untilMade(l, d, maxBurstBytes)); err != nil {
			return b, err
		}
		b = burst{float64(l.made() - before), time.Since(start)}
	}
	return b, c.consume(ctx, func(payload []byte) error {
		l.record(payload)
		return nil
	})
}
