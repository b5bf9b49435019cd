package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/lanemq/lanemq"
)

const (
	quietTopics = 10_000
	// upkeepPeriod is the node's slowest round: each partition's look at its retention.
	upkeepPeriod = time.Minute
	// wakeOneIn is how few topics are tried again after the silence.
	wakeOneIn = 100
)

// quiet leaves many topics alone. The stores' nodes idle side by side, so that one wait serves all.
func quiet(ctx context.Context, n *notebook) error { return n.addQuietNode(ctx, n.stores(), nil) }

// addQuietNode starts the next store's trial, and the rest within it.
func (n *notebook) addQuietNode(ctx context.Context, stores []system, ready []*trial) error {
	if len(stores) == 0 {
		return n.watchIdle(ctx, ready)
	}
	topics := n.scaled(quietTopics)
	with := setup{name: fmt.Sprintf("%v, %s topics", stores[0], count(float64(topics))), system: stores[0], keys: topics, nested: len(ready) > 0}
	return n.try(ctx, with, func(ctx context.Context, t *trial) error {
		if err := t.visitTopics(ctx, 1); err != nil {
			return err
		}
		if err := n.addQuietNode(ctx, stores[1:], append(ready, t)); err != nil {
			return err
		}
		return t.visitTopics(ctx, wakeOneIn)
	})
}

func (n *notebook) watchIdle(ctx context.Context, trials []*trial) error {
	if len(trials) == 0 {
		return nil
	}
	var meters []meter
	var targets []string
	for _, t := range trials {
		servers, err := n.serverMeters(ctx, t)
		if err != nil {
			return err
		}
		for _, m := range servers {
			meters = append(meters, meter{t.name + ", " + m.name, m.read})
		}
		targets = append(targets, "under 2")
		targets = append(targets, slices.Repeat([]string{""}, len(servers)-1)...)
	}
	// What follows from the last messages is not idling.
	if err := sleep(ctx, n.duration); err != nil {
		return err
	}
	window := min(12*n.duration, upkeepPeriod)
	cpu, err := cpuSpent(meters, func() error { return sleep(ctx, window) })
	if err != nil {
		return err
	}
	for i, m := range meters {
		n.note(fmt.Sprintf("%s's %% of a core over %v", m.name, window), 100*cpu[i].Seconds()/window.Seconds(), fine, targets[i])
	}
	for _, t := range trials {
		resident, err := residentMiB(t.node.cmd.Process.Pid)
		if err != nil {
			return err
		}
		n.note(t.name+", node's resident MiB", resident, count, "")
		if err := n.notePeak(t, "since its start", ""); err != nil {
			return err
		}
	}
	return nil
}

// visitTopics visits one topic in every so many. Each of the ledger's keys has a topic.
func (t *trial) visitTopics(ctx context.Context, every int) error {
	return t.connected(func(c *lanemq.Client) error {
		visits, running := errgroup.WithContext(ctx)
		visits.SetLimit(workers)
		for key := 0; key < len(t.ledger.keys) && running.Err() == nil; key += every {
			visits.Go(func() error { return t.visitTopic(running, c, key) })
		}
		return errors.Join(visits.Wait(), ctx.Err())
	})
}

// visitTopic has the topic's group handle one message, and leaves nothing attached.
func (t *trial) visitTopic(ctx context.Context, c *lanemq.Client, key int) (err error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	message := t.ledger.newEvent(key).toLaneMQ()
	message.Topic = fmt.Sprint("quiet-", key)
	producer, err := c.NewProducer(lanemq.ProducerConfig{})
	if err != nil {
		return err
	}
	_, err = producer.Publish(ctx, message)
	if err := errors.Join(err, producer.Close()); err != nil {
		return err
	}
	handled := make(chan struct{})
	cfg := lanemq.ConsumerConfig{Topic: message.Topic, Group: laneMQGroup, Concurrency: 1}
	consumer, err := c.Consume(ctx, cfg, func(_ context.Context, d *lanemq.Delivery) error {
		if got, _, _ := readPayload(d.Payload); t.ledger.record(d.Payload) && int(got) == key {
			close(handled)
		}
		return nil
	})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, consumer.Close()) }()
	select {
	case <-handled:
		return nil
	case <-ctx.Done():
		return fmt.Errorf("the message of %s is %w: %w", message.Topic, errLost, ctx.Err())
	}
}
