package lanemq_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"runtime"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq"
)

var errBroken = errors.New("broken \xff handler")

// gate holds a handler on the message with the given payload until it is opened.
type gate struct {
	recorder
	payload  string
	reached  chan context.Context
	released chan struct{}
	open     func()
}

func newGate(t *testing.T, payload string) *gate {
	g := &gate{payload: payload, reached: make(chan context.Context, 16), released: make(chan struct{})}
	g.open = sync.OnceFunc(func() { close(g.released) })
	context.AfterFunc(t.Context(), g.open)
	return g
}

func (g *gate) handle(ctx context.Context, d *lanemq.Delivery) error {
	if string(d.Payload) == g.payload {
		g.reached <- ctx
		<-g.released
	}
	return g.recorder.handle(ctx, d)
}

func TestAFailingKeyHoldsUpNoOther(t *testing.T) {
	client := startBroker(t).Client()
	a, _ := series("A", 500)
	b, want := series("B", 500)
	publish(t, client, append(a, b...)...)

	var good, bad recorder
	const minBackoff = 50 * time.Millisecond
	start := time.Now()
	consume(t, client, lanemq.ConsumerConfig{Concurrency: 1, MinBackoff: minBackoff}, func(ctx context.Context, d *lanemq.Delivery) error {
		if d.Key == "A" {
			return errors.Join(bad.handle(ctx, d), errBroken)
		}
		return good.handle(ctx, d)
	})
	assert.Equal(t, want, good.await(t, len(want)))

	bad.await(t, 4)
	// Three waits, each at least three quarters of twice the one before.
	assert.GreaterOrEqual(t, time.Since(start), 7*minBackoff*3/4, "retries back off")
	for i, d := range bad.all() {
		assert.Equal(t, "A1", string(d.Payload))
		assert.Equal(t, i+1, d.Attempt)
	}
	policy := lanemq.FailurePolicy{MinBackoff: minBackoff, MaxBackoff: 30 * time.Second, MaxAttempts: lanemq.NoLimit, OnLimit: lanemq.Hold}
	eventually(t, "the status", func() bool {
		g := status(t, client).Groups["g"]
		g.Oldest, g.ReadyLanes, g.Confirmed, g.FailedAttempts = 0, 0, 0, 0 // these move
		return g == lanemq.GroupStatus{Backlog: 500, Failing: 1, Consumers: 1, FailurePolicy: policy}
	})
}

func TestAttemptsSurviveAPanicAndARestart(t *testing.T) {
	b := startBroker(t)
	client := b.Client()
	publish(t, client, message("A", 1), message("A", 2))
	var got recorder
	cfg := lanemq.ConsumerConfig{MinBackoff: time.Millisecond}
	consume(t, client, cfg, func(ctx context.Context, d *lanemq.Delivery) error {
		_ = got.handle(ctx, d)
		switch {
		case d.Offset == 0 && d.Attempt == 1:
			panic("out of stock")
		case d.Offset == 0 && d.Attempt == 2:
			b.Restart()
			return errBroken
		}
		return nil
	})
	assert.Equal(t, []string{"A1", "A1", "A1", "A2"}, got.await(t, 4))
	var attempts []int
	for _, d := range got.all() {
		attempts = append(attempts, d.Attempt)
	}
	assert.Equal(t, []int{1, 2, 3, 1}, attempts)
}

func TestAHandlerCannotEndItsConsumer(t *testing.T) {
	client := startBroker(t).Client()
	publish(t, client, message("A", 1))
	var got recorder
	consume(t, client, lanemq.ConsumerConfig{Concurrency: 1, MinBackoff: time.Millisecond}, func(ctx context.Context, d *lanemq.Delivery) error {
		switch d.Attempt {
		case 1:
			return (*fs.PathError)(nil)
		case 2:
			runtime.Goexit()
		}
		return got.handle(ctx, d)
	})
	got.await(t, 1)
	assert.Equal(t, 3, got.all()[0].Attempt)
}

func TestAConfirmAfterALostLeaseCountsIfNobodyHasTakenOver(t *testing.T) {
	b := startBroker(t)
	direct := b.Client()
	publish(t, direct, message("A", 1))
	client, link := through(t, b, patience)
	handler := newGate(t, "A1")
	consumer := consume(t, client, lanemq.ConsumerConfig{Lease: time.Second}, handler.handle)
	receive(t, handler.reached)
	link.Refuse()
	handler.open()
	eventually(t, "the lease to end", func() bool { return status(t, direct).Groups["g"].Consumers == 0 })
	consumer.Stop()
	link.Restore()
	require.NoError(t, consumer.Close())
	assert.Zero(t, status(t, direct).Groups["g"].Backlog)
}

func TestANackedMessageStaysAheadOfALaterOne(t *testing.T) {
	client := startBroker(t).Client()
	publish(t, client, message("A", 1))
	// The consumer's one worker nacks A1 and is then kept by B1, so it has no credit.
	busy := newGate(t, "B1")
	cfg := lanemq.ConsumerConfig{Concurrency: 1, MinBackoff: 200 * time.Millisecond}
	consume(t, client, cfg, func(ctx context.Context, d *lanemq.Delivery) error {
		if d.Offset == 0 && d.Attempt == 1 {
			publish(t, client, message("B", 1))
			return errBroken
		}
		return busy.handle(ctx, d)
	})
	receive(t, busy.reached)
	publish(t, client, message("A", 2))
	busy.open()
	got := slices.DeleteFunc(busy.await(t, 3), func(payload string) bool { return payload == "B1" })
	assert.Equal(t, []string{"A1", "A2"}, got)
}

// holders checks that each key's numbers rise by one, with one handler at a time.
type holders struct {
	t       *testing.T
	mu      sync.Mutex
	running map[string]bool
	last    map[string]int
	handled int
}

func newHolders(t *testing.T) *holders {
	return &holders{t: t, running: map[string]bool{}, last: map[string]int{}}
}

func (h *holders) handle(_ context.Context, d *lanemq.Delivery) error {
	n, err := strconv.Atoi(string(d.Payload[len(d.Key):]))
	assert.NoError(h.t, err)
	h.mu.Lock()
	assert.False(h.t, h.running[d.Key], "two holders of %s", d.Key)
	assert.Equal(h.t, h.last[d.Key]+1, n, "key %s", d.Key)
	h.running[d.Key], h.last[d.Key] = true, n
	h.mu.Unlock()

	time.Sleep(200 * time.Microsecond) // the work

	h.mu.Lock()
	defer h.mu.Unlock()
	h.running[d.Key] = false
	h.handled++
	return nil
}

func (h *holders) await(n int) {
	eventually(h.t, fmt.Sprint(n, " handled"), func() bool {
		h.mu.Lock()
		defer h.mu.Unlock()
		return h.handled >= n
	})
}

func interleaved(keys, each int) []lanemq.Message {
	var messages []lanemq.Message
	for i := range keys * each {
		messages = append(messages, message(fmt.Sprintf("k%d-", i%keys), i/keys+1))
	}
	return messages
}

func TestKeysKeepOrderWhileConsumersRestartInTurn(t *testing.T) {
	b := startBroker(t)
	messages := interleaved(20, 300)
	publish(t, b.Client(), messages...)
	h := newHolders(t)
	cfg := lanemq.ConsumerConfig{Concurrency: 4, Lease: time.Minute}
	var consumers []*lanemq.Consumer
	for range 3 {
		consumers = append(consumers, consume(t, b.Client(), cfg, h.handle))
	}
	for turn := range 9 {
		h.await((turn + 1) * len(messages) / 12)
		require.NoError(t, consumers[turn%3].Close())
		consumers[turn%3] = consume(t, b.Client(), cfg, h.handle)
	}
	h.await(len(messages))
}

func TestLiveConsumersRepeatNothingAcrossCutsAndBrokerRestarts(t *testing.T) {
	b := startBroker(t)
	messages := interleaved(20, 300)
	publish(t, b.Client(), messages...)
	h := newHolders(t)
	cfg := lanemq.ConsumerConfig{Concurrency: 4, Lease: time.Minute}
	client, link := through(t, b, patience)
	consume(t, client, cfg, h.handle)
	consume(t, b.Client(), cfg, h.handle)
	for turn := range 9 {
		h.await((turn + 1) * len(messages) / 12)
		if turn%3 == 0 {
			b.Restart()
		} else {
			link.Cut()
		}
	}
	h.await(len(messages))
	eventually(t, "an empty backlog", func() bool { return status(t, client).Groups["g"].Backlog == 0 })
}

func TestADeadConsumersMessagesComeBackInOrder(t *testing.T) {
	for name, early := range map[string]bool{"before the lease ends": true, "after it": false} {
		t.Run(name, func(t *testing.T) {
			b := startBroker(t)
			direct := b.Client()
			messages, want := series("A", 10)
			publish(t, direct, messages...)

			client, link := through(t, b, time.Second)
			dying := newGate(t, "A1")
			consume(t, client, lanemq.ConsumerConfig{Lease: time.Second}, dying.handle)
			lease := receive(t, dying.reached)
			link.Refuse()
			if !early {
				eventually(t, "the lease to end", func() bool { return status(t, direct).Groups["g"].Consumers == 0 })
			}

			var got recorder
			consume(t, direct, lanemq.ConsumerConfig{}, got.handle)
			assert.Equal(t, want, got.await(t, len(want)))
			assert.Equal(t, 1, got.all()[0].Attempt, "a lost lease is no failed attempt")
			receive(t, lease.Done())

			// It comes back from the dead, and its lane has moved on.
			link.Restore()
			dying.open()
			eventually(t, "it to rejoin", func() bool { return status(t, direct).Groups["g"].Consumers == 2 })
			assert.Equal(t, []string{"A1"}, dying.await(t, 1))
		})
	}
}

func TestASecondConsumerGetsOtherKeysWhileTheFirstIsStuck(t *testing.T) {
	b := startBroker(t)
	client := b.Client()
	first := newGate(t, "A1")
	consume(t, client, lanemq.ConsumerConfig{Concurrency: 1, Lease: time.Minute}, first.handle)
	// Quick messages first, so that it has begun to prefetch.
	warm := interleaved(200, 1)
	publish(t, client, warm...)
	first.await(t, len(warm))
	publish(t, client, message("A", 1), message("A", 2), message("B", 1), message("C", 1), message("", 1))
	receive(t, first.reached)

	var second recorder
	consume(t, b.Client(), lanemq.ConsumerConfig{}, second.handle)
	assert.ElementsMatch(t, []string{"B1", "C1", "1"}, second.await(t, 3))
}

func TestALeaseRenewsWhileAHandlerRuns(t *testing.T) {
	b := startBroker(t)
	publish(t, b.Client(), message("A", 1), message("A", 2))
	const lease = 2 * time.Second
	var starts atomic.Int32
	var got recorder
	handler := func(ctx context.Context, d *lanemq.Delivery) error {
		if d.Offset == 0 {
			starts.Add(1)
			time.Sleep(3 * lease)
			assert.NoError(t, ctx.Err())
		}
		return got.handle(ctx, d)
	}
	for range 2 {
		consume(t, b.Client(), lanemq.ConsumerConfig{Lease: lease}, handler)
	}
	assert.Equal(t, []string{"A1", "A2"}, got.await(t, 2))
	assert.Equal(t, int32(1), starts.Load())
}

func TestARunningHandlerKeepsItsLaneAcrossABrokerRestart(t *testing.T) {
	b := startBroker(t)
	client := b.Client()
	publish(t, client, message("A", 1), message("A", 2), message("A", 3))
	cfg := lanemq.ConsumerConfig{Lease: time.Minute}
	handlers := newGate(t, "A2")
	consume(t, client, cfg, handlers.handle)
	receive(t, handlers.reached)
	consume(t, b.Client(), cfg, handlers.handle)

	b.Restart()
	publish(t, client, message("B", 1))
	assert.Equal(t, []string{"A1", "B1"}, handlers.await(t, 2))
	handlers.open()
	assert.Equal(t, []string{"A1", "B1", "A2", "A3"}, handlers.await(t, 4))
	assert.Empty(t, handlers.reached, "A2 was started once")
}

func TestCloseReturnsUnstartedMessagesAndTheLateConfirmCounts(t *testing.T) {
	b := startBroker(t)
	client := b.Client()
	closing := newGate(t, "A1")
	consumer := consume(t, client, lanemq.ConsumerConfig{Concurrency: 1, Lease: time.Minute, Grace: patience}, closing.handle)
	warm := interleaved(200, 1)
	publish(t, client, warm...)
	closing.await(t, len(warm))
	publish(t, client, message("A", 1), message("A", 2), message("B", 1), message("C", 1))
	running := receive(t, closing.reached)
	consumer.Stop()

	var other recorder
	consume(t, b.Client(), lanemq.ConsumerConfig{}, other.handle)
	assert.ElementsMatch(t, []string{"B1", "C1"}, other.await(t, 2))
	require.NoError(t, running.Err())
	closing.open()
	require.NoError(t, consumer.Close())
	assert.Equal(t, "A2", other.await(t, 3)[2], "A1 is not delivered again")
	assert.Len(t, closing.all(), len(warm)+1)
}

func TestTheGracePeriodCancelsAHandlerAndCountsNoAttempt(t *testing.T) {
	client := startBroker(t).Client()
	publish(t, client, message("A", 1))
	started := make(chan struct{})
	consumer := consume(t, client, lanemq.ConsumerConfig{Lease: time.Minute, Grace: time.Millisecond}, func(ctx context.Context, _ *lanemq.Delivery) error {
		close(started)
		<-ctx.Done()
		return ctx.Err()
	})
	receive(t, started)
	require.NoError(t, consumer.Close())

	var got recorder
	consume(t, client, lanemq.ConsumerConfig{}, got.handle)
	got.await(t, 1)
	assert.Equal(t, 1, got.all()[0].Attempt)
}

func TestCloseSaysWhenAConfirmIsNotDurable(t *testing.T) {
	b := startBroker(t)
	publish(t, b.Client(), message("A", 1))
	client, link := through(t, b, 2*time.Second)
	handler := newGate(t, "A1")
	consumer := consume(t, client, lanemq.ConsumerConfig{}, handler.handle)
	receive(t, handler.reached)
	link.Refuse()
	handler.open()
	err := consumer.Close()
	require.ErrorIs(t, err, lanemq.ErrUnavailable)
	assert.ErrorContains(t, err, "may be delivered again")
}

func TestSubKeysRunTogetherAndABarrierWaitsForThem(t *testing.T) {
	client := startBroker(t).Client()
	sub := func(subKey string) lanemq.Message {
		return lanemq.Message{Topic: topic, Key: "seller", SubKey: subKey, Payload: []byte("order " + subKey)}
	}
	publish(t, client, sub("1"), sub("2"), message("seller", 1), sub("3"), message("other", 1))
	slow := newGate(t, "order 1")
	consume(t, client, lanemq.ConsumerConfig{}, slow.handle)
	assert.ElementsMatch(t, []string{"order 2", "other1"}, slow.await(t, 2))
	slow.open()
	assert.Equal(t, []string{"order 1", "seller1", "order 3"}, slow.await(t, 5)[2:])
}

func TestALoneWorkerGetsKeylessMessagesInPublishOrder(t *testing.T) {
	client := startBroker(t).Client()
	messages, want := series("", 3000)
	publish(t, client, messages...)
	var got recorder
	consume(t, client, lanemq.ConsumerConfig{Concurrency: 1, Lease: time.Minute}, func(ctx context.Context, d *lanemq.Delivery) error {
		if d.Offset%300 == 299 {
			time.Sleep(60 * time.Millisecond) // long enough to have the prefetch returned
		}
		return got.handle(ctx, d)
	})
	assert.Equal(t, want, got.await(t, len(want)))
}

func TestEachGroupGetsEveryMessageFromTheEarliest(t *testing.T) {
	b := startBroker(t)
	client := b.Client()
	messages, want := series("A", 40_000)
	for part := range slices.Chunk(messages, 5000) {
		publish(t, client, part...)
	}
	assert.Equal(t, want, drain(t, client, "early"))
	b.Restart()
	assert.Equal(t, want, drain(t, client, "late"))
	assert.Empty(t, drain(t, client, "early"))
}
