package main

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/broker"
	"github.com/lanemq/lanemq/internal/brokertest"
)

func TestPublishCountsDuplicatesAndRefusesAnEmptyDedupField(t *testing.T) {
	b := brokertest.Start(t, broker.Config{})
	const input = `{"id":1}` + "\n" + `{"id":"1"}` + "\n" + `{"id":2}`
	for _, want := range []string{"2 messages stored, 1 duplicate\n", "0 messages stored, 3 duplicates\n"} {
		c := execute(t, input, "publish", "t", "--dedup-field", "id", "--addr", b.Addr())
		c.succeeds(t)
		require.Equal(t, want, c.stderr.String())
	}
	execute(t, input, "publish", "t", "--dedup-field", "", "--addr", b.Addr()).fails(t, "--dedup-field is empty")
	require.EqualValues(t, 2, topicStatus(t, b.Client(), "t").Stored)
}

func TestPublishThatIsRefusedUntilItsTimeoutDoesNotBlameTheConnection(t *testing.T) {
	b := brokertest.Start(t, broker.Config{})
	producer, err := b.Client().NewProducer(lanemq.ProducerConfig{Group: "shop"})
	require.NoError(t, err)
	tx, err := producer.NewTransaction(t.Context(), lanemq.Message{Topic: "t", DedupID: "1"})
	require.NoError(t, err)
	require.NoError(t, producer.Prepare(t.Context(), tx))

	c := execute(t, `{"id":1}`, "publish", "t", "--dedup-field", "id", "--addr", b.Addr(), "--timeout", "3s")
	c.fails(t, "line 1", "not decided yet")
	require.NotContains(t, c.stderr.String(), "no answer")
}
