package lanemq_test

import (
	"context"
	"errors"
	"io/fs"
	"runtime"
	"slices"
	"sync"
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
