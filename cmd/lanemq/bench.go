package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"sort"
	"time"

	"github.com/google/uuid"
	"github.com/spf13/cobra"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/internal/wire"
)

const (
	maxBenchPublishers  = 4096
	maxBenchConcurrency = 4096
	maxBenchGroups      = 100
	maxBenchLanes       = 10_000_000 // keys times groups
	maxBenchDuration    = 24 * time.Hour
	maxBenchRate        = 100_000_000
	// maxBenchOverrun is how long after the end the calls that were due before it are still sent.
	maxBenchOverrun = 10 * time.Second
	// Publishers wait while a group is this far behind, so that a rate is one that consumers can keep.
	maxBenchAhead      = 20_000
	maxBenchAheadBytes = 64 << 20
)

// workload is what bench offers the broker.
type workload struct {
	warmUp, duration        time.Duration
	publishers, batch, keys int
	payloadBytes            int64
	rate                    int // 0 is as fast as the broker answers
	partitions              int
	groups, concurrency     int
}

func benchCommand() *cobra.Command {
	var broker clientFlags
	var w workload
	var domain string
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "bench",
		Short: "Measure a running broker's throughput and latency",
		Long: "Publish to a new topic and consume it, and then delete it. It fails if a message is lost or out of order.\n" +
			"Without --rate it takes all that the broker can give, so other clients will be slower meanwhile.",
		Example: "  lanemq bench --publishers 4 --batch 256\n  lanemq bench --rate 1000",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := w.check(); err != nil {
				return err
			}
			result, err := bench(cmd.Context(), broker, "lane://"+domain+"/bench-"+uuid.NewString(), w, cmd.ErrOrStderr())
			if result == nil {
				return err
			}
			if asJSON {
				return errors.Join(err, printJSON(cmd.OutOrStdout(), result))
			}
			return errors.Join(err, result.print(cmd.OutOrStdout(), w))
		},
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.Var(newPeriod(&w.duration, 10*time.Second), "duration", "how long to measure")
	flags.Var(newPeriod(&w.warmUp, 2*time.Second), "warm-up", "how long to run before that")
	flags.Var(newAmount(&w.rate, 0), "rate", "messages a second to offer; without it, as many as the broker takes")
	flags.Var(newAmount(&w.publishers, 64), "publishers", "how many publish at once, each waiting for its ack")
	flags.Var(newAmount(&w.batch, 1), "batch", "messages in each call")
	flags.Var(newSize(&w.payloadBytes, 256), "payload", "the size of each payload")
	flags.Var(newAmount(&w.keys, 1024), "keys", "how many keys the messages have")
	flags.Var(newAmount(&w.partitions, 1), "partitions", "the topic's partitions; a cluster needs one for each node that is to work")
	flags.Var(newAmount(&w.groups, 1), "groups", "how many groups each get every message")
	flags.Var(newAmount(&w.concurrency, 64), "concurrency", "handlers at once in each group")
	flags.StringVar(&domain, "domain", "default", "the domain to make the topic in, whose settings and limits apply")
	registerJSON(flags, &asJSON)
	broker.register(flags)
	return cmd
}

func (w workload) check() error {
	switch {
	case w.duration > maxBenchDuration || w.warmUp > maxBenchDuration:
		return fmt.Errorf("--duration and --warm-up are each at most %v", maxBenchDuration)
	case w.payloadBytes < stampBytes || w.payloadBytes > lanemq.MaxPayloadBytes:
		return fmt.Errorf("--payload must be from %d bytes to %v", stampBytes, new(size(lanemq.MaxPayloadBytes)))
	case w.batch > w.ahead():
		return fmt.Errorf("--batch is at most %d with payloads of this size", w.ahead())
	case w.rate > maxBenchRate:
		return fmt.Errorf("--rate is at most %d", maxBenchRate)
	case w.publishers > maxBenchPublishers:
		return fmt.Errorf("--publishers is at most %d", maxBenchPublishers)
	case w.keys < w.publishers:
		return fmt.Errorf("each key has one publisher, so give --keys at least %d, or fewer --publishers", w.publishers)
	case w.partitions > wire.MaxPartitions:
		return fmt.Errorf("--partitions is at most %d", wire.MaxPartitions)
	case w.groups > maxBenchGroups:
		return fmt.Errorf("--groups is at most %d", maxBenchGroups)
	case w.keys > maxBenchLanes/w.groups:
		return fmt.Errorf("--keys times --groups is at most %d", maxBenchLanes)
	case w.concurrency > maxBenchConcurrency:
		return fmt.Errorf("--concurrency is at most %d", maxBenchConcurrency)
	}
	return nil
}

// ahead is how many messages may be published and not yet handled.
func (w workload) ahead() int { return int(min(maxBenchAhead, maxBenchAheadBytes/w.payloadBytes)) }

func (w workload) end() time.Duration { return w.warmUp + w.duration }

// due is when the nth call is to be made at the rate.
func (w workload) due(n int) time.Duration {
	return time.Duration(min(float64(n)*float64(w.batch)*float64(time.Second)/float64(w.rate), float64(w.end())))
}

// offered is how many messages are due before the end.
func (w workload) offered() int64 {
	return int64(w.batch) * int64(sort.Search(math.MaxInt, func(n int) bool { return w.due(n) == w.end() }))
}

// bench returns a result and an error if only the clean-up failed.
func bench(ctx context.Context, broker clientFlags, topic string, w workload, stderr io.Writer) (*benchResult, error) {
	client, err := broker.newClient()
	if err != nil {
		return nil, err
	}
	defer client.Close()
	// The create is not interrupted, or it could land after the delete. So first see that there is a broker.
	if _, err := client.Admin().BrokerID(ctx); err != nil {
		return nil, benchError(ctx, broker, err)
	}
	err = client.Admin().CreateTopic(context.WithoutCancel(ctx), topic, lanemq.TopicConfig{Partitions: w.partitions})
	if errors.Is(err, lanemq.ErrUnavailable) || errors.Is(err, lanemq.ErrUnknownOutcome) {
		return nil, errTopicLeft(topic, broker.explain(err))
	}
	if err != nil {
		return nil, broker.explain(err)
	}
	shown := startProgress(stderr, "stored", broker.addrs)
	result, err := measure(ctx, client, topic, w, broker.timeout, &shown.count)
	err = benchError(ctx, broker, err)
	shown.waitForBroker()
	left := client.Admin().DeleteTopic(context.WithoutCancel(ctx), topic)
	shown.stop()
	switch {
	case left == nil || errors.Is(left, lanemq.ErrNotFound):
		return result, err
	case err != nil:
		return nil, errTopicLeft(topic, err)
	}
	return result, errTopicLeft(topic, broker.explain(left))
}

func benchError(ctx context.Context, broker clientFlags, err error) error {
	if err != nil && ctx.Err() != nil {
		return errInterrupted
	}
	return broker.explain(err)
}

func errTopicLeft(topic string, cause error) error {
	return fmt.Errorf("%w; the topic may be left, so run lanemq topic delete %s", cause, shellWord(topic))
}
