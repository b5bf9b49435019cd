package outbox_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/internal/sqldb/sqltest"
	"github.com/lanemq/lanemq/outbox"
)

func TestADelayCountsFromTheInsert(t *testing.T) {
	t.Parallel()
	sqltest.Each(t, func(t *testing.T, d *sqltest.Database) {
		b, dueAt := open(t, d), time.Date(2031, 2, 3, 4, 5, 6, 7_000_001, time.FixedZone("", 5*3600))
		b.send(lanemq.Message{Topic: topic, Delay: 150 * time.Minute}, lanemq.Message{Topic: topic, Delay: time.Minute},
			lanemq.Message{Topic: topic, DueAt: dueAt})
		age(d, "true")
		sent := make(chan lanemq.Message, 3)
		b.relay(outbox.RelayConfig{Lease: time.Hour, Sink: sinkFunc(func(_ context.Context, messages ...lanemq.Message) ([]lanemq.Ack, error) {
			for _, m := range messages {
				sent <- m
			}
			return nil, nil
		})})
		assert.Equal(t, time.Hour, sqltest.Next(t, sent).Delay.Truncate(time.Hour))
		assert.Zero(t, sqltest.Next(t, sent).Delay)
		assert.Equal(t, dueAt.Truncate(time.Millisecond).Add(time.Millisecond).UTC(), sqltest.Next(t, sent).DueAt.UTC())
	})
}

func TestTheBrokerKeepsDelayedRowsBack(t *testing.T) {
	t.Parallel()
	sqltest.Each(t, func(t *testing.T, d *sqltest.Database) {
		b, got := relayed(t, d)
		later, tomorrow, soon, never := event("k", "later"), event("k", "tomorrow"), event("k", "soon"), event("far", "never")
		later.Delay, tomorrow.DueAt, never.DueAt = time.Hour, time.Now().AddDate(0, 0, 1), time.Now().AddDate(2, 0, 0)
		soon.Delay = 200 * time.Millisecond
		b.send(later, tomorrow, never, event("k", "now"), soon)
		got.expect("k", "now", "soon")
		assert.Equal(t, "far", b.awaitParked(1)[0].Key, "the broker refuses it")
		status, err := got.client.Admin().Topic(t.Context(), topic)
		require.NoError(t, err)
		assert.EqualValues(t, 2, status.Delayed)
	})
}
