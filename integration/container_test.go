//go:build unix

package integration

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/adapters/lanecontainer"
	"github.com/lanemq/lanemq/adapters/lanetest"
	"github.com/lanemq/lanemq/internal/brokertest"
	"github.com/lanemq/lanemq/internal/brokertest/image"
	"github.com/lanemq/lanemq/internal/testenv"
)

// One test, so that the image is built once.
func TestInContainers(t *testing.T) {
	postgres, opts := testenv.OwnContainers(t)
	name := image.Build(t)

	t.Run("one node", func(t *testing.T) {
		node, err := lanecontainer.Run(t.Context(), name, opts...)
		require.NoError(t, err)
		t.Cleanup(func() { require.NoError(t, node.Terminate(t.Context())) })
		publishEventsAt(t, node.Addr(), 500)
		requireEventsAt(t, node.Addr(), 500)
	})

	t.Run("three nodes lose their leader", func(t *testing.T) {
		cluster, err := lanecontainer.RunCluster(t.Context(), lanecontainer.ClusterConfig{
			Image: name, PostgresImage: postgres, NodeOptions: opts, PostgresOptions: opts,
		})
		require.NoError(t, err)
		t.Cleanup(func() { require.NoError(t, cluster.Terminate(t.Context())) })
		killLeaderUnderLoad(t, cluster)
	})
}

func TestTheProgramTalksToABrokerInThisProcess(t *testing.T) {
	b := lanetest.Start(t)
	publishEventsAt(t, b.Addr(), 500)
	b.Restart()
	requireEventsAt(t, b.Addr(), 500)
}

func killLeaderUnderLoad(t *testing.T, cluster *lanecontainer.Cluster) {
	const rounds, perRound = 30, 200
	client := brokertest.NewClient(t, lanemq.Config{Addrs: cluster.Addrs(), Timeout: patience})
	require.NoError(t, client.Admin().CreateTopic(t.Context(), topic, lanemq.TopicConfig{Partitions: 6}))
	leader := busyLeaderOf(t, cluster, client)

	var live audit
	_, err := client.Consume(t.Context(), lanemq.ConsumerConfig{Topic: topic, Group: "live", Concurrency: 8},
		func(_ context.Context, d *lanemq.Delivery) error {
			live.note(d.Payload)
			return nil
		})
	require.NoError(t, err)
	producer, err := client.NewProducer(lanemq.ProducerConfig{})
	require.NoError(t, err)

	// Publishes go on while the engine kills, and after.
	killed := make(chan error, 1)
	var results []*lanemq.Result
	for round := range rounds {
		switch round {
		case rounds / 3:
			live.await(t, perRound)
			go func() { killed <- leader.Kill(t.Context()) }()
		case 2 * rounds / 3:
			require.NoError(t, <-killed)
		}
		for n := round * perRound; n < (round+1)*perRound; n++ {
			results = append(results, producer.PublishAsync(t.Context(), event(n)))
		}
		require.NoError(t, producer.Flush(t.Context()))
	}
	for _, result := range results {
		_, err := result.Wait()
		require.NoError(t, err)
	}
	live.await(t, rounds*perRound)
	requireEventsAt(t, strings.Join(cluster.Addrs(), ","), rounds*perRound)
}

// busyLeaderOf waits until every node has partitions, and returns the leader.
func busyLeaderOf(t *testing.T, cluster *lanecontainer.Cluster, client *lanemq.Client) *lanecontainer.Node {
	t.Helper()
	var addr string
	eventually(t, "the partitions are spread", func() bool {
		status, err := client.Admin().Cluster(t.Context())
		require.NoError(t, err)
		busy := slices.DeleteFunc(status.Nodes, func(n lanemq.NodeStatus) bool { return n.Partitions == 0 })
		if i := slices.IndexFunc(busy, func(n lanemq.NodeStatus) bool { return n.Leader }); i >= 0 {
			addr = busy[i].Addr
		}
		return addr != "" && len(busy) == len(cluster.Nodes())
	})
	for _, node := range cluster.Nodes() {
		ip, err := node.Container().ContainerIP(t.Context())
		require.NoError(t, err)
		if addr == ip+":7450" {
			return node
		}
	}
	require.FailNow(t, "no container has the leader's address", addr)
	return nil
}

func publishEventsAt(t *testing.T, addrs string, count int) {
	t.Helper()
	args := append([]string{"publish", topic, "--addr", addrs, "--timeout", patience.String()}, keyFlags...)
	start(t, strings.NewReader(events(count)), nil, args...).succeeds()
}

// requireEventsAt shows that the first count messages are stored once and in order, and no others.
func requireEventsAt(t *testing.T, addrs string, count int) {
	t.Helper()
	var fresh audit
	start(t, nil, &fresh, "consume", topic, "--group", "fresh", "--addr", addrs, "--timeout", patience.String(),
		"--count", strconv.Itoa(count), "--concurrency", "8").succeeds()
	require.Empty(t, fresh.faults)
	require.Equal(t, count, fresh.distinct)
	client := brokertest.NewClient(t, lanemq.Config{Addrs: strings.Split(addrs, ","), Timeout: patience})
	require.EqualValues(t, count, status(t, client).Stored)
}
