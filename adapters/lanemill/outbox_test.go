package lanemill_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/components/cqrs"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/message/router/middleware"
	"github.com/ThreeDotsLabs/watermill/pubsub/gochannel"
	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/adapters/lanemill"
	"github.com/lanemq/lanemq/dedup"
	"github.com/lanemq/lanemq/internal/sqldb/sqltest"
	"github.com/lanemq/lanemq/outbox"
	"github.com/lanemq/lanemq/txn"
)

const countOutbox = "SELECT count(*) FROM {outbox}"

func startRelay[T any](t *testing.T, box *outbox.Outbox[T], cfg outbox.RelayConfig) {
	t.Helper()
	relay, err := box.StartRelay(cfg)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, relay.Close()) })
}

// outboxOn returns an inbox middleware with an outbox, and a publisher on that.
func outboxOn[DB, T any](t *testing.T, db DB, relay outbox.RelayConfig,
	newInbox func(context.Context, DB, dedup.InboxConfig) (*dedup.Inbox[T], error),
	newOutbox func(context.Context, DB, outbox.Config) (*outbox.Outbox[T], error),
) (message.HandlerMiddleware, message.Publisher) {
	inbox, err := newInbox(t.Context(), db, dedup.InboxConfig{})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, inbox.Close()) })
	box, err := newOutbox(t.Context(), db, outbox.Config{})
	require.NoError(t, err)
	startRelay(t, box, relay)
	once, err := lanemill.InboxMiddleware(lanemill.InboxConfig[T]{Inbox: inbox, Outbox: box})
	require.NoError(t, err)
	pub, err := lanemill.NewOutboxPublisher(lanemill.OutboxPublisherConfig[T]{Outbox: box})
	require.NoError(t, err)
	return once, pub
}

func withOutbox(t *testing.T, d *sqltest.Database, relay outbox.RelayConfig) (message.HandlerMiddleware, message.Publisher) {
	if d.Pool != nil {
		return outboxOn(t, d.Pool, relay, dedup.NewPgxInbox, outbox.NewPgx)
	}
	return outboxOn(t, d.SQL, relay, dedup.NewSQLInbox, outbox.NewSQL)
}

func expectPayloads(t *testing.T, messages <-chan *message.Message, payloads ...string) {
	t.Helper()
	for _, want := range payloads {
		got := nextFrom(t, messages)
		assert.Equal(t, want, string(got.Payload))
		got.Ack()
	}
}

// failingPublisher passes on what fail has no error for.
type failingPublisher struct {
	message.Publisher
	fail func(*message.Message) error
}

func (p failingPublisher) Publish(topic string, messages ...*message.Message) error {
	if err := p.fail(messages[0]); err != nil {
		return err
	}
	return p.Publisher.Publish(topic, messages...)
}

// It fails once on its way into the outbox, and once on its way out.
func TestReturnedMessageSurvivesAnOutboxPublishThatFailsOnce(t *testing.T) {
	sqltest.Each(t, func(t *testing.T, d *sqltest.Database) {
		r := newInboxRig(t, d)
		var failed atomic.Bool
		sink, err := lanemill.NewOutboxSink(lanemill.OutboxSinkConfig{Publisher: failingPublisher{
			openPublisher(t, r.addr, lanemill.PublisherConfig{}), func(*message.Message) error {
				if failed.CompareAndSwap(false, true) {
					return errOnPurpose
				}
				return nil
			},
		}})
		require.NoError(t, err)
		once, direct := withOutbox(t, d, outbox.RelayConfig{Sink: sink, Lease: time.Minute})
		r.route([]string{"1", "1", "2"}, func(msg *message.Message) ([]*message.Message, error) {
			returned := message.NewMessage("", []byte("returned "+msg.UUID))
			if msg.UUID == "1" && deliveryOf(t, msg).Attempt == 1 {
				returned.UUID = "not\x00valid"
			}
			err := direct.Publish("invoices", message.NewMessageWithContext(msg.Context(), "", []byte("published "+msg.UUID)))
			return []*message.Message{returned}, errors.Join(err, writeEffect(msg))
		}, once, middleware.Timeout(patience))

		expectPayloads(t, subscribeTo(t, openSubscriber(t, r.addr, lanemill.SubscriberConfig{}), "invoices"),
			"published 1", "returned 1", "published 2", "returned 2")
		r.awaitConfirms()
		assert.Equal(t, 2, d.Int(countEffects))
		assert.True(t, failed.Load())
	})
}

func TestHandlersPublishWithAPoolOfTwoConnections(t *testing.T) {
	const count = 40
	sqltest.Each(t, func(t *testing.T, d *sqltest.Database) {
		r := newInboxRig(t, d)
		once, direct := withOutbox(t, d.Again(2), outbox.RelayConfig{Client: r.client})
		pub := openPublisher(t, r.addr, lanemill.PublisherConfig{})
		for i := range count {
			require.NoError(t, pub.Publish("orders", laneMessage(fmt.Sprint(i), fmt.Sprint("key", i), "")))
		}
		sub := openSubscriber(t, r.addr, lanemill.SubscriberConfig{Concurrency: 16})
		runRouterWith(t, func(router *message.Router) {
			router.AddMiddleware(once)
			router.AddHandler("billing", "orders", sub, "invoices", pub, func(msg *message.Message) ([]*message.Message, error) {
				err := direct.Publish("invoices", message.NewMessageWithContext(msg.Context(), "", nil))
				return []*message.Message{message.NewMessage("", nil)}, errors.Join(err, writeEffect(msg))
			})
		})
		r.awaitConfirms()
		d.Await(0, countOutbox)
		status, err := r.client.Admin().Topic(t.Context(), "invoices")
		require.NoError(t, err)
		assert.EqualValues(t, 2*count, status.Stored)
		assert.Equal(t, count, d.Int(countEffects))
	})
}

func TestAnEventBusOnTheOutboxFollowsItsTransaction(t *testing.T) {
	type Placed struct{ Order string }
	d := sqltest.New(t, sqltest.Pgx)
	r := newInboxRig(t, d)
	box, err := outbox.NewPgx(t.Context(), d.Pool, outbox.Config{})
	require.NoError(t, err)
	pub, err := lanemill.NewOutboxPublisher(lanemill.OutboxPublisherConfig[pgx.Tx]{
		Outbox: box, Key: func(string, *message.Message) (string, string, error) { return "k", "", nil },
	})
	require.NoError(t, err)
	bus, err := cqrs.NewEventBusWithConfig(pub, cqrs.EventBusConfig{
		Marshaler:            cqrs.JSONMarshaler{},
		GeneratePublishTopic: func(cqrs.GenerateEventPublishTopicParams) (string, error) { return "orders", nil },
	})
	require.NoError(t, err)

	undone, kept := d.Begin(), d.Begin()
	inKept := lanemill.ContextWithTx(t.Context(), kept.Pgx)
	require.NoError(t, bus.Publish(lanemill.ContextWithTx(t.Context(), undone.Pgx), Placed{"undone"}))
	require.NoError(t, bus.Publish(inKept, Placed{"kept"}))
	require.NoError(t, pub.Bind(kept.Pgx).Publish("orders", laneMessage("bound", "", ""), laneMessage("too", "", "")))

	// None of these writes anything.
	require.ErrorContains(t, bus.Publish(t.Context(), Placed{"outside"}), "ContextWithTx")
	valid := message.NewMessageWithContext(inKept, "valid", nil)
	require.ErrorIs(t, pub.Publish("orders", valid, message.NewMessageWithContext(inKept, strings.Repeat("x", 2000), nil)), lanemq.ErrTooLarge)
	require.ErrorIs(t, pub.Publish("orders", valid, nil), lanemq.ErrInvalid)
	require.NoError(t, errors.Join(undone.Rollback(t.Context()), kept.Commit(t.Context())))
	assert.Equal(t, 3, d.Int(countOutbox+" WHERE key = 'k'"))

	startRelay(t, box, outbox.RelayConfig{Client: r.client})
	expectPayloads(t, subscribeTo(t, openSubscriber(t, r.addr, lanemill.SubscriberConfig{}), "orders"), `{"Order":"kept"}`, "bound", "too")
}

func TestARelayPublishesToAnyWatermillPublisher(t *testing.T) {
	d := sqltest.New(t, sqltest.SQLite)
	box, err := outbox.NewSQL(t.Context(), d.SQL, outbox.Config{})
	require.NoError(t, err)
	pub, err := lanemill.NewOutboxPublisher(lanemill.OutboxPublisherConfig[*sql.Tx]{Outbox: box})
	require.NoError(t, err)
	first := laneMessage("a1", "a", "s")
	first.Metadata.Set("name", "value")
	tx := d.Begin()
	require.NoError(t, pub.Bind(tx.SQL).Publish("orders", first, laneMessage("flaky", "a", ""), laneMessage("a3", "a", ""),
		laneMessage("refused", "b", ""), laneMessage("b2", "b", ""), laneMessage("keyless", "", "")))
	require.NoError(t, tx.Commit(t.Context()))

	channel := gochannel.NewGoChannel(gochannel.Config{BlockPublishUntilSubscriberAck: true}, nil)
	defer channel.Close()
	messages := subscribeTo(t, channel, "orders")
	errRefused := errors.New("too long for this broker")
	var tries atomic.Int32
	sink, err := lanemill.NewOutboxSink(lanemill.OutboxSinkConfig{
		Refused: func(err error) bool { return errors.Is(err, errRefused) },
		Publisher: failingPublisher{channel, func(msg *message.Message) error {
			switch {
			case msg.UUID == "refused":
				return errRefused
			case msg.UUID == "flaky" && tries.Add(1) < 3:
				return errOnPurpose
			}
			return nil
		}},
	})
	require.NoError(t, err)
	startRelay(t, box, outbox.RelayConfig{Sink: sink, Lease: time.Minute})

	got := nextFrom(t, messages)
	assert.True(t, first.Equals(got), "%v", got)
	got.Ack()
	expectPayloads(t, messages, "flaky", "a3")
	got = nextFrom(t, messages)
	assert.True(t, laneMessage("keyless", "", "").Equals(got), "%v", got)
	got.Ack()

	parked, err := box.Parked(t.Context(), 0)
	require.NoError(t, err)
	require.Len(t, parked, 1)
	assert.Contains(t, parked[0].Reason, errRefused.Error())
	require.NoError(t, box.Drop(t.Context(), parked[0].Position))
	expectPayloads(t, messages, "b2")
}

func TestAWatermillSinkPublishesNothingEarly(t *testing.T) {
	sink, err := lanemill.NewOutboxSink(lanemill.OutboxSinkConfig{
		Publisher: failingPublisher{fail: func(*message.Message) error { return errOnPurpose }},
	})
	require.NoError(t, err)
	for _, m := range []lanemq.Message{{Delay: time.Hour}, {DueAt: time.Now().Add(time.Hour)}} {
		_, err := sink.Publish(t.Context(), m)
		assert.ErrorIs(t, err, lanemq.ErrInvalid)
	}
}

func TestOutboxConfigsNameWhatTheyLack(t *testing.T) {
	_, err := lanemill.NewOutboxPublisher(lanemill.OutboxPublisherConfig[pgx.Tx]{})
	assert.ErrorContains(t, err, "OutboxPublisherConfig.Outbox")
	_, err = lanemill.NewOutboxSink(lanemill.OutboxSinkConfig{})
	assert.ErrorContains(t, err, "OutboxSinkConfig.Publisher")
	_, err = lanemill.InboxMiddleware(lanemill.InboxConfig[pgx.Tx]{
		Inbox: &dedup.Inbox[pgx.Tx]{}, Producer: &txn.Producer[pgx.Tx]{}, Outbox: &outbox.Outbox[pgx.Tx]{},
	})
	assert.ErrorContains(t, err, "both Producer and Outbox")
}
