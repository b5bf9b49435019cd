package main

import (
	"fmt"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/broker"
	"github.com/lanemq/lanemq/internal/brokertest"
	"github.com/lanemq/lanemq/internal/testenv/output"
	"github.com/lanemq/lanemq/internal/testenv/proxy"
)

// numbers is the lines from first to last.
func numbers(first, last int) string {
	var lines strings.Builder
	for n := first; n <= last; n++ {
		fmt.Fprintf(&lines, `{"n":%d}`+"\n", n)
	}
	return lines.String()
}

func consumeInto(t *testing.T, stdout io.Writer, addr string, flags ...string) *command {
	t.Helper()
	return start(t, nil, stdout, append([]string{"consume", "t", "--group", "g", "--addr", addr}, flags...)...)
}

// stdoutPipe has no buffer, so a write blocks until the test reads it.
func stdoutPipe(t *testing.T) (*io.PipeReader, *io.PipeWriter) {
	t.Helper()
	r, w := io.Pipe()
	t.Cleanup(func() { r.Close() })
	return r, w
}

func TestConsumeGoesOnWhereTheCountStoppedIt(t *testing.T) {
	b := brokertest.Start(t, broker.Config{})
	execute(t, numbers(1, 1000), "publish", "t", "--addr", b.Addr()).succeeds(t)
	require.Equal(t, numbers(1, 1), consumeInto(t, nil, b.Addr(), "--count", "1").succeeds(t))
	require.Equal(t, numbers(2, 400), consumeInto(t, nil, b.Addr(), "--count", "399").succeeds(t))
	b.Restart()
	require.Equal(t, numbers(401, 1000), consumeInto(t, nil, b.Addr(), "--count", "5000", "--idle", "50ms").succeeds(t))
	last := consumeInto(t, nil, b.Addr(), "--idle", "50ms")
	require.Empty(t, last.succeeds(t))
	require.Empty(t, last.stderr.String())
}

func TestTheCountHoldsWithManyLanes(t *testing.T) {
	b := brokertest.Start(t, broker.Config{})
	execute(t, numbers(1, 300), "publish", "t", "--key-field", "n", "--addr", b.Addr()).succeeds(t)
	first := strings.Fields(consumeInto(t, nil, b.Addr(), "--count", "7", "--concurrency", "64").succeeds(t))
	require.Len(t, first, 7)
	group := topicStatus(t, b.Client(), "t").Groups["g"]
	require.Equal(t, lanemq.GroupStatus{Backlog: 293, Confirmed: 7, Oldest: group.Oldest, ReadyLanes: group.ReadyLanes, FailurePolicy: group.FailurePolicy},
		group, "no attempt is counted for what was not printed")
	rest := strings.Fields(consumeInto(t, nil, b.Addr(), "--count", "293").succeeds(t))
	require.ElementsMatch(t, strings.Fields(numbers(1, 300)), append(first, rest...))
}

func TestAClosedStdoutConfirmsOnlyWhatWasPrinted(t *testing.T) {
	b := brokertest.Start(t, broker.Config{})
	execute(t, numbers(1, 100), "publish", "t", "--addr", b.Addr()).succeeds(t)
	r, w := stdoutPipe(t)
	c := consumeInto(t, w, b.Addr())
	// Three lines and a part of the fourth.
	_, err := io.ReadFull(r, make([]byte, len(numbers(1, 3))+2))
	require.NoError(t, err)
	require.NoError(t, r.Close())
	c.fails(t, "cannot print", "3 messages printed")
	require.Equal(t, numbers(4, 100), consumeInto(t, nil, b.Addr(), "--count", "97").succeeds(t))
}

func TestABlockedStdoutIsNotIdle(t *testing.T) {
	b := brokertest.Start(t, broker.Config{})
	execute(t, numbers(1, 3), "publish", "t", "--addr", b.Addr()).succeeds(t)
	r, w := stdoutPipe(t)
	c := consumeInto(t, w, b.Addr(), "--idle", "10ms")
	_, err := r.Read(make([]byte, 1))
	require.NoError(t, err)
	select {
	case <-c.done:
		t.Fatalf("consume ended while it was printing: %s", c.stderr.String())
	case <-time.After(heldWait + time.Second):
	}
	require.EqualValues(t, 3, topicStatus(t, b.Client(), "t").Groups["g"].Backlog)
	go func() {
		<-c.done
		w.Close()
	}()
	rest, err := io.ReadAll(r)
	require.NoError(t, err)
	require.Equal(t, numbers(1, 3)[1:], string(rest))
	c.succeeds(t)
}

func TestAnInterruptGetsPastABlockedStdout(t *testing.T) {
	b := brokertest.Start(t, broker.Config{})
	execute(t, numbers(1, 1), "publish", "t", "--addr", b.Addr()).succeeds(t)
	r, w := stdoutPipe(t)
	c := consumeInto(t, w, b.Addr())
	_, err := r.Read(make([]byte, 1))
	require.NoError(t, err)
	c.interrupt()
	c.fails(t, "standard output was blocked", "0 messages printed")
	require.Equal(t, numbers(1, 1), consumeInto(t, nil, b.Addr(), "--count", "1").succeeds(t))
}

func TestAnInterruptIsAnErrorOnlyBeforeTheEndThatWasAskedFor(t *testing.T) {
	b := brokertest.Start(t, broker.Config{})
	interrupted := func(flags ...string) *command {
		execute(t, "a", "publish", "t", "--addr", b.Addr()).succeeds(t)
		c := consumeInto(t, nil, b.Addr(), flags...)
		eventually(t, func() bool { return c.stdout.String() == "a\n" })
		c.interrupt()
		return c
	}
	interrupted().succeeds(t)
	interrupted("--count", "2").fails(t, "interrupted; 1 message printed")
	require.Zero(t, topicStatus(t, b.Client(), "t").Groups["g"].Backlog)
}

func TestABrokerThatIsGoneIsNotIdle(t *testing.T) {
	b := brokertest.Start(t, broker.Config{})
	client, network := b.Client(), proxy.Start(t, b.Addr())
	execute(t, "ab", "publish", "t", "--addr", b.Addr()).succeeds(t)
	r, w := stdoutPipe(t)
	c := consumeInto(t, w, network.Addr(), "--idle", "1h", "--timeout", "2s")
	_, err := io.ReadFull(r, make([]byte, len("ab\n")))
	require.NoError(t, err)
	eventually(t, func() bool { return topicStatus(t, client, "t").Groups["g"].Backlog == 0 })
	network.Refuse()
	c.fails(t, "no answer from the broker at "+network.Addr(), "1 message printed")

	consumeInto(t, nil, network.Addr(), "--idle", "10ms", "--timeout", "200ms").fails(t, "no answer from the broker")
}

func TestAnOutageLongerThanIdleIsRiddenOut(t *testing.T) {
	b := brokertest.Start(t, broker.Config{})
	network := proxy.Start(t, b.Addr())
	execute(t, "a", "publish", "t", "--addr", b.Addr()).succeeds(t)
	r, w := stdoutPipe(t)
	c := consumeInto(t, w, network.Addr(), "--idle", "50ms")
	// The unread line feed keeps it from being idle until the outage has begun.
	_, err := r.Read(make([]byte, 1))
	require.NoError(t, err)
	network.Refuse()
	var rest output.Buffer
	go func() { _, _ = io.Copy(&rest, r) }() // ends with the test, when r is closed
	execute(t, "b", "publish", "t", "--addr", b.Addr()).succeeds(t)
	select {
	case <-c.done:
		t.Fatalf("consume ended in the outage: %s", c.stderr.String())
	case <-time.After(500 * time.Millisecond):
	}
	network.Restore()
	c.succeeds(t)
	eventually(t, func() bool { return strings.HasSuffix(rest.String(), "\nb\n") })
}

func TestIdleEndsThoughTheBacklogIsStuck(t *testing.T) {
	b := brokertest.Start(t, broker.Config{})
	producer, err := b.Client().NewProducer(lanemq.ProducerConfig{Group: "p"})
	require.NoError(t, err)
	undecided, err := producer.NewTransaction(t.Context(), lanemq.Message{Topic: "t", Key: "k"})
	require.NoError(t, err)
	require.NoError(t, producer.Prepare(t.Context(), undecided))
	require.Empty(t, consumeInto(t, nil, b.Addr(), "--idle", "10ms").succeeds(t))
}
