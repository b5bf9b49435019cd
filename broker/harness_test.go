package broker_test

import (
	"context"
	"fmt"
	"net/url"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/broker"
	"github.com/lanemq/lanemq/internal/brokertest"
	"github.com/lanemq/lanemq/internal/testenv/proxy"
	"github.com/lanemq/lanemq/internal/wire"
)

const (
	topic    = "orders"
	patience = 60 * time.Second
	poll     = 10 * time.Millisecond
)

// startNode has a long lease, so that only a test's own faults move partitions.
func startNode(t *testing.T, cfg broker.Config) *broker.Node {
	t.Helper()
	if cfg.Listen == "" {
		cfg.Listen = "127.0.0.1:0"
	}
	if cfg.NodeLease == 0 {
		cfg.NodeLease = 10 * time.Second
	}
	cfg.CheckAfter = 50 * time.Millisecond
	node, err := broker.Start(t.Context(), cfg)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, node.Close()) })
	return node
}

func on(stores ...string) broker.Config { return broker.Config{Stores: stores} }

// behindProxy returns a way to a database that can be cut.
func behindProxy(t *testing.T, store string) (string, *proxy.Proxy) {
	parsed := must(url.Parse(store))
	fault := proxy.Start(t, parsed.Host)
	parsed.Host = fault.Addr()
	return parsed.String(), fault
}

// user is a client with a producer.
type user struct {
	*lanemq.Client
	*lanemq.Producer
	t *testing.T
}

func connect(t *testing.T, addr string) user {
	client := brokertest.NewClient(t, lanemq.Config{Addrs: []string{addr}, Timeout: patience})
	return user{client, must(client.NewProducer(lanemq.ProducerConfig{Group: "shop"})), t}
}

func (u user) create(name string, partitions int) {
	require.NoError(u.t, u.Admin().CreateTopic(u.t.Context(), name, lanemq.TopicConfig{Partitions: partitions}))
}

func (u user) cluster() lanemq.ClusterStatus { return must(u.Admin().Cluster(u.t.Context())) }

func (u user) placements(name string) []lanemq.PartitionInfo {
	topics := must(u.Admin().Topics(u.t.Context()))
	return topics[slices.IndexFunc(topics, func(t lanemq.TopicInfo) bool { return t.Name == name })].Partitions
}

func (u user) awaitShares(want ...int) {
	u.t.Helper()
	require.EventuallyWithT(u.t, func(t *assert.CollectT) {
		var shares []int
		for _, node := range u.cluster().Nodes {
			shares = append(shares, node.Partitions)
		}
		assert.ElementsMatch(t, want, shares)
	}, patience, poll)
}

// in returns a message for one of a topic's partitions.
func in(partition, partitions int, id string) lanemq.Message {
	for i := 0; ; i++ {
		if key := fmt.Sprint(i); wire.PartitionOf([]byte(key), partitions) == partition {
			return lanemq.Message{Topic: topic, Key: key, ID: id}
		}
	}
}

func (u user) send(messages ...lanemq.Message) {
	u.t.Helper()
	_, err := u.Publish(u.t.Context(), messages...)
	require.NoError(u.t, err)
}

func (u user) prepare(messages ...lanemq.Message) *lanemq.Transaction {
	tx := must(u.NewTransaction(u.t.Context(), messages...))
	require.NoError(u.t, u.Prepare(u.t.Context(), tx))
	return tx
}

func (u user) answer(verdict lanemq.Verdict) {
	must(u.NewProducer(lanemq.ProducerConfig{Group: "shop", Checker: func(context.Context, lanemq.Check) (lanemq.Verdict, error) {
		return verdict, nil
	}}))
}

// subscribe passes on the ID of each message that before lets through.
func (u user) subscribe(before lanemq.Handler) (<-chan string, *lanemq.Consumer) {
	ids := make(chan string, 10_000)
	cfg := lanemq.ConsumerConfig{Topic: topic, Group: "g", Lease: time.Minute, MinBackoff: time.Millisecond}
	return ids, must(u.Consume(u.t.Context(), cfg, func(ctx context.Context, d *lanemq.Delivery) error {
		if before != nil {
			if err := before(ctx, d); err != nil {
				return err
			}
		}
		ids <- d.ID
		return nil
	}))
}

func take[T any](t *testing.T, c <-chan T, n int) (got []T) {
	t.Helper()
	for range n {
		select {
		case value := <-c:
			got = append(got, value)
		case <-time.After(patience):
			require.FailNow(t, "too few", "got %v of %d", got, n)
		}
	}
	return got
}

// exercise publishes, prepares, checks back and consumes on every partition.
func (u user) exercise(partitions int) {
	var want []string
	for p := range partitions {
		want = append(want, fmt.Sprint("plain ", p), fmt.Sprint("half ", p))
		u.send(in(p, partitions, want[2*p]))
		u.prepare(in(p, partitions, want[2*p+1]))
	}
	u.answer(lanemq.VerdictCommit)
	ids, consumer := u.subscribe(nil)
	assert.ElementsMatch(u.t, want, take(u.t, ids, len(want)))
	require.NoError(u.t, consumer.Close())
	assert.Zero(u.t, must(u.Admin().Topic(u.t.Context(), topic)).Groups["g"].Backlog)
}
