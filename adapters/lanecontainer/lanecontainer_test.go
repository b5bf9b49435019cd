//go:build unix

package lanecontainer_test

import (
	"context"
	"io"
	"maps"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/containerd/errdefs"
	"github.com/moby/moby/client"
	"github.com/stretchr/testify/require"
	"github.com/testcontainers/testcontainers-go"
	"github.com/testcontainers/testcontainers-go/exec"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/adapters/lanecontainer"
	"github.com/lanemq/lanemq/internal/brokertest"
	"github.com/lanemq/lanemq/internal/brokertest/image"
	"github.com/lanemq/lanemq/internal/testenv"
)

const patience = 2 * time.Minute

func TestMain(m *testing.M) { testenv.Main(m) }

// ledger notes the containers that a test makes, and their own networks.
type ledger struct {
	mu                   sync.Mutex
	containers, networks []string
}

func (l *ledger) options(base []testcontainers.ContainerCustomizer, more ...testcontainers.ContainerCustomizer) []testcontainers.ContainerCustomizer {
	note := func(ctx context.Context, c testcontainers.Container) error {
		networks, err := c.Networks(ctx)
		l.mu.Lock()
		defer l.mu.Unlock()
		l.containers = append(l.containers, c.GetContainerID())
		l.networks = append(l.networks, slices.DeleteFunc(networks, func(name string) bool { return name == "bridge" })...)
		return err
	}
	hooks := testcontainers.ContainerLifecycleHooks{PostCreates: []testcontainers.ContainerHook{note}}
	return append(slices.Concat(base, more), testcontainers.WithAdditionalLifecycleHooks(hooks))
}

func (l *ledger) requireGone(t *testing.T, containers, networks int) {
	t.Helper()
	engine, err := testcontainers.NewDockerClientWithOpts(t.Context())
	require.NoError(t, err)
	defer engine.Close()
	require.Len(t, l.containers, containers)
	for _, id := range l.containers {
		_, err := engine.ContainerInspect(t.Context(), id, client.ContainerInspectOptions{})
		require.ErrorIs(t, err, errdefs.ErrNotFound, "container %s", id)
	}
	require.Len(t, slices.Compact(slices.Clone(l.networks)), networks)
	for _, name := range l.networks {
		_, err := engine.NetworkInspect(t.Context(), name, client.NetworkInspectOptions{})
		require.ErrorIs(t, err, errdefs.ErrNotFound, "network %s", name)
	}
}

func roundTrip(t *testing.T, addrs ...string) *lanemq.Client {
	t.Helper()
	client := brokertest.NewClient(t, lanemq.Config{Addrs: addrs, Timeout: patience})
	producer, err := client.NewProducer(lanemq.ProducerConfig{})
	require.NoError(t, err)
	_, err = producer.Publish(t.Context(), lanemq.Message{Topic: "orders", Key: "k", Payload: []byte("placed")})
	require.NoError(t, err)
	handled := make(chan string, 1)
	consumer, err := client.Consume(t.Context(), lanemq.ConsumerConfig{Topic: "orders", Group: "g"},
		func(_ context.Context, d *lanemq.Delivery) error {
			handled <- string(d.Payload)
			return nil
		})
	require.NoError(t, err)
	select {
	case payload := <-handled:
		require.Equal(t, "placed", payload)
	case <-time.After(patience):
		t.Fatal("the message has not come")
	}
	require.NoError(t, consumer.Close())
	return client
}

func requireExit(t *testing.T, node *lanecontainer.Node, status int) {
	t.Helper()
	state, err := node.Container().State(t.Context())
	require.NoError(t, err)
	require.False(t, state.Running)
	require.Equal(t, status, state.ExitCode)
}

// One test, so that the image is built once.
func TestContainers(t *testing.T) {
	postgres, base := testenv.OwnContainers(t)
	name := image.Build(t)
	badSetting := testcontainers.WithEnv(map[string]string{"LANEMQ_RETENTION": "long"})

	t.Run("one node", func(t *testing.T) {
		var made ledger
		node, err := lanecontainer.Run(t.Context(), name, made.options(base)...)
		require.NoError(t, err)
		t.Cleanup(func() { require.NoError(t, node.Terminate(t.Context())) })
		roundTrip(t, node.Addr())

		info, err := node.Container().Inspect(t.Context())
		require.NoError(t, err)
		require.Equal(t, "65532:65532", info.Config.User)
		bindings := slices.Concat(slices.Collect(maps.Values(info.NetworkSettings.Ports))...)
		require.Len(t, bindings, 2)
		for _, binding := range bindings {
			require.True(t, binding.HostIP.IsLoopback(), "published on %v", binding.HostIP)
		}
		status, output, err := node.Container().Exec(t.Context(), info.Config.Healthcheck.Test[1:], exec.Multiplexed())
		require.NoError(t, err)
		said, err := io.ReadAll(output)
		require.NoError(t, err)
		require.Zero(t, status, "the health check says %s", said)

		require.NoError(t, node.Stop(t.Context()))
		requireExit(t, node, 0)
		require.NoError(t, node.Terminate(t.Context()))
		made.requireGone(t, 1, 0)
	})

	t.Run("a cluster", func(t *testing.T) {
		var made ledger
		cluster, err := lanecontainer.RunCluster(t.Context(), lanecontainer.ClusterConfig{
			Image: name, PostgresImage: postgres, Nodes: 2,
			NodeOptions: made.options(base), PostgresOptions: made.options(base),
		})
		require.NoError(t, err)
		t.Cleanup(func() { require.NoError(t, cluster.Terminate(t.Context())) })
		status, err := roundTrip(t, cluster.Addrs()[1]).Admin().Cluster(t.Context())
		require.NoError(t, err)
		require.Len(t, status.Stores, 1)
		require.Equal(t, 1, status.Stores[0].Copies)
		log, err := cluster.Nodes()[0].Container().Logs(t.Context())
		require.NoError(t, err)
		defer log.Close()
		logged, err := io.ReadAll(log)
		require.NoError(t, err)
		require.Contains(t, string(logged), "msg=ready")
		require.NotContains(t, string(logged), "fsync", "a node warns if it is off")

		require.NoError(t, cluster.Nodes()[0].Kill(t.Context()))
		requireExit(t, cluster.Nodes()[0], 137)
		ended, cancel := context.WithCancel(t.Context())
		cancel()
		require.NoError(t, cluster.Terminate(ended))
		made.requireGone(t, 3, 1)
	})

	t.Run("a cluster whose nodes fail to start", func(t *testing.T) {
		var made ledger
		cluster, err := lanecontainer.RunCluster(t.Context(), lanecontainer.ClusterConfig{
			Image: name, PostgresImage: postgres, Nodes: 2,
			NodeOptions: made.options(base, badSetting), PostgresOptions: made.options(base),
		})
		require.ErrorContains(t, err, "LANEMQ_RETENTION: invalid argument")
		require.NoError(t, cluster.Terminate(t.Context()))
		made.requireGone(t, 3, 1)
	})

	t.Run("a cluster whose PostgreSQL fails to start", func(t *testing.T) {
		var made ledger
		_, err := lanecontainer.RunCluster(t.Context(), lanecontainer.ClusterConfig{
			Image: name, PostgresImage: name, PostgresOptions: made.options(base),
		})
		require.ErrorContains(t, err, "starting PostgreSQL")
		made.requireGone(t, 1, 1)
	})
}

func TestABadConfigIsNamed(t *testing.T) {
	for want, cfg := range map[string]lanecontainer.ClusterConfig{
		"ClusterConfig.Image":         {PostgresImage: "p"},
		"ClusterConfig.PostgresImage": {Image: "i"},
		"ClusterConfig.Nodes is -1":   {Image: "i", PostgresImage: "p", Nodes: -1},
		"ClusterConfig.Nodes is 17":   {Image: "i", PostgresImage: "p", Nodes: 17},
	} {
		// Should a check be missing, nothing may be started or pulled.
		ended, cancel := context.WithCancel(t.Context())
		cancel()
		_, err := lanecontainer.RunCluster(ended, cfg)
		require.ErrorContains(t, err, want)
	}
}
