package main

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
)

const (
	// The poison keys are the first.
	poisonKeys     = 5
	healthyKeys    = 2000
	messagesPerKey = 3
	poisonPerCall  = 256
)

var errPoison = errors.New("poison")

// poison counts the healthy keys that failing ones hold up. Then it lets those
// succeed, to check that nothing was dropped to get past them.
func poison(ctx context.Context, c client, l *ledger, t timing) (float64, error) {
	var events []event
	for range messagesPerKey {
		for key := range poisonKeys + healthyKeys {
			events = append(events, l.newEvent(key))
		}
	}
	for batch := range slices.Chunk(events, poisonPerCall) {
		if err := c.publish(ctx, batch); err != nil {
			return 0, err
		}
	}

	var cured atomic.Bool
	var failures atomic.Int64
	err := c.consume(ctx, func(payload []byte) error {
		if key, _, ok := readPayload(payload); ok && key < poisonKeys && !cured.Load() {
			failures.Add(1)
			return errPoison
		}
		l.record(payload)
		return nil
	})
	if err != nil {
		return 0, err
	}

	// None stuck now means none stuck later, so there is no need to wait on.
	until(ctx, t.stuckAfter, func() bool { return failures.Load() >= poisonKeys && l.keysBehind(poisonKeys) == 0 })
	stuck := l.keysBehind(poisonKeys)
	cured.Store(true)
	return float64(stuck), l.drain(ctx)
}
