package lanemq_test

import (
	"context"
	"fmt"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq"
)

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
