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
	"github.com/lanemq/lanemq/internal/wire"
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
	priority           int32
	broadcast, asJSON  bool
	idle               time.Duration
	settings           lanemq.GroupConfig
}

func consumeCommand() *cobra.Command {
	var f consumeFlags
	cmd := &cobra.Command{
		Use:   "consume TOPIC --group GROUP | --broadcast",
		Short: "Print a group's messages, one payload a line",
		Long: "Print a group's messages, one payload a line, and confirm each once it is printed.\n" +
			"Without --count or --idle it runs until interrupted. --start counts only for a new group.\n" +
			"A group that has a filter must be given the same. In TOPIC, * matches any text: 'orders.*'.",
		Example: "  lanemq consume orders --group audit --idle 2s > orders.jsonl",
		Args:    oneTopicOrPattern,
		RunE: func(cmd *cobra.Command, args []string) error {
			if f.group == "" && !f.broadcast {
				return errors.New("--group is required; a new name gets every message of the topic, and --broadcast only those from now on")
			}
			for _, name := range []string{"group", "priority", "concurrency", "start", "strict"} {
				if f.broadcast && cmd.Flags().Changed(name) {
					return fmt.Errorf("--%s does not apply to --broadcast, which has no group", name)
				}
			}
			f.topic = args[0]
			return consume(cmd.Context(), f, cmd.OutOrStdout(), cmd.ErrOrStderr())
		},
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVar(&f.group, "group", "", "the `GROUP` to consume in (required, unless --broadcast)")
	flags.BoolVar(&f.broadcast, "broadcast", false, "join no group: print the retained messages, and then those published from now on, at most once")
	flags.Int32Var(&f.priority, "priority", 0, "only the group's consumers of the highest priority get messages; the others stand by")
	flags.Var(newAmount(&f.count, 0), "count", "exit after this many messages")
	flags.Var(newPeriod(&f.idle, 0), "idle", "exit after this long without a message")
	flags.Var(newAmount(&f.concurrency, 1), "concurrency", "lanes to hold at once; above 1, keyless messages come in any order")
	registerGroup(flags, &f.settings)
	registerJSON(flags, &f.asJSON)
	f.broker.register(flags)
	return cmd
}

func oneTopicOrPattern(cmd *cobra.Command, args []string) error {
	if len(args) != 1 || !wire.IsPattern(args[0]) {
		return oneTopic(cmd, args)
	}
	if _, refusal := wire.FullPattern(args[0]); refusal != nil {
		return errors.New(refusal.GetReason())
	}
	return nil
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
		printer: &printer{stdout: stdout, asJSON: f.asJSON, limit: int64(f.count), printed: &progress.count, finished: make(chan error, 1)},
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
	consumer, err := s.join(ctx)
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
			if backlog, err = s.backlog(ctx, s.idle > 0 && quiet+interval >= s.idle); err != nil {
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

// backlog also shows that the broker answers. A pattern may stand for very many
// topics, so those are asked about only when the answer is needed.
func (s *subscription) backlog(ctx context.Context, needed bool) (backlog uint64, _ error) {
	defer s.progress.waitForBroker()()
	admin := s.client.Admin()
	if !wire.IsPattern(s.topic) {
		status, err := admin.Topic(ctx, s.topic)
		return status.Groups[s.group].Backlog, err
	}
	if !needed {
		_, err := admin.BrokerID(ctx)
		return 0, err
	}
	topics, err := admin.Topics(ctx)
	if err != nil {
		return 0, err
	}
	pattern, _ := wire.FullPattern(s.topic) // it has been checked
	var names []string
	for _, t := range topics {
		if full, _ := wire.FullTopic(t.Name); wire.MatchPattern(pattern, full) {
			names = append(names, t.Name)
		}
	}
	err = describeEach(ctx, admin, names, func(_ string, status lanemq.TopicStatus) { backlog += status.Groups[s.group].Backlog })
	return backlog, err
}
