// Package metrics shows a node to Prometheus. Each node tells only of its own
// partitions, so that sums over nodes are right.
package metrics

import (
	"context"
	"math"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/lanemq/lanemq/broker/internal/cluster"
	"github.com/lanemq/lanemq/broker/internal/primary"
	"github.com/lanemq/lanemq/broker/internal/rpc"
)

// reportTimeout is how long a scrape waits for the partitions.
const reportTimeout = 3 * time.Second

func describe(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc("lanemq_"+name, help, labels, nil)
}

var (
	readyDesc        = describe("ready", "1 if the node can take a publish.")
	leaseDesc        = describe("lease_held", "1 if the node holds its lease, or needs none.")
	leaderDesc       = describe("leader", "1 on the node that places partitions.")
	nodesDesc        = describe("nodes", "Nodes with a lease, as this one sees them.")
	partitionsDesc   = describe("partitions", "Partitions that the node owns.", "state")
	ownerlessDesc    = describe("ownerless_partitions", "Partitions of the whole cluster that no node owns, as this one sees them.")
	memoryDesc       = describe("lane_memory_bytes", "Memory for unconfirmed messages.")
	memoryLimitDesc  = describe("lane_memory_limit_bytes", "The lane memory at which publishes are refused.")
	runningWriteDesc = describe("store_write_running_seconds", "Age of the oldest transaction that a store has not answered.")

	inFlightDesc      = describe("in_flight_bytes", "Messages on their way to the busiest store.")
	inFlightLimitDesc = describe("in_flight_limit_bytes", "The bytes in flight at which publishes wait, and are then shed.")
	pressureDesc      = describe("under_pressure", "1 while the node is close to a limit, and sheds broadcasts.")
	freeDesc          = describe("disk_free_bytes", "Room on the data folder's disk.")
	minFreeDesc       = describe("disk_min_free_bytes", "The room below which publishes are shed.")

	connectionsDesc     = describe("connections", "gRPC connections of clients and other nodes that are in use.")
	connectionLimitDesc = describe("connections_limit", "The connections at which more are turned away.")
	refusedCallsDesc    = describe("refused_calls_total", "Calls that were refused before they began.", "cause")
)

// Collector is a node's [prometheus.Collector].
type Collector struct {
	server  *rpc.Server
	cluster *cluster.Cluster

	mu     sync.Mutex // one scrape at a time
	topics *topics
}

// New returns a node's only collector. A proxy has no cluster.
func New(server *rpc.Server, c *cluster.Cluster) *Collector {
	return &Collector{server: server, cluster: c, topics: newTopics(maxTopics, maxGroups)}
}

// Describe implements [prometheus.Collector].
func (c *Collector) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{readyDesc, connectionsDesc, connectionLimitDesc, refusedCallsDesc} {
		out <- desc
	}
	if c.cluster == nil {
		return
	}
	for _, desc := range []*prometheus.Desc{
		leaseDesc, leaderDesc, nodesDesc, partitionsDesc, ownerlessDesc, memoryDesc, memoryLimitDesc, runningWriteDesc, quotaUsedDesc, quotaLimitDesc,
		inFlightDesc, inFlightLimitDesc, pressureDesc, freeDesc, minFreeDesc,
	} {
		out <- desc
	}
	for _, column := range topicColumns {
		out <- column.desc
	}
	for _, column := range groupColumns {
		out <- column.desc
	}
	for _, counted := range c.cluster.Primaries().Collectors() {
		counted.Describe(out)
	}
}

// Collect implements [prometheus.Collector].
func (c *Collector) Collect(out chan<- prometheus.Metric) {
	c.collectServer(out)
	if c.cluster == nil {
		return
	}
	set := c.cluster.Primaries()
	for _, counted := range set.Collectors() {
		counted.Collect(out)
	}
	standing := c.cluster.Standing()
	gauge(out, leaseDesc, flag(c.cluster.Leased()))
	gauge(out, leaderDesc, flag(standing.Leader))
	gauge(out, nodesDesc, float64(standing.Nodes))
	gauge(out, ownerlessDesc, float64(standing.Ownerless))
	collectLoad(out, set.Load())

	c.mu.Lock()
	defer c.mu.Unlock()
	ctx, cancel := context.WithTimeout(context.Background(), reportTimeout)
	defer cancel()
	reports := set.Reports(ctx)
	// One whose store is not open has no report.
	states := map[primary.State]int{primary.Serving: 0, primary.Corrupt: 0, primary.Stuck: 0, primary.NoPrimary: max(standing.Owned-len(reports), 0)}
	for _, r := range reports {
		states[r.State]++
	}
	for state, n := range states {
		gauge(out, partitionsDesc, float64(n), string(state))
	}
	c.topics.update(reports)
	c.topics.collect(out)
	collectQuotas(out, reports, maxQuotas)
}

func (c *Collector) collectServer(out chan<- prometheus.Metric) {
	stats := c.server.Stats()
	gauge(out, readyDesc, flag(c.server.Ready(context.Background())))
	gauge(out, connectionsDesc, float64(stats.Connections))
	gauge(out, connectionLimitDesc, float64(stats.MaxConnections))
	for cause, n := range map[string]uint64{"unauthenticated": stats.Unauthenticated, "denied": stats.Denied, "connections": stats.TurnedAway} {
		out <- prometheus.MustNewConstMetric(refusedCallsDesc, prometheus.CounterValue, float64(n), cause)
	}
}

func collectLoad(out chan<- prometheus.Metric, load primary.Load) {
	gauge(out, memoryDesc, float64(load.Memory))
	gauge(out, memoryLimitDesc, float64(load.MemoryLimit))
	gauge(out, inFlightDesc, float64(load.InFlight))
	gauge(out, inFlightLimitDesc, float64(load.InFlightLimit))
	gauge(out, pressureDesc, flag(load.Pressed))
	gauge(out, runningWriteDesc, load.Writing.Seconds())
	if load.FreeBytes != math.MaxUint64 {
		gauge(out, freeDesc, float64(load.FreeBytes))
		gauge(out, minFreeDesc, float64(load.MinFreeBytes))
	}
}

func gauge(out chan<- prometheus.Metric, desc *prometheus.Desc, value float64, labels ...string) {
	out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value, labels...)
}

func flag(set bool) float64 {
	if set {
		return 1
	}
	return 0
}
