package main

import (
	"context"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"
)

const (
	throughputKeys = 1024
	// maxAhead bounds the messages that are published and not handled.
	maxAhead = 20_000
)

// throughput has publishers that each wait for their ack, and an empty handler.
type throughput struct {
	publishers, perCall int
}

func (w throughput) run(ctx context.Context, c client, l *ledger, t timing) (float64, error) {
	room := semaphore.NewWeighted(maxAhead)
	err := c.consume(ctx, func(payload []byte) error {
		if l.record(payload) {
			room.Release(1)
		}
		return nil
	})
	if err != nil {
		return 0, err
	}

	// The end is a flag, because a cancelled publish has an unknown outcome.
	var ended atomic.Bool
	publishers, running := errgroup.WithContext(ctx)
	for publisher := range w.publishers {
		publishers.Go(func() error {
			// A key has one publisher, or it would have no order to check.
			key, events := publisher, make([]event, w.perCall)
			for !ended.Load() {
				if err := waitForRoom(running, room, w.perCall); err != nil {
					return err
				}
				for i := range events {
					events[i] = l.newEvent(key)
					key = (key + w.publishers) % throughputKeys
				}
				if err := c.publish(running, events); err != nil {
					return err
				}
			}
			return nil
		})
	}
	var rate float64
	publishers.Go(func() (err error) {
		defer ended.Store(true)
		rate, err = handledPerSecond(running, l, t.duration)
		return err
	})
	if err := publishers.Wait(); err != nil {
		return 0, err
	}
	return rate, l.drain(ctx)
}

func waitForRoom(ctx context.Context, room *semaphore.Weighted, messages int) error {
	if room.TryAcquire(int64(messages)) {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	return room.Acquire(ctx, int64(messages))
}

// handledPerSecond warms up, and then counts for at least the duration and one message.
func handledPerSecond(ctx context.Context, l *ledger, duration time.Duration) (float64, error) {
	if err := sleep(ctx, duration/5); err != nil {
		return 0, err
	}
	start, before := time.Now(), l.handled.Load()
	if err := sleep(ctx, duration); err != nil {
		return 0, err
	}
	until(ctx, patience, func() bool { return l.handled.Load() > before })
	return float64(l.handled.Load()-before) / time.Since(start).Seconds(), nil
}
