package main

import (
	"encoding/json"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/broker"
	"github.com/lanemq/lanemq/internal/brokertest"
)

func startBench(t *testing.T, b *brokertest.Broker, flags string) *command {
	t.Helper()
	return execute(t, "", append([]string{"bench", "--addr", b.Addr(), "--warm-up", "1ns"}, strings.Fields(flags)...)...)
}

// runningBench waits until the bench's group has confirmed a message, and returns its topic.
func runningBench(t *testing.T, admin *lanemq.Admin) (topic string) {
	t.Helper()
	eventually(t, func() bool {
		topics, err := admin.Topics(t.Context())
		if err != nil || len(topics) == 0 {
			return false
		}
		topic = topics[0].Name
		status, err := admin.Topic(t.Context(), topic)
		return err == nil && status.Groups["bench-1"].Confirmed > 0
	})
	return topic
}

func requireNoTopics(t *testing.T, b *brokertest.Broker) {
	t.Helper()
	topics, err := b.Client().Admin().Topics(t.Context())
	require.NoError(t, err)
	require.Empty(t, topics)
}

func TestBenchAccountsForEveryMessageAndLeavesNothing(t *testing.T) {
	b := brokertest.Start(t, broker.Config{})
	var r benchResult
	printed := startBench(t, b, "--json --duration 1s --publishers 3 --keys 10 --batch 7 --groups 2 --partitions 3").succeeds(t)
	require.NoError(t, json.Unmarshal([]byte(printed), &r))
	require.Equal(t, lanemq.Strong, r.Consistency)
	require.Positive(t, r.Stored)
	require.Zero(t, r.Stored%7)
	require.Equal(t, r.Stored, r.Acked.Samples)
	require.Equal(t, 2*r.Stored, r.Handled.Samples)
	require.Positive(t, r.Acked.P50)
	require.InDelta(t, r.Stored, r.Acked.PerSecond, 3*7, "only each publisher's last call can end after the second")

	// Calls are due at 0 and 0.5 s, and the third is past the end.
	require.Regexp(t, `^10 messages stored with strong consistency, and handled in order by 1 group; 0 came again\n\n +A SECOND .*\nacked .*\nhandled .*\n$`,
		startBench(t, b, "--duration 900ms --rate 10 --batch 5").succeeds(t))
	requireNoTopics(t, b)
}

func TestBenchDeletesItsTopicWhenItIsCutShort(t *testing.T) {
	b := brokertest.Start(t, broker.Config{})
	client := b.Client()
	const long = "--duration 1h --rate 100 --publishers 1 --keys 1"

	c := startBench(t, b, long)
	runningBench(t, client.Admin())
	c.interrupt()
	c.fails(t, "interrupted")
	require.Empty(t, c.stdout.String())
	requireNoTopics(t, b)

	producer, err := client.NewProducer(lanemq.ProducerConfig{})
	require.NoError(t, err)
	defer producer.Close()
	skipping := make([]byte, 256)
	stamp{number: 1 << 40}.put(skipping)
	for want, payload := range map[string][]byte{"lost or out of order": skipping, "not published here": []byte("short")} {
		c = startBench(t, b, long)
		_, err = producer.Publish(t.Context(), lanemq.Message{Topic: runningBench(t, client.Admin()), Key: "0", Payload: payload})
		if err != nil { // The topic's deletion may overtake the ack.
			t.Log(err)
		}
		c.fails(t, want)
		requireNoTopics(t, b)
	}

	execute(t, "", "domain", "set", "small", "--topic-quota-messages", "1", "--addr", b.Addr()).succeeds(t)
	startBench(t, b, "--domain small --batch 5").fails(t, "full", "raise the limit")
	execute(t, "", "domain", "set", "live", "--mode", "broadcast", "--addr", b.Addr()).succeeds(t)
	startBench(t, b, "--domain live").fails(t, "broadcast mode", "--domain")
	execute(t, "", "domain", "set", "shop", "--declare", "billing", "--addr", b.Addr()).succeeds(t)
	startBench(t, b, "--domain shop").fails(t, "declares groups", "--domain")
	requireNoTopics(t, b)
}

func TestBenchLeavesNoTopicWheneverItIsInterrupted(t *testing.T) {
	b := brokertest.Start(t, broker.Config{})
	for i := range 30 {
		c := startBench(t, b, "--duration 1h --rate 100 --partitions 4 --groups 2")
		time.AfterFunc(time.Duration(i*i)*100*time.Microsecond, c.interrupt)
		c.fails(t, "interrupted")
	}
	requireNoTopics(t, b)
}

func TestBenchFailsAGroupThatGetsNothingAndNamesATopicThatIsLeft(t *testing.T) {
	b := brokertest.Start(t, broker.Config{})
	admin := b.Client().Admin()
	const long = "--duration 1h --rate 100 --timeout 3s"

	c := startBench(t, b, long)
	execute(t, "", "group", "pause", runningBench(t, admin), "--group", "bench-1", "--addr", b.Addr()).succeeds(t)
	c.fails(t, "lost or stuck", "bench-1")
	requireNoTopics(t, b)

	c = startBench(t, b, long)
	topic := runningBench(t, admin)
	b.Stop()
	c.fails(t, "lanemq topic delete lane://default/"+topic)
}

func TestBenchFindsAMessageThatWasStoredTwice(t *testing.T) {
	b := brokertest.Start(t, broker.Config{})
	execute(t, "a\na\n", "publish", "t", "--addr", b.Addr()).succeeds(t)
	l := load{topic: "t", stored: new(atomic.Int64)}
	l.stored.Store(1)
	require.ErrorContains(t, l.checkStoredOnce(t.Context(), b.Client().Admin()), "stored 2 messages, and 1 were acked")
}

func TestBenchNamesItsMistakenFlag(t *testing.T) {
	b := brokertest.Start(t, broker.Config{})
	for flags, want := range map[string]string{
		"--duration 2d":               "--duration",
		"--payload 15":                "--payload must be from 16 bytes to 4MiB",
		"--payload 5MiB":              "--payload",
		"--payload 1MiB --batch 65":   "--batch is at most 64",
		"--publishers 4097":           "--publishers is at most",
		"--keys 63":                   "--keys at least 64",
		"--keys 5000001 --groups 2":   "--keys times --groups",
		"--groups 101":                "--groups is at most",
		"--partitions 257":            "--partitions is at most",
		"--concurrency 4097":          "--concurrency is at most",
		"--rate 100000001":            "--rate is at most",
		"--rate 0":                    "above zero",
		"--domain a/b --duration 1ms": "invalid",
	} {
		startBench(t, b, flags).fails(t, want)
	}
	requireNoTopics(t, b)
}

func TestLedgerTellsRepeatsFromLosses(t *testing.T) {
	book, firsts := newLedger("g", 2, 2), 0
	enter := func(key int, number int64) error { return book.enter(key, number, func() { firsts++ }) }
	require.NoError(t, book.reserve(t.Context(), 2))
	require.NoError(t, enter(0, 0))
	require.NoError(t, enter(0, 0))
	require.ErrorContains(t, enter(1, 1), "message 1 of key 1 before message 0")
	require.NoError(t, enter(0, 1))
	require.ErrorContains(t, enter(0, 2), "more messages than were published")
	require.Equal(t, 2, firsts)
	require.EqualValues(t, 1, book.repeated.Load())
}

func TestLedgerFailsOnlyAGroupThatIsOwedAndGetsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		book, stored, failed := newLedger("g", 1, 10), new(atomic.Int64), make(chan error, 1)
		require.NoError(t, book.reserve(t.Context(), 10))
		go func() { failed <- book.watch(t.Context(), nil, stored, time.Second) }()
		time.Sleep(time.Minute + time.Millisecond)
		stored.Store(10)
		for number := range int64(9) {
			time.Sleep(900 * time.Millisecond)
			require.NoError(t, book.enter(0, number, func() {}))
		}
		require.Empty(t, failed)
		require.ErrorContains(t, <-failed, "lacks 1 message that the broker acked")
	})
}

func TestALateCallBeginsWhenItWasDue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := load{workload: workload{duration: 10 * time.Second, rate: 4, batch: 2}, start: time.Now()}
		turn := func(n int, want time.Duration) {
			began, ok := l.turn(t.Context(), n)
			require.True(t, ok)
			require.Equal(t, want, began)
		}
		turn(2, time.Second)
		require.Equal(t, time.Second, time.Since(l.start))
		time.Sleep(5 * time.Second)
		turn(3, 1500*time.Millisecond)
		_, ok := l.turn(t.Context(), 1<<50)
		require.False(t, ok)
		require.Equal(t, l.duration, time.Since(l.start))

		turn(19, 9500*time.Millisecond)
		time.Sleep(maxBenchOverrun)
		_, ok = l.turn(t.Context(), 19)
		require.False(t, ok)

		l.stored, l.acks, l.deliveries = new(atomic.Int64), newMeter(l.workload), newMeter(l.workload)
		l.stored.Store(38)
		var shown strings.Builder
		require.NoError(t, l.result(lanemq.Strong).print(&shown, l.workload))
		require.Contains(t, shown.String(), "2 more were due and never sent")
	})
}

func TestMeterLeavesOutTheWarmUpAndKeepsTheSlowest(t *testing.T) {
	m := newMeter(workload{warmUp: time.Second, duration: 2 * time.Second})
	m.add(0, 900*time.Millisecond, 1000)
	m.add(time.Second, time.Second+time.Millisecond, 198)
	m.add(2*time.Second, 5*time.Second, 2)
	got := m.figures()
	require.InEpsilon(t, 3000, got.Max, 0.001)
	require.Equal(t, figures{PerSecond: 99, Samples: 200, P50: 1, P99: 1, P999: got.Max, Max: got.Max}, got)
}
