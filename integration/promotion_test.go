//go:build unix

package integration

import (
	"context"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/internal/testenv"
)

func TestClusterSurvivesThePromotionOfAStandby(t *testing.T) {
	t.Parallel()
	postgres := testenv.ReplicatedPostgres(t, 1)
	c := serveTrio(t, postgres.URL(), quickChecks...)
	c.underTraffic(func(tr *traffic) {
		veteran := newProducer(t, c.nodes[1])
		tr.storeProbes(veteran, "before the outage")

		postgres.KillPrimary()
		for _, node := range c.nodes {
			node.awaitReadyz(http.StatusServiceUnavailable)
		}
		newcomer := newProducer(t, c.nodes[2])
		requireRetryable(t, veteran, "from an open producer, in the outage")
		requireRetryable(t, newcomer, "from a new producer, in the outage")

		postgres.Promote()
		for _, node := range c.nodes {
			node.awaitReadyz(http.StatusOK)
		}
		tr.awaitProgress()
		tr.storeProbes(veteran, "from an open producer, after the outage")
		tr.storeProbes(newcomer, "from a new producer, after the outage")

		// The URL names the old server first, so every new connection meets it.
		postgres.RestartOldPrimary()
		c.nodes[2].kill()
		c.awaitTakeover(c.nodes[2])
		c.nodes[2].restart()
		c.awaitSpread()
	})
}

func newProducer(t *testing.T, node *server) *lanemq.Producer {
	t.Helper()
	producer, err := node.client().NewProducer(lanemq.ProducerConfig{})
	require.NoError(t, err)
	return producer
}

func probeEachPartition(what string) (messages []lanemq.Message) {
	for partition := range topicPartitions {
		messages = append(messages, probeFor(partition, what))
	}
	return messages
}

func (tr *traffic) storeProbes(producer *lanemq.Producer, what string) {
	tr.t.Helper()
	messages := probeEachPartition(what)
	_, err := producer.Publish(tr.t.Context(), messages...)
	require.NoError(tr.t, err)
	for _, m := range messages {
		tr.probes = append(tr.probes, string(m.Payload))
	}
}

// requireRetryable wants a promise that nothing was stored, which the traffic's last check holds it to.
func requireRetryable(t *testing.T, producer *lanemq.Producer, what string) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), time.Second)
	defer cancel()
	acks, err := producer.Publish(ctx, probeEachPartition(what)...)
	require.True(t, lanemq.Retryable(err), "%s: %v", what, err)
	for partition, ack := range acks {
		assert.True(t, lanemq.Retryable(ack.Err), "%s, to partition %d: %v", what, partition, ack.Err)
	}
}
