//go:build unix

package integration

import (
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq/internal/testenv"
)

func TestClusterSurvivesTheKillOfEachNode(t *testing.T) {
	t.Parallel()
	c := serveTrio(t, testenv.Postgres(t), quickChecks...)
	c.underTraffic(func(tr *traffic) {
		c.inTurn(func(node *server) {
			node.kill()
			c.awaitTakeover(node)
			tr.awaitProgress()
			node.restart()
		})
	})
}

func TestClusterRollingRestartFailsNoPublish(t *testing.T) {
	t.Parallel()
	// A long lease, so that one that merely runs out cannot pass for a handover.
	c := serveTrio(t, testenv.Postgres(t), append([]string{"--node-lease", "10s"}, quickChecks...)...)
	c.underTraffic(func(tr *traffic) {
		c.inTurn(func(node *server) {
			node.signal(syscall.SIGTERM)
			node.succeeds()
			require.Contains(t, node.stderr.String(), "msg=drained")
			first := c.await("the others answer", func(layout) bool { return true })
			require.Zero(t, first.ids[node], "it has left its lease behind")
			tr.awaitProgress()
			node.restart()
		})
	})
}

func TestClusterRunsTheShopWhileItsPrimaryIsKilled(t *testing.T) {
	t.Parallel()
	binary, err := buildShop()
	require.NoError(t, err)
	// The shop loses its first commit, and cannot end before that is checked back.
	c := serveTrio(t, testenv.Postgres(t), "--check-after", "8s")
	shop := startBinary(t, binary, nil, nil, "--broker", c.nodes[0].addr, "--db", testenv.Postgres(t))

	var primary *server
	c.await("the shop is placing orders", func(l layout) bool {
		require.False(t, shop.ended(), shop.stderr.String())
		for name, primaries := range l.primaries {
			status, err := c.admin.Topic(t.Context(), name)
			require.NoError(t, err)
			if status.Stored >= 200 && status.Undecided > 0 {
				primary = primaries[0]
			}
		}
		return primary != nil
	})
	primary.kill()
	require.False(t, shop.ended(), "the kill came too late to matter")
	require.Contains(t, shop.succeeds(), "\nOK")
}
