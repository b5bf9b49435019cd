package main

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"math"
	"time"

	"github.com/spf13/cobra"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/broker"
)

func serveCommand() *cobra.Command {
	var cfg broker.Config
	var httpAddr string
	var cacheBytes int64
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Run a node",
		Long: "Run a node that keeps its data in a folder. It logs the addresses that it has bound,\n" +
			"so port 0 picks a free one. SIGTERM and SIGINT drain it.",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if cfg.Dir == "" {
				return errors.New("--data is empty; it must name a folder")
			}
			cfg.CacheBytes = int(min(cacheBytes, math.MaxInt))
			cfg.Logger = newLogger(cmd.ErrOrStderr())
			return serve(cmd.Context(), cfg, httpAddr)
		},
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVar(&cfg.Dir, "data", "./lanemq-data", "the `DIR` for the node's data, made if it is missing")
	flags.StringVar(&cfg.Listen, "listen", lanemq.DefaultAddr, "the `HOST:PORT` for clients")
	flags.StringVar(&httpAddr, "http", "127.0.0.1:7451", "the `HOST:PORT` for /healthz and /readyz, or \"\" for none")
	flags.Var(newPeriod(&cfg.Retention, 72*time.Hour), "retention", "how long confirmed messages are kept")
	flags.Var(newSize(&cfg.RetentionBytes, 10<<30), "retention-bytes", "a partition's size past which confirmed messages go sooner")
	flags.Var(newAmount(&cfg.MaxBacklog, 10_000_000), "max-backlog", "unconfirmed messages of one group and partition at which publishes are refused")
	flags.Var(newSize(&cacheBytes, 64<<20), "cache-bytes", "memory for recent batches, which consumers then need not read from disk")
	flags.Var(newPeriod(&cfg.CheckAfter, 5*time.Second), "check-after", "how long a half message is undecided before the first check-back")
	flags.Var(newPeriod(&cfg.MaxCheckInterval, time.Minute), "max-check-interval", "the longest wait between check-backs")
	return cmd
}

func newLogger(w io.Writer) *slog.Logger { return slog.New(slog.NewTextHandler(w, nil)) }

// serve runs a node until ctx ends, and drains it.
func serve(ctx context.Context, cfg broker.Config, httpAddr string) error {
	// First, so that a node which is replaying its journal shows as alive.
	health, err := startHealth(httpAddr, cfg.Logger)
	if err != nil {
		return err
	}
	defer health.close()

	node, err := broker.Start(ctx, cfg)
	if err != nil {
		if ctx.Err() != nil && errors.Is(err, context.Canceled) {
			return nil
		}
		return err
	}
	health.ready.Store(true)
	cfg.Logger.Info("ready", "listen", node.Addr(), "http", health.addr, "data", cfg.Dir)

	select {
	case <-ctx.Done():
	case err = <-health.failed:
	}
	health.ready.Store(false)
	cfg.Logger.Info("draining")
	if err = errors.Join(err, node.Close()); err == nil {
		cfg.Logger.Info("drained")
	}
	return err
}
