package broker_test

import (
	"context"
	"fmt"
	"testing"

	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/broker"
	"github.com/lanemq/lanemq/internal/link"
	"github.com/lanemq/lanemq/internal/wire"
)

func startGuarded(t *testing.T, cfg broker.Config) guarded {
	cfg.Dir, cfg.RootToken = t.TempDir(), rootToken
	g := guarded{user{t: t}, startNode(t, cfg).Addr()}
	g.user = g.with(rootToken)
	return g
}

// raw returns the protocol's client, and a context for its calls.
func (g guarded) raw(credentials wire.Credentials) (context.Context, wire.BrokerServiceClient) {
	conn := must(link.Transport{}.Dial(g.addr, new(wire.Codec)))
	ctx, cancel := context.WithTimeout(credentials.Attach(g.t.Context()), patience)
	g.t.Cleanup(func() {
		cancel()
		assert.NoError(g.t, conn.Close())
	})
	return ctx, wire.NewBrokerServiceClient(conn)
}

func TestRevokingEndsTheStreamsOfOneWhoActsForAnother(t *testing.T) {
	t.Parallel()
	g := startGuarded(t, broker.Config{})
	g.token("team", lanemq.Grant{Domain: "default", Topics: topic, Consume: true})
	ctx, client := g.raw(wire.Credentials{Token: g.token("boss", lanemq.Grant{Domain: "*", Topics: "*", Admin: true}), User: "team"})
	stream := must(client.Subscribe(ctx, &wire.SubscribeRequest{Partition: &wire.Partition{Topic: topic}}))
	must(stream.Recv())

	require.NoError(t, g.Admin().DeleteUser(t.Context(), "boss"))
	g.send(lanemq.Message{Topic: topic})
	_, err := stream.Recv()
	assert.ErrorContains(t, err, "rights have changed")
}

func TestRevokedConsumerWithCreditGetsNothingNew(t *testing.T) {
	t.Parallel()
	const backlog = 12 // MiB, which is more than the stream's window
	g, id := startGuarded(t, broker.Config{}), uuid.New()
	for n := range backlog {
		g.send(lanemq.Message{Topic: topic, Key: fmt.Sprint(n), Payload: make([]byte, 1<<20)})
	}
	ctx, client := g.raw(wire.Credentials{Token: g.token("team", lanemq.Grant{Domain: "default", Topics: topic, Consume: true})})
	stream := must(client.Consume(ctx))
	must(link.RoundTrip(stream, &wire.ConsumeRequest{
		Sequence: 1, Window: 100, RunLength: 1, CreditBytes: 1 << 30,
		Attach: &wire.Attach{Partition: &wire.Partition{Topic: topic}, Group: "g", Consumer: id[:], Generation: 1, LeaseMs: 60_000},
	}))

	require.NoError(t, g.Admin().DeleteUser(t.Context(), "team"))
	g.send(lanemq.Message{Topic: topic, Key: "after"})
	response, err := stream.Recv()
	for ; err == nil; response, err = stream.Recv() {
		for _, run := range response.GetRuns() {
			require.NotContains(t, run.GetOffsets(), uint64(backlog))
		}
	}
	assert.ErrorContains(t, err, "rights have changed")
}
