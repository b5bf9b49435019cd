//go:build unix

package testenv

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/containerd/errdefs"
	"github.com/moby/moby/api/pkg/stdcopy"
	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/network"
	"github.com/moby/moby/client"
	"github.com/testcontainers/testcontainers-go"
)

// engineTimeout bounds the wait for an engine's first answer.
const engineTimeout = 30 * time.Second

// containerDir holds a container's data. It is writable by anyone in every
// image, and gets a volume, so that fsync does not pass through an overlay.
const containerDir = "/var/tmp"

// engine launches servers in containers.
type engine struct {
	// api must be closed after each use: its idle connections would count as
	// leaked goroutines. Closing drops only those.
	api *client.Client

	mu     sync.Mutex // guards images
	images map[*program]func() (string, error)
}

// findEngine returns the Docker engine of this machine, after removing the
// containers that dead test processes left in it.
var findEngine = sync.OnceValues(func() (*engine, error) {
	// Ryuk needs an image of its own, which cannot be built locally.
	if err := os.Setenv("TESTCONTAINERS_RYUK_DISABLED", "true"); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(context.Background(), engineTimeout)
	defer cancel()
	api, err := testcontainers.NewDockerClientWithOpts(ctx)
	if err == nil {
		defer api.Close()
		_, err = api.Ping(ctx, client.PingOptions{})
	}
	if err != nil {
		return nil, fmt.Errorf("no Docker engine answers: %w", err)
	}
	if host := api.DaemonHost(); !isLocalEngine(host) {
		return nil, fmt.Errorf("the Docker engine at %s cannot publish ports on this machine's loopback", host)
	}
	e := &engine{api: api.Client, images: map[*program]func() (string, error){}}
	if err := e.removeOrphans(); err != nil {
		fmt.Fprintln(os.Stderr, "testenv: remove the containers of dead test processes:", err)
	}
	return e, nil
})

func isLocalEngine(host string) bool {
	return strings.HasPrefix(host, "unix://") ||
		strings.HasPrefix(host, "tcp://127.0.0.1:") ||
		strings.HasPrefix(host, "tcp://localhost:")
}

func (e *engine) launch(p *program, at endpoint) (instance, error) {
	image, err := e.image(p)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(context.Background(), startTimeout)
	defer cancel()
	port := strconv.Itoa(int(at.addr.Port()))
	c, err := testcontainers.Run(ctx, image,
		testcontainers.WithLogger(silent{}),
		testcontainers.WithLabels(ownerLabels()),
		testcontainers.WithEntrypoint("/bin/sh", "-c"),
		testcontainers.WithCmd(p.script),
		testcontainers.WithEnv(map[string]string{
			"DIR": containerDir, "HOST": "0.0.0.0", "PORT": port, "PASSWORD": at.password,
		}),
		testcontainers.WithExposedPorts(port),
		testcontainers.WithConfigModifier(func(c *container.Config) {
			c.User = "nobody"
			c.Volumes = map[string]struct{}{containerDir: {}}
		}),
		testcontainers.WithHostConfigModifier(func(c *container.HostConfig) {
			c.PortBindings = network.PortMap{
				network.MustParsePort(port): {{HostIP: at.addr.Addr(), HostPort: port}},
			}
		}),
	)
	switch {
	case err == nil:
		return &serverContainer{engine: e, id: c.GetContainerID()}, nil
	case c != nil: // Created but not started, as when the port is taken.
		return nil, errors.Join(fmt.Errorf("%w: %w", errExited, err), e.remove(c.GetContainerID()))
	default:
		return nil, err
	}
}

// remove kills a container and deletes it with its volumes. It is no error if
// another process has done so, or is doing so.
func (e *engine) remove(id string) error {
	defer e.api.Close()
	ctx, cancel := context.WithTimeout(context.Background(), requestTimeout)
	defer cancel()
	_, err := e.api.ContainerRemove(ctx, id, client.ContainerRemoveOptions{Force: true, RemoveVolumes: true})
	if errdefs.IsNotFound(err) || errdefs.IsConflict(err) {
		return nil
	}
	return err
}

// serverContainer is a server in a container.
type serverContainer struct {
	engine *engine
	id     string
}

func (c *serverContainer) check(ctx context.Context) error {
	defer c.engine.api.Close()
	info, err := c.engine.api.ContainerInspect(ctx, c.id, client.ContainerInspectOptions{})
	if err != nil {
		return err
	}
	if state := info.Container.State; !state.Running {
		return fmt.Errorf("%w: exit status %d", errExited, state.ExitCode)
	}
	return nil
}

func (c *serverContainer) logs() string {
	defer c.engine.api.Close()
	ctx, cancel := context.WithTimeout(context.Background(), requestTimeout)
	defer cancel()
	logs, err := c.engine.api.ContainerLogs(ctx, c.id, client.ContainerLogsOptions{ShowStdout: true, ShowStderr: true})
	if err != nil {
		return "no logs: " + err.Error()
	}
	defer logs.Close()
	var text strings.Builder
	_, _ = stdcopy.StdCopy(&text, &text, logs)
	return text.String()
}

func (c *serverContainer) stop() error { return c.engine.remove(c.id) }

// silent keeps testcontainers' progress lines out of the output of go test -v.
type silent struct{}

func (silent) Printf(string, ...any) {}
