//go:build !race

package lanemill_test

import (
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/pubsub/tests"
	"github.com/stretchr/testify/assert"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/internal/brokertest"
)

func TestNoRaceWatermillReconnectOnAClusterInOneLane(t *testing.T) {
	oneLane.reconnectOnCluster(t, (*suiteCluster).direct)
}

func TestNoRaceWatermillReconnectOnAClusterWithKeys(t *testing.T) {
	manyLanes.reconnectOnCluster(t, (*suiteCluster).direct)
}

func TestNoRaceWatermillReconnectOnAClusterThroughAProxy(t *testing.T) {
	manyLanes.reconnectOnCluster(t, (*suiteCluster).proxied)
}

// reconnectOnCluster runs the one test of the suite that restarts the broker.
func (m suiteMode) reconnectOnCluster(t *testing.T, enter entrance) {
	c := startSuiteCluster(t)
	var restarts atomic.Int32
	features := c.features(t, m)
	features.RestartServiceCommand = serveRestarts(t, func() {
		var primary *brokertest.Broker
		found := func() bool {
			primary = c.firstPrimary(t)
			return primary != nil
		}
		if assert.Eventually(t, found, patience, 5*time.Millisecond) {
			primary.Restart()
			restarts.Add(1)
		}
	})
	inGroup := m.constructor(enter(c, t))
	tests.TestReconnect(t, tests.TestContext{TestID: tests.NewTestID(), Features: features},
		func(t *testing.T) (message.Publisher, message.Subscriber) {
			pub, sub := inGroup(t, "suite")
			return pub, lastMessageGate{Subscriber: sub, t: t}
		})
	assert.EqualValues(t, reconnectRestarts, restarts.Load())
}

// firstPrimary returns the node that has the only topic's first partition, if any does.
func (c *suiteCluster) firstPrimary(t *testing.T) *brokertest.Broker {
	topics, err := c.admin.Topics(t.Context())
	if !assert.NoError(t, err) || !assert.Len(t, topics, 1) {
		return nil
	}
	status, err := c.admin.Cluster(t.Context())
	assert.NoError(t, err)
	for _, node := range c.nodes {
		if slices.ContainsFunc(status.Nodes, func(n lanemq.NodeStatus) bool {
			return n.Addr == node.Addr() && n.ID == topics[0].Partitions[0].Node
		}) {
			return node
		}
	}
	return nil
}
