package lanemq_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/broker"
	"github.com/lanemq/lanemq/internal/brokertest"
)

func after(delay time.Duration, m lanemq.Message) lanemq.Message {
	m.Delay = delay
	return m
}

func TestDelayedMessageBlocksNothingAndJoinsTheTailOfItsLane(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, broker.Config{Retention: 100 * time.Millisecond})
	client := b.Client()
	var got recorder
	consume(t, client, lanemq.ConsumerConfig{}, got.handle)
	timed, past := message("A", 3), message("A", 4)
	timed.DueAt, past.DueAt = time.Now().Add(time.Second), time.Now().Add(-time.Hour)
	publish(t, client, after(365*24*time.Hour, message("A", 0)), after(2*time.Second, message("A", 1)), after(2*time.Second, message("A", 2)), timed, past, message("A", 5))
	b.Restart()
	assert.Equal(t, []string{"A4", "A5", "A3"}, got.await(t, 3)[:3])
	assert.False(t, time.Now().Before(timed.DueAt))
	assert.Equal(t, []string{"A1", "A2"}, got.await(t, 5)[3:])
	assert.Zero(t, got.all()[4].Delay)
	assert.EqualValues(t, 1, status(t, client).Delayed)
	assert.EqualValues(t, 6, status(t, client).Stored)
}

func TestDelayPastAYearIsRefused(t *testing.T) {
	producer := newProducer(t, startBroker(t).Client(), lanemq.ProducerConfig{})
	late, both := message("A", 1), after(time.Hour, message("A", 1))
	late.DueAt, both.DueAt = time.Now().AddDate(300, 0, 0), time.Now()
	for cause, m := range map[string]lanemq.Message{"366 days after": late, "both": both, "limit of 366 days": after(367*24*time.Hour, message("A", 1))} {
		_, err := producer.Publish(t.Context(), m)
		require.ErrorIs(t, err, lanemq.ErrInvalid)
		require.ErrorContains(t, err, cause)
	}
}

func TestTransactionalKeyedDelayedAndDeduplicatedComesOnceAndNotEarly(t *testing.T) {
	b := startBroker(t)
	client := b.Client()
	producer := newProducer(t, client, lanemq.ProducerConfig{Group: "shop"})
	const delay = time.Second
	start := time.Now()
	var transactions []*lanemq.Transaction
	for _, m := range []lanemq.Message{after(delay, once("A", 1)), after(time.Millisecond, once("A", 2))} {
		tx, err := producer.NewTransaction(t.Context(), m)
		require.NoError(t, err)
		require.NoError(t, producer.Prepare(t.Context(), tx))
		transactions = append(transactions, tx)
	}
	var got recorder
	consume(t, client, lanemq.ConsumerConfig{}, func(ctx context.Context, d *lanemq.Delivery) error {
		assert.True(t, string(d.Payload) == "A3" || time.Since(start) >= delay)
		return got.handle(ctx, d)
	})
	publish(t, client, message("A", 3))
	got.await(t, 1)
	b.Restart()
	require.NoError(t, producer.Commit(t.Context(), transactions[0]))
	require.NoError(t, producer.Rollback(t.Context(), transactions[1]))
	b.Restart()
	require.Equal(t, []bool{true}, duplicates(t, producer, once("A", 1)))
	got.await(t, 2)
	b.Restart()
	assert.Equal(t, []string{"A3", "A1"}, drain(t, client, "late"))
	assert.Equal(t, []string{"A3", "A1"}, got.payloads())
	assert.Zero(t, status(t, client).Delayed)
}
