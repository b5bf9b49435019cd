package lanemq_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq"
)

func joined(deliveries []*lanemq.Delivery) string {
	var payloads []string
	for _, d := range deliveries {
		payloads = append(payloads, string(d.Payload))
	}
	return strings.Join(payloads, " ")
}

func TestBatchIsConfirmedInPartAndItsFailureComesAlone(t *testing.T) {
	client := startBroker(t).Client()
	messages, _ := series("A", 7)
	publish(t, client, messages...)
	batches := make(chan string, 10)
	cfg := lanemq.ConsumerConfig{Topic: topic, Group: "g", BatchSize: 4, MaxBackoff: time.Millisecond}
	_, err := client.ConsumeBatches(t.Context(), cfg, func(_ context.Context, deliveries []*lanemq.Delivery) error {
		if batches <- joined(deliveries); string(deliveries[0].Payload) == "A1" {
			return lanemq.Partial(2, errDeclined)
		}
		return nil
	})
	require.NoError(t, err)
	for _, want := range []string{"A1 A2 A3 A4", "A3", "A4 A5 A6 A7"} {
		assert.Equal(t, want, receive(t, batches))
	}
}

func TestBatchThatRunsThroughARestartIsNotRepeated(t *testing.T) {
	for _, key := range []string{"A", ""} {
		t.Run("key "+key, func(t *testing.T) {
			b := startBroker(t)
			client := b.Client()
			messages, want := series(key, 5)
			publish(t, client, messages...)
			batches, proceed := make(chan string, 10), make(chan struct{})
			cfg := lanemq.ConsumerConfig{Topic: topic, Group: "g", Lease: time.Minute}
			consumer, err := client.ConsumeBatches(t.Context(), cfg, func(_ context.Context, deliveries []*lanemq.Delivery) error {
				if batches <- joined(deliveries); len(deliveries) > 1 {
					<-proceed
				}
				return nil
			})
			require.NoError(t, err)
			assert.Equal(t, strings.Join(want, " "), receive(t, batches))
			b.Restart()
			publish(t, client, message("B", 1))
			assert.Equal(t, "B1", receive(t, batches))
			close(proceed)
			require.NoError(t, consumer.Close())
			assert.Empty(t, drain(t, client, "g"))
		})
	}
}

func newPuller(t *testing.T, client *lanemq.Client, cfg lanemq.ConsumerConfig) *lanemq.Puller {
	cfg.Topic, cfg.Group, cfg.MaxBackoff, cfg.Grace = topic, "g", time.Millisecond, time.Millisecond
	puller, err := client.NewPuller(t.Context(), cfg)
	require.NoError(t, err)
	return puller
}

func pull(t *testing.T, puller *lanemq.Puller, limit int, wait time.Duration) []*lanemq.Run {
	ctx, cancel := context.WithTimeout(t.Context(), wait)
	defer cancel()
	runs, err := puller.Pull(ctx, limit)
	assert.NoError(t, err)
	return runs
}

func TestPullWaitsForMessagesAndSharesAGroupWithPush(t *testing.T) {
	client := startBroker(t).Client()
	puller := newPuller(t, client, lanemq.ConsumerConfig{})
	require.Empty(t, pull(t, puller, 10, 20*time.Millisecond))
	polled := make(chan []*lanemq.Run)
	go func() { polled <- pull(t, puller, 1, patience) }()
	publish(t, client, message("A", 1), message("A", 2))
	first := receive(t, polled)[0]
	require.Equal(t, "A1 A2", joined(first.Deliveries))

	var got recorder
	consumer := consume(t, client, lanemq.ConsumerConfig{}, got.handle)
	publish(t, client, message("A", 3), message("B", 1))
	require.Equal(t, []string{"B1"}, got.await(t, 1), "a puller that is not asked holds nothing")
	require.NoError(t, consumer.Close())

	require.NoError(t, first.Nack(lanemq.Partial(1, errDeclined)))
	require.ErrorIs(t, first.Confirm(), lanemq.ErrLeaseLost)
	again := pull(t, puller, 10, patience)[0]
	require.Equal(t, "A2", joined(again.Deliveries))
	require.Equal(t, 2, again.Deliveries[0].Attempt)
	require.NoError(t, again.Confirm())
	unanswered := pull(t, puller, 10, patience)[0]
	require.NoError(t, puller.Close())
	require.Error(t, unanswered.Context().Err())
	require.Equal(t, []string{"A3"}, drain(t, client, "g"))
	_, err := puller.Pull(t.Context(), 1)
	require.ErrorIs(t, err, lanemq.ErrClosed)
}

func TestPulledRunTimesOut(t *testing.T) {
	client := startBroker(t).Client()
	publish(t, client, message("A", 1))
	puller := newPuller(t, client, lanemq.ConsumerConfig{HandlerTimeout: time.Hour})
	run := pull(t, puller, 1, patience)[0]
	require.NoError(t, run.Extend(time.Millisecond))
	require.Equal(t, 2, pull(t, puller, 1, patience)[0].Deliveries[0].Attempt)
	require.ErrorIs(t, run.Extend(time.Hour), lanemq.ErrLeaseLost)
	require.ErrorIs(t, run.Confirm(), lanemq.ErrLeaseLost)
}

func TestPullThatIsAtMostOnceConfirmsOnlyWhatItReturns(t *testing.T) {
	client := startBroker(t).Client()
	require.NoError(t, client.Admin().CreateTopic(t.Context(), topic, lanemq.TopicConfig{Partitions: 4}))
	var want, got []string
	for n := range 40 {
		m := message(string(rune('A'+n)), 1)
		publish(t, client, m)
		want = append(want, string(m.Payload))
	}
	puller := newPuller(t, client, lanemq.ConsumerConfig{AtMostOnce: true})
	for range 9 {
		run := pull(t, puller, 1, patience)[0]
		got = append(got, joined(run.Deliveries))
		require.NoError(t, run.Confirm())
	}
	require.NoError(t, puller.Close())
	assert.ElementsMatch(t, want, append(got, drain(t, client, "g")...))
}
