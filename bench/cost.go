package main

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/jackc/pgx/v5"

	"github.com/lanemq/lanemq"
)

// cost measures what a message takes from its publish to its confirm, for sizing a deployment.
func cost(ctx context.Context, n *notebook) error {
	for _, s := range n.stores() {
		for _, load := range []struct {
			name string
			throughput
		}{{"batch", batchLoad}, {"single", singleLoad}} {
			name := s.name + ", " + load.name
			err := n.try(ctx, setup{name: name, system: s, keys: throughputKeys}, func(ctx context.Context, t *trial) error {
				return n.noteCosts(ctx, t, load.throughput, t.client)
			})
			if err != nil {
				return err
			}
			err = n.tryDedup(ctx, s, true, func(ctx context.Context, t *trial, c client, index *redisServer) error {
				t.name = name + ", IDs in Redis"
				redis, err := index.meter(ctx)
				if err != nil {
					return err
				}
				return n.noteCosts(ctx, t, load.throughput, c, redis)
			})
			if err != nil {
				return err
			}
		}
	}
	return nil
}

func (n *notebook) noteCosts(ctx context.Context, t *trial, load throughput, c client, others ...meter) error {
	meters, err := n.serverMeters(ctx, t)
	if err != nil {
		return err
	}
	meters = append(append(meters, others...), processMeter("client", os.Getpid()))
	next, err := load.warmUp(ctx, c, t.ledger, n.timing)
	if err != nil {
		return err
	}
	before, err := n.readStorage(ctx, t)
	if err != nil {
		return err
	}
	var b burst
	var after storage
	cpu, err := cpuSpent(meters, func() (err error) {
		if b, err = next(); err == nil {
			after, err = n.readStorage(ctx, t)
		}
		return err
	})
	if err != nil {
		return err
	}
	n.note(t.name+", handled a second", b.rate(), count, "")
	for i, m := range meters {
		n.note(fmt.Sprintf("%s, %s's CPU µs a message", t.name, m.name), b.microsEach(cpu[i]), fine, "")
	}
	journal, written := after.journal-before.journal, after.written-before.written
	n.note(t.name+", journal bytes a message", journal/b.messages, count, "")
	if !after.seesDisk {
		fmt.Fprintf(n.progress, "%s: disk writes are left out, as the store is not on a block device that is known\n", t.name)
		return nil
	}
	n.note(t.name+", bytes written to disk a message", written/b.messages, count, "")
	n.note(t.name+", ratio of written to journal bytes", written/journal, times, "")
	return nil
}

// storage has the bytes so far in the topic's journal, and those that the disk has written.
type storage struct {
	journal, written float64
	seesDisk         bool
}

func (n *notebook) readStorage(ctx context.Context, t *trial) (s storage, err error) {
	err = t.connected(func(c *lanemq.Client) error {
		status, err := c.Admin().Topic(ctx, laneMQTopic)
		s.journal = float64(status.JournalBytes)
		return err
	})
	if err != nil || t.system.onPostgres && !n.ownsPostgres(t) {
		return s, err
	}
	if t.system.onPostgres {
		// Or most of a short run's pages would still be in memory.
		err := (&database{site: t.site}).connected(ctx, func(ctx context.Context, conn *pgx.Conn) error {
			_, err := conn.Exec(ctx, "CHECKPOINT")
			return err
		})
		if err != nil {
			return s, err
		}
	}
	if s.written, err = deviceBytes(n.dir); errors.Is(err, errNoDevice) {
		return s, nil
	}
	s.seesDisk = true
	return s, err
}
