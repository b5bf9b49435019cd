package lanemq_test

import (
	"context"
	"fmt"
	"runtime/pprof"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/broker"
	"github.com/lanemq/lanemq/internal/brokertest"
)

func TestAResendAfterALostAckIsStoredOnce(t *testing.T) {
	for _, restart := range []bool{false, true} {
		t.Run(fmt.Sprint("restart=", restart), func(t *testing.T) {
			b := startBroker(t)
			client, link := through(t, b, patience)
			producer := newProducer(t, client, lanemq.ProducerConfig{})
			_, err := producer.Publish(t.Context(), message("A", 1))
			require.NoError(t, err)

			link.DropReplies()
			unanswered := producer.PublishAsync(t.Context(), message("A", 2))
			direct := b.Client()
			eventually(t, "the broker to store it", func() bool { return status(t, direct).Stored == 2 })
			next := producer.PublishAsync(t.Context(), message("A", 3))
			if restart {
				link.Refuse()
				b.Restart()
			}
			link.Restore()

			acks, err := unanswered.Wait()
			require.NoError(t, err)
			assert.Equal(t, uint64(1), acks[0].Offset, "the first answer")
			_, err = next.Wait()
			require.NoError(t, err)
			assert.Equal(t, []string{"A1", "A2", "A3"}, drain(t, direct, "g"))
		})
	}
}

func TestPublishersRideOutCutsAndRestarts(t *testing.T) {
	b := startBroker(t)
	client, link := through(t, b, patience)
	producer := newProducer(t, client, lanemq.ProducerConfig{})
	const keys, each = 8, 400
	want := map[string][]string{}
	var publishers sync.WaitGroup
	for k := range keys {
		key := string(rune('A' + k))
		messages, payloads := series(key, each)
		want[key] = payloads
		publishers.Go(func() {
			for i, m := range messages {
				switch {
				case k == 0 && i%150 == 149:
					b.Restart()
				case k == 1 && i%40 == 39:
					link.Cut()
				}
				result := producer.PublishAsync(t.Context(), m)
				if i%4 == 3 {
					_, err := result.Wait()
					assert.NoError(t, err)
				}
			}
		})
	}
	publishers.Wait()

	got := map[string][]string{}
	for _, payload := range drain(t, b.Client(), "g") {
		got[payload[:1]] = append(got[payload[:1]], payload)
	}
	assert.Equal(t, want, got)
}

func TestAnErrorSaysWhetherTheMessageMayBeStored(t *testing.T) {
	b := startBroker(t)
	client, link := through(t, b, patience)
	direct := b.Client()
	producer := newProducer(t, client, lanemq.ProducerConfig{})
	_, err := producer.Publish(t.Context(), message("A", 1))
	require.NoError(t, err)

	link.DropReplies()
	ctx, cancel := context.WithCancel(t.Context())
	sent := make(chan error)
	go func() {
		_, err := producer.Publish(ctx, message("A", 2))
		sent <- err
	}()
	eventually(t, "the broker to store it", func() bool { return status(t, direct).Stored == 2 })
	cancel()
	err = receive(t, sent)
	require.ErrorIs(t, err, lanemq.ErrUnknownOutcome)
	assert.ErrorIs(t, err, context.Canceled)
	assert.False(t, lanemq.Retryable(err))

	ctx, cancel = context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	_, err = producer.Publish(ctx, message("A", 3))
	require.ErrorIs(t, err, lanemq.ErrUnavailable, "it never left the queue")
	assert.True(t, lanemq.Retryable(err))

	link.Restore()
	_, err = producer.Publish(t.Context(), message("A", 4))
	require.NoError(t, err)
	assert.Equal(t, []string{"A1", "A2", "A4"}, drain(t, direct, "g"))
}

func TestEveryCallEndsWhenTheBrokerIsDown(t *testing.T) {
	client, link := through(t, startBroker(t), 300*time.Millisecond)
	link.Refuse()
	producer := newProducer(t, client, lanemq.ProducerConfig{BufferBytes: 1})
	var results []*lanemq.Result
	for i := range 3 {
		results = append(results, producer.PublishAsync(t.Context(), message(fmt.Sprint(i), 1)))
	}
	for _, result := range results {
		_, err := result.Wait()
		assert.ErrorIs(t, err, lanemq.ErrUnavailable)
	}
	_, err := client.Consume(t.Context(), lanemq.ConsumerConfig{Topic: topic, Group: "g"}, new(recorder).handle)
	assert.ErrorIs(t, err, lanemq.ErrUnavailable)
	_, err = client.Admin().BrokerID(t.Context())
	assert.ErrorIs(t, err, lanemq.ErrUnavailable)
	assert.NoError(t, client.Close())
}

func TestCloseStoresWhatWasPublishedAndRefusesTheRest(t *testing.T) {
	b := startBroker(t)
	client := b.Client()
	producer := newProducer(t, client, lanemq.ProducerConfig{})
	messages, want := series("A", 2000)
	for _, m := range messages {
		producer.PublishAsync(t.Context(), m)
	}
	require.NoError(t, client.Close())

	_, err := producer.Publish(t.Context(), message("A", 0))
	assert.ErrorIs(t, err, lanemq.ErrClosed)
	_, err = client.NewProducer(lanemq.ProducerConfig{})
	assert.ErrorIs(t, err, lanemq.ErrClosed)
	assert.Equal(t, want, drain(t, b.Client(), "g"))
}

func TestTheClientUsesTheAddressThatAnswers(t *testing.T) {
	b := startBroker(t)
	_, dead := through(t, b, 0)
	dead.Refuse()
	client := brokertest.NewClient(t, lanemq.Config{Addrs: []string{dead.Addr(), b.Addr()}})
	publish(t, client, message("A", 1))
	assert.Equal(t, uint64(1), status(t, client).Stored)
}

func TestABadSettingIsNamed(t *testing.T) {
	_, err := lanemq.NewClient(lanemq.Config{Addrs: []string{"localhost"}})
	assert.ErrorContains(t, err, `"localhost" is not HOST:PORT`)

	client := startBroker(t).Client()
	_, err = client.NewProducer(lanemq.ProducerConfig{Checker: func(context.Context, lanemq.Check) (lanemq.Verdict, error) {
		return lanemq.VerdictUnknown, nil
	}})
	assert.ErrorContains(t, err, "the producer group is empty")
	for want, cfg := range map[string]lanemq.ConsumerConfig{
		"the group is empty": {Topic: topic},
		"Concurrency is -1":  {Topic: topic, Group: "g", Concurrency: -1},
		"Lease is 1ms":       {Topic: topic, Group: "g", Lease: time.Millisecond},
		"MinBackoff is 1m0s": {Topic: topic, Group: "g", MinBackoff: time.Minute, MaxBackoff: time.Second},
	} {
		_, err := client.Consume(t.Context(), cfg, new(recorder).handle)
		assert.ErrorIs(t, err, lanemq.ErrInvalid)
		assert.ErrorContains(t, err, want)
	}
}

// It is not parallel, so no other producer has a goroutine.
func TestAProducerThatHasClosedItsStreamStillPublishesAndTimesOut(t *testing.T) {
	b := brokertest.Start(t, broker.Config{})
	client, link := through(t, b, 3*time.Second)
	producer := newProducer(t, client, lanemq.ProducerConfig{KeepStream: time.Millisecond})
	for n := range 2 {
		eventually(t, "a message is stored", func() bool {
			_, err := producer.Publish(t.Context(), message("k", n))
			return err == nil
		})
		eventually(t, "the stream is closed", func() bool {
			var stacks strings.Builder
			require.NoError(t, pprof.Lookup("goroutine").WriteTo(&stacks, 1))
			return !strings.Contains(stacks.String(), "(*outlet).run")
		})
	}
	// By the end of this wait, the producer's timer has stopped.
	link.Freeze()
	ctx, cancel := context.WithTimeout(t.Context(), 500*time.Millisecond)
	defer cancel()
	_, err := client.Admin().Identity(ctx)
	require.Error(t, err)
	result := producer.PublishAsync(t.Context(), message("k", 2))
	receive(t, result.Done())
	_, err = result.Wait()
	require.ErrorIs(t, err, lanemq.ErrUnavailable)
}
