package main

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/outbox"
)

func relayCommand() *cobra.Command {
	var (
		db          databaseFlags
		addrs       string
		credentials credentialFlags
		cfg         outbox.RelayConfig
		report      time.Duration
		metrics     relayMetricsFlags
	)
	cmd := &cobra.Command{
		Use:   "relay --db URL",
		Short: "Publish the rows of an outbox",
		Long: "Publish the rows of an outbox, each key's in order, and delete them. Several relays share the work\n" +
			"and take over from each other. It rides out failures of the database and the broker.",
		Example: "  lanemq relay --db postgres://shop@db/shop --addr broker:7450",
		Args:    noArguments(databaseAdvice),
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			log := newLogger(cmd.ErrOrStderr())
			if cfg.Client, err = credentials.newClient(lanemq.Config{Addrs: splitAddrs(addrs)}); err != nil {
				return err
			}
			defer cfg.Client.Close()
			return db.withOutbox(cmd.Context(), log, func(box anyOutbox) error {
				stopMetrics, err := metrics.serve(cmd.Context(), box, log)
				if err != nil {
					return err
				}
				defer stopMetrics()
				relay, err := box.StartRelay(cfg)
				if err != nil {
					return errors.New(strings.ReplaceAll(err.Error(), "RelayConfig.Lease", "--lease"))
				}
				log.Info("relaying", "schema", db.schema, "broker", addrs)
				reportBacklog(cmd.Context(), box, log, report)
				return relay.Close()
			})
		},
	}
	flags := cmd.Flags()
	db.register(flags)
	flags.StringVar(&addrs, "addr", lanemq.DefaultAddr, "the broker's `HOST:PORT`, or several with commas between them")
	credentials.register(flags)
	flags.Var(newPeriod(&cfg.Lease, 5*time.Second), "lease", "how long the others wait for a silent relay before they take over")
	flags.Var(newPeriod(&cfg.PollInterval, 100*time.Millisecond), "poll-interval", "the longest that an idle relay goes without looking for rows")
	flags.Var(newPeriod(&report, time.Minute), "report-interval", "how often the backlog is logged")
	metrics.register(flags)
	return cmd
}

const databaseAdvice = "the database goes after --db, in quotes if it has spaces"

// reportBacklog returns when ctx ends.
func reportBacklog(ctx context.Context, box anyOutbox, log *slog.Logger, interval time.Duration) {
	for {
		select {
		case <-time.After(interval):
		case <-ctx.Done():
			return
		}
		if s, err := box.Status(ctx); err == nil {
			log.Info("outbox", "backlog", s.Backlog, "oldest", s.OldestAge.Round(time.Millisecond), "parked", s.Parked, "relays", s.Relays)
		} else if ctx.Err() == nil {
			log.Warn("the backlog is unknown", "error", err)
		}
	}
}
