package lanecontainer

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"strings"
	"time"

	"github.com/containerd/errdefs"
	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/network"
	"github.com/testcontainers/testcontainers-go"
)

const (
	startTimeout   = 2 * time.Minute
	cleanupTimeout = time.Minute
	// maxLogBytes is how much of the end of its log a failed start quotes.
	maxLogBytes = 4 << 10

	loopback = "127.0.0.1"
)

// engineHost returns the host at which containers' ports are published.
func engineHost(ctx context.Context) (string, error) {
	provider, err := testcontainers.NewDockerProvider()
	if err != nil {
		return "", err
	}
	defer provider.Close()
	host, err := provider.DaemonHost(ctx)
	if host == "localhost" {
		host = loopback
	}
	return host, err
}

// publish gives each port a free one on the host. A node may have no
// authentication, so that is on loopback unless the engine is elsewhere.
func publish(host string, ports ...string) testcontainers.CustomizeRequestOption {
	return func(request *testcontainers.GenericContainerRequest) error {
		request.ExposedPorts = append(request.ExposedPorts, ports...)
		if host != loopback {
			return nil
		}
		return testcontainers.WithHostConfigModifier(func(cfg *container.HostConfig) {
			cfg.PortBindings = network.PortMap{}
			for _, port := range ports {
				cfg.PortBindings[network.MustParsePort(port)] = []network.PortBinding{{HostIP: netip.MustParseAddr(loopback)}}
			}
		})(request)
	}
}

// launch starts a container, and removes it if it does not become ready.
func launch(ctx context.Context, image string, opts []testcontainers.ContainerCustomizer) (*testcontainers.DockerContainer, error) {
	c, err := testcontainers.Run(ctx, image, opts...)
	if err != nil && c != nil {
		return nil, errors.Join(fmt.Errorf("%w\n%s", err, endOfLog(ctx, c)), remove(ctx, c))
	}
	return c, err
}

func endOfLog(ctx context.Context, c *testcontainers.DockerContainer) string {
	ctx, cancel := cleanupContext(ctx)
	defer cancel()
	stream, err := c.Logs(ctx)
	if err != nil {
		return "no log: " + err.Error()
	}
	defer stream.Close()
	log, _ := io.ReadAll(stream) // a part is better than none
	return strings.TrimSpace(string(log[max(0, len(log)-maxLogBytes):]))
}

// remove kills a container and deletes it with its volumes, unless it is gone.
func remove(ctx context.Context, c *testcontainers.DockerContainer) error {
	ctx, cancel := cleanupContext(ctx)
	defer cancel()
	if err := c.Terminate(ctx, testcontainers.StopTimeout(0)); err != nil && !errdefs.IsNotFound(err) {
		return fmt.Errorf("removing container %s: %w", c.GetContainerID(), err)
	}
	return nil
}

// cleanupContext outlasts ctx, whose end is often the reason for the clean-up.
func cleanupContext(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(ctx), cleanupTimeout)
}
