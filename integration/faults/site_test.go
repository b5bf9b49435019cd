//go:build faults && linux

package faults

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/moby/moby/api/pkg/stdcopy"
	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/client"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/testcontainers/testcontainers-go"

	"github.com/lanemq/lanemq/internal/brokertest"
	"github.com/lanemq/lanemq/internal/brokertest/image"
	"github.com/lanemq/lanemq/internal/testenv"
)

var keepFlag = flag.String("keep", "", "the folder for the history and the logs (default: a temporary one, kept after a failure)")

const (
	// patience bounds each wait for something that must happen.
	patience = 3 * time.Minute
	poll     = 100 * time.Millisecond
)

func TestMain(m *testing.M) { testenv.Main(m) }

// site starts containers. They use the host's network and listen on loopback,
// so each keeps its address over a restart, and each link can have a proxy.
type site struct {
	t      *testing.T
	engine *testcontainers.DockerClient
	opts   []testcontainers.ContainerCustomizer
	// folder gets the history and every log.
	folder string
	addrs  map[string]bool

	lanemqImage, postgresImage, redisImage string
}

func newSite(t *testing.T) *site {
	s := &site{t: t, addrs: map[string]bool{}}
	s.postgresImage, s.opts = testenv.OwnContainers(t)
	s.redisImage, s.lanemqImage = testenv.RedisImage(t), image.Build(t)
	var err error
	s.engine, err = testcontainers.NewDockerClientWithOpts(t.Context())
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, s.engine.Close()) })

	if *keepFlag != "" {
		require.NoError(t, os.MkdirAll(*keepFlag, 0o755))
	}
	s.folder, err = os.MkdirTemp(*keepFlag, "lanemq-faults-") //nolint:usetesting // it outlives a failed test
	require.NoError(t, err)
	t.Cleanup(func() {
		if t.Failed() || *keepFlag != "" {
			t.Logf("the history and the logs are in %s", s.folder)
			return
		}
		assert.NoError(t, os.RemoveAll(s.folder))
	})
	return s
}

// freeAddr never repeats itself, though nothing listens on its answers yet.
func (s *site) freeAddr() string {
	for {
		if addr := brokertest.FreeAddr(s.t); !s.addrs[addr] {
			s.addrs[addr] = true
			return addr
		}
	}
}

// create returns a file in the site's folder that is open until the test ends.
func (s *site) create(name string) *os.File {
	file, err := os.Create(filepath.Join(s.folder, name))
	require.NoError(s.t, err)
	s.t.Cleanup(func() { assert.NoError(s.t, file.Close()) })
	return file
}

// await calls try until it succeeds, and fails the test with its last error.
func (s *site) await(what string, try func(context.Context) error) {
	s.t.Helper()
	const tryTimeout = 15 * time.Second
	for deadline := time.Now().Add(patience); ; time.Sleep(poll) {
		ctx, cancel := context.WithTimeout(s.t.Context(), tryTimeout)
		err := try(ctx)
		cancel()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			s.t.Fatalf("waited %v until %s: %v", patience, what, err)
		}
	}
}

// boxConfig describes a container. Without a script it runs LaneMQ's program.
type boxConfig struct {
	name, image, user string
	script            string
	args              []string
	env, tmpfs        map[string]string
	binds             []string
}

// box is a container.
type box struct {
	*site
	name      string
	container *testcontainers.DockerContainer
}

func (s *site) run(cfg boxConfig) *box {
	opts := append([]testcontainers.ContainerCustomizer{
		testcontainers.WithEnv(cfg.env),
		testcontainers.WithCmd(cfg.args...),
		testcontainers.WithConfigModifier(func(c *container.Config) {
			c.User, c.Healthcheck = cfg.user, &container.HealthConfig{Test: []string{"NONE"}}
		}),
		testcontainers.WithHostConfigModifier(func(c *container.HostConfig) {
			c.NetworkMode, c.Tmpfs, c.Binds = "host", cfg.tmpfs, cfg.binds
		}),
	}, s.opts...)
	if cfg.script != "" {
		opts = append(opts, testcontainers.WithEntrypoint("/bin/sh", "-c"), testcontainers.WithCmd(cfg.script))
	}
	log := s.create(cfg.name + ".log")
	c, err := testcontainers.Run(s.t.Context(), cfg.image, opts...)
	b := &box{site: s, name: cfg.name, container: c}
	if c != nil {
		s.t.Cleanup(func() { b.remove(log) })
	}
	require.NoError(s.t, err, cfg.name)
	return b
}

func (b *box) remove(log io.Writer) {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	stream, err := b.engine.ContainerLogs(ctx, b.container.ID, client.ContainerLogsOptions{ShowStdout: true, ShowStderr: true})
	if assert.NoError(b.t, err) {
		_, err = stdcopy.StdCopy(log, log, stream)
		assert.NoError(b.t, err)
		assert.NoError(b.t, stream.Close())
	}
	_, err = b.engine.ContainerRemove(ctx, b.container.ID, client.ContainerRemoveOptions{Force: true, RemoveVolumes: true})
	assert.NoError(b.t, err)
}

func (b *box) running() bool {
	info, err := b.engine.ContainerInspect(b.t.Context(), b.container.ID, client.ContainerInspectOptions{})
	require.NoError(b.t, err)
	return info.Container.State.Running
}

// end sends a signal, and waits for the container's end. It fails if that came first.
func (b *box) end(signal string) {
	_, err := b.engine.ContainerKill(b.t.Context(), b.container.ID, client.ContainerKillOptions{Signal: signal})
	require.NoError(b.t, err, b.name)
	b.await(b.name+" has ended", func(context.Context) error {
		if b.running() {
			return fmt.Errorf("it still runs after SIG%s", signal)
		}
		return nil
	})
}

func (b *box) start() {
	_, err := b.engine.ContainerStart(b.t.Context(), b.container.ID, client.ContainerStartOptions{})
	require.NoError(b.t, err, b.name)
}

func (b *box) freeze() {
	_, err := b.engine.ContainerPause(b.t.Context(), b.container.ID, client.ContainerPauseOptions{})
	require.NoError(b.t, err, b.name)
}

func (b *box) thaw() {
	_, err := b.engine.ContainerUnpause(b.t.Context(), b.container.ID, client.ContainerUnpauseOptions{})
	require.NoError(b.t, err, b.name)
}

// shell runs a script in the container, which must succeed.
func (b *box) shell(script string) {
	ctx, cancel := context.WithTimeout(b.t.Context(), patience)
	defer cancel()
	// The container's own Exec would leave a connection to the engine open.
	exec, err := b.engine.ExecCreate(ctx, b.container.ID, client.ExecCreateOptions{
		Cmd: []string{"/bin/sh", "-c", script}, AttachStdout: true, AttachStderr: true,
	})
	require.NoError(b.t, err, b.name)
	output, err := b.engine.ExecAttach(ctx, exec.ID, client.ExecAttachOptions{})
	require.NoError(b.t, err, b.name)
	defer output.Close()
	defer context.AfterFunc(ctx, output.Close)()
	text, err := io.ReadAll(output.Reader)
	require.NoError(b.t, err, b.name)
	b.await("the script has ended", func(ctx context.Context) error {
		state, err := b.engine.ExecInspect(ctx, exec.ID, client.ExecInspectOptions{})
		if err != nil || state.Running {
			return fmt.Errorf("%s: %w", script, cmp.Or(err, errors.New("still running")))
		}
		require.Zero(b.t, state.ExitCode, "%s in %s: %q", script, b.name, text)
		return nil
	})
}
