package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	mathrand "math/rand/v2"
	"time"

	"github.com/lanemq/lanemq"
)

const pendingDelays = 1_000_000

// delays compares batch with and without delayed messages in its topic and keys.
func delays(ctx context.Context, n *notebook) error {
	s, pending := n.subjects()[0], n.scaled(pendingDelays)
	plain, err := n.batchRate(ctx, s)
	if err != nil {
		return err
	}
	with := setup{name: fmt.Sprintf("%v, %s pending", s, count(float64(pending))), system: s, keys: throughputKeys}
	return n.try(ctx, with, func(ctx context.Context, t *trial) error {
		if err := t.createGroup(); err != nil {
			return err
		}
		return t.connected(func(c *lanemq.Client) error {
			if err := t.publishDelayed(ctx, c, pending); err != nil {
				return err
			}
			if err := n.notePeak(t, "once they wait", ""); err != nil {
				return err
			}
			rate, err := batchLoad.run(ctx, t.client, t.ledger, n.timing)
			if err != nil {
				return err
			}
			status, err := c.Admin().Topic(ctx, laneMQTopic)
			if err != nil {
				return err
			}
			if status.Delayed != uint64(pending) {
				return fmt.Errorf("%d messages are delayed, not %d", status.Delayed, pending)
			}
			n.note(t.name+", batch handled a second", rate, count, "")
			n.note(t.name+", ratio to plain batch", rate/plain, times, "about 1×")
			return n.notePeak(t, "after batch", "")
		})
	})
}

// publishDelayed spreads messages from 1 to 30 days ahead. The ledger has not
// made them, so it calls one that comes early damaged.
func (t *trial) publishDelayed(ctx context.Context, c *lanemq.Client, messages int) (err error) {
	const day = 24 * time.Hour
	producer, err := c.NewProducer(lanemq.ProducerConfig{})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, producer.Close()) }()
	for sent := 0; sent < messages && err == nil; sent += fillPerCall {
		batch := make([]lanemq.Message, min(fillPerCall, messages-sent))
		for i := range batch {
			e := event{key: t.ledger.keys[(sent+i)%throughputKeys].name, payload: make([]byte, payloadBytes)}
			rand.Read(e.payload)
			batch[i] = e.toLaneMQ()
			batch[i].Delay = day + mathrand.N(29*day)
		}
		_, err = producer.Publish(ctx, batch...)
	}
	return err
}
