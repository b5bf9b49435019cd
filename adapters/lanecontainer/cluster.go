package lanecontainer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/containerd/errdefs"
	"github.com/testcontainers/testcontainers-go"
	"github.com/testcontainers/testcontainers-go/network"
	"golang.org/x/sync/errgroup"
)

// maxNodes keeps a cluster within its PostgreSQL's connections.
const maxNodes = 16

// ClusterConfig configures a [Cluster].
type ClusterConfig struct {
	// Image is LaneMQ's. Required.
	Image string
	// PostgresImage needs a shell, PostgreSQL's programs and the user
	// postgres, as the official images have. Required.
	PostgresImage string
	// Nodes is how many to start. Default: 3. At most 16.
	Nodes int
	// NodeOptions apply to every node, and PostgresOptions to PostgreSQL.
	NodeOptions, PostgresOptions []testcontainers.ContainerCustomizer
}

// Cluster is some nodes and their PostgreSQL, on a network of their own.
type Cluster struct {
	network  *testcontainers.DockerNetwork
	postgres *testcontainers.DockerContainer
	nodes    []*Node
}

// RunCluster starts a cluster and waits until every node can take a publish.
// If it fails, it leaves nothing behind.
func RunCluster(ctx context.Context, cfg ClusterConfig) (*Cluster, error) {
	switch {
	case cfg.Image == "":
		return nil, errors.New("lanecontainer: ClusterConfig.Image is empty")
	case cfg.PostgresImage == "":
		return nil, errors.New("lanecontainer: ClusterConfig.PostgresImage is empty")
	case cfg.Nodes < 0 || cfg.Nodes > maxNodes:
		return nil, fmt.Errorf("lanecontainer: ClusterConfig.Nodes is %d; it must be from 1 to %d", cfg.Nodes, maxNodes)
	}
	c := &Cluster{nodes: make([]*Node, cmp.Or(cfg.Nodes, 3))}
	if err := c.start(ctx, cfg); err != nil {
		return nil, errors.Join(fmt.Errorf("lanecontainer: %w", err), c.Terminate(ctx))
	}
	return c, nil
}

func (c *Cluster) start(ctx context.Context, cfg ClusterConfig) (err error) {
	if c.network, err = network.New(ctx); err != nil {
		return err
	}
	url, err := c.runPostgres(ctx, cfg)
	if err != nil {
		return err
	}
	// One failure does not cancel the others: a container whose creation is
	// cut short may exist without our learning its ID.
	var starting errgroup.Group
	for i := range c.nodes {
		starting.Go(func() (err error) {
			c.nodes[i], err = runNode(ctx, cfg.Image, append([]testcontainers.ContainerCustomizer{
				network.WithNetwork(nil, c.network),
				testcontainers.WithEnv(map[string]string{"LANEMQ_STORE": url}),
			}, cfg.NodeOptions...))
			return err
		})
	}
	return starting.Wait()
}

// Nodes returns the nodes, running or not, in the order of [Cluster.Addrs].
func (c *Cluster) Nodes() []*Node { return slices.Clone(c.nodes) }

// Addrs returns the addresses to give a client. The nodes advertise their
// addresses on the cluster's network; a client that cannot reach those is
// forwarded.
func (c *Cluster) Addrs() []string {
	addrs := make([]string, len(c.nodes))
	for i, node := range c.nodes {
		addrs[i] = node.Addr()
	}
	return addrs
}

// Terminate removes the nodes, PostgreSQL, the data and the network. It works
// after ctx has ended, and does nothing a second time or on a nil Cluster.
func (c *Cluster) Terminate(ctx context.Context) error {
	if c == nil || c.network == nil {
		return nil
	}
	errs := make([]error, len(c.nodes)+1)
	var removing sync.WaitGroup
	for i, node := range c.nodes {
		removing.Go(func() { errs[i] = node.Terminate(ctx) })
	}
	if c.postgres != nil {
		errs[len(c.nodes)] = remove(ctx, c.postgres)
	}
	removing.Wait()

	ctx, cancel := cleanupContext(ctx)
	defer cancel()
	if err := c.network.Remove(ctx); err != nil && !errdefs.IsNotFound(err) {
		return errors.Join(errors.Join(errs...), fmt.Errorf("removing network %s: %w", c.network.Name, err))
	}
	return errors.Join(errs...)
}
