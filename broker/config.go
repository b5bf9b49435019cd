package broker

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"time"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/broker/internal/partition"
	"github.com/lanemq/lanemq/broker/internal/primary"
)

const (
	// segmentMessages is how many messages a restart may have to replay in a
	// partition, give or take one write.
	segmentMessages = 16384
	// maxCheckInterval bounds how long an undecided half can block its lane unasked.
	maxCheckInterval = 24 * time.Hour
)

// Config configures a [Node]. Only Dir is required.
type Config struct {
	// Dir is the folder that holds the data. It is made if it is missing, and
	// only one node can use it at a time.
	Dir string
	// Listen is the address that clients connect to. Port 0 picks a free one.
	// Default: 127.0.0.1:7450. There is no authentication and no TLS, so any
	// other address must be on a network that you trust.
	Listen string

	// Retention is how long confirmed messages stay, for groups that are made
	// later. Unconfirmed ones stay for ever. Default: 72 hours.
	Retention time.Duration
	// RetentionBytes deletes confirmed messages sooner, oldest first, while a
	// partition's journal is larger. Default: 10 GiB.
	RetentionBytes int64
	// MaxBacklog is how many unconfirmed messages a group may have in a
	// partition. At the limit publishes fail with [lanemq.ErrFull], and
	// consuming goes on. Default: 10 million.
	MaxBacklog int
	// CacheBytes bounds the recent batches that are kept in memory, so that
	// consumers need not read them from disk. Default: 64 MiB.
	CacheBytes int

	// CheckAfter is how long a half may stay undecided before its producer
	// group is asked about it. Default: 5 s.
	CheckAfter time.Duration
	// MaxCheckInterval caps the wait between further check-backs, which doubles
	// from CheckAfter. Default: 1 minute, or CheckAfter if that is longer.
	MaxCheckInterval time.Duration

	// Logger hears of failures. Default: none.
	Logger *slog.Logger
}

func (cfg Config) checked() (Config, error) {
	if cfg.Dir == "" {
		return cfg, errors.New("broker: Config.Dir is required")
	}
	for _, field := range []struct {
		name  string
		value int64
	}{
		{"Retention", int64(cfg.Retention)}, {"RetentionBytes", cfg.RetentionBytes},
		{"MaxBacklog", int64(cfg.MaxBacklog)}, {"CacheBytes", int64(cfg.CacheBytes)},
		{"CheckAfter", int64(cfg.CheckAfter)}, {"MaxCheckInterval", int64(cfg.MaxCheckInterval)},
	} {
		if field.value < 0 {
			return cfg, fmt.Errorf("broker: Config.%s is negative", field.name)
		}
	}
	cfg.Listen = cmp.Or(cfg.Listen, lanemq.DefaultAddr)
	cfg.Retention = cmp.Or(cfg.Retention, 72*time.Hour)
	cfg.RetentionBytes = cmp.Or(cfg.RetentionBytes, 10<<30)
	cfg.MaxBacklog = cmp.Or(cfg.MaxBacklog, 10_000_000)
	cfg.CacheBytes = cmp.Or(cfg.CacheBytes, 64<<20)
	cfg.CheckAfter = cmp.Or(cfg.CheckAfter, 5*time.Second)
	cfg.MaxCheckInterval = cmp.Or(cfg.MaxCheckInterval, max(time.Minute, cfg.CheckAfter))
	cfg.Logger = cmp.Or(cfg.Logger, slog.New(slog.DiscardHandler))
	if longest := max(cfg.CheckAfter, cfg.MaxCheckInterval); longest > maxCheckInterval {
		return cfg, fmt.Errorf("broker: Config.CheckAfter and MaxCheckInterval may be at most %v, not %v", maxCheckInterval, longest)
	}
	return cfg, nil
}

func (cfg Config) primaries() primary.Config {
	return primary.Config{
		CacheBytes: cfg.CacheBytes, Logger: cfg.Logger,
		Partition: partition.Config{
			Retention: cfg.Retention, RetentionBytes: cfg.RetentionBytes, MaxBacklog: cfg.MaxBacklog,
			CheckAfter: cfg.CheckAfter, MaxCheckInterval: cfg.MaxCheckInterval,
			SegmentMessages: segmentMessages, Jitter: rand.Float64,
		},
	}
}
