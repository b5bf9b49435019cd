//go:build unix

// Package image builds LaneMQ's container image for a test, with no registry.
package image

import (
	"archive/tar"
	"bytes"
	"context"
	"crypto/rand"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/moby/moby/client"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/testcontainers/testcontainers-go"

	"github.com/lanemq/lanemq/internal/testenv"
)

// Build makes an image that is removed when the test ends: the last stage of
// the project's Dockerfile, around a binary that is compiled here.
func Build(t testing.TB) string {
	t.Helper()
	testenv.NeedContainers(t)
	root := filepath.Dir(strings.TrimSpace(goCommand(t, ".", "env", "GOMOD")))
	dependOnSources(t, root)

	dir := t.TempDir()
	goCommand(t, root, "build", "-buildvcs=false", "-trimpath", "-ldflags=-s",
		"-o", filepath.Join(dir, "out/root/usr/local/bin/lanemq"), "./cmd/lanemq")
	require.NoError(t, os.Mkdir(filepath.Join(dir, "out/data"), 0o755))
	require.NoError(t, os.WriteFile(filepath.Join(dir, "Dockerfile"), lastStage(t, root), 0o644))
	return build(t, dir)
}

func goCommand(t testing.TB, dir string, args ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "go", args...)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), "CGO_ENABLED=0", "GOOS=linux", "GOARCH="+runtime.GOARCH)
	var stderr strings.Builder
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	require.NoError(t, err, stderr.String())
	return string(out)
}

// dependOnSources opens the program's folders, so that go test does not repeat
// an old result after they have changed.
func dependOnSources(t testing.TB, root string) {
	t.Helper()
	dirs := goCommand(t, root, "list", "-deps", "-f", "{{if and .Module .Module.Main}}{{.Dir}}{{end}}", "./cmd/lanemq")
	for dir := range strings.Lines(dirs) {
		_, err := os.ReadDir(strings.TrimSpace(dir))
		require.NoError(t, err)
	}
}

// lastStage takes from the build context what the Dockerfile takes from its first stage.
func lastStage(t testing.TB, root string) []byte {
	t.Helper()
	dockerfile, err := os.ReadFile(filepath.Join(root, "Dockerfile"))
	require.NoError(t, err)
	_, stage, found := strings.Cut(string(dockerfile), "FROM ${BASE_IMAGE}\n")
	require.True(t, found, "the Dockerfile's last stage has changed")
	return []byte("FROM scratch\n" + strings.ReplaceAll(stage, "--from=build ", ""))
}

func build(t testing.TB, dir string) string {
	t.Helper()
	// The image's user must be able to run the binary, whatever the umask.
	require.NoError(t, filepath.WalkDir(dir, func(path string, _ fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		return os.Chmod(path, 0o755)
	}))
	var archive bytes.Buffer
	writer := tar.NewWriter(&archive)
	require.NoError(t, writer.AddFS(os.DirFS(dir)))
	require.NoError(t, writer.Close())

	engine, err := testcontainers.NewDockerClientWithOpts(t.Context())
	require.NoError(t, err)
	defer engine.Close()
	name := "lanemq-test:" + strings.ToLower(rand.Text())
	// Without the cache, no layer is shared with a test that may remove it.
	progress, err := engine.ImageBuild(t.Context(), &archive, client.ImageBuildOptions{
		Tags: []string{name}, NoCache: true, Remove: true, ForceRemove: true,
	})
	require.NoError(t, err)
	defer progress.Body.Close()
	report, err := io.ReadAll(progress.Body)
	require.NoError(t, err)
	_, err = engine.ImageInspect(t.Context(), name)
	require.NoError(t, err, "%s", report)

	t.Cleanup(func() {
		defer engine.Close()
		_, err := engine.ImageRemove(context.Background(), name, client.ImageRemoveOptions{PruneChildren: true})
		assert.NoError(t, err)
	})
	return name
}
