package lanemq_test

import (
	"bytes"
	"fmt"
	"strings"
	"testing"

	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq"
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
