//go:build unix

package integration

import (
	"context"
	"net/http"
	"net/url"
	"slices"
	"syscall"
	"testing"

	"github.com/google/uuid"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/internal/link"
	"github.com/lanemq/lanemq/internal/testenv"
	"github.com/lanemq/lanemq/internal/testenv/proxy"
	"github.com/lanemq/lanemq/internal/wire"
)

func TestClusterFencesAFrozenPrimary(t *testing.T) {
	t.Parallel()
	c := serveTrio(t, testenv.Postgres(t), quickChecks...)
	node := c.nodes[0]
	requireFenced(c, node, node.freeze, func() { node.signal(syscall.SIGCONT) })
}

func TestClusterFencesAPrimaryCutOffFromPostgres(t *testing.T) {
	t.Parallel()
	direct := testenv.Postgres(t)
	proxied, err := url.Parse(direct)
	require.NoError(t, err)
	network := proxy.Start(t, proxied.Host)
	proxied.Host = network.Addr()

	c := serveTrioOn(t, [3]string{proxied.String(), direct, direct}, quickChecks...)
	node := c.nodes[0]
	requireFenced(c, node, network.Freeze, func() {
		node.awaitReadyz(http.StatusServiceUnavailable)
		network.Restore()
	})
}

// requireFenced takes the one node that the clients were given away for longer
// than its lease. Two streams stay with it: one sends while it is away, and the
// other as it returns.
func requireFenced(c *trio, node *server, leave, comeBack func()) {
	t := c.t
	c.underTraffic(func(tr *traffic) {
		before := c.awaitSpread()
		partition := slices.Index(before.primaries[topic], node)
		early := pinStream(tr, node, before.ids[node], probeFor(partition, "first on the early stream"))
		late := pinStream(tr, node, before.ids[node], probeFor(partition, "first on the late stream"))

		leave()
		early.send(probeFor(partition, "sent while it was away"))
		c.awaitTakeover(node)
		tr.awaitProgress()
		comeBack()
		late.send(probeFor(partition, "sent as it returned"))
		early.requireNoAck()
		late.requireNoAck()

		node.awaitReadyz(http.StatusOK)
		require.NotEqual(t, before.ids[node], c.awaitSpread().ids[node], "it rejoins as a new node")
	})
}

// pinnedStream is a producer that never looks for a new primary, and has no
// keepalive that would end its connection to a frozen one.
type pinnedStream struct {
	t        *testing.T
	ctx      context.Context
	stream   wire.BrokerService_ProduceClient
	sequence uint64
}

// pinStream has the node store first, which shows that the stream works.
func pinStream(tr *traffic, node *server, id uuid.UUID, first lanemq.Message) *pinnedStream {
	t := tr.t
	t.Helper()
	conn, err := grpc.NewClient("passthrough:///"+node.addr, grpc.WithTransportCredentials(insecure.NewCredentials()))
	require.NoError(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), 2*patience)
	t.Cleanup(func() {
		cancel()
		conn.Close()
	})
	s := &pinnedStream{t: t, ctx: ctx}
	s.stream, err = wire.NewBrokerServiceClient(conn).Produce(wire.ForNode(ctx, id))
	require.NoError(t, err)

	producer := uuid.New()
	partition := &wire.Partition{Topic: topic, Index: uint32(wire.PartitionOf([]byte(first.Key), topicPartitions))}
	_, err = link.RoundTrip(s.stream, &wire.ProduceRequest{Open: &wire.Open{Partition: partition, Producer: producer[:]}})
	require.NoError(t, err)
	s.send(first)
	response, err := s.stream.Recv()
	require.NoError(t, err)
	require.Empty(t, response.GetRefusedMessages())
	tr.probes = append(tr.probes, string(first.Payload))
	return s
}

func (s *pinnedStream) send(m lanemq.Message) {
	s.t.Helper()
	s.sequence++
	encoded := wire.AppendMessage(nil, uuid.NewString(), m.Key, "", nil, m.Payload)
	require.NoError(s.t, link.Send(s.stream, &wire.ProduceRequest{Sequence: s.sequence, Messages: [][]byte{encoded}}))
}

func (s *pinnedStream) requireNoAck() {
	s.t.Helper()
	response, err := s.stream.Recv()
	require.Error(s.t, err, "the old primary answered: %v", response)
	require.NoError(s.t, s.ctx.Err(), "the old primary left its producer waiting")
	require.Equal(s.t, wire.Code_CODE_UNAVAILABLE, wire.AsError(err).GetCode(), "a producer must be told to move on: %v", err)
}
