package lanemill_test

import (
	"context"
	"database/sql"
	"maps"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/components/delay"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/adapters/lanemill"
	"github.com/lanemq/lanemq/internal/sqldb/sqltest"
	"github.com/lanemq/lanemq/outbox"
	"github.com/lanemq/lanemq/txn"
)

func delayed(id string, d delay.Delay) *message.Message {
	msg := laneMessage(id, "uk", "")
	delay.Message(msg, d)
	return msg
}

func (r rig) notDue() int {
	status, err := r.client.Admin().Topic(r.t.Context(), "orders")
	require.NoError(r.t, err)
	return int(status.Delayed)
}

func viaOutbox(r rig, relay outbox.RelayConfig, messages []*message.Message) {
	db := sqltest.New(r.t, sqltest.SQLite).SQL
	box, err := outbox.NewSQL(r.t.Context(), db, outbox.Config{})
	require.NoError(r.t, err)
	pub, err := lanemill.NewOutboxPublisher(lanemill.OutboxPublisherConfig[*sql.Tx]{Outbox: box})
	require.NoError(r.t, err)
	tx, err := db.BeginTx(r.t.Context(), nil)
	require.NoError(r.t, err)
	defer tx.Rollback()
	require.NoError(r.t, pub.Bind(tx).Publish("orders", messages...))
	require.NoError(r.t, tx.Commit())
	startRelay(r.t, box, relay)
}

func TestEveryPublisherHonoursADelay(t *testing.T) {
	for name, publish := range map[string]func(rig, []*message.Message){
		"plain": func(r rig, messages []*message.Message) { r.publish(messages...) },
		"txn": func(r rig, messages []*message.Message) {
			require.NoError(r.t, txn.Run(r.t.Context(), sqliteProducer(r.t, r.client), func(_ context.Context, _ *sql.Tx, out *txn.Messages) error {
				return lanemill.NewTxnPublisher(lanemill.TxnPublisherConfig{}).Bind(out).Publish("orders", messages...)
			}))
		},
		"outbox": func(r rig, messages []*message.Message) { viaOutbox(r, outbox.RelayConfig{Client: r.client}, messages) },
		"outbox sink": func(r rig, messages []*message.Message) {
			sink, err := lanemill.NewOutboxSink(lanemill.OutboxSinkConfig{Publisher: r.pub, HonoursDelay: true})
			require.NoError(r.t, err)
			viaOutbox(r, outbox.RelayConfig{Sink: sink}, messages)
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			arrivals := make(chan time.Time, 8)
			startRouter(t, openSubscriber(t, r.addr, lanemill.SubscriberConfig{}), func(msg *message.Message) error {
				assert.Contains(t, []string{"soon", "past"}, msg.UUID)
				assert.Equal(t, message.Metadata{lanemill.MetadataKey: "uk"}, msg.Metadata)
				arrivals <- time.Now()
				return nil
			})
			start := time.Now()
			timeAlone, durationAlone := delayed("time", delay.For(time.Hour)), delayed("duration", delay.For(time.Hour))
			delete(timeAlone.Metadata, delay.DelayedForKey)
			delete(durationAlone.Metadata, delay.DelayedUntilKey)
			// As from a queue that has kept it back already.
			past := delayed("past", delay.Until(start.Add(-time.Minute)))
			past.Metadata.Set(delay.DelayedForKey, "1h")
			soon := delayed("soon", delay.For(300*time.Millisecond))
			before := maps.Clone(soon.Metadata)
			publish(r, []*message.Message{
				delayed("hour", delay.For(time.Hour)), delayed("tomorrow", delay.Until(start.AddDate(0, 0, 1))),
				timeAlone, durationAlone, past, soon,
			})
			assert.Equal(t, before, soon.Metadata)

			nextFrom(t, arrivals)
			assert.False(t, nextFrom(t, arrivals).Before(start.Add(300*time.Millisecond)), "it came early")
			assert.Equal(t, 4, r.notDue())
		})
	}
}

func TestRepublishedMessageIsDelayedOnlyOnRequest(t *testing.T) {
	r := newRig(t)
	producer, err := r.client.NewProducer(lanemq.ProducerConfig{})
	require.NoError(t, err)
	defer producer.Close()
	_, err = producer.Publish(t.Context(), lanemq.Message{Topic: "orders", Metadata: delayed("", delay.For(time.Hour)).Metadata})
	require.NoError(t, err)
	pub, err := delay.NewPublisher(r.pub, delay.PublisherConfig{AllowNoDelay: true})
	require.NoError(t, err)

	done := make(chan error, 1)
	startRouter(t, openSubscriber(t, r.addr, lanemill.SubscriberConfig{}), func(msg *message.Message) error {
		if msg.Metadata.Get("requeued") == "" {
			msg.Metadata.Set("requeued", "yes")
			return pub.Publish("orders", msg)
		}
		msg.SetContext(delay.WithContext(msg.Context(), delay.For(time.Hour)))
		done <- pub.Publish("orders", msg)
		return nil
	})
	require.NoError(t, nextFrom(t, done))
	assert.Equal(t, 1, r.notDue())
}

func TestBadDelayIsRefused(t *testing.T) {
	r := newRig(t)
	for _, name := range []string{delay.DelayedForKey, delay.DelayedUntilKey} {
		msg := delayed("1", delay.For(time.Hour))
		msg.Metadata.Set(name, "soon")
		err := r.pub.Publish("orders", msg)
		assert.ErrorIs(t, err, lanemq.ErrInvalid)
		assert.ErrorContains(t, err, name)
	}
	assert.ErrorContains(t, r.pub.Publish("orders", delayed("1", delay.For(400*24*time.Hour))), "366 days")
}
