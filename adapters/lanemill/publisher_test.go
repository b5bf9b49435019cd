package lanemill_test

import (
	"context"
	"errors"
	"maps"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/adapters/lanemill"
	"github.com/lanemq/lanemq/broker"
	"github.com/lanemq/lanemq/internal/brokertest"
	"github.com/lanemq/lanemq/internal/testenv/proxy"
)

func TestKeysComeFromMetadataAndThenFromTheKeyFunc(t *testing.T) {
	b := brokertest.Start(t, broker.Config{})
	pub := openPublisher(t, b.Addr(), lanemill.PublisherConfig{
		Key: func(topic string, msg *message.Message) (string, string, error) {
			if msg.UUID == "keyless" {
				return "", "", nil
			}
			return topic, msg.UUID, nil
		},
	})
	messages := subscribeTo(t, openSubscriber(t, b.Addr(), lanemill.SubscriberConfig{}), "orders")

	for _, c := range []struct{ sent, want *message.Message }{
		{laneMessage("both", "uk", "7"), laneMessage("both", "uk", "7")},
		{laneMessage("barrier", "uk", ""), laneMessage("barrier", "uk", "")},
		{laneMessage("asked", "", ""), laneMessage("asked", "orders", "asked")},
		{laneMessage("keyless", "", ""), laneMessage("keyless", "", "")},
	} {
		c.sent.Metadata.Set("trace", "\x00\xff")
		c.want.Metadata.Set("trace", "\x00\xff")
		before := maps.Clone(c.sent.Metadata)
		require.NoError(t, pub.Publish("orders", c.sent))
		assert.Equal(t, before, c.sent.Metadata, "Publish changed the caller's message")

		got := nextFrom(t, messages)
		assert.Equal(t, c.want.UUID, got.UUID)
		assert.Equal(t, c.want.Payload, got.Payload)
		assert.Equal(t, c.want.Metadata, got.Metadata)
		assert.Equal(t, c.want.Metadata.Get(lanemill.MetadataKey), deliveryOf(t, got).Key)
		assert.Equal(t, c.want.Metadata.Get(lanemill.MetadataSubKey), deliveryOf(t, got).SubKey)
		got.Ack()
	}
}

func TestMessageWithoutUUIDGetsOneOnlyInTheBroker(t *testing.T) {
	b := brokertest.Start(t, broker.Config{})
	sent := &message.Message{}
	require.NoError(t, openPublisher(t, b.Addr(), lanemill.PublisherConfig{}).Publish("orders", sent))
	assert.Equal(t, &message.Message{}, sent)

	got := nextFrom(t, subscribeTo(t, openSubscriber(t, b.Addr(), lanemill.SubscriberConfig{}), "orders"))
	assert.NotEmpty(t, got.UUID)
	assert.Equal(t, message.Metadata{}, got.Metadata)
	got.Ack()
}

func TestUnorderedPublisherMakesAWorkQueue(t *testing.T) {
	b := brokertest.Start(t, broker.Config{})
	pub := openPublisher(t, b.Addr(), lanemill.PublisherConfig{Unordered: true})
	messages := subscribeTo(t, openSubscriber(t, b.Addr(), lanemill.SubscriberConfig{}), "orders")

	require.NoError(t, pub.Publish("orders", laneMessage("1", "", "")))
	first := nextFrom(t, messages)
	require.NoError(t, pub.Publish("orders", laneMessage("2", "", "")))
	second := nextFrom(t, messages)
	assert.Equal(t, []string{"1", "2"}, []string{first.UUID, second.UUID})
	first.Ack()
	second.Ack()
}

func TestOneBadMessageKeepsAWholePublishBack(t *testing.T) {
	b := brokertest.Start(t, broker.Config{})
	errNoKey := errors.New("no key")
	pub := openPublisher(t, b.Addr(), lanemill.PublisherConfig{
		Key: func(string, *message.Message) (string, string, error) { return "", "", errNoKey },
	})
	deduplicated := laneMessage("bad", "uk", "")
	deduplicated.Metadata.Set("lanemq_dedup_id", "\x00")
	large := laneMessage("bad", "uk", "")
	large.Payload = make([]byte, lanemq.MaxPayloadBytes+1)
	cancelled := laneMessage("bad", "uk", "")
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	cancelled.SetContext(ctx)

	for text, c := range map[string]struct {
		msg  *message.Message
		want error
	}{
		"dedup ID":           {deduplicated, lanemq.ErrInvalid},
		"sub-key and no key": {laneMessage("bad", "", "7"), lanemq.ErrInvalid},
		"nil":                {nil, lanemq.ErrInvalid},
		"payload":            {large, lanemq.ErrTooLarge},
		`message "bad"`:      {laneMessage("bad", "", ""), errNoKey},
		"not sent":           {cancelled, context.Canceled},
	} {
		good := laneMessage("good", "uk", "")
		good.SetContext(t.Context())
		err := pub.Publish("orders", good, c.msg)
		assert.ErrorIs(t, err, c.want)
		assert.ErrorContains(t, err, text)
	}

	require.NoError(t, pub.Publish("orders", laneMessage("only", "uk", "")))
	status, err := b.Client().Admin().Topic(t.Context(), "orders")
	require.NoError(t, err)
	assert.EqualValues(t, 1, status.Stored)
}

func TestPublishEndsWithAnyMessagesContextOrTheTimeout(t *testing.T) {
	silent := proxy.Start(t, brokertest.Start(t, broker.Config{}).Addr())
	silent.Freeze()
	withContext := func(ctx context.Context) *message.Message {
		return message.NewMessageWithContext(ctx, "", nil)
	}
	expiring := func() *message.Message {
		ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
		t.Cleanup(cancel)
		return withContext(ctx)
	}

	patient := openPublisher(t, silent.Addr(), lanemill.PublisherConfig{Timeout: time.Hour})
	assert.ErrorIs(t, patient.Publish("orders", expiring()), context.DeadlineExceeded)
	assert.ErrorIs(t, patient.Publish("orders", &message.Message{}, expiring()), context.DeadlineExceeded)
	assert.ErrorIs(t, patient.Publish("orders", withContext(t.Context()), expiring()), context.DeadlineExceeded)

	hasty := openPublisher(t, silent.Addr(), lanemill.PublisherConfig{Timeout: 20 * time.Millisecond})
	assert.ErrorIs(t, hasty.Publish("orders", &message.Message{}), context.DeadlineExceeded)
}

func TestClosedPublisherRefuses(t *testing.T) {
	pub := openPublisher(t, brokertest.Start(t, broker.Config{}).Addr(), lanemill.PublisherConfig{})
	require.NoError(t, pub.Close())
	assert.ErrorIs(t, pub.Publish("orders", laneMessage("1", "", "")), lanemq.ErrClosed)
}
