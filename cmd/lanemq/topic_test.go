package main

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq/broker"
	"github.com/lanemq/lanemq/internal/brokertest"
)

func TestTopicsAreCreatedListedAndDeleted(t *testing.T) {
	t.Setenv("LANEMQ_ADDR", brokertest.Start(t, broker.Config{}).Addr())
	for range 2 {
		c := execute(t, "", "topic", "create", "orders", "--partitions", "12")
		c.succeeds(t)
		require.Equal(t, "topic orders has 12 partitions\n", c.stderr.String())
	}
	execute(t, "", "topic", "create", "orders").fails(t, "already exists")
	execute(t, "", "topic", "create", "wide", "--partitions", "257").fails(t, "from 1 to 256")
	execute(t, "", "topic", "create", "lane://shop/stock").succeeds(t)
	require.Equal(t, ""+
		"TOPIC              PARTITIONS  WITHOUT PRIMARY\n"+
		"orders             12          0\n"+
		"lane://shop/stock  1           0\n",
		execute(t, "", "topic", "list").succeeds(t))

	execute(t, "a\n", "publish", "orders").succeeds(t)
	execute(t, "", "topic", "delete", "orders").succeeds(t)
	require.NotContains(t, execute(t, "", "topic", "list").succeeds(t), "orders")
	execute(t, "", "topic", "delete", "orders").fails(t, "not found")
	require.Empty(t, execute(t, "", "consume", "orders", "--group", "g", "--idle", "50ms").succeeds(t))
}

func TestDeletingItsTopicEndsConsume(t *testing.T) {
	addr := brokertest.Start(t, broker.Config{}).Addr()
	execute(t, "a\n", "publish", "t", "--addr", addr).succeeds(t)
	c := consumeInto(t, nil, addr)
	eventually(t, func() bool { return c.stdout.String() == "a\n" })
	execute(t, "", "topic", "delete", "t", "--addr", addr).succeeds(t)
	c.fails(t, "not found", "1 message printed")
}

// requireLanesInOrder publishes to topic t, and consumes it in two goes.
func requireLanesInOrder(t *testing.T, publishAt, consumeAt string) {
	t.Helper()
	const keys, each, line = 20, 25, `{"k":%d,"n":%d}` + "\n"
	var input strings.Builder
	for i := range keys * each {
		fmt.Fprintf(&input, line, i%keys, i/keys)
	}
	execute(t, input.String(), "publish", "t", "--key-field", "k", "--addr", publishAt).succeeds(t)
	printed := consumeInto(t, nil, consumeAt, "--count", "123", "--concurrency", "4").succeeds(t)
	require.Equal(t, 123, strings.Count(printed, "\n"))
	printed += consumeInto(t, nil, consumeAt, "--idle", "100ms").succeeds(t)

	var next [keys]int
	for text := range strings.Lines(printed) {
		var key, n int
		_, err := fmt.Sscanf(text, line, &key, &n)
		require.NoError(t, err)
		require.Equal(t, next[key], n, "key %d", key)
		next[key]++
	}
	require.Equal(t, keys*each, strings.Count(printed, "\n"))
}

func TestPublishAndConsumeOnSeveralPartitions(t *testing.T) {
	addr := brokertest.Start(t, broker.Config{}).Addr()
	execute(t, "", "topic", "create", "t", "--partitions", "5", "--addr", addr).succeeds(t)
	requireLanesInOrder(t, addr, addr)

	execute(t, "a\nb\nc\n", "publish", "t", "--addr", addr).succeeds(t)
	require.ElementsMatch(t, []string{"a", "b", "c"}, strings.Fields(consumeInto(t, nil, addr, "--count", "3").succeeds(t)))
}
