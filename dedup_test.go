package lanemq_test

import (
	"errors"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/broker"
	"github.com/lanemq/lanemq/internal/brokertest"
)

// once is a message whose dedup ID is its number.
func once(key string, n int) lanemq.Message {
	m := message(key, n)
	m.DedupID = fmt.Sprint(n)
	return m
}

func duplicates(t *testing.T, producer *lanemq.Producer, messages ...lanemq.Message) (flags []bool) {
	t.Helper()
	acks, err := producer.Publish(t.Context(), messages...)
	require.NoError(t, err)
	for _, ack := range acks {
		flags = append(flags, ack.Duplicate)
	}
	return flags
}

func TestDuplicatesAckIdentifiesTheOriginalAlsoAfterARestart(t *testing.T) {
	b := startBroker(t)
	client := b.Client()
	require.NoError(t, client.Admin().CreateTopic(t.Context(), topic, lanemq.TopicConfig{Partitions: 5}))
	producer := newProducer(t, client, lanemq.ProducerConfig{})
	var messages []lanemq.Message
	for n := range 2000 {
		messages = append(messages, once([]string{"A", "B", ""}[n%3], n))
	}
	originals, err := producer.Publish(t.Context(), messages...)
	require.NoError(t, err)
	for range 2 {
		copies, err := producer.Publish(t.Context(), messages...)
		require.NoError(t, err)
		for i, ack := range copies {
			require.False(t, originals[i].Duplicate)
			require.Equal(t, lanemq.Ack{ID: ack.ID, Partition: originals[i].Partition, Offset: originals[i].Offset, Duplicate: true}, ack)
		}
		b.Restart()
	}
	require.Len(t, drain(t, client, "g"), len(messages))
}

func TestDedupIsByTopicKeyAndDedupIDAlone(t *testing.T) {
	client := startBroker(t).Client()
	producer := newProducer(t, client, lanemq.ProducerConfig{})
	var distinct []lanemq.Message
	for n := range 20 {
		distinct = append(distinct, lanemq.Message{Topic: fmt.Sprint("topic", n), DedupID: "1"})
	}
	for range 1000 {
		distinct = append(distinct, lanemq.Message{Topic: topic, Key: "A", ID: "one UUID"}, lanemq.Message{Topic: topic, Key: "A"})
	}
	distinct = append(distinct, once("A", 11), once("A1", 1), once("", 11))
	require.NotContains(t, duplicates(t, producer, distinct...), true)
	require.Len(t, drain(t, client, "g"), 2003)

	inSubKey := once("A", 11)
	inSubKey.SubKey = "x"
	require.Equal(t, []bool{true, false, true, false}, duplicates(t, producer, inSubKey, once("A", 2), once("A", 2), message("A", 2)))
}

func TestSpreadTopicDeduplicatesWithinASubKeyAndRefusesBarriers(t *testing.T) {
	client := startBroker(t).Client()
	require.NoError(t, client.Admin().CreateTopic(t.Context(), topic, lanemq.TopicConfig{Partitions: 4, Spread: true}))
	producer := newProducer(t, client, lanemq.ProducerConfig{})
	used := map[int]bool{}
	for n := range 100 {
		m := once("hot", 1)
		m.SubKey = fmt.Sprint(n)
		acks, err := producer.Publish(t.Context(), m, m)
		require.NoError(t, err)
		require.Equal(t, []bool{false, true}, []bool{acks[0].Duplicate, acks[1].Duplicate})
		used[acks[0].Partition] = true
	}
	require.Len(t, used, 4)
	_, err := producer.Publish(t.Context(), message("hot", 1))
	require.ErrorIs(t, err, lanemq.ErrInvalid)
	require.ErrorContains(t, err, "needs a sub-key")
	require.ErrorIs(t, client.Admin().CreateTopic(t.Context(), topic, lanemq.TopicConfig{Partitions: 4}), lanemq.ErrExists)
}

func TestRacingProducersStoreEachIDOnce(t *testing.T) {
	client := startBroker(t).Client()
	const ids = 3000
	var producers sync.WaitGroup
	for range 6 {
		producer := newProducer(t, client, lanemq.ProducerConfig{})
		producers.Go(func() {
			for first := 0; first < ids; first += 100 {
				var messages []lanemq.Message
				for n := range 100 {
					messages = append(messages, once("A", first+n+1))
				}
				_, err := producer.Publish(t.Context(), messages...)
				assert.NoError(t, err)
			}
		})
	}
	producers.Wait()
	_, want := series("A", ids)
	require.Equal(t, want, drain(t, client, "g"))
}

func TestIDOfARefusedMessageIsNotRemembered(t *testing.T) {
	t.Parallel()
	client := brokertest.Start(t, broker.Config{MaxBacklog: 1}).Client()
	producer := newProducer(t, client, lanemq.ProducerConfig{})
	require.Equal(t, []bool{false}, duplicates(t, producer, once("A", 1)))
	_, err := producer.Publish(t.Context(), once("A", 2))
	require.ErrorIs(t, err, lanemq.ErrFull)
	require.Equal(t, []bool{true}, duplicates(t, producer, once("A", 1)), "a duplicate needs no room")
	require.Equal(t, []string{"A1"}, drain(t, client, "g"))
	require.Equal(t, []bool{false, true}, duplicates(t, producer, once("A", 2), once("A", 2)))
}

func TestHalfsDedupIDCountsFromItsCommit(t *testing.T) {
	b := startBroker(t)
	client := b.Client()
	producer := newProducer(t, client, lanemq.ProducerConfig{Group: "shop"})
	prepare := func(messages ...lanemq.Message) (*lanemq.Transaction, error) {
		tx, err := producer.NewTransaction(t.Context(), messages...)
		require.NoError(t, err)
		return tx, producer.Prepare(t.Context(), tx)
	}
	_, err := prepare(once("A", 1), once("A", 1))
	require.ErrorIs(t, err, lanemq.ErrInvalid)
	first, err := prepare(once("A", 1))
	require.NoError(t, err)
	b.Restart()
	_, err = producer.Publish(t.Context(), once("A", 1))
	require.True(t, lanemq.Retryable(err), "a copy of an undecided half: %v", err)
	require.NoError(t, producer.Rollback(t.Context(), first))

	second, err := prepare(once("A", 1))
	require.NoError(t, err)
	require.NoError(t, producer.Commit(t.Context(), second))
	_, err = prepare(once("A", 2), once("A", 1))
	require.ErrorIs(t, err, lanemq.ErrDuplicate)
	duplicate, _ := errors.AsType[*lanemq.DuplicateError](err)
	require.Equal(t, lanemq.Partition{Topic: topic}, duplicate.Partition)
	require.EqualValues(t, 1, duplicate.Offset)
	require.Equal(t, []bool{true, false}, duplicates(t, producer, once("A", 1), once("A", 2)))
	require.Equal(t, []string{"A1", "A2"}, drain(t, client, "g"))
}

func TestIDIsAcceptedAgainAfterItsWindow(t *testing.T) {
	client := startBroker(t).Client()
	require.NoError(t, client.Admin().ConfigureDomain(t.Context(), "default", lanemq.Settings{DedupWindow: time.Second}))
	producer := newProducer(t, client, lanemq.ProducerConfig{})
	start := time.Now()
	require.Equal(t, []bool{false, true}, duplicates(t, producer, once("A", 1), once("A", 1)))
	eventually(t, "the window's end", func() bool { return !duplicates(t, producer, once("A", 1))[0] })
	require.Greater(t, time.Since(start), 999*time.Millisecond)
	require.Equal(t, []string{"A1", "A1"}, drain(t, client, "g"))
}

func TestConsumerDoesNotSeeTheDedupID(t *testing.T) {
	client := startBroker(t).Client()
	publish(t, client, once("A", 1))
	var got recorder
	consume(t, client, lanemq.ConsumerConfig{}, got.handle)
	got.await(t, 1)
	publish(t, client, got.all()[0].Message)
	require.Equal(t, []string{"A1", "A1"}, got.await(t, 2))
}
