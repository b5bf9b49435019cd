package main

import (
	"context"
	"errors"
	"time"

	"golang.org/x/sync/errgroup"
)

const latencyInterval = time.Millisecond

// latency publishes on a fixed schedule, whatever has been acked, for half the
// duration after a tenth to warm up. A message is timed from when the schedule
// hands it over, so a slow ack hides no wait. The last figure is how late the
// schedule itself ran.
func latency(ctx context.Context, c client, l *ledger, t timing) ([]float64, error) {
	watch := newStopwatch()
	err := c.consume(ctx, func(payload []byte) error {
		watch.stop(payload)
		l.record(payload)
		return nil
	})
	if err != nil {
		return nil, err
	}
	// Connecting must not leave a backlog for the schedule to start behind.
	if err := c.publish(ctx, []event{l.newEvent(0)}); err != nil {
		return nil, err
	}
	if err := l.drain(ctx); err != nil {
		return nil, err
	}

	warmUp := int(t.duration / 10 / latencyInterval)
	total := warmUp + max(1, int(t.duration/2/latencyInterval))
	publishers, running := errgroup.WithContext(ctx)
	// A key has one publisher, for its order, with room for all of its events. With a
	// publisher for each key, the p99 would be the time to collect their stacks.
	queues := make([]chan event, workers)
	for i := range queues {
		queues[i] = make(chan event, total/len(queues)+1)
		publishers.Go(func() error { return publishEach(running, c, queues[i]) })
	}
	lateness, err := onSchedule(running, total, latencyInterval, func(i int) {
		key := i % throughputKeys
		e := l.newEvent(key)
		if i >= warmUp {
			watch.start(e.payload)
		}
		queues[key%len(queues)] <- e
	})
	for _, queue := range queues {
		close(queue)
	}
	if err := errors.Join(publishers.Wait(), err); err != nil {
		return nil, err
	}
	if err := l.drain(ctx); err != nil {
		return nil, err
	}
	timed := watch.take()
	return []float64{timed.percentile(50), timed.percentile(99), lateness[warmUp:].percentile(99)}, nil
}

func publishEach(ctx context.Context, c client, queue <-chan event) error {
	for e := range queue {
		if err := c.publish(ctx, []event{e}); err != nil {
			return err
		}
	}
	return nil
}

// onSchedule calls each so many times, an interval apart, and catches up after
// a stall. A lap runs from when a call was due to when it was made.
func onSchedule(ctx context.Context, calls int, interval time.Duration, each func(int)) (laps, error) {
	lateness := make(laps, calls)
	m, err := startMetronome(interval)
	if err != nil {
		return nil, err
	}
	defer m.stop()
	for i := range calls {
		due := m.start.Add(time.Duration(i+1) * interval)
		if err := errors.Join(m.await(due), ctx.Err()); err != nil {
			return nil, err
		}
		lateness[i] = lap{sent: due, handled: time.Now()}
		each(i)
	}
	return lateness, nil
}
