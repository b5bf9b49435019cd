package lanemq_test

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/broker"
	"github.com/lanemq/lanemq/internal/brokertest"
)

func TestARefusedAsyncPublishPausesItsKeyAlone(t *testing.T) {
	t.Parallel()
	client := brokertest.Start(t, broker.Config{MaxBacklog: 2}).Client()
	require.NoError(t, consume(t, client, lanemq.ConsumerConfig{}, new(recorder).handle).Close())
	producer := newProducer(t, client, lanemq.ProducerConfig{})

	acks, err := producer.PublishAsync(t.Context(), message("A", 1), message("B", 1), message("A", 2)).Wait()
	require.ErrorIs(t, err, lanemq.ErrFull)
	assert.ErrorContains(t, err, "group g")
	assert.False(t, lanemq.Retryable(err), "the call stored two")
	assert.NoError(t, errors.Join(acks[0].Err, acks[1].Err))
	assert.True(t, lanemq.Retryable(acks[2].Err))
	require.Equal(t, []string{"A1", "B1"}, drain(t, client, "g"))

	acks, err = producer.Publish(t.Context(), message("A", 3), message("B", 2))
	require.ErrorIs(t, err, lanemq.ErrKeyPaused, "A3 would overtake A2")
	assert.NoError(t, acks[1].Err)
	require.Equal(t, []string{"B2"}, drain(t, client, "g"))

	producer.Resume(topic, "A")
	_, err = producer.PublishAsync(t.Context(), message("A", 2), message("A", 3)).Wait()
	require.NoError(t, err)
	assert.Equal(t, []string{"A2", "A3"}, drain(t, client, "g"))
}

func TestAnInvalidAsyncPublishPausesItsKey(t *testing.T) {
	producer := newProducer(t, startBroker(t).Client(), lanemq.ProducerConfig{})
	huge := message("A", 1)
	huge.Payload = make([]byte, lanemq.MaxPayloadBytes+1)
	_, err := producer.PublishAsync(t.Context(), huge).Wait()
	require.ErrorIs(t, err, lanemq.ErrTooLarge)
	_, err = producer.PublishAsync(t.Context(), message("A", 2)).Wait()
	require.ErrorIs(t, err, lanemq.ErrKeyPaused)
	producer.Resume(topic)
	_, err = producer.PublishAsync(t.Context(), message("A", 2)).Wait()
	assert.NoError(t, err)
}

func TestAFailureDoesNotHoldBackAnEarlierMessage(t *testing.T) {
	b := startBroker(t)
	client, link := through(t, b, patience)
	producer := newProducer(t, client, lanemq.ProducerConfig{})
	_, err := producer.Publish(t.Context(), message("A", 0))
	require.NoError(t, err)
	link.DropReplies()
	producer.PublishAsync(t.Context(), message("B", 1))
	eventually(t, "a frame in flight", func() bool { return status(t, b.Client()).Stored == 2 })

	queued := producer.PublishAsync(t.Context(), message("A", 1))
	_, err = producer.PublishAsync(t.Context(), lanemq.Message{Topic: topic, Key: "A", ID: "\xff"}).Wait()
	require.ErrorIs(t, err, lanemq.ErrInvalid)
	link.Restore()
	_, err = queued.Wait()
	assert.NoError(t, err)
}
