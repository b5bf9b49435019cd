package main

import (
	"context"
	"hash/fnv"
	"strings"
)

// workers is how many handlers a system may run at once.
const workers = 64

var clusterNode = system{
	name: "lanemq-postgres", title: "LaneMQ on PostgreSQL", onPostgres: true, serve: serveLaneMQ, modes: laneMQModes(withRouter),
}

var systems = []system{
	{name: "lanemq", title: "LaneMQ, fsync", serve: serveLaneMQ, modes: laneMQModes(withRouter)},
	{name: "lanemq-channel", title: "LaneMQ, fsync, no router", serve: serveLaneMQ, modes: laneMQModes(withoutRouter)},
	clusterNode,
	{name: "jetstream", title: "JetStream, no fsync", serve: serveJetStream, modes: jetStreamModes(writeThenAck)},
	{name: "jetstream-async", title: "JetStream, acks before it writes", serve: serveJetStream, modes: jetStreamModes(ackThenWrite)},
	{name: "redisstream", title: "watermill-redisstream, fsync each second", serve: serveRedisStreams, modes: redisStreamModes},
}

// system is a broker with the client that drives it.
type system struct {
	name, title string
	onPostgres  bool
	// serve starts the broker on loopback.
	serve func(ctx context.Context, at site) (addr string, stop func() error, err error)
	// modes are the settings that may suit a workload. The report keeps the best.
	modes func(workload) []mode
}

func (s system) String() string { return s.name }

func (s system) isPeer() bool { return !strings.HasPrefix(s.name, "lanemq") }

// site is where a broker keeps its store: in a folder, or in a schema of PostgreSQL.
type site struct {
	Dir              string
	Postgres, Schema string
	// Dedup is the URL of a Redis, or empty for the node's own store.
	Dedup string
	// Listen is empty for a free port.
	Listen string
}

type mode struct {
	name    string
	connect func(ctx context.Context, addr string) (client, error)
}

// client is one topic with one group.
type client interface {
	// publish returns once the broker has acked every event. It is called concurrently.
	publish(ctx context.Context, events []event) error
	// consume starts to hand payloads to handle, each key's in order. A payload
	// that fails is tried again before the rest of its key.
	consume(ctx context.Context, handle func(payload []byte) error) error
	// close returns once no handler runs.
	close() error
}

// hashKey is how a peer finds a key's partition.
func hashKey(key string, partitions int) int {
	hash := fnv.New32a()
	hash.Write([]byte(key))
	return int(hash.Sum32() % uint32(partitions))
}
