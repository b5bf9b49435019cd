package main

import (
	"cmp"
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
	// ahead replaces maxAhead, unless it is zero.
	ahead int
}

var (
	singleLoad = throughput{publishers: workers, perCall: 1}
	batchLoad  = throughput{publishers: 4, perCall: 256}
)

// within has at most so many messages ahead, in calls small enough that a
// publisher need not wait for its last to be handled.
func (w throughput) within(ahead int) throughput {
	const callsAhead = 4
	w.ahead, w.perCall = ahead, max(1, min(w.perCall, ahead/w.publishers/callsAhead))
	return w
}

func (w throughput) run(ctx context.Context, c client, l *ledger, t timing) (rate float64, err error) {
	err = w.during(ctx, c, l, func(ctx context.Context) (err error) {
		rate, err = handledPerSecond(ctx, l, t.duration)
		return err
	})
	return rate, err
}

// during keeps the load up until watch returns, and then drains the ledger.
func (w throughput) during(ctx context.Context, c client, l *ledger, watch func(context.Context) error) error {
	room, err := w.consume(ctx, c, l)
	if err != nil {
		return err
	}
	if err := w.publish(ctx, c, l, room, watch); err != nil {
		return err
	}
	return l.drain(ctx)
}

// consume starts the handler, which makes room for the publishers.
func (w throughput) consume(ctx context.Context, c client, l *ledger) (*semaphore.Weighted, error) {
	room := semaphore.NewWeighted(int64(cmp.Or(w.ahead, maxAhead)))
	return room, c.consume(ctx, func(payload []byte) error {
		if l.record(payload) {
			room.Release(1)
		}
		return nil
	})
}

// publish goes on until watch returns, and every call has its ack. Each publisher makes at least one.
func (w throughput) publish(ctx context.Context, c client, l *ledger, room *semaphore.Weighted, watch func(context.Context) error) error {
	// The end is a flag, because a cancelled publish has an unknown outcome.
	var ended atomic.Bool
	publishers, running := errgroup.WithContext(ctx)
	for publisher := range w.publishers {
		publishers.Go(func() error {
			// A key has one publisher, or it would have no order to check.
			key, events := publisher, make([]event, w.perCall)
			for first := true; first || !ended.Load(); first = false {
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
	publishers.Go(func() error {
		defer ended.Store(true)
		return watch(running)
	})
	return publishers.Wait()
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
