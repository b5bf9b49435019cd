package lanemill_test

import (
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/pubsub/tests"
	"github.com/stretchr/testify/assert"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/broker"
	"github.com/lanemq/lanemq/internal/brokertest"
	"github.com/lanemq/lanemq/internal/testenv"
)

// suiteCluster is three nodes on PostgreSQL.
type suiteCluster struct {
	nodes []*brokertest.Broker
	admin *lanemq.Admin
}

func startSuiteCluster(t *testing.T) *suiteCluster {
	c, store := &suiteCluster{}, testenv.Postgres(t)
	for range 3 {
		c.nodes = append(c.nodes, brokertest.Start(t, broker.Config{Stores: []string{store}}))
	}
	c.admin = brokertest.NewClient(t, lanemq.Config{Addrs: []string{c.direct(t)}, Timeout: patience}).Admin()
	return c
}

// entrance returns the one address that the suite's clients are given.
type entrance func(*suiteCluster, *testing.T) string

func (c *suiteCluster) direct(*testing.T) string { return c.nodes[0].Addr() }

func (c *suiteCluster) proxied(t *testing.T) string {
	return brokertest.Start(t, broker.Config{Proxy: []string{c.direct(t)}}).Addr()
}

// features gives keyed topics a partition for each node.
func (c *suiteCluster) features(t *testing.T, m suiteMode) tests.Features {
	features := m.features()
	if m.key != nil {
		features.GenerateTopicFunc = func(test tests.TestContext) string {
			name := "topic-" + test.TestID.String()
			assert.NoError(t, c.admin.CreateTopic(t.Context(), name, lanemq.TopicConfig{Partitions: len(c.nodes)}))
			return name
		}
	}
	return features
}

func (m suiteMode) runOnCluster(t *testing.T, enter entrance) {
	c := startSuiteCluster(t)
	inGroup := m.constructor(enter(c, t))
	tests.TestPubSub(t, c.features(t, m), func(t *testing.T) (message.Publisher, message.Subscriber) {
		return inGroup(t, "suite")
	}, inGroup)
}

func TestWatermillSuiteOnAClusterInOneLane(t *testing.T) {
	oneLane.runOnCluster(t, (*suiteCluster).direct)
}

func TestWatermillSuiteOnAClusterWithKeys(t *testing.T) {
	manyLanes.runOnCluster(t, (*suiteCluster).direct)
}

func TestWatermillSuiteOnAClusterThroughAProxy(t *testing.T) {
	manyLanes.runOnCluster(t, (*suiteCluster).proxied)
}
