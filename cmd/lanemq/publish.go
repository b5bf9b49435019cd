package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/internal/backoff"
	"github.com/lanemq/lanemq/internal/wire"
)

// interruptGrace is how long an interrupted command waits for the work in hand.
const interruptGrace = 3 * time.Second

var (
	errInterrupted = errors.New("interrupted")
	resendBackoff  = backoff.Policy{Min: 20 * time.Millisecond, Max: 500 * time.Millisecond}
)

func publishCommand() *cobra.Command {
	var broker clientFlags
	var format lineFormat
	cmd := &cobra.Command{
		Use:   "publish TOPIC [flags] < FILE",
		Short: "Publish each line of standard input as one message",
		Long: "Publish each line of standard input, unchanged, as one message. Blank lines are left out.\n" +
			"With a field flag each line must be a JSON object. It exits 0 only when every line is stored or a duplicate.",
		Example: "  lanemq publish orders --key-field market --sub-key-field order < orders.jsonl",
		Args:    oneTopic,
		RunE: func(cmd *cobra.Command, args []string) error {
			if format.subKeyField != "" && format.keyField == "" {
				return errors.New("--sub-key-field needs --key-field")
			}
			if format.retain && format.clear {
				return errors.New("--retain and --clear-retained cannot be used together")
			}
			if (format.retain || format.clear) && format.keyField == "" {
				return errors.New("--retain and --clear-retained need --key-field, because each key has its own retained message")
			}
			// It may be an unset shell variable, and every copy would be stored.
			if format.dedupField == "" && cmd.Flags().Changed("dedup-field") {
				return errors.New("--dedup-field is empty; it must name a field")
			}
			if format.delay > wire.MaxDelay {
				return errors.New("--delay is too long; the limit is 366d")
			}
			format.topic = args[0]
			return publish(cmd.Context(), broker, format, cmd.InOrStdin(), cmd.ErrOrStderr())
		},
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVar(&format.keyField, "key-field", "", "the JSON `FIELD` that holds each line's key")
	flags.StringVar(&format.subKeyField, "sub-key-field", "", "the JSON `FIELD` that holds each line's sub-key")
	flags.StringVar(&format.dedupField, "dedup-field", "", "the JSON `FIELD` that holds each line's dedup ID")
	flags.Var(newPeriod(&format.delay, 0), "delay", "keep each message back for this long after it is stored, up to 366d")
	flags.BoolVar(&format.retain, "retain", false, "make each line its key's retained message, which new subscribers get first")
	flags.BoolVar(&format.clear, "clear-retained", false, "send an empty message for each line's key, which clears the retained one")
	refuseVariable(flags.Lookup("clear-retained"))
	broker.register(flags)
	return cmd
}

func publish(ctx context.Context, broker clientFlags, format lineFormat, stdin io.Reader, stderr io.Writer) error {
	client, err := broker.newClient()
	if err != nil {
		return err
	}
	defer client.Close()
	producer, err := client.NewProducer(lanemq.ProducerConfig{})
	if err != nil {
		return err
	}

	screen := stderr
	if isTerminal(stdin) && isTerminal(stderr) {
		fmt.Fprintln(stderr, "Type one message a line. Ctrl-D ends.")
		screen = io.Discard // progress would overwrite the typing
	}
	p := publisher{producer: producer, timeout: broker.timeout, tally: tally{deduplicated: format.dedupField != ""}, progress: startProgress(screen, "stored", broker.addrs)}
	reading, stopReading := context.WithCancel(ctx)
	defer stopReading()
	err = p.publishAll(ctx, readInput(reading, stdin, format))
	p.progress.stop()
	if p.timedOut {
		err = broker.explain(err)
	} else {
		err = broker.advise(err)
	}
	if err != nil {
		return fmt.Errorf("%w; %v", err, p.tally)
	}
	fmt.Fprintln(stderr, p.tally.counts())
	return nil
}

// publisher keeps one batch in flight, so that nothing is sent after a line
// that failed, and the user can go on from there.
type publisher struct {
	producer *lanemq.Producer
	timeout  time.Duration
	progress *progress
	tally    tally
	// timedOut tells a silent broker from one that refused the last try.
	timedOut bool
}

func (p *publisher) publishAll(ctx context.Context, in *input) error {
	// The batch in flight outlives an interrupt, to make the count exact.
	sending, cancel := withGrace(ctx, interruptGrace)
	defer cancel()
	for {
		b, err := in.next(ctx)
		if err == nil && ctx.Err() == nil {
			err = p.publishBatch(sending, b)
		}
		switch {
		// An interrupt also ends the program that feeds us, which looks like the end of the input.
		case ctx.Err() != nil:
			return errInterrupted
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return err
		}
	}
}

func (p *publisher) publishBatch(ctx context.Context, b batch) error {
	answered := p.progress.waitForBroker()
	acks := p.send(ctx, b.messages)
	answered()
	var first error
	for i, ack := range acks {
		p.tally.add(b.lines[i], ack)
		if ack.Err != nil && first == nil {
			first = fmt.Errorf("line %d: %w", b.lines[i], ack.Err)
		}
	}
	p.progress.count.Store(p.tally.stored + p.tally.duplicates)
	return first
}

// send tries again, until the timeout, while the broker cannot tell what is a
// duplicate. The producer rides out everything else.
func (p *publisher) send(ctx context.Context, messages []lanemq.Message) []lanemq.Ack {
	deadline := time.Now().Add(p.timeout)
	acks := p.try(ctx, messages)
	for failures := 1; ; failures++ {
		var failed []int
		var again []lanemq.Message
		for i, ack := range acks {
			if errors.Is(ack.Err, lanemq.ErrUnavailable) && lanemq.Retryable(ack.Err) || errors.Is(ack.Err, lanemq.ErrKeyPaused) {
				failed, again = append(failed, i), append(again, messages[i])
			} else if ack.Err != nil {
				return acks
			}
		}
		if len(failed) == 0 || !resendBackoff.Wait(ctx, failures) || time.Now().After(deadline) {
			return acks
		}
		answers := p.try(ctx, again)
		for n, i := range failed {
			acks[i] = answers[n]
		}
	}
}

func (p *publisher) try(ctx context.Context, messages []lanemq.Message) []lanemq.Ack {
	start := time.Now()
	acks, _ := p.producer.Publish(ctx, messages...) // each ack has its own error
	p.timedOut = time.Since(start) >= p.timeout
	return acks
}

// withGrace returns a context that ends some time after ctx does.
func withGrace(ctx context.Context, grace time.Duration) (context.Context, context.CancelFunc) {
	late, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() { time.AfterFunc(grace, cancel) })
	return late, func() {
		stop()
		cancel()
	}
}
