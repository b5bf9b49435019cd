//go:build unix

package integration

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAServiceLinksNoServerCode(t *testing.T) {
	const module = "github.com/lanemq/lanemq"
	require.NoError(t, dependOnSources())
	var stderr strings.Builder
	list := exec.CommandContext(t.Context(), "go", "list", "-deps",
		module, module+"/txn", module+"/outbox", module+"/dedup", module+"/adapters/lanemill")
	list.Stderr = &stderr
	out, err := list.Output()
	require.NoError(t, err, stderr.String())

	packages := strings.Fields(string(out))
	require.Contains(t, packages, "google.golang.org/grpc", "the list reaches other modules")
	for _, name := range packages {
		require.NotRegexp(t, `(?i)pebble|sqlite|modernc|docker|moby|containerd|testcontainers|redis|mqtt|prometheus|otel/sdk|^`+module+`/broker`, name)
	}
}
