package lanemq_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"runtime/pprof"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/broker"
	"github.com/lanemq/lanemq/internal/brokertest"
)

func TestAMessageArrivesAsItWasPublished(t *testing.T) {
	client := startBroker(t).Client()
	sent := lanemq.Message{
		Topic: "lane://shop~dev/orders", Key: "Österreich", SubKey: "536365",
		Metadata: map[string]string{"bytes\x00\xff": "\xfe\x00", "": "no name", "empty": ""}, Payload: []byte{0, 0xff},
	}
	acks, err := newProducer(t, client, lanemq.ProducerConfig{}).Publish(t.Context(), sent, sent)
	require.NoError(t, err)
	assert.Equal(t, uuid.Version(7), uuid.MustParse(acks[0].ID).Version())
	assert.NotEqual(t, acks[0].ID, acks[1].ID)

	var got recorder
	consume(t, client, lanemq.ConsumerConfig{Topic: sent.Topic}, got.handle)
	got.await(t, 2)
	for i, d := range got.all() {
		sent.ID = acks[i].ID
		assert.Equal(t, lanemq.Delivery{Message: sent, Group: "g", Offset: uint64(i), Attempt: 1}, *d)
		assert.Equal(t, uint64(i), acks[i].Offset)
	}
	_, err = client.Admin().Topic(t.Context(), "orders")
	assert.ErrorIs(t, err, lanemq.ErrNotFound, "another domain has another topic")
}

func TestBothSpellingsAreOneTopic(t *testing.T) {
	client := startBroker(t).Client()
	long := message("A", 2)
	long.Topic = "lane://default/" + topic
	publish(t, client, message("A", 1), long, message("A", 3))
	assert.Equal(t, []string{"A1", "A2", "A3"}, drain(t, client, "g"))
}

func TestTheLargestMessagesPassEveryStage(t *testing.T) {
	b := startBroker(t)
	longest := strings.Repeat("k", lanemq.MaxKeyBytes)
	largest := lanemq.Message{
		Topic: topic, ID: longest, Key: longest, SubKey: longest,
		Metadata: map[string]string{}, Payload: bytes.Repeat([]byte{7}, lanemq.MaxPayloadBytes),
	}
	for i := range 1024 {
		largest.Metadata[fmt.Sprintf("%04d", i)] = strings.Repeat("v", lanemq.MaxMetadataBytes/1024-4)
	}
	// More than a frame, a producer's buffer and a consumer's credit.
	const count = 20
	var messages []lanemq.Message
	for i := range count {
		largest.SubKey = fmt.Sprint(i) + longest[2:]
		messages = append(messages, largest)
	}
	// Under the race detector these 80 MiB take ten seconds of CPU, so the default timeout would time the machine.
	client := brokertest.NewClient(t, lanemq.Config{Addrs: []string{b.Addr()}, Timeout: count * patience})
	publish(t, client, messages...)
	b.Restart()

	var got recorder
	consume(t, client, lanemq.ConsumerConfig{Concurrency: count}, got.handle)
	for n := range count {
		eventually(t, "the next message", func() bool { return len(got.all()) > n })
	}
	require.Len(t, got.all(), count)
	for _, d := range got.all() {
		require.True(t, assert.ObjectsAreEqual(messages[d.Offset], d.Message), "message %d", d.Offset)
	}
}

func TestABadMessageIsNamedAndNothingOfItsCallIsStored(t *testing.T) {
	client := startBroker(t).Client()
	producer := newProducer(t, client, lanemq.ProducerConfig{})
	long := strings.Repeat("x", lanemq.MaxKeyBytes+1)
	for want, c := range map[string]struct {
		message lanemq.Message
		kind    error
	}{
		"the topic is empty":            {lanemq.Message{}, lanemq.ErrInvalid},
		`the topic "my orders" has ' '`: {lanemq.Message{Topic: "my orders"}, lanemq.ErrInvalid},
		"the domain is empty":           {lanemq.Message{Topic: "lane:///orders"}, lanemq.ErrInvalid},
		"a sub-key and no key":          {lanemq.Message{Topic: topic, SubKey: "1"}, lanemq.ErrInvalid},
		"UTF-8 without NUL":             {lanemq.Message{Topic: topic, Key: "a\x00"}, lanemq.ErrInvalid},
		`the ID "\xff"`:                 {lanemq.Message{Topic: topic, ID: "\xff"}, lanemq.ErrInvalid},
		"the key has 1025 bytes":        {lanemq.Message{Topic: topic, Key: long}, lanemq.ErrTooLarge},
		"the limit is 4194304":          {lanemq.Message{Topic: topic, Payload: make([]byte, lanemq.MaxPayloadBytes+1)}, lanemq.ErrTooLarge},
		"the metadata has 65537 bytes": {
			lanemq.Message{Topic: topic, Metadata: map[string]string{"m": strings.Repeat("v", lanemq.MaxMetadataBytes)}}, lanemq.ErrTooLarge,
		},
	} {
		acks, err := producer.Publish(t.Context(), message("A", 1), c.message)
		require.ErrorIs(t, err, c.kind, want)
		assert.ErrorContains(t, err, "message 2 of 2")
		assert.ErrorContains(t, err, want)
		assert.False(t, lanemq.Retryable(err))
		assert.Equal(t, err, acks[0].Err)
		assert.ErrorIs(t, c.message.Validate(), c.kind)
	}
	_, err := producer.Publish(t.Context(), message("A", 2))
	require.NoError(t, err, "a synchronous failure pauses nothing")
	assert.Equal(t, []string{"A2"}, drain(t, client, "g"))
}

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
