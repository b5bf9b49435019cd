package outbox

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/google/uuid"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/internal/backoff"
)

const (
	defaultLease = 5 * time.Second
	minLease     = 500 * time.Millisecond
	maxLease     = time.Hour

	defaultPollInterval = 100 * time.Millisecond

	// closeGrace is how long Close waits for the rows in flight, and then for the database.
	closeGrace = 5 * time.Second
)

var databaseBackoff = backoff.Policy{Min: 20 * time.Millisecond, Max: 2 * time.Second}

// RelayConfig configures a [Relay]. It needs exactly one of Client and Sink.
type RelayConfig struct {
	// Client publishes to a LaneMQ broker, which stores each row once.
	Client *lanemq.Client
	// Sink publishes elsewhere, at least once.
	Sink Sink
	// Lease is how long the others wait for a silent relay before they take its
	// shards. Default: 5 s. From 500 ms to 1 hour.
	Lease time.Duration
	// PollInterval is the longest that an idle relay goes without looking for
	// rows. Default: 100 ms.
	PollInterval time.Duration

	rescan time.Duration // for tests
}

func (cfg RelayConfig) checked() (RelayConfig, error) {
	cfg.Lease = cmp.Or(cfg.Lease, defaultLease)
	cfg.PollInterval = cmp.Or(cfg.PollInterval, defaultPollInterval)
	cfg.rescan = cmp.Or(cfg.rescan, rescanInterval)
	switch {
	case (cfg.Client == nil) == (cfg.Sink == nil):
		return cfg, invalidf("RelayConfig needs exactly one of Client and Sink")
	case cfg.Lease < minLease || cfg.Lease > maxLease:
		return cfg, invalidf("RelayConfig.Lease is %v; it must be from %v to %v", cfg.Lease, minLease, maxLease)
	case cfg.PollInterval < 0:
		return cfg, invalidf("RelayConfig.PollInterval is negative")
	}
	return cfg, nil
}

// Relay publishes an outbox's rows and then deletes them. Any number may run, in
// any processes: they share 16 shards of the keys (one on SQLite), and take over
// from each other. It rides out failures of the database and the broker, and
// holds no connection while it waits for either. Close it before both.
//
// A relay that freezes can wake and publish rows that its successor has
// published. Each sends a key's row only behind those before it, so the broker's
// dedup window leaves one copy of each, in order.
type Relay struct {
	cfg   RelayConfig
	table *table
	log   *slog.Logger
	sink  Sink
	// topics is nil for a sink that has no partitions.
	topics   *topicList
	listener *listener

	close func() error
}

// StartRelay starts a relay. It does not need the broker to be up.
func (o *Outbox[T]) StartRelay(cfg RelayConfig) (*Relay, error) {
	cfg, err := cfg.checked()
	if err != nil {
		return nil, err
	}
	r := &Relay{cfg: cfg, log: o.log, sink: cfg.Sink, table: newTable(o.db, o.db.Dialect, uuid.NewString(), cfg.Lease)}
	if cfg.Client != nil {
		// The relay bounds its rows itself, and they must not wait for each other's room.
		producer, err := cfg.Client.NewProducer(lanemq.ProducerConfig{BufferBytes: 4 * memoryBytes, NeedsStrong: true})
		if err != nil {
			return nil, err
		}
		r.sink, r.topics = producer, &topicList{admin: cfg.Client.Admin()}
	}
	r.listener = o.alarm.listen()

	ctx, abort := context.WithCancel(context.Background())
	stopping, stop := context.WithCancel(ctx)
	var running sync.WaitGroup
	running.Go(func() { r.run(ctx, stopping) })
	r.close = sync.OnceValue(func() error {
		defer abort()
		defer time.AfterFunc(closeGrace, abort).Stop()
		stop()
		running.Wait()
		o.alarm.remove(r.listener)
		return r.leave()
	})
	return r, nil
}

// run serves one term after another. The end of stopping asks it to finish what
// is in flight, and that of ctx to drop it.
func (r *Relay) run(ctx, stopping context.Context) {
	for failures := 0; stopping.Err() == nil; {
		asked := time.Now()
		c, err := r.table.claim(stopping)
		if err == nil {
			err = newTerm(r, c, asked).serve(ctx, stopping)
		}
		if err == nil || time.Since(asked) > databaseBackoff.Max {
			failures = 0
		}
		if err != nil && stopping.Err() == nil {
			r.log.Warn("the outbox relay starts again", "error", err)
			failures++
			databaseBackoff.Wait(stopping, failures)
		}
	}
}

func (r *Relay) leave() error {
	if r.cfg.Client != nil {
		// No call is open, and a client that was closed first has closed it.
		defer r.sink.(*lanemq.Producer).Close()
	}
	ctx, cancel := context.WithTimeout(context.Background(), closeGrace)
	defer cancel()
	if err := r.table.leave(ctx); err != nil {
		return fmt.Errorf("outbox: the relay's shards wait for its lease to end: %w", err)
	}
	return nil
}

// Close finishes the rows in flight, and hands the relay's shards to the others.
// Rows that still wait stay in the table. Nothing is lost, even after an error.
func (r *Relay) Close() error { return r.close() }
