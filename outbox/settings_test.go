package outbox_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/internal/sqldb/sqltest"
)

func TestARowCanBeRetained(t *testing.T) {
	t.Parallel()
	sqltest.Each(t, func(t *testing.T, d *sqltest.Database) {
		b, got := relayed(t, d)
		added, cleared, clearing := event("added", "1"), event("cleared", "2"), event("cleared", "")
		added.Retain, cleared.Retain, clearing.Retain = true, true, true
		b.send(added, cleared, clearing, event("plain", "3"))
		d.Exec("INSERT INTO {outbox} (topic, key, payload, retain) VALUES ('orders', 'inserted', '4', true), ('orders', 'not', '5', false), ('orders', NULL, '6', true)")
		assert.Contains(t, b.awaitParked(1)[0].Reason, "key")
		d.Await(1, countRows)

		var keys []string
		require.NoError(t, got.client.Retained(t.Context(), topic, lanemq.Filter{}, func(d *lanemq.Delivery) { keys = append(keys, d.Key) }))
		assert.ElementsMatch(t, []string{"added", "inserted"}, keys)
	})
}

func TestADomainThatCouldLoseARowParksIt(t *testing.T) {
	t.Parallel()
	for reason, settings := range map[string]lanemq.Settings{"eventual": {Consistency: lanemq.Eventual}, "broadcast": {Mode: lanemq.Broadcast}} {
		t.Run(reason, func(t *testing.T) {
			const weak = "lane://weak/orders"
			b, got := relayed(t, sqltest.New(t, sqltest.SQLite))
			admin := got.client.Admin()
			require.NoError(t, admin.ConfigureDomain(t.Context(), "weak", settings))
			b.send(append(numbered(weak, 1, "k"), event("k", "strong"))...)
			got.expect("k", "strong")
			parked := b.awaitParked(1)[0]
			assert.Equal(t, weak, parked.Topic)
			assert.Contains(t, parked.Reason, reason)
			status, err := admin.Topic(t.Context(), weak)
			require.NoError(t, err)
			assert.Zero(t, status.Stored)

			require.NoError(t, admin.ConfigureDomain(t.Context(), "weak", lanemq.Settings{}))
			mended := receive(t, got.client, weak)
			require.NoError(t, b.Retry(t.Context(), parked.Position))
			mended.expect("k", "0")
		})
	}
}
