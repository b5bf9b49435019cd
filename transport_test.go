package lanemq_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/metadata"

	"github.com/lanemq/lanemq"
)

func TestTheCallersOwnGRPCMetadataStaysBehind(t *testing.T) {
	client := startBroker(t).Client()
	// Past the broker's limit on headers, so that any call which carried it would fail.
	ctx := metadata.AppendToOutgoingContext(t.Context(), "cookie", strings.Repeat("x", 100<<10))

	_, err := newProducer(t, client, lanemq.ProducerConfig{}).Publish(ctx, message("A", 1))
	require.NoError(t, err)
	var got recorder
	_, err = client.Consume(ctx, lanemq.ConsumerConfig{Topic: topic, Group: "g"}, got.handle)
	require.NoError(t, err)
	assert.Equal(t, []string{"A1"}, got.await(t, 1))
}
