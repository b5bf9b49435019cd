// Package lanecontainer is a testcontainers module that runs LaneMQ: one node
// with [Run], or a cluster on PostgreSQL with [RunCluster].
//
// The image is one that is built from LaneMQ's Dockerfile. Set a flag of
// lanemq serve by its variable, with [testcontainers.WithEnv]. A node takes calls
// from anyone, unless it is given LANEMQ_ROOT_TOKEN or LANEMQ_ROOT_TOKEN_FILE.
package lanecontainer

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"time"

	"github.com/moby/moby/client"
	"github.com/testcontainers/testcontainers-go"
	"github.com/testcontainers/testcontainers-go/wait"
)

const (
	clientPort = "7450/tcp"
	httpPort   = "7451/tcp"
	// drainTimeout is how long a stopped node has before it is killed.
	drainTimeout = 30 * time.Second
)

// Node is a container that runs lanemq serve.
type Node struct {
	container *testcontainers.DockerContainer
	addr      string
}

// Run starts a single node and waits until it can take a publish. If it fails,
// it leaves nothing behind, and its error ends with the node's log.
func Run(ctx context.Context, image string, opts ...testcontainers.ContainerCustomizer) (*Node, error) {
	node, err := runNode(ctx, image, opts)
	if err != nil {
		return nil, fmt.Errorf("lanecontainer: %w", err)
	}
	return node, nil
}

func runNode(ctx context.Context, image string, opts []testcontainers.ContainerCustomizer) (*Node, error) {
	if image == "" {
		return nil, errors.New("the image is empty")
	}
	host, err := engineHost(ctx)
	if err != nil {
		return nil, err
	}
	opts = append(slices.Clone(opts), testcontainers.CustomizeRequestOption(allowAnonymous))
	container, err := launch(ctx, image, append([]testcontainers.ContainerCustomizer{
		publish(host, clientPort, httpPort),
		testcontainers.WithWaitStrategyAndDeadline(startTimeout,
			wait.ForHTTP("/readyz").WithPort(httpPort).WithForcedIPv4LocalHost().WithStartupTimeout(startTimeout)),
	}, opts...))
	if err != nil {
		return nil, fmt.Errorf("starting a node: %w", err)
	}
	port, err := container.MappedPort(ctx, clientPort)
	if err != nil {
		return nil, errors.Join(fmt.Errorf("finding a node's port: %w", err), remove(ctx, container))
	}
	return &Node{container: container, addr: net.JoinHostPort(host, port.Port())}, nil
}

// allowAnonymous comes after the caller's options, which may have the node authenticate.
func allowAnonymous(request *testcontainers.GenericContainerRequest) error {
	if request.Env["LANEMQ_ROOT_TOKEN"] != "" || request.Env["LANEMQ_ROOT_TOKEN_FILE"] != "" || request.Env["LANEMQ_ALLOW_ANONYMOUS"] != "" {
		return nil
	}
	return testcontainers.WithEnv(map[string]string{"LANEMQ_ALLOW_ANONYMOUS": "true"})(request)
}

// Addr returns the HOST:PORT at which this process reaches the node.
func (n *Node) Addr() string { return n.addr }

// Container returns the node's container, for its logs or to run a command in
// it. If you start it again, the engine may give it another port than Addr's.
func (n *Node) Container() testcontainers.Container { return n.container }

// Stop drains the node, as before an upgrade, and waits until it has ended.
func (n *Node) Stop(ctx context.Context) error {
	if err := n.container.Stop(ctx, new(drainTimeout)); err != nil {
		return fmt.Errorf("lanecontainer: %w", err)
	}
	return nil
}

// Kill ends the node with no warning, as a crash would.
func (n *Node) Kill(ctx context.Context) error {
	// Even with no timeout, testcontainers' Stop sends SIGTERM first.
	engine, err := testcontainers.NewDockerClientWithOpts(ctx)
	if err == nil {
		defer engine.Close()
		_, err = engine.ContainerKill(ctx, n.container.GetContainerID(), client.ContainerKillOptions{Signal: "KILL"})
	}
	if err != nil {
		return fmt.Errorf("lanecontainer: %w", err)
	}
	return nil
}

// Terminate removes the node and its data. It works after ctx has ended, as a
// test's has in a clean-up, and does nothing a second time or on a nil Node.
func (n *Node) Terminate(ctx context.Context) error {
	if n == nil {
		return nil
	}
	return remove(ctx, n.container)
}
