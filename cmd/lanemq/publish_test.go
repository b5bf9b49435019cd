package main

import (
	"context"
	"fmt"
	"io"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/broker"
	"github.com/lanemq/lanemq/internal/brokertest"
	"github.com/lanemq/lanemq/internal/testenv/proxy"
)

// topicStatus is zero for a topic that nobody has used.
func topicStatus(t *testing.T, client *lanemq.Client, topic string) lanemq.TopicStatus {
	t.Helper()
	status, err := client.Admin().Topic(t.Context(), topic)
	if err != nil {
		require.ErrorIs(t, err, lanemq.ErrNotFound)
	}
	return status
}

// typeInto starts a publish whose input stays open.
func typeInto(t *testing.T, args ...string) (*command, *io.PipeWriter) {
	t.Helper()
	stdin, keyboard := io.Pipe()
	t.Cleanup(func() { keyboard.Close() })
	return start(t, stdin, nil, append([]string{"publish"}, args...)...), keyboard
}

func TestPublishSendsLinesUnchangedWithTheirKeys(t *testing.T) {
	b := brokertest.Start(t, broker.Config{})
	want := []lanemq.Message{
		{Key: "Éire", SubKey: "007", Payload: []byte(`{ "k" : "\u00c9ire", "s": "007" } `)},
		{Key: "12345678901234567890", SubKey: "1.50", Payload: []byte(`{"s":1.50,"k":12345678901234567890}`)},
	}
	input := fmt.Sprintf("\ufeff%s\r\n\r\n%s", want[0].Payload, want[1].Payload)
	c := execute(t, input, "publish", "t", "--key-field", "k", "--sub-key-field", "s", "--addr", b.Addr())
	require.Empty(t, c.succeeds(t))
	require.Equal(t, "2 messages stored\n", c.stderr.String())

	deliveries := make(chan lanemq.Message, len(want))
	consumer, err := b.Client().Consume(t.Context(), lanemq.ConsumerConfig{Topic: "t", Group: "g"},
		func(_ context.Context, d *lanemq.Delivery) error {
			deliveries <- lanemq.Message{Key: d.Key, SubKey: d.SubKey, Payload: d.Payload}
			return nil
		})
	require.NoError(t, err)
	require.ElementsMatch(t, want, []lanemq.Message{receive(t, deliveries), receive(t, deliveries)})
	require.NoError(t, consumer.Close())
}

func TestPublishStoresAllBeforeABadLineAndNothingAfter(t *testing.T) {
	b := brokertest.Start(t, broker.Config{})
	client := b.Client()
	const good = batchLines + 10
	for name, c := range map[string]struct{ line, want string }{
		"broken":   {`{"k":`, "JSON"},
		"missing":  {`{"K":1}`, `field "k" is missing (the line has ["K"])`},
		"null":     {`{"k":null}`, `field "k" is null`},
		"empty":    {`{"k":""}`, `field "k" is empty`},
		"nul":      {`{"k":"\u0000"}`, "without NUL"},
		"long-key": {`{"k":"` + strings.Repeat("x", lanemq.MaxKeyBytes+1) + `"}`, "the limit is 1024"},
		"long":     {strings.Repeat("x", lanemq.MaxPayloadBytes+1), "limit of 4194304 bytes"},
	} {
		t.Run(name, func(t *testing.T) {
			input := strings.Repeat(`{"k":1}`+"\n", good) + "\n" + c.line + "\n" + `{"k":2}`
			execute(t, input, "publish", name, "--key-field", "k", "--addr", b.Addr()).fails(t,
				fmt.Sprintf("line %d: ", good+2), c.want, fmt.Sprintf("; %d messages stored (through line %d)", good, good))
			require.EqualValues(t, good, topicStatus(t, client, name).Stored)
		})
	}
}

func TestTheLongestLinesMakeTheRoundTrip(t *testing.T) {
	b := brokertest.Start(t, broker.Config{})
	input := strings.Repeat(strings.Repeat("x", lanemq.MaxPayloadBytes)+"\n", 4)
	execute(t, input, "publish", "t", "--addr", b.Addr()).succeeds(t)
	printed := execute(t, "", "consume", "t", "--group", "g", "--count", "4", "--addr", b.Addr()).succeeds(t)
	require.True(t, printed == input, "printed %d bytes of %d", len(printed), len(input))
}

func TestPublishSendsATypedLineAtOnceAndCountsWhenInterrupted(t *testing.T) {
	b := brokertest.Start(t, broker.Config{})
	client := b.Client()
	c, keyboard := typeInto(t, "t", "--addr", b.Addr())
	fmt.Fprint(keyboard, "a\nunfinished")
	eventually(t, func() bool { return topicStatus(t, client, "t").Stored == 1 })
	c.interrupt()
	c.fails(t, "interrupted; 1 message stored (through line 1)")
}

func TestPublishRidesOutARestart(t *testing.T) {
	b := brokertest.Start(t, broker.Config{})
	client := b.Client()
	c, keyboard := typeInto(t, "t", "--addr", b.Addr())
	fmt.Fprintln(keyboard, "a")
	eventually(t, func() bool { return topicStatus(t, client, "t").Stored == 1 })
	b.Stop()
	fmt.Fprintln(keyboard, "b")
	require.NoError(t, keyboard.Close())
	b.Restart()
	c.succeeds(t)
	require.EqualValues(t, 2, topicStatus(t, client, "t").Stored)
}

func TestPublishGivesUpOnABrokerThatStaysAway(t *testing.T) {
	gone := proxy.Start(t, brokertest.Start(t, broker.Config{}).Addr())
	gone.Refuse()
	execute(t, "a\n", "publish", "t", "--addr", gone.Addr(), "--timeout", "200ms").
		fails(t, "no answer from the broker at "+gone.Addr()+" within 200ms", "; 0 messages stored\n")
}

func TestPublishSaysWhatItCannotKnow(t *testing.T) {
	b := brokertest.Start(t, broker.Config{})
	client, network := b.Client(), proxy.Start(t, b.Addr())
	c, keyboard := typeInto(t, "t", "--addr", network.Addr())
	// The second line is sent only after the answer to the first has come back.
	for i := range uint64(2) {
		fmt.Fprintln(keyboard, "a")
		eventually(t, func() bool { return topicStatus(t, client, "t").Stored == i+1 })
	}
	network.Freeze()
	c.interrupt()
	c.fails(t, "interrupted")
	require.Regexp(t, `2 messages stored \(through line 2\)\n|1 message stored \(through line 1\), and 1 more may have been`,
		c.stderr.String())
}

func TestTallyAfterAFailure(t *testing.T) {
	var got tally
	got.add(1, lanemq.Ack{})
	got.add(2, lanemq.Ack{Err: lanemq.ErrUnknownOutcome})
	require.Equal(t, "1 message stored (through line 1), and 1 more may have been", got.String())
	got.add(3, lanemq.Ack{Err: lanemq.ErrFull})
	got.add(4, lanemq.Ack{})
	require.Equal(t, "2 messages stored (1 of them from after the line that failed), and 1 more may have been", got.String())
}

// flood is endless input that counts what is taken from it.
type flood struct {
	line string
	read atomic.Int64
}

func (f *flood) Read(p []byte) (int, error) {
	n := copy(p, f.line[f.read.Load()%int64(len(f.line)):])
	f.read.Add(int64(n))
	return n, nil
}

func TestPublishReadsOnlySoFarAhead(t *testing.T) {
	gone := proxy.Start(t, brokertest.Start(t, broker.Config{}).Addr())
	gone.Refuse()
	input := &flood{line: strings.Repeat("x", 100_000) + "\n"}
	start(t, input, nil, "publish", "t", "--addr", gone.Addr(), "--timeout", "1s").fails(t, "no answer")
	require.Less(t, input.read.Load(), int64(readAheadBytes+2*batchBytes))
}

func TestFlagsComeFromTheEnvironmentUnlessGiven(t *testing.T) {
	b := brokertest.Start(t, broker.Config{})
	gone := proxy.Start(t, b.Addr())
	gone.Refuse()
	t.Setenv("LANEMQ_ADDR", gone.Addr()+", "+b.Addr())
	t.Setenv("LANEMQ_KEY_FIELD", "other")
	t.Setenv("LANEMQ_GROUP", "g")
	execute(t, `{"k":1}`, "publish", "t").fails(t, `field "other" is missing`)
	execute(t, `{"k":1}`, "publish", "t", "--key-field", "k").succeeds(t)
	require.Equal(t, `{"k":1}`+"\n", execute(t, "", "consume", "t", "--count", "1").succeeds(t))
}
