package broker_test

import (
	"cmp"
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
	cfg.Dir, cfg.RootToken = cmp.Or(cfg.Dir, t.TempDir()), rootToken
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

func TestHalfFromBeforeAuthenticationIsCheckedBackWithItsTopicsPublishers(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	open := startNode(t, broker.Config{Dir: dir})
	connect(t, open.Addr()).prepare(lanemq.Message{Topic: topic, Key: "site/8", ID: "early"})
	require.NoError(t, open.Close())

	g := startGuarded(t, broker.Config{Dir: dir})
	g.awaitTopic(topic, func(s lanemq.TopicStatus) bool { return s.InDoubt == 1 })
	// Once these have been asked about their own, they have had their chance at it.
	for name, grant := range map[string]lanemq.Grant{
		"stranger": {Domain: "default", Topics: "other", Publish: true},
		"device":   {Domain: "default", Topics: topic, Keys: "site/7", Publish: true},
	} {
		u := g.with(g.token(name, grant))
		u.answer(lanemq.VerdictRollback)
		u.prepare(lanemq.Message{Topic: grant.Topics, Key: "site/7"})
		g.awaitTopic(grant.Topics, func(s lanemq.TopicStatus) bool { return s.Undecided == 0 || grant.Topics == topic && s.Undecided == 1 })
	}
	g.with(g.token("shop", lanemq.Grant{Domain: "default", Topics: topic, Publish: true})).answer(lanemq.VerdictCommit)
	assert.Equal(t, []string{"early"}, g.drain(topic, "g"))
}

func TestUserIsNotAskedAboutATopicThatItHasLost(t *testing.T) {
	t.Parallel()
	g, kept := startGuarded(t, broker.Config{}), lanemq.Grant{Domain: "default", Topics: "kept", Publish: true}
	u := g.with(g.token("team", kept, lanemq.Grant{Domain: "default", Topics: topic, Publish: true}))
	u.prepare(lanemq.Message{Topic: topic})
	g.awaitTopic(topic, func(s lanemq.TopicStatus) bool { return s.InDoubt == 1 })
	require.NoError(t, g.Admin().UpdateUser(t.Context(), lanemq.User{Name: "team", Grants: []lanemq.Grant{kept}}))

	u.answer(lanemq.VerdictCommit)
	u.prepare(lanemq.Message{Topic: "kept"})
	g.awaitTopic("kept", func(s lanemq.TopicStatus) bool { return s.Undecided == 0 })
	assert.EqualValues(t, 1, must(g.Admin().Topic(t.Context(), topic)).Undecided)
}
