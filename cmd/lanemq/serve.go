package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/broker"
)

// flagNames rewords the broker's refusal of a setting in the user's terms.
var flagNames = strings.NewReplacer(
	"broker: Config.Advertise", "--advertise",
	"broker: Config.Dedup", "--dedup",
	"broker: Config.NodeLease", "--node-lease",
	"broker: Config.Proxy", "--proxy",
	"broker: Config.Schema", "--store-schema",
	"broker: Config.Stores", "--store",
)

type serveFlags struct {
	cfg         broker.Config
	stores      storeList
	proxy, http string
	origins     originList
	cacheBytes  int64
	mqtt        mqttFlags
	rootToken   tokenFlags
}

func serveCommand() *cobra.Command {
	var f serveFlags
	cmd := &cobra.Command{
		Use:   "serve [--data DIR | --store URL... | --proxy ADDRS]",
		Short: "Run a node",
		Long: "Run a node: alone on a folder, in a cluster on PostgreSQL, or as a proxy that owns nothing.\n" +
			"It logs the addresses that it has bound, so port 0 picks a free one. SIGTERM and SIGINT drain it.",
		Example: "  lanemq serve --store postgres://lanemq@db1,db2/lanemq --listen :7450 --root-token-file root.token",
		Args:    noArguments("give each store its own --store, in quotes if it has spaces"),
		RunE: func(cmd *cobra.Command, _ []string) error {
			cfg, err := f.config(cmd.Flags())
			if err != nil {
				return err
			}
			cfg.Logger = newLogger(cmd.ErrOrStderr())
			redis.SetLogger(&redisLog{logger: cfg.Logger})
			return f.serve(cmd.Context(), cfg)
		},
	}
	f.register(cmd.Flags())
	return cmd
}

func (f *serveFlags) register(flags *pflag.FlagSet) {
	cfg := &f.cfg
	flags.SortFlags = false
	flags.StringVar(&cfg.Dir, "data", "./lanemq-data", "the `DIR` for a single node's data, made if it is missing")
	flags.Var(&f.stores, "store", "a PostgreSQL `URL` to run a cluster on; repeat it for more, with the same one first on every node")
	flags.StringVar(&f.proxy, "proxy", "", "own nothing, and forward to the broker at these `ADDRS`, with commas between them")
	flags.StringVar(&cfg.Dedup, "dedup", "", "the Redis or PostgreSQL `URL` to index dedup IDs in (default: the node's own store)")
	flags.StringVar(&cfg.Listen, "listen", lanemq.DefaultAddr, "the `HOST:PORT` for clients")
	flags.StringVar(&f.http, "http", defaultHTTPAddr, "the `HOST:PORT` for the console, the HTTP API, /metrics, /healthz and /readyz, or \"\" for none")
	flags.Var(&f.origins, "http-origin", "the `ORIGINS`, such as https://mq.example.com, at which browsers may reach --http by name, with commas between them")
	f.mqtt.register(flags)
	f.registerAccess(flags)
	flags.StringVar(&cfg.Advertise, "advertise", "", "the `HOST:PORT` at which the cluster's other nodes reach this one (default: from --listen)")
	flags.StringVar(&cfg.Schema, "store-schema", "lanemq_broker", "the `SCHEMA` for the cluster's tables in each store")
	flags.Var(newPeriod(&cfg.NodeLease, 2500*time.Millisecond), "node-lease", "how long the cluster waits for a silent node before it takes its partitions")
	flags.Var(newPeriod(&cfg.Retention, 72*time.Hour), "retention", "how long confirmed messages are kept")
	flags.Var(newSize(&cfg.RetentionBytes, 10<<30), "retention-bytes", "a partition's size past which confirmed messages go sooner")
	flags.Var(newAmount(&cfg.MaxBacklog, 10_000_000), "max-backlog", "unconfirmed messages of one group and partition at which publishes are refused")
	flags.Var(newSize(&cfg.LaneBytes, 1<<30), "lane-bytes", "memory for unconfirmed messages at which publishes are refused")
	flags.Var(newSize(&cfg.InFlightBytes, 128<<20), "in-flight-bytes", "messages on their way to a store at which publishes wait, and are then refused")
	flags.Var(newSize(&cfg.MinFreeBytes, 256<<20), "min-free-bytes", "room on the data folder's disk below which publishes are refused")
	flags.Var(newAmount(&cfg.MaxConnections, 10_000), "max-connections", "clients and other nodes that are served at once on --listen")
	flags.Var(newSize(&f.cacheBytes, 64<<20), "cache-bytes", "memory for recent batches, which consumers then need not read from the store")
	flags.Var(newPeriod(&cfg.CheckAfter, 5*time.Second), "check-after", "how long a half message is undecided before the first check-back")
	flags.Var(newPeriod(&cfg.MaxCheckInterval, time.Minute), "max-check-interval", "the longest wait between check-backs")
}

// config settles which kind of node to run.
func (f *serveFlags) config(flags *pflag.FlagSet) (_ broker.Config, err error) {
	cfg := f.cfg
	if cfg.RootToken, err = f.rootToken.read(); err != nil {
		return cfg, err
	}
	cfg.CacheBytes = int(min(f.cacheBytes, math.MaxInt))
	if err := cmp.Or(checkMix(flags), f.mqtt.check(flags)); err != nil {
		return cfg, err
	}
	switch {
	case strayAt.MatchString(cfg.Dedup):
		return cfg, errors.New("--dedup has a misplaced @; in a user or password, write @ as %40 and / as %2F")
	case flags.Changed("store"):
		cfg.Dir, cfg.Stores = "", f.stores
		return cfg, f.stores.check()
	case flags.Changed("proxy") && f.proxy == "":
		return cfg, errors.New("--proxy is empty; it must have the broker's HOST:PORT")
	case flags.Changed("proxy"):
		cfg.Dir, cfg.Proxy = "", splitAddrs(f.proxy)
	case cfg.Dir == "":
		return cfg, errors.New("--data is empty; it must name a folder")
	case isURL(cfg.Dir):
		return cfg, errors.New("--data names a folder; give PostgreSQL's URL to --store")
	}
	return cfg, nil
}

// checkMix refuses a flag that would have no effect beside the others.
func checkMix(flags *pflag.FlagSet) error {
	given := func(names ...string) []string {
		return slices.DeleteFunc(names, func(name string) bool { return !flags.Changed(name) })
	}
	if kinds := given("data", "store", "proxy"); len(kinds) > 1 {
		return fmt.Errorf("--%s cannot be used together, as flags, as LANEMQ_ variables or in --config: "+
			"a node has a folder, is in a cluster, or is a proxy", strings.Join(kinds, " and --"))
	}
	if idle := given("advertise", "store-schema", "node-lease"); len(idle) > 0 && !flags.Changed("store") {
		return fmt.Errorf("--%s needs --store", idle[0])
	}
	idle := given("dedup", "retention", "retention-bytes", "max-backlog", "lane-bytes", "in-flight-bytes", "min-free-bytes", "cache-bytes", "check-after", "max-check-interval")
	if len(idle) > 0 && flags.Changed("proxy") {
		return fmt.Errorf("--%s does not apply to a proxy; set it on the nodes", idle[0])
	}
	return nil
}

func newLogger(w io.Writer) *slog.Logger { return slog.New(slog.NewTextHandler(w, nil)) }

// serve runs a node until ctx ends, and drains it.
func (f *serveFlags) serve(ctx context.Context, cfg broker.Config) error {
	secure, err := listenerTLS(cfg)
	if err != nil {
		return err
	}
	// First, so that a node which is replaying its journal shows as alive.
	health, err := startHTTP(f.http, secure, cfg.Logger)
	if err != nil {
		return err
	}
	defer health.close()

	node, err := broker.Start(ctx, cfg)
	if err != nil {
		if ctx.Err() != nil && errors.Is(err, context.Canceled) {
			return nil
		}
		return errors.New(accessFlagNames.Replace(flagNames.Replace(err.Error())))
	}
	if err := health.checkExposure(ctx, node); err != nil {
		return errors.Join(err, node.Close())
	}
	devices, err := f.mqtt.start(ctx, node, cfg.RootToken, cfg.Logger)
	if err != nil {
		if ctx.Err() != nil {
			err = nil
		}
		return errors.Join(err, node.Close())
	}
	if err := health.mountMetrics(node, devices, f.origins); err != nil {
		return errors.Join(err, devices.close(), node.Close())
	}
	if err := health.mount(node, f.origins); err != nil {
		return errors.Join(err, devices.close(), node.Close())
	}
	cfg.Logger.Info("ready", "listen", node.Addr(), "http", health.addr, devices.addrs(), kindOf(cfg))

	select {
	case <-ctx.Done():
	case err = <-health.failed:
	}
	cfg.Logger.Info("draining")
	if err = errors.Join(err, health.drain(), devices.close(), node.Close()); err == nil {
		cfg.Logger.Info("drained")
	}
	return err
}

// kindOf only counts the stores, because their URLs have passwords.
func kindOf(cfg broker.Config) slog.Attr {
	switch {
	case len(cfg.Stores) > 0:
		return slog.Int("stores", len(cfg.Stores))
	case len(cfg.Proxy) > 0:
		return slog.String("proxy", strings.Join(cfg.Proxy, ","))
	default:
		return slog.String("data", cfg.Dir)
	}
}
