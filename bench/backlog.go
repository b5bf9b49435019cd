package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
)

const (
	deepKeyMessages  = 2_000_000
	deepWideMessages = 10_000_000
	deepWideKeys     = 1_000_000
	fillPerCall      = 1000
)

// fill publishes messages for the group while its consumer is away. No two
// publishers may draw the same key, or it would have no order to check.
func (t *trial) fill(ctx context.Context, messages, publishers int, draw func(publisher int) int) error {
	if err := t.createGroup(); err != nil {
		return err
	}
	var taken atomic.Int64
	group, running := errgroup.WithContext(ctx)
	for publisher := range publishers {
		group.Go(func() error {
			for {
				left := messages - int(taken.Add(fillPerCall)-fillPerCall)
				if left <= 0 {
					return nil
				}
				events := make([]event, min(left, fillPerCall))
				for i := range events {
					events[i] = t.ledger.newEvent(draw(publisher))
				}
				if err := t.client.publish(running, events); err != nil {
					return err
				}
			}
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	return t.expectStored(ctx, int64(messages))
}

// deepKey puts one new key behind a deep one, and then lets the consumer come.
func deepKey(ctx context.Context, n *notebook) error {
	const deep, fresh = 0, 1
	s, messages := n.subjects()[0], n.scaled(deepKeyMessages)
	with := setup{name: fmt.Sprintf("%v, %s of one key", s, count(float64(messages))), system: s, keys: 2}
	return n.try(ctx, with, func(ctx context.Context, t *trial) error {
		if err := t.fill(ctx, messages, 1, func(int) int { return deep }); err != nil {
			return err
		}
		if err := n.notePeak(t, "once they wait", "under 400"); err != nil {
			return err
		}
		if err := t.client.publish(ctx, []event{t.ledger.newEvent(fresh)}); err != nil {
			return err
		}
		var ahead, waited atomic.Int64
		start := time.Now()
		err := t.client.consume(ctx, func(payload []byte) error {
			if key, _, _ := readPayload(payload); key == fresh {
				ahead.Store(t.ledger.handled.Load())
				waited.Store(int64(time.Since(start)))
			}
			return t.record(payload)
		})
		if err == nil {
			err = t.ledger.drain(ctx)
		}
		if err != nil {
			return err
		}
		n.note(t.name+", handled before the new key", float64(ahead.Load()), count, "about 0")
		n.note(t.name+", ms from subscribing to the new key", milliseconds(time.Duration(waited.Load())), fine, "")
		n.note(t.name+", drained a second", float64(messages)/time.Since(start).Seconds(), count, "")
		return n.notePeak(t, "once drained", "under 400")
	})
}

// deepWide kills a node that has a backlog over many keys, and drains it after the restart.
func deepWide(ctx context.Context, n *notebook) error {
	const memoryTarget = "under 1,536"
	s, messages, publishers := n.subjects()[0], n.scaled(deepWideMessages), batchLoad.publishers
	plain, err := n.batchRate(ctx, s)
	if err != nil {
		return err
	}
	keysEach := n.scaled(deepWideKeys / publishers)
	with := setup{system: s, keys: keysEach * publishers}
	with.name = fmt.Sprintf("%v, %s over %s keys", s, count(float64(messages)), count(float64(with.keys)))
	return n.try(ctx, with, func(ctx context.Context, t *trial) error {
		start := time.Now()
		if err := t.fill(ctx, messages, publishers, func(publisher int) int { return publisher*keysEach + rand.IntN(keysEach) }); err != nil {
			return err
		}
		n.note(t.name+", published a second", float64(messages)/time.Since(start).Seconds(), count, "")
		if err := n.notePeak(t, "once they wait", memoryTarget); err != nil {
			return err
		}

		if err := t.end((*brokerProcess).kill); err != nil {
			return err
		}
		killed := time.Now()
		if err := t.start(ctx); err != nil {
			return err
		}
		var restart atomic.Int64
		err := t.client.consume(ctx, func(payload []byte) error {
			if restart.Load() == 0 {
				restart.CompareAndSwap(0, int64(time.Since(killed)))
			}
			return t.record(payload)
		})
		if err == nil {
			err = t.ledger.await(ctx, 1)
		}
		if err != nil {
			return err
		}
		down := time.Duration(restart.Load())
		n.note(t.name+", seconds from kill -9 to a delivery", down.Seconds(), fine, "at most 10")

		if err := t.ledger.await(ctx, int64(messages)); err != nil {
			return err
		}
		rate := float64(messages) / (time.Since(killed) - down).Seconds()
		n.note(t.name+", drained a second", rate, count, "")
		n.note(t.name+", ratio to plain batch", rate/plain, times, "at least 0.5×")
		if err := n.notePeak(t, "since the restart", memoryTarget); err != nil {
			return err
		}
		return t.expectStored(ctx, int64(messages))
	})
}
