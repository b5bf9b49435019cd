package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"github.com/lanemq/lanemq"
)

const (
	// consumeLease is short, so that a consume which is killed holds its lanes briefly.
	consumeLease = 2 * time.Second
	// heldWait is added to --idle while the group has a backlog: long enough
	// for a killed consume's lanes to come free, or for this one to reconnect.
	heldWait = consumeLease + time.Second
	// A quiet consumer asks after its broker ten times in --idle, within these bounds.
	minProbeInterval = 10 * time.Millisecond
	maxProbeInterval = 500 * time.Millisecond
)

type consumeFlags struct {
	broker             clientFlags
	topic, group       string
	count, concurrency int
	idle               time.Duration
	settings           lanemq.GroupConfig
}

func consumeCommand() *cobra.Command {
	var f consumeFlags
	cmd := &cobra.Command{
		Use:   "consume TOPIC --group GROUP",
		Short: "Print a group's messages, one payload a line",
		Long: "Print a group's messages, one payload a line, and confirm each once it is printed.\n" +
			"Without --count or --idle it runs until interrupted. --start counts only for a new group.\n" +
			"A group that has a filter must be given the same --key-pattern and --filter.",
		Example: "  lanemq consume orders --group audit --idle 2s > orders.jsonl",
		Args:    oneTopic,
		RunE: func(cmd *cobra.Command, args []string) error {
			if f.group == "" {
				return errors.New("--group is required; a new name gets every message of the topic")
			}
			f.topic = args[0]
			return consume(cmd.Context(), f, cmd.OutOrStdout(), cmd.ErrOrStderr())
		},
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVar(&f.group, "group", "", "the `GROUP` to consume in (required)")
	flags.Var(newAmount(&f.count, 0), "count", "exit after this many messages")
	flags.Var(newPeriod(&f.idle, 0), "idle", "exit after this long without a message")
	flags.Var(newAmount(&f.concurrency, 1), "concurrency", "lanes to hold at once; above 1, keyless messages come in any order")
	registerGroup(flags, &f.settings)
	f.broker.register(flags)
	return cmd
}

func consume(ctx context.Context, f consumeFlags, stdout, stderr io.Writer) error {
	client, err := f.broker.newClient()
	if err != nil {
		return err
	}
	defer client.Close()
	if mayReachScreen(stdout) {
		stderr = io.Discard // progress would mix with the messages
	}
	progress := startProgress(stderr, "printed", f.broker.addrs)
	defer progress.stop()

	s := subscription{
		consumeFlags: f, client: client, progress: progress,
		printer: &printer{stdout: stdout, limit: int64(f.count), printed: &progress.count, finished: make(chan error, 1)},
	}
	if err := s.run(ctx); errors.Is(err, lanemq.ErrExists) && progress.count.Load() == 0 {
		// With no count after it, so that the flags to copy end the line.
		return explainMismatch(ctx, target{admin: client.Admin(), topic: f.topic, name: f.group}, f.settings, err)
	} else if err != nil {
		return fmt.Errorf("%w; %s printed", f.broker.explain(err), messages(progress.count.Load()))
	}
	return nil
}

// subscription is one run of consume.
type subscription struct {
	consumeFlags
	client   *lanemq.Client
	printer  *printer
	progress *progress
}

func (s *subscription) run(ctx context.Context) error {
	answered := s.progress.waitForBroker()
	consumer, err := s.client.Consume(ctx, lanemq.ConsumerConfig{
		Topic: s.topic, Group: s.group, Concurrency: s.concurrency, Lease: consumeLease, Grace: interruptGrace,
		Start: s.settings.Start, Filter: s.settings.Filter, Strict: s.settings.Strict,
	}, s.printer.handle)
	answered()
	if err != nil {
		if ctx.Err() != nil {
			return errInterrupted
		}
		return inFlagTerms(err)
	}

	watching, stopWatching := context.WithCancel(context.WithoutCancel(ctx))
	idle := make(chan error, 1)
	var watcher sync.WaitGroup
	watcher.Go(func() { idle <- s.waitUntilIdle(watching) })
	select {
	case err = <-s.printer.finished:
	case err = <-idle:
	case <-consumer.Done():
	case <-ctx.Done():
		// With no other end asked for, an interrupt is the normal one.
		if s.count > 0 || s.idle > 0 {
			err = errInterrupted
		}
	}
	consumer.Stop()
	stopWatching()
	watcher.Wait()

	defer s.progress.waitForBroker()()
	closeErr := consumer.Close()
	if s.printer.writing.Load() {
		return errors.New("stopped while standard output was blocked; the last line may be cut short, and is not confirmed")
	}
	// Close goes first: it tells whether what was printed will come again.
	return cmp.Or(closeErr, err)
}

// waitUntilIdle returns nil after --idle without a message, and an error if
// the broker stays away. Silence alone cannot tell the two apart, so a quiet
// spell counts only once the broker has answered at its end, and the wait for
// that answer does not count.
func (s *subscription) waitUntilIdle(ctx context.Context) error {
	interval := maxProbeInterval
	if s.idle > 0 {
		interval = min(max(s.idle/10, minProbeInterval), maxProbeInterval)
	}
	for quiet, seen := time.Duration(0), int64(0); ; {
		select {
		case <-time.After(interval):
		case <-ctx.Done():
			return ctx.Err()
		}
		var backlog uint64
		if !s.printer.activeSince(seen) {
			var err error
			if backlog, err = s.backlog(ctx); err != nil {
				return err
			}
		}
		if s.printer.activeSince(seen) {
			quiet, seen = 0, s.printer.printed.Load()
			continue
		}
		quiet += interval
		if s.idle > 0 && quiet >= s.idle && (backlog == 0 || quiet-s.idle >= heldWait) {
			return nil
		}
	}
}

func (s *subscription) backlog(ctx context.Context) (uint64, error) {
	defer s.progress.waitForBroker()()
	status, err := s.client.Admin().Topic(ctx, s.topic)
	return status.Groups[s.group].Backlog, err
}
