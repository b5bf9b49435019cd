package txn_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/internal/brokertest"
	"github.com/lanemq/lanemq/internal/sqldb/sqltest"
	"github.com/lanemq/lanemq/txn"
)

func sending(m lanemq.Message) work {
	return func(_ context.Context, _ sqltest.Tx, out *txn.Messages) error { return out.Add(m) }
}

func TestAMessageIsRetainedOnlyIfItsTransactionCommits(t *testing.T) {
	d, b := sqltest.New(t, sqltest.SQLite), brokertest.Start(t, neverAsks)
	price := func(payload string) work {
		return sending(lanemq.Message{Topic: topic, Key: "k", Retain: true, Payload: []byte(payload)})
	}
	got := receive(t, b, topic)
	require.NoError(t, start(t, b.Client(), d, txn.Config{}).run(t.Context(), price("kept")))
	require.ErrorIs(t, start(t, b.Client(), d, txn.Config{AfterPrepare: loseCommit}).run(t.Context(), price("undone")), errOnPurpose)
	got.exactly("kept")

	var retained []string
	require.NoError(t, got.client.Retained(t.Context(), topic, lanemq.Filter{}, func(d *lanemq.Delivery) { retained = append(retained, string(d.Payload)) }))
	assert.Equal(t, []string{"kept"}, retained)
}

func TestADomainThatCouldLoseAHalfRollsItsTransactionBack(t *testing.T) {
	for reason, settings := range map[string]lanemq.Settings{"eventual": {Consistency: lanemq.Eventual}, "broadcast": {Mode: lanemq.Broadcast}} {
		t.Run(reason, func(t *testing.T) {
			d, b := sqltest.New(t, sqltest.SQLite), brokertest.Start(t, neverAsks)
			s, got := start(t, b.Client(), d, txn.Config{}), receive(t, b, topic)
			require.NoError(t, got.client.Admin().ConfigureDomain(t.Context(), "weak", settings))

			err := s.run(t.Context(), place("1").then(sending(lanemq.Message{Topic: "lane://weak/orders", Key: "k"})))
			require.ErrorIs(t, err, txn.ErrRolledBack)
			require.ErrorIs(t, err, lanemq.ErrInvalid)
			assert.ErrorContains(t, err, reason)
			assert.Zero(t, d.Int(countOrders))
			got.exactly()
		})
	}
}
