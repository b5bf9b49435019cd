package main

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"sync"
)

// windowIDs is how many IDs the memory is measured with, and at a fifth of them.
const windowIDs = 5_000_000

// withDedupIDs gives each event a random dedup ID, as long as a UUID.
type withDedupIDs struct {
	client
	once  sync.Once
	first []event
}

func (c *withDedupIDs) publish(ctx context.Context, events []event) error {
	for i := range events {
		events[i].dedupID = hex.EncodeToString(events[i].payload[:18])
	}
	c.once.Do(func() { c.first = slices.Clone(events) })
	return c.client.publish(ctx, events)
}

// tryDedup runs a trial whose IDs are in Redis, or else in the node's own store.
// It then publishes the oldest again, to prove that they were remembered.
func (n *notebook) tryDedup(ctx context.Context, s system, inRedis bool,
	run func(ctx context.Context, t *trial, c client, index *redisServer) error,
) (err error) {
	with := setup{name: s.name + ", IDs in its store", system: s, keys: throughputKeys}
	var index *redisServer
	if inRedis {
		// The journal can fill it again, so it needs no persistence.
		if index, err = startRedis(n.dir); err != nil {
			return err
		}
		defer func() { err = errors.Join(err, index.remove()) }()
		with.name, with.dedup = s.name+", IDs in Redis", index.url
	}
	return n.try(ctx, with, func(ctx context.Context, t *trial) error {
		c := &withDedupIDs{client: t.client}
		if err := run(ctx, t, c, index); err != nil {
			return err
		}
		if err := t.client.publish(ctx, c.first); err != nil {
			return err
		}
		return t.expectStored(ctx, t.ledger.made())
	})
}

// dedupRates compares batch with and without a dedup ID on each message.
func dedupRates(ctx context.Context, n *notebook) error {
	for _, s := range n.subjects() {
		plain, err := n.batchRate(ctx, s)
		if err != nil {
			return err
		}
		target := "at least 0.5×"
		if s.onPostgres {
			target = ""
		}
		for _, inRedis := range []bool{false, true} {
			err := n.tryDedup(ctx, s, inRedis, func(ctx context.Context, t *trial, c client, _ *redisServer) error {
				rate, err := batchLoad.run(ctx, c, t.ledger, n.timing)
				if err == nil {
					n.note(t.name+", handled a second", rate, count, "")
					n.note(t.name+", ratio to plain batch", rate/plain, times, target)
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

// dedupMemory runs batch with dedup IDs until the window is full.
func dedupMemory(ctx context.Context, n *notebook) error {
	for _, inRedis := range []bool{false, true} {
		if err := n.tryDedup(ctx, n.subjects()[0], inRedis, n.fillWindow); err != nil {
			return err
		}
	}
	return nil
}

func (n *notebook) fillWindow(ctx context.Context, t *trial, c client, index *redisServer) (err error) {
	var usedBefore, residentBefore float64
	if index != nil {
		if usedBefore, residentBefore, err = index.memory(ctx); err != nil {
			return err
		}
	}
	err = batchLoad.during(ctx, c, t.ledger, func(ctx context.Context) error {
		var peaks [2]float64
		for i, ids := range []int{n.scaled(windowIDs / 5), n.scaled(windowIDs)} {
			err := t.ledger.await(ctx, int64(ids))
			if err != nil {
				return err
			}
			if peaks[i], err = peakMiB(t.node.cmd.Process.Pid); err != nil {
				return err
			}
			n.note(fmt.Sprintf("%s, node's peak MiB by %s IDs", t.name, count(float64(ids))), peaks[i], count, "")
		}
		n.note(t.name+", ratio of the two", peaks[1]/peaks[0], times, "about 1×")
		return nil
	})
	if err != nil || index == nil {
		return err
	}
	// IDs are indexed after their ack, so wait for Redis to stop growing.
	var used, resident float64
	for before := -1.0; used > before; {
		if err := sleep(ctx, n.duration/20); err != nil {
			return err
		}
		before = used
		if used, resident, err = index.memory(ctx); err != nil {
			return err
		}
	}
	ids := float64(t.ledger.made())
	n.note(t.name+", Redis bytes an ID", (used-usedBefore)/ids, fine, "at most 80")
	n.note(t.name+", Redis resident bytes an ID", (resident-residentBefore)/ids, fine, "")
	return nil
}
