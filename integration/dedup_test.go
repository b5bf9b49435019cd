//go:build unix

package integration

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/internal/testenv"
)

// publishThrice runs lanemq publish three times, with a fault in the midst of
// each, and returns one of the nodes. So that every fault meets both copies and
// new lines, each run gets a third more of the file, and gets that more than once.
func publishThrice(t *testing.T, file string, flags ...string) *server {
	redis := testenv.RedisSentinel(t)
	c := serveTrio(t, testenv.Postgres(t), "--dedup", redis.URL())
	require.NoError(t, c.admin.CreateTopic(t.Context(), topic, lanemq.TopicConfig{Partitions: topicPartitions}))
	var addrs []string
	for _, node := range c.nodes {
		addrs = append(addrs, node.addr)
	}
	stored := func() int {
		status, err := c.admin.Topic(t.Context(), topic)
		require.NoError(t, err)
		return int(status.Stored)
	}
	lines := slices.Collect(strings.Lines(file))
	pass := func(count int, prepare, fault func()) {
		before := stored()
		stdin, feed := pipe(t)
		publisher := start(t, stdin, nil, slices.Concat([]string{
			"publish", topic, "--addr", strings.Join(addrs, ","), "--timeout", patience.String(),
		}, flags)...)
		require.NoError(t, stdin.Close(), "or a write would wait for ever for a publisher that has failed")
		write := func(lines []string) {
			_, err := io.WriteString(feed, strings.Join(lines, ""))
			assert.NoError(t, err)
		}
		prepare()
		// Some new lines, then the fault with the copies and the rest on their way.
		split := (before + count) / 2
		write(lines[before:split])
		eventually(t, "the pass is under way", func() bool { return stored() == split })
		fed := make(chan struct{})
		go func() {
			defer close(fed)
			write(lines[:count])
		}()
		fault()
		<-fed
		write(lines[:count])
		require.NoError(t, feed.Close())
		publisher.succeeds()
		sent := split - before + 2*count
		require.Equal(t, fmt.Sprintf("%d messages stored, %d duplicates\n", count-before, sent-(count-before)), publisher.stderr.String())
		require.Equal(t, count, stored())
	}

	c.awaitSpread()
	pass(len(lines)/3, func() {}, func() { testenv.RedisDo(t, redis.URL(), "FLUSHALL") })
	pass(2*len(lines)/3, redis.StallReplica, redis.Failover)
	var primary *server
	pass(len(lines), func() { primary = c.awaitSpread().primaries[topic][0] }, func() { primary.kill() })
	primary.restart()
	for _, node := range c.nodes {
		_, password, _ := strings.Cut(redis.URL(), "sentinel_password=")
		require.NotContains(t, node.stderr.String(), password)
	}
	return primary
}

func TestAFilePublishedThriceAcrossAFlushAFailoverAndAKillIsStoredOnce(t *testing.T) {
	t.Parallel()
	const count = 30_000
	requireStoredOnce(t, publishThrice(t, events(count), append([]string{"--dedup-field", "n"}, keyFlags...)...), count)
}
