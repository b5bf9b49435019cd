package broker

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"math/rand/v2"
	"net"
	"time"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/broker/internal/partition"
	"github.com/lanemq/lanemq/broker/internal/primary"
	"github.com/lanemq/lanemq/internal/link"
)

const (
	// segmentMessages is how many messages a restart may have to replay in a
	// partition, give or take one write.
	segmentMessages = 16384
	// maxCheckInterval bounds how long an undecided half can block its lane unasked.
	maxCheckInterval = 24 * time.Hour

	minNodeLease = 500 * time.Millisecond
	maxNodeLease = time.Minute
	maxStores    = 64
)

// Config configures a [Node]. It needs exactly one of Dir, Stores and Proxy.
type Config struct {
	// Dir runs a single node, with its data in this folder. The folder is made
	// if it is missing, and only one node can use it at a time.
	Dir string
	// Stores runs a node of a cluster, on these PostgreSQL URLs. Nodes that
	// have the same first store, which holds the catalog, are one cluster.
	Stores []string
	// Proxy runs a node that owns nothing, and forwards to the broker at these
	// addresses. Only Listen, AllowAnonymous, TLS, MaxConnections and Logger apply to it:
	// it passes each caller's token on, and the broker checks that.
	Proxy []string

	// Dedup is the URL of a Redis or PostgreSQL to index dedup IDs in, the same
	// on every node. Default: each partition's own store. It can change at any
	// restart, since the index is filled again from the journal.
	Dedup string

	// Listen is the address that clients connect to. Port 0 picks a free one.
	// Default: 127.0.0.1:7450. One that is not on loopback needs RootToken, or
	// AllowAnonymous; a proxy's needs a broker that authenticates, and answers.
	Listen string
	// RootToken has the node refuse every call without a token. It has every right,
	// and is the same on all of a cluster's nodes, which use it among themselves. It
	// is not stored, and can change at any start. At least 20 characters, and random.
	RootToken string
	// AllowAnonymous lets a node without RootToken listen beyond loopback, where
	// anyone who can reach it may do anything.
	AllowAnonymous bool
	// TLS secures the listener, and the connections to other nodes. Default: none.
	TLS TLSConfig
	// Advertise is the HOST:PORT at which a cluster's other nodes reach this
	// one, and clients too if they can. Default: the address that it listens
	// on; if that is every address, the one that it reaches PostgreSQL from, or
	// its host name if PostgreSQL is on the same machine.
	Advertise string
	// Schema holds a cluster's tables in each store. Default: "lanemq_broker".
	Schema string
	// NodeLease is how long a cluster waits for a silent node before it takes
	// its partitions. A node that cannot reach its first store for that long
	// stops serving. Default: 2.5 s. From 500 ms to 1 minute.
	NodeLease time.Duration

	// Retention is how long confirmed messages stay, for groups that are made
	// later. Unconfirmed ones stay for ever. Default: 72 hours. Like the next, it
	// is for the domains and topics that do not set their own.
	Retention time.Duration
	// RetentionBytes deletes confirmed messages sooner, oldest first, while a
	// partition's journal is larger. Default: 10 GiB.
	RetentionBytes int64
	// MaxBacklog is how many unconfirmed messages a group may have in a
	// partition, and how many delayed ones may wait there. At the limit publishes
	// fail with [lanemq.ErrFull], and consuming goes on. Default: 10 million.
	MaxBacklog int
	// LaneBytes bounds the memory for unconfirmed messages, over all partitions:
	// about 12 bytes for each in each group, and 210 for each key that has any.
	// At the limit publishes fail with [lanemq.ErrFull], and consuming goes on.
	// Go's collector may use as much again. Default: 1 GiB.
	LaneBytes int64
	// InFlightBytes bounds the messages on their way to each store, and half of it
	// each user's. At the limit a publish waits for a second, and then fails with
	// [lanemq.ErrFull]. Default: 128 MiB.
	InFlightBytes int64
	// MinFreeBytes has publishes fail with [lanemq.ErrFull] while Dir's disk has less
	// room, which is kept for confirms and compactions. Default: 256 MiB.
	MinFreeBytes int64
	// MaxConnections bounds the clients and other nodes that are served at once.
	// One user may have half. Default: 10,000.
	MaxConnections int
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
	if err := cfg.checkKind(); err != nil {
		return cfg, fmt.Errorf("broker: %w", err)
	}
	if err := cfg.checkAccess(); err != nil {
		return cfg, fmt.Errorf("broker: %w", err)
	}
	cfg.NodeLease = cmp.Or(cfg.NodeLease, 2500*time.Millisecond)
	if cfg.NodeLease < minNodeLease || cfg.NodeLease > maxNodeLease {
		return cfg, fmt.Errorf("broker: Config.NodeLease is %v; it must be from %v to %v", cfg.NodeLease, minNodeLease, maxNodeLease)
	}
	for _, field := range []struct {
		name  string
		value int64
	}{
		{"Retention", int64(cfg.Retention)}, {"RetentionBytes", cfg.RetentionBytes},
		{"MaxBacklog", int64(cfg.MaxBacklog)}, {"LaneBytes", cfg.LaneBytes}, {"CacheBytes", int64(cfg.CacheBytes)},
		{"InFlightBytes", cfg.InFlightBytes}, {"MinFreeBytes", cfg.MinFreeBytes}, {"MaxConnections", int64(cfg.MaxConnections)},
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
	cfg.LaneBytes = cmp.Or(cfg.LaneBytes, 1<<30)
	cfg.InFlightBytes = cmp.Or(cfg.InFlightBytes, 128<<20)
	cfg.MinFreeBytes = cmp.Or(cfg.MinFreeBytes, defaultMinFreeBytes)
	cfg.MaxConnections = min(cmp.Or(cfg.MaxConnections, 10_000), math.MaxInt32/2)
	cfg.CacheBytes = cmp.Or(cfg.CacheBytes, 64<<20)
	cfg.CheckAfter = cmp.Or(cfg.CheckAfter, 5*time.Second)
	cfg.MaxCheckInterval = cmp.Or(cfg.MaxCheckInterval, max(time.Minute, cfg.CheckAfter))
	cfg.Logger = cmp.Or(cfg.Logger, slog.New(slog.DiscardHandler))
	if longest := max(cfg.CheckAfter, cfg.MaxCheckInterval); longest > maxCheckInterval {
		return cfg, fmt.Errorf("broker: Config.CheckAfter and MaxCheckInterval may be at most %v, not %v", maxCheckInterval, longest)
	}
	return cfg, nil
}

func (cfg Config) checkKind() error {
	switch {
	case min(len(cfg.Dir), 1)+min(len(cfg.Stores), 1)+min(len(cfg.Proxy), 1) != 1:
		return errors.New("Config needs exactly one of Dir, Stores and Proxy")
	case len(cfg.Stores) > maxStores:
		return fmt.Errorf("Config.Stores has %d; the limit is %d", len(cfg.Stores), maxStores)
	case cfg.Advertise == "":
		return nil
	case len(cfg.Stores) == 0:
		return errors.New("Config.Advertise is only for a node with Stores")
	}
	if err := link.CheckAddr(cfg.Advertise); err != nil {
		return fmt.Errorf("Config.Advertise: %w", err)
	}
	if host, port, _ := net.SplitHostPort(cfg.Advertise); host == "" || port == "0" || net.ParseIP(host).IsUnspecified() {
		return fmt.Errorf("Config.Advertise is %q, which nobody can connect to", cfg.Advertise)
	}
	return nil
}

func (cfg Config) primaries() primary.Config {
	return primary.Config{
		CacheBytes: cfg.CacheBytes, LaneBytes: cfg.LaneBytes, InFlightBytes: cfg.InFlightBytes, MinFreeBytes: cfg.MinFreeBytes, Logger: cfg.Logger,
		Partition: partition.Config{
			MaxBacklog: cfg.MaxBacklog, CheckAfter: cfg.CheckAfter, MaxCheckInterval: cfg.MaxCheckInterval,
			SegmentMessages: segmentMessages, Jitter: rand.Float64,
		},
	}
}
