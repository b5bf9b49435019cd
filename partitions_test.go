package lanemq_test

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/internal/wire"
)

func createTopic(t *testing.T, client *lanemq.Client, partitions int) {
	t.Helper()
	require.NoError(t, client.Admin().CreateTopic(t.Context(), topic, lanemq.TopicConfig{Partitions: partitions}))
}

// keyIn returns the nth key that belongs in a partition, as the broker finds it.
func keyIn(partition, partitions, nth int) string {
	for i := 0; ; i++ {
		if key := fmt.Sprintf("k%d-", i); wire.PartitionOf([]byte(key), partitions) == partition {
			if nth--; nth < 0 {
				return key
			}
		}
	}
}

func TestAKeyGoesWhereItsCRC32Says(t *testing.T) {
	client := startBroker(t).Client()
	createTopic(t, client, 7)
	producer := newProducer(t, client, lanemq.ProducerConfig{})
	// The check value of CRC-32 is that of "123456789".
	acks, err := producer.Publish(t.Context(), lanemq.Message{Topic: topic, Key: "123456789", SubKey: "ignored"})
	require.NoError(t, err)
	assert.Equal(t, 0xCBF43926%7, acks[0].Partition)

	used := map[int]bool{}
	for range 7 {
		acks, err := producer.Publish(t.Context(), message("", 1))
		require.NoError(t, err)
		used[acks[0].Partition] = true
	}
	assert.Len(t, used, 7, "keyless messages take turns")
}

func TestOneSubscriptionReadsEveryPartitionWithinOneBound(t *testing.T) {
	b := startBroker(t)
	client := b.Client()
	createTopic(t, client, 8)
	messages := interleaved(40, 100)
	publish(t, client, messages...)

	const concurrency = 3
	h := newHolders(t)
	var running atomic.Int32
	consume(t, client, lanemq.ConsumerConfig{Concurrency: concurrency, Lease: time.Minute}, func(ctx context.Context, d *lanemq.Delivery) error {
		assert.LessOrEqual(t, running.Add(1), int32(concurrency))
		defer running.Add(-1)
		assert.Equal(t, wire.PartitionOf([]byte(d.Key), 8), d.Partition)
		return h.handle(ctx, d)
	})
	h.await(len(messages) / 2)
	b.Restart()
	h.await(len(messages))
}

func TestOnePartitionCanUseEveryWorker(t *testing.T) {
	client := startBroker(t).Client()
	createTopic(t, client, 4)
	const concurrency = 8
	all := newGate(t, "")
	consume(t, client, lanemq.ConsumerConfig{Concurrency: concurrency}, all.handle)
	for n := range concurrency {
		publish(t, client, lanemq.Message{Topic: topic, Key: keyIn(2, 4, n)})
		receive(t, all.reached)
	}
}

func TestASlowWorkerStarvesNoPartition(t *testing.T) {
	client := startBroker(t).Client()
	const partitions, each = 4, 30
	createTopic(t, client, partitions)
	for partition := range partitions {
		messages, _ := series(keyIn(partition, partitions, 0), each)
		publish(t, client, messages...)
	}
	var got recorder
	consume(t, client, lanemq.ConsumerConfig{Concurrency: 1}, func(ctx context.Context, d *lanemq.Delivery) error {
		time.Sleep(60 * time.Millisecond) // so that every run that waits for it goes back
		return got.handle(ctx, d)
	})
	got.await(t, each)
	served := map[int]bool{}
	for _, d := range got.all()[:each] {
		served[d.Partition] = true
	}
	assert.Len(t, served, partitions)
}

func TestATransactionSpansPartitions(t *testing.T) {
	client := startBroker(t).Client()
	createTopic(t, client, 3)
	producer := newProducer(t, client, shop)
	first, second := message(keyIn(0, 3, 0), 1), message(keyIn(2, 3, 0), 1)
	tx := prepare(t, producer, first, second)
	require.Equal(t, []lanemq.Partition{{Topic: topic}, {Topic: topic, Index: 2}}, tx.Partitions)

	stored := &lanemq.Transaction{ID: tx.ID, Partitions: append(tx.Partitions, lanemq.Partition{Topic: "never-made"})}
	require.ErrorIs(t, newProducer(t, client, shop).Commit(t.Context(), stored), lanemq.ErrNotFound)
	assert.ElementsMatch(t, []string{string(first.Payload), string(second.Payload)}, drain(t, client, "g"), "the others have the decision")
	topics, err := client.Admin().Topics(t.Context())
	require.NoError(t, err)
	assert.Len(t, topics, 1, "a decision makes no topic")
}

func TestATopicsPartitionsAreFixed(t *testing.T) {
	client := startBroker(t).Client()
	createTopic(t, client, 3)
	createTopic(t, client, 3)
	err := client.Admin().CreateTopic(t.Context(), topic, lanemq.TopicConfig{})
	require.ErrorIs(t, err, lanemq.ErrExists)
	assert.ErrorContains(t, err, "3 partitions")
	assert.ErrorIs(t, client.Admin().CreateTopic(t.Context(), "wide", lanemq.TopicConfig{Partitions: 257}), lanemq.ErrInvalid)
	assert.Equal(t, 3, status(t, client).Partitions)
}

func TestDeletingATopicEndsItsConsumersAndFreesItsName(t *testing.T) {
	b := startBroker(t)
	client := b.Client()
	createTopic(t, client, 2)
	producer := newProducer(t, client, shop)
	var got recorder
	consumer := consume(t, client, lanemq.ConsumerConfig{}, got.handle)
	tx := prepare(t, producer, message("A", 1))

	require.ErrorIs(t, client.Admin().DeleteTopic(t.Context(), topic), lanemq.ErrUndecided)
	require.NoError(t, producer.Commit(t.Context(), tx))
	require.NoError(t, producer.Commit(t.Context(), prepare(t, producer, message("A", 2))), "the refusal left the topic as it was")
	got.await(t, 2)

	require.NoError(t, client.Admin().DeleteTopic(t.Context(), topic))
	receive(t, consumer.Done())
	err := consumer.Close()
	require.ErrorIs(t, err, lanemq.ErrNotFound)
	assert.ErrorContains(t, err, "topic orders has been deleted")
	assert.ErrorIs(t, client.Admin().DeleteTopic(t.Context(), topic), lanemq.ErrNotFound)
	_, err = producer.Publish(t.Context(), message("A", 3))
	require.ErrorIs(t, err, lanemq.ErrNotFound)
	assert.NotErrorIs(t, err, lanemq.ErrUnknownOutcome)

	_, err = producer.Publish(t.Context(), message("A", 4))
	require.NoError(t, err)
	b.Restart()
	assert.Equal(t, []string{"A4"}, drain(t, client, "g"))
}

func TestADecisionFindsATopicThatWasMadeAgain(t *testing.T) {
	client := startBroker(t).Client()
	sweeper := newProducer(t, client, shop)
	_, err := sweeper.Publish(t.Context(), message("A", 0))
	require.NoError(t, err)
	require.NoError(t, client.Admin().DeleteTopic(t.Context(), topic))

	tx := prepare(t, newProducer(t, client, shop), message("A", 1))
	require.NoError(t, sweeper.Commit(t.Context(), &lanemq.Transaction{ID: tx.ID, Partitions: tx.Partitions}))
	assert.Equal(t, []string{"A1"}, drain(t, client, "g"))
}

func TestAPublishThatAStoppedBrokerNeverSawIsRetryable(t *testing.T) {
	b := startBroker(t)
	producer := newProducer(t, b.Client(), lanemq.ProducerConfig{})
	_, err := producer.Publish(t.Context(), message("A", 1))
	require.NoError(t, err)
	b.Stop()
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
	defer cancel()
	_, err = producer.Publish(ctx, message("A", 2))
	assert.True(t, lanemq.Retryable(err), "%v", err)
}

func TestAPublishOnAConnectionThatHasBrokenIsRetryable(t *testing.T) {
	client, link := through(t, startBroker(t), patience)
	producer := newProducer(t, client, lanemq.ProducerConfig{})
	_, err := producer.Publish(t.Context(), message("A", 1))
	require.NoError(t, err)
	link.Refuse()
	ctx, cancel := context.WithTimeout(t.Context(), time.Second)
	defer cancel()
	_, err = client.Admin().BrokerID(ctx)
	require.Error(t, err, "the client has noticed")

	ctx, cancel = context.WithTimeout(t.Context(), time.Second)
	defer cancel()
	_, err = producer.Publish(ctx, message("A", 2))
	assert.True(t, lanemq.Retryable(err), "%v", err)
}
