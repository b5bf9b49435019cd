package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/lanemq/lanemq"
)

const (
	// The flood's publishers give up quickly and try again with new messages,
	// which a node that kept them would have to pile up.
	floodTopic      = "flood"
	floodPublishers = 24
	floodPerCall    = 256
	floodTimeout    = 100 * time.Millisecond
	// outageDurations is the length of the outage, in units of -duration.
	outageDurations = 3
)

// outage crashes PostgreSQL, and watches the nodes' memory while publishers keep trying.
func outage(ctx context.Context, c *cluster, load *steadyLoad, t timing) (readings []reading, err error) {
	producers, closeAll, err := openFlood(ctx, c)
	defer func() { err = errors.Join(err, closeAll()) }()
	if err != nil {
		return nil, err
	}
	readMemory := func(when string) error {
		mib, err := c.largestMiB()
		readings = append(readings, reading{name: "largest node's MiB " + when, value: mib})
		return err
	}
	if err := errors.Join(readMemory("before"), c.db.own.crash()); err != nil {
		return nil, err
	}

	var ended atomic.Bool
	var offered atomic.Int64
	flood, running := errgroup.WithContext(ctx)
	for _, producer := range producers {
		flood.Go(func() error {
			for ok := true; ok; ok = !ended.Load() {
				if err := offer(running, producer); err != nil {
					return err
				}
				offered.Add(floodPerCall * payloadBytes)
			}
			return nil
		})
	}
	flood.Go(func() error {
		defer ended.Store(true)
		half := outageDurations * t.duration / 2
		return errors.Join(sleep(running, half), readMemory("halfway"), sleep(running, half), readMemory("at the end"))
	})
	if err := flood.Wait(); err != nil {
		return nil, err
	}

	if err := c.db.own.start(ctx); err != nil {
		return nil, err
	}
	back := time.Now()
	err = load.settle(ctx, timing{})
	return append(readings,
		reading{name: "MiB offered meanwhile", value: float64(offered.Load()) / (1 << 20)},
		reading{name: "ms until every key flows again", value: time.Since(back).Seconds() * 1000},
	), err
}

// openFlood returns producers that have a stream open, each on a client of its own.
func openFlood(ctx context.Context, c *cluster) (producers []*lanemq.Producer, closeAll func() error, err error) {
	var clients []*lanemq.Client
	closeAll = func() (err error) {
		for _, client := range clients {
			err = errors.Join(err, client.Close())
		}
		return err
	}
	for i := range floodPublishers {
		client, err := lanemq.NewClient(lanemq.Config{Addrs: []string{c.nodes[i%clusterNodes].addr}})
		if err != nil {
			return nil, closeAll, err
		}
		clients = append(clients, client)
		producer, err := client.NewProducer(lanemq.ProducerConfig{})
		if err == nil {
			_, err = producer.Publish(ctx, lanemq.Message{Topic: floodTopic})
		}
		if err != nil {
			return nil, closeAll, err
		}
		producers = append(producers, producer)
	}
	return producers, closeAll, nil
}

// offer makes one call in the outage, and fails unless it is turned down as it should be.
func offer(ctx context.Context, producer *lanemq.Producer) error {
	call, cancel := context.WithTimeout(ctx, floodTimeout)
	defer cancel()
	message := lanemq.Message{Topic: floodTopic, Payload: make([]byte, payloadBytes)}
	_, err := producer.Publish(call, slices.Repeat([]lanemq.Message{message}, floodPerCall)...)
	switch {
	case err == nil:
		return errors.New("a publish was acked while PostgreSQL was down")
	case !lanemq.Retryable(err) && !errors.Is(err, lanemq.ErrUnknownOutcome):
		return fmt.Errorf("a publish failed for good: %w", err)
	}
	<-call.Done() // a quick refusal must not turn into a busy loop
	return ctx.Err()
}
