// Package route copies topics to others. It is a client of its own node, so a
// route has a group's order, leases and retries, and finds its partitions anywhere.
package route

import (
	"context"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/broker/internal/catalog"
	"github.com/lanemq/lanemq/internal/backoff"
	"github.com/lanemq/lanemq/internal/wire"
)

const (
	concurrency = 64
	batchSize   = 256
	// lease is how long a dead node holds a route up.
	lease = 2 * time.Second
	// patience bounds each call, and with that how long a node takes to stop.
	patience = 5 * time.Second
)

// Run copies the routes that own returns, until ctx ends. own also returns a
// channel that is closed when to ask again.
func Run(ctx context.Context, cfg lanemq.Config, own func() ([]catalog.Route, <-chan struct{})) {
	var copiers sync.WaitGroup
	defer copiers.Wait()
	cfg.Timeout = patience
	for running := map[catalog.Route]context.CancelFunc{}; ctx.Err() == nil; {
		routes, changed := own()
		departed := running
		running = map[catalog.Route]context.CancelFunc{}
		for _, r := range routes {
			if running[r] = departed[r]; running[r] == nil {
				ctx, stop := context.WithCancel(ctx)
				running[r] = stop
				copiers.Go(func() { keepCopying(ctx, cfg, r) })
			}
			delete(departed, r)
		}
		for _, stop := range departed {
			stop()
		}
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
}

func keepCopying(ctx context.Context, cfg lanemq.Config, r catalog.Route) {
	log := cfg.Logger.With(slog.String("route", r.Name))
	cfg.Logger = nil // the node says what is wrong with its partitions
	for failures := 1; ; failures++ {
		err := copyUntilStopped(ctx, cfg, r)
		if !(backoff.Policy{Min: 100 * time.Millisecond, Max: patience}).Wait(ctx, failures) {
			return
		}
		if failures&(failures-1) == 0 {
			log.Warn("the route has stopped; starting it again", "error", err)
		}
	}
}

func copyUntilStopped(ctx context.Context, cfg lanemq.Config, r catalog.Route) error {
	client, err := lanemq.NewClient(cfg)
	if err != nil {
		return err
	}
	defer client.Close()
	producer, err := client.NewProducer(lanemq.ProducerConfig{})
	if err != nil {
		return err
	}
	consumer, err := client.ConsumeBatches(ctx, lanemq.ConsumerConfig{
		Topic: r.From, Group: r.Group(), MustExist: true, Name: "route to " + wire.ShortTopic(r.To),
		Concurrency: concurrency, BatchSize: batchSize, Lease: lease, Grace: time.Second,
	}, func(ctx context.Context, deliveries []*lanemq.Delivery) error {
		return copyRun(ctx, producer, r, deliveries)
	})
	if err != nil {
		return err
	}
	select {
	case <-consumer.Done():
	case <-ctx.Done():
	}
	return consumer.Close()
}

// copyRun may run twice for a message, also on two nodes at once. Each sends a
// lane in order, and the target drops the later copy, so its order holds too.
func copyRun(ctx context.Context, producer *lanemq.Producer, r catalog.Route, deliveries []*lanemq.Delivery) error {
	copies := make([]lanemq.Message, len(deliveries))
	for i, d := range deliveries {
		// With the message's ID, since a store that is restored gives offsets out again.
		digest := sha256.Sum256(fmt.Appendf(r.ID[:len(r.ID):len(r.ID)], "%d %d %s", d.Partition, d.Offset, d.ID))
		copies[i] = d.Message
		copies[i].Topic, copies[i].DedupID = r.To, base64.RawURLEncoding.EncodeToString(digest[:18])
	}
	acks, err := producer.Publish(ctx, copies...)
	for i, ack := range acks {
		if ack.Err != nil {
			return lanemq.Partial(i, fmt.Errorf("copying to %s: %w", wire.ShortTopic(r.To), ack.Err))
		}
	}
	return err
}
