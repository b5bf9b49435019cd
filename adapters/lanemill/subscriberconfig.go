package lanemill

import (
	"cmp"
	"crypto/tls"
	"time"

	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"

	"github.com/lanemq/lanemq"
)

const (
	defaultConcurrency = 16
	maxConcurrency     = 4096
	defaultGrace       = 10 * time.Second
)

// SubscriberConfig configures a [Subscriber]. ConsumerGroup is required, or else Broadcast.
type SubscriberConfig struct {
	// Addrs are the broker's HOST:PORT addresses. Default: [lanemq.DefaultAddr].
	Addrs []string
	// Token and TLS are as in [lanemq.Config]. Default: none.
	Token string
	TLS   *tls.Config
	// Timeout bounds joining a group, and the wait for the last confirms when
	// a subscription stops. Default: 30 s.
	Timeout time.Duration
	// ConsumerGroup names the subscribers that share a topic's messages. Each
	// group gets every message. The first subscriber makes it.
	ConsumerGroup string
	// Broadcast takes the place of a group. Each subscription gets the messages that
	// are published while it is connected, one at a time and at most once: a Nack
	// is only logged. One that falls behind ends; see [lanemq.Subscription]. Of the
	// fields below it takes only Filter, SkipRetained, HandlerTimeout and Grace.
	Broadcast bool

	// Start, Filter and Strict are those of [lanemq.GroupConfig]. Defaults: from
	// the earliest message that is stored, all of them, and sub-keys in parallel.
	Start  lanemq.Position
	Filter lanemq.Filter
	Strict bool
	// SkipRetained leaves out the retained messages, which otherwise come first in
	// a broadcast, and in a new group that starts at [lanemq.Latest].
	SkipRetained bool
	// Limits, unless nil, has the group deleted once it is idle or far behind.
	Limits *lanemq.GroupLimits
	// Priority ranks the group's subscribers: only those with the highest get
	// messages, and the others stand by. Default: 0.
	Priority int32
	// MinBackoff and MaxBackoff bound the wait before a nacked message comes
	// again, which doubles with each attempt. Defaults: 100 ms and 30 s.
	MinBackoff, MaxBackoff time.Duration
	// MaxAttempts and OnLimit are those of [lanemq.FailurePolicy]. Defaults: no
	// limit, and [lanemq.Hold]. Like the backoff, each that is not zero replaces
	// the group's when the subscriber joins.
	MaxAttempts int
	OnLimit     lanemq.OnLimit

	// AtMostOnce confirms messages, on disk, before they are handed over. None
	// comes twice, and a Nack, a crash or a lost connection loses some. A stop
	// loses none if the channel is read until it closes, within Grace.
	AtMostOnce bool
	// Concurrency is how many messages of one subscription may wait for an Ack
	// or a Nack, each from a different lane. Default: 16. At most 4,096.
	Concurrency int
	// BatchSize is the most messages for a [BatchHandler]. Default: 64. At most 1,024.
	BatchSize int
	// HandlerTimeout, counted from when a message is read from the channel, ends
	// its context and counts a failed attempt, unless it is then acked. A second
	// later it is nacked, and a handler that still runs may overlap the next
	// attempt. Default: none.
	HandlerTimeout time.Duration
	// Lease is how long a dead subscriber holds its lanes up. It renews however
	// long a handler runs. Default: 5 s. From 200 ms to 1 minute.
	Lease time.Duration
	// Grace is how long handlers get to finish when a subscription stops,
	// before their messages' contexts are cancelled. Default: 10 s.
	Grace time.Duration
	// Name tells an operator who holds a lane. Default: the host and process ID.
	Name string
	// TracerProvider and Propagator are those of [lanemq.Config]. Each message's
	// context then has a span, which lasts until its Ack or Nack. Default: off.
	TracerProvider trace.TracerProvider
	Propagator     propagation.TextMapPropagator
}

// checked leaves to the consumer the fields that only it uses.
func (cfg SubscriberConfig) checked() (SubscriberConfig, error) {
	if cfg.Broadcast {
		if field := cfg.groupField(); field != "" {
			return cfg, invalidf("SubscriberConfig.%s is for a group, and Broadcast has none", field)
		}
		cfg.Concurrency = 1
	}
	cfg.Concurrency = cmp.Or(cfg.Concurrency, defaultConcurrency)
	cfg.Grace = cmp.Or(cfg.Grace, defaultGrace)
	switch {
	case cfg.ConsumerGroup == "" && !cfg.Broadcast:
		return cfg, invalidf("SubscriberConfig.ConsumerGroup is empty; name the group that shares the topic's messages, or set Broadcast")
	case cfg.Concurrency < 1 || cfg.Concurrency > maxConcurrency:
		return cfg, invalidf("SubscriberConfig.Concurrency is %d; it must be from 1 to %d", cfg.Concurrency, maxConcurrency)
	case cfg.HandlerTimeout < 0:
		return cfg, invalidf("SubscriberConfig.HandlerTimeout is negative")
	case cfg.Grace < 0:
		return cfg, invalidf("SubscriberConfig.Grace is negative")
	}
	return cfg, nil
}

// groupField names a field that is set, and that a broadcast could only ignore.
func (cfg SubscriberConfig) groupField() string {
	for _, field := range []struct {
		name  string
		isSet bool
	}{
		{"ConsumerGroup", cfg.ConsumerGroup != ""}, {"Start", cfg.Start != lanemq.Position{} && cfg.Start != lanemq.Latest()},
		{"Strict", cfg.Strict}, {"Limits", cfg.Limits != nil}, {"Priority", cfg.Priority != 0},
		{"MinBackoff", cfg.MinBackoff != 0}, {"MaxBackoff", cfg.MaxBackoff != 0}, {"MaxAttempts", cfg.MaxAttempts != 0},
		{"OnLimit", cfg.OnLimit != ""}, {"AtMostOnce", cfg.AtMostOnce}, {"Concurrency", cfg.Concurrency != 0 && cfg.Concurrency != 1},
		{"BatchSize", cfg.BatchSize != 0}, {"Lease", cfg.Lease != 0}, {"Name", cfg.Name != ""},
	} {
		if field.isSet {
			return field.name
		}
	}
	return ""
}

func (cfg SubscriberConfig) group() lanemq.GroupConfig {
	return lanemq.GroupConfig{
		Start: cfg.Start, Filter: cfg.Filter, Strict: cfg.Strict, SkipRetained: cfg.SkipRetained, Limits: cfg.Limits,
		FailurePolicy: lanemq.FailurePolicy{MinBackoff: cfg.MinBackoff, MaxBackoff: cfg.MaxBackoff, MaxAttempts: cfg.MaxAttempts, OnLimit: cfg.OnLimit},
	}
}

func (cfg SubscriberConfig) consumer(topic string) lanemq.ConsumerConfig {
	return lanemq.ConsumerConfig{
		Topic: topic, Group: cfg.ConsumerGroup, Start: cfg.Start, Filter: cfg.Filter, Strict: cfg.Strict,
		SkipRetained: cfg.SkipRetained, Limits: cfg.Limits, Priority: cfg.Priority,
		MinBackoff: cfg.MinBackoff, MaxBackoff: cfg.MaxBackoff, MaxAttempts: cfg.MaxAttempts, OnLimit: cfg.OnLimit,
		AtMostOnce: cfg.AtMostOnce, Concurrency: cfg.Concurrency, BatchSize: cfg.BatchSize,
		HandlerTimeout: cfg.HandlerTimeout, Lease: cfg.Lease, Grace: cfg.Grace, Name: cfg.Name,
	}
}
