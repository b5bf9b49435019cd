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

func TestATakeWaitsThroughARestart(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, broker.Config{})
	client, ctx := b.Client(), t.Context()
	cfg := lanemq.TakeConfig{Topic: "orders", Group: "billing", BatchSize: 3, Wait: time.Minute, Timeout: time.Hour}
	taken := make(chan []lanemq.Loan, 1)
	go func() {
		loans, err := client.Take(ctx, cfg)
		assert.NoError(t, err)
		taken <- loans
	}()
	require.Eventually(t, func() bool {
		status, err := client.Admin().Topic(ctx, "orders")
		return err == nil && len(status.Groups) > 0
	}, time.Minute, 10*time.Millisecond)
	b.Restart()

	producer, err := b.Client().NewProducer(lanemq.ProducerConfig{})
	require.NoError(t, err)
	m := lanemq.Message{Topic: "orders", Key: "k"}
	_, err = producer.Publish(ctx, m, m, m)
	require.NoError(t, err)
	loans := <-taken
	require.Len(t, loans, 1)
	require.Len(t, loans[0].Deliveries, 3)

	other, receipt := b.Client(), loans[0].Receipt
	require.ErrorIs(t, other.ConfirmFirst(ctx, receipt, -1), lanemq.ErrInvalid)
	require.ErrorIs(t, other.Extend(ctx, receipt, -time.Second), lanemq.ErrInvalid)
	require.NoError(t, other.Nack(ctx, receipt, lanemq.Partial(1, assert.AnError)))
	require.ErrorIs(t, other.Confirm(ctx, receipt), lanemq.ErrLeaseLost)
	loans, err = other.Take(ctx, cfg)
	require.NoError(t, err)
	require.Len(t, loans, 1)
	assert.EqualValues(t, 1, loans[0].Deliveries[0].Offset)
	assert.Equal(t, 2, loans[0].Deliveries[0].Attempt)

	cancelled, cancel := context.WithCancel(ctx)
	cancel()
	_, err = other.Take(cancelled, cfg)
	require.ErrorIs(t, err, context.Canceled)
}

func TestABadTakeNamesItsFault(t *testing.T) {
	t.Parallel()
	client := brokertest.Start(t, broker.Config{}).Client()
	for fault, cfg := range map[string]lanemq.TakeConfig{
		"topic":     {Group: "g"},
		"group":     {Topic: "t"},
		"Runs":      {Topic: "t", Group: "g", Runs: 257},
		"BatchSize": {Topic: "t", Group: "g", BatchSize: -1},
		"Wait":      {Topic: "t", Group: "g", Wait: time.Hour},
		"timeout":   {Topic: "t", Group: "g", Timeout: -time.Second},
	} {
		_, err := client.Take(t.Context(), cfg)
		require.ErrorIs(t, err, lanemq.ErrInvalid)
		assert.ErrorContains(t, err, fault)
	}
}
