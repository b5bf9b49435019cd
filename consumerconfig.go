package lanemq

import (
	"cmp"
	"fmt"
	"os"
	"time"

	"github.com/google/uuid"

	"github.com/lanemq/lanemq/internal/wire"
)

const (
	defaultConcurrency = 16
	maxConcurrency     = 4096
	defaultBatchSize   = 64
	defaultLease       = 5 * time.Second
	defaultGrace       = 10 * time.Second
)

// ConsumerConfig configures a [Consumer] or a [Puller]. Topic and Group are required.
type ConsumerConfig struct {
	// Topic may be a pattern, such as "orders.*"; see [IsPattern]. The consumer then
	// joins the group in each topic that matches. One that is made later is read from
	// its first message, whatever Start says, and one that is deleted is left. A topic
	// that refuses the consumer is an error at the start, and later is logged and asked again.
	// Topics that the user may not consume are left out, and a revoked token ends the consumer.
	Topic string
	// Group names the consumers that share the topic's messages. Each group gets
	// every message. The first consumer makes it, with the settings below.
	Group string

	// These are those of [GroupConfig].
	Start        Position
	SkipRetained bool
	Filter       Filter
	Strict       bool
	Limits       *GroupLimits
	// MustExist fails with [ErrNotFound], rather than make the group.
	MustExist bool
	// These are the group's [FailurePolicy]. Each that is not zero replaces the
	// group's when the consumer joins.
	MinBackoff, MaxBackoff time.Duration
	MaxAttempts            int
	OnLimit                OnLimit

	// Priority ranks the group's consumers: only those with the highest get
	// messages, and the others stand by until these have left or lost their
	// leases. A consumer that is outranked finishes what it has. Default: 0.
	Priority int32
	// AtMostOnce confirms messages, on disk, before their handler starts. None is
	// ever handled twice, and an error, a crash or a lost connection loses some.
	// Default: at least once. For exactly-once effects, see package dedup.
	AtMostOnce bool
	// Concurrency is how many handlers run at once, each on a different lane,
	// over all topics and partitions. Default: 16. At most 4,096.
	Concurrency int
	// BatchSize is the most messages for a [BatchHandler], or in a pulled [Run].
	// A batch also ends at 256 KiB. Default: 64. At most 1,024.
	BatchSize int
	// HandlerTimeout cancels a handler's context and counts a failed attempt,
	// unless it then succeeds. One that has not returned a second later is left
	// running, and may overlap the next attempt. Default: none.
	HandlerTimeout time.Duration
	// Lease is how long the consumer keeps its lanes after the broker last
	// heard from it. It renews by itself, however long a handler runs, so it is
	// only the time that a dead consumer holds its lanes up. Default: 5 s.
	// From 200 ms to 1 minute.
	Lease time.Duration
	// Grace is how long running handlers get to finish when the consumer
	// stops, before their context is cancelled. Default: 10 s.
	Grace time.Duration
	// Name tells an operator who holds a lane. Default: the host and process ID.
	Name string
	// Seat is for a consumer that moves between processes. Default: one of its own.
	Seat Seat
}

// Seat is a place among a group's consumers. One that joins with the ID of
// another, the same Lease and a higher Term takes its place at once: the other's
// messages return to the group, without the wait for its lease. So the caller
// must know that the other is dead, or can do no harm.
type Seat struct {
	ID   uuid.UUID
	Term uint32
}

func (cfg ConsumerConfig) group() GroupConfig {
	return GroupConfig{
		Start: cfg.Start, SkipRetained: cfg.SkipRetained, Filter: cfg.Filter, Strict: cfg.Strict, Limits: cfg.Limits,
		FailurePolicy: FailurePolicy{MinBackoff: cfg.MinBackoff, MaxBackoff: cfg.MaxBackoff, MaxAttempts: cfg.MaxAttempts, OnLimit: cfg.OnLimit},
	}
}

func (cfg ConsumerConfig) checked() (ConsumerConfig, error) {
	var err error
	if cfg.Topic, err = topicOrPattern(cfg.Topic); err != nil {
		return cfg, err
	}
	if refusal := wire.CheckName("group", cfg.Group); refusal != nil {
		return cfg, fromWire(refusal)
	}
	if cfg.Name == "" {
		host, _ := os.Hostname() // the process ID alone will do
		cfg.Name = fmt.Sprintf("%s:%d", host, os.Getpid())
	}
	cfg.Name = wire.Reason(cfg.Name)
	cfg.Concurrency = cmp.Or(cfg.Concurrency, defaultConcurrency)
	cfg.BatchSize = cmp.Or(cfg.BatchSize, defaultBatchSize)
	cfg.Lease = cmp.Or(cfg.Lease, defaultLease)
	cfg.Grace = cmp.Or(cfg.Grace, defaultGrace)
	switch {
	case cfg.Concurrency < 1 || cfg.Concurrency > maxConcurrency:
		return cfg, invalidf("Concurrency is %d; it must be from 1 to %d", cfg.Concurrency, maxConcurrency)
	case cfg.BatchSize < 1 || cfg.BatchSize > wire.MaxRunLength:
		return cfg, invalidf("BatchSize is %d; it must be from 1 to %d", cfg.BatchSize, wire.MaxRunLength)
	case cfg.Lease < wire.MinLease || cfg.Lease > wire.MaxLease:
		return cfg, invalidf("Lease is %v; it must be from %v to %v", cfg.Lease, wire.MinLease, wire.MaxLease)
	case cfg.HandlerTimeout < 0:
		return cfg, invalidf("HandlerTimeout is negative")
	case cfg.Grace < 0:
		return cfg, invalidf("Grace is negative")
	}
	return cfg, cfg.group().check()
}
