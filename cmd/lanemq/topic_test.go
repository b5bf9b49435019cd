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
	execute(t, "", "topic", "create", "lane://shop/stock", "--spread", "--dedup-window", "2d").succeeds(t)
	require.Equal(t, ""+
		"TOPIC              PARTITIONS  WITHOUT PRIMARY  SPREAD  MODE                 TTL               DEDUP WINDOW\n"+
		"orders             12          0                false   fan-out (inherited)  none (inherited)  1d (inherited)\n"+
		"lane://shop/stock  1           0                true    fan-out (inherited)  none (inherited)  2d\n",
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

func TestDedupWindowIsInheritedFromTierAndDomain(t *testing.T) {
	t.Setenv("LANEMQ_ADDR", brokertest.Start(t, broker.Config{}).Addr())
	const topic = "lane://shop~dev/orders"
	execute(t, "", "topic", "set", topic, "--dedup-window", "1h").fails(t, "not found")
	execute(t, "", "topic", "create", topic).succeeds(t)
	for _, step := range [][4]string{
		{"domain", "shop", "30d", "30d (inherited)"},
		{"domain", "shop~dev", "5s", "5s (inherited)"},
		{"topic", topic, "1m", "1m"},
		{"topic", topic, "inherit", "5s (inherited)"},
		{"domain", "shop~dev", "inherit", "30d (inherited)"},
	} {
		execute(t, "", step[0], "set", step[1], "--dedup-window", step[2]).succeeds(t)
		require.Contains(t, execute(t, "", "topic", "list").succeeds(t), "  "+step[3]+"\n")
	}
	require.Regexp(t, "\ndedup-window +inherit +1d\n", execute(t, "", "domain", "show", "default").succeeds(t))
	execute(t, "", "domain", "set", "shop", "--dedup-window", "31d").fails(t, "from 1 second to 30 days")
	execute(t, "", "domain", "set", "shop", "--dedup-window", "999ms").fails(t, "from 1 second to 30 days")
	execute(t, "", "domain", "set", "shop").fails(t, "--dedup-window")
	execute(t, "", "domain", "show", "a/b").fails(t, "domain")
}

func TestPublishCountsStoredAndDuplicateLines(t *testing.T) {
	t.Setenv("LANEMQ_ADDR", brokertest.Start(t, broker.Config{}).Addr())
	const lines = `{"n":1}` + "\n" + `{"n":2}` + "\n" + `{"n":"1"}` + "\n"
	for _, want := range []string{"2 messages stored, 1 duplicate\n", "0 messages stored, 3 duplicates\n"} {
		c := execute(t, lines, "publish", "t", "--dedup-field", "n")
		c.succeeds(t)
		require.Equal(t, want, c.stderr.String())
	}
	execute(t, lines+"{}", "publish", "t", "--dedup-field", "n").fails(t, "line 4", `"n" is missing`, "3 duplicates (through line 3)")
}
