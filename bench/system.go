package main

import (
	"context"
	"hash/fnv"
	"strings"

	"golang.org/x/sync/errgroup"
)

// workers is how many handlers a system may run at once.
const workers = 64

var clusterNode = system{
	name: "lanemq-postgres", title: "LaneMQ on PostgreSQL, Watermill", onPostgres: true, serve: serveLaneMQ, modes: laneMQModes(withRouter),
}

var systems = []system{
	{name: "lanemq", title: "LaneMQ on Pebble, Watermill", serve: serveLaneMQ, modes: laneMQModes(withRouter)},
	{name: "lanemq-channel", title: "LaneMQ on Pebble, Watermill with no router", serve: serveLaneMQ, modes: laneMQModes(withoutRouter)},
	{name: "lanemq-native", title: "LaneMQ on Pebble, own client", native: true, serve: serveLaneMQ, modes: nativeModes},
	clusterNode,
	{name: "lanemq-postgres-native", title: "LaneMQ on PostgreSQL, own client", onPostgres: true, native: true, serve: serveLaneMQ, modes: nativeModes},
	{name: "jetstream", title: "JetStream, no fsync", serve: writeThenAck.serve, modes: writeThenAck.modes},
	{name: "jetstream-async", title: "JetStream, acks before it writes", serve: ackThenWrite.serve, modes: ackThenWrite.modes},
	{name: "jetstream-fsync", title: "JetStream, fsync", brief: true, neverWaits: true, serve: syncThenAck.serve, modes: syncThenAck.modes},
	{name: "sql", title: "watermill-sql, fsync", onPostgres: true, brief: true, serve: serveSQL, modes: sqlModes},
	{name: "redisstream", title: "watermill-redisstream, fsync", brief: true, serve: serveRedisStreams, modes: redisStreamModes},
}

const defaultSystems = "lanemq,lanemq-native,lanemq-postgres,lanemq-postgres-native,jetstream,jetstream-fsync,sql,redisstream"

// system is a broker with the client that drives it.
type system struct {
	name, title string
	onPostgres  bool
	// native is LaneMQ through its own client, which of the studies runs only hot and retail.
	native bool
	// brief saves time on a peer: a short trial picks its mode, and what has
	// waiting handlers runs once.
	brief bool
	// neverWaits leaves out what has waiting handlers, as another system shows the same.
	neverWaits bool
	// serve starts the broker on loopback.
	serve func(ctx context.Context, at site) (addr string, stop func() error, err error)
	// modes are the settings that may suit a workload. The report keeps the best.
	modes func(workload) []mode
}

func (s system) String() string { return s.name }

func (s system) isPeer() bool { return !strings.HasPrefix(s.name, "lanemq") }

// waitsIn reports whether it runs hot, poison and retail in a round.
func (s system) waitsIn(round int) bool { return !s.neverWaits && (round == 1 || !s.brief) }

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

// publishApart sorts events into a peer's streams or tables, and publishes to all at once.
func publishApart(events []event, parts int, partOf func(event) int, publish func(part int, events []event) error) error {
	if parts == 1 || len(events) == 1 {
		return publish(partOf(events[0]), events)
	}
	byPart := make([][]event, parts)
	for _, e := range events {
		part := partOf(e)
		byPart[part] = append(byPart[part], e)
	}
	var batches errgroup.Group
	for part, batch := range byPart {
		if len(batch) > 0 {
			batches.Go(func() error { return publish(part, batch) })
		}
	}
	return batches.Wait()
}
