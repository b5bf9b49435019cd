//go:build unix

package testenv

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/moby/moby/client"
	"github.com/stretchr/testify/require"
)

// roleVar makes this test binary play a part for one of the tests below.
const roleVar = "LANEMQ_TESTENV_ROLE"

func playRole(m *testing.M, role string) {
	if role == "leak" {
		go func() { select {} }()
		Main(m)
	}
	// Own a server, started in the way that role names, until killed.
	s, err := newEnvironment(role).start(postgresProgram)
	if err != nil {
		panic(err)
	}
	fmt.Println(postgresURL(s, "postgres"))
	_, _ = io.Copy(io.Discard, os.Stdin)
	_ = s.stop()
	os.Exit(0)
}

func roleCommand(t *testing.T, role string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(t.Context(), imageTimeout)
	t.Cleanup(cancel)
	self, err := os.Executable()
	require.NoError(t, err)
	cmd := exec.CommandContext(ctx, self, "-test.run=^TestChooseLauncher$")
	cmd.Env = append(os.Environ(), roleVar+"="+role)
	return cmd
}

// startOwner starts another test process, which starts PostgreSQL.
func startOwner(t *testing.T, way string) (url string, pid int, kill func()) {
	cmd := roleCommand(t, way)
	cmd.Stderr = os.Stderr
	_, err := cmd.StdinPipe()
	require.NoError(t, err)
	stdout, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	kill = func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	}
	t.Cleanup(kill)
	line, err := bufio.NewReader(stdout).ReadString('\n')
	require.NoError(t, err)
	return strings.TrimSpace(line), cmd.Process.Pid, kill
}

func TestMainFailsOnALeakedGoroutine(t *testing.T) {
	output, err := roleCommand(t, "leak").CombinedOutput()
	require.Error(t, err)
	require.Contains(t, string(output), "found unexpected goroutines")
}

func TestLocalServerDiesWithItsOwner(t *testing.T) {
	url, _, kill := startOwner(t, "local")
	dir := query(t, connect(t, url), "SHOW data_directory")
	require.DirExists(t, dir)
	kill()
	require.Eventually(t, func() bool {
		_, err := os.Stat(dir)
		return os.IsNotExist(err)
	}, patience, 10*time.Millisecond)
	require.False(t, listening(t, url))
}

func TestContainerIsRemovedOnceItsOwnerIsDead(t *testing.T) {
	NeedContainers(t)
	e, err := findEngine()
	require.NoError(t, err)
	defer e.api.Close()
	url, pid, kill := startOwner(t, "docker")
	owned := client.ContainerListOptions{
		All:     true,
		Filters: client.Filters{}.Add("label", pidLabel+"="+strconv.Itoa(pid), hostLabel+"="+thisHost()),
	}

	require.NoError(t, e.removeOrphans())
	require.NoError(t, connect(t, url).Ping(t.Context()), "a live owner keeps its container")
	list, err := e.api.ContainerList(t.Context(), owned)
	require.NoError(t, err)
	require.Len(t, list.Items, 1)
	var published []string
	for _, port := range list.Items[0].Ports {
		if port.PublicPort != 0 {
			published = append(published, port.IP.String())
		}
	}
	require.Equal(t, []string{"127.0.0.1"}, published)

	kill()
	require.False(t, isOrphan(map[string]string{pidLabel: strconv.Itoa(pid), hostLabel: "elsewhere"}))
	require.NoError(t, e.removeOrphans())
	require.Eventually(t, func() bool { // Another process may have begun the removal.
		list, err := e.api.ContainerList(t.Context(), owned)
		return err == nil && len(list.Items) == 0
	}, patience, 50*time.Millisecond)
}
