package redis

import (
	"context"
	"log/slog"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq/broker/internal/window"
	"github.com/lanemq/lanemq/broker/internal/window/windowtest"
	"github.com/lanemq/lanemq/internal/testenv"
)

const (
	patience = time.Minute
	poll     = 10 * time.Millisecond
)

var (
	partition = window.Partition{ID: 1}
	entries   = windowtest.Entries(0, 200, windowtest.Epoch)
	ids       = windowtest.IDs(entries)
	first     = windowtest.Addition(0, time.Hour, entries[:100])
	second    = windowtest.Addition(1, time.Hour, entries[100:])
)

func TestMain(m *testing.M) {
	logging.Disable()
	windowtest.Seed(20, 40)
	testenv.Main(m)
}

func open(t testing.TB, url string) *Store {
	t.Helper()
	s, err := New(url, slog.New(slog.DiscardHandler))
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, s.Close()) })
	return s
}

// info adds up a number from INFO over the store's primaries.
func info(t testing.TB, s *Store, field string) float64 {
	var millionths atomic.Int64
	add := func(ctx context.Context, server *redis.Client) error {
		text, err := server.Info(ctx).Result()
		if err != nil {
			return err
		}
		_, text, _ = strings.Cut(text, "\n"+field+":")
		text, _, _ = strings.Cut(text, "\r")
		n, err := strconv.ParseFloat(text, 64)
		millionths.Add(int64(n * 1e6))
		return err
	}
	if cluster, ok := s.client.(*redis.ClusterClient); ok {
		require.NoError(t, cluster.ForEachMaster(t.Context(), add))
	} else {
		require.NoError(t, add(t.Context(), s.client.(*redis.Client)))
	}
	return float64(millionths.Load()) / 1e6
}

func subject(t testing.TB, url string) windowtest.Subject {
	testenv.RedisDo(t, url, "FLUSHALL", "SYNC")
	s := open(t, url)
	return windowtest.Subject{
		Store: s, Peer: open(t, url),
		Bytes: func() int64 { return int64(info(t, s, "used_memory")) },
		ServerCPU: func() time.Duration {
			return time.Duration(1e9 * (info(t, s, "used_cpu_user") + info(t, s, "used_cpu_sys")))
		},
	}
}

func TestConformance(t *testing.T) {
	for name, start := range map[string]func(testing.TB) string{
		"single":   testenv.Redis,
		"sentinel": func(t testing.TB) string { return testenv.RedisSentinel(t).URL() },
		"cluster":  func(t testing.TB) string { return testenv.RedisCluster(t).URL() },
	} {
		t.Run(name, func(t *testing.T) {
			url := start(t)
			windowtest.Run(t, func(t testing.TB) windowtest.Subject { return subject(t, url) })
		})
	}
}

func BenchmarkStore(b *testing.B) {
	windowtest.Benchmark(b, func(t testing.TB) windowtest.Subject { return subject(t, testenv.Redis(t)) })
}

func TestAFewIDsTakeLittleSpace(t *testing.T) {
	s := open(t, testenv.Redis(t))
	windowtest.Add(t, s, partition, windowtest.Addition(0, time.Hour, entries[:10]))
	size, err := s.client.MemoryUsage(t.Context(), key(partition), 0).Result()
	require.NoError(t, err)
	t.Log(size, "bytes")
	assert.Less(t, size, int64(1500))
}

func TestWhatHasLostAPartIsEmpty(t *testing.T) {
	url := testenv.Redis(t)
	s := open(t, url)
	bucket := string([]byte{ids[0][0], ids[0][1], ids[0][2] & 0xf0})
	for _, loss := range [][]string{{"FLUSHALL"}, {"DEL", key(partition)}, {"HDEL", key(partition), "state"}, {"HDEL", key(partition), bucket}} {
		windowtest.Add(t, s, partition, first)
		testenv.RedisDo(t, url, loss...)
		windowtest.Expect(t, s, partition, ids, window.Mark{}, nil)
		mark, err := s.Add(t.Context(), partition, second)
		require.NoError(t, err)
		assert.Zero(t, mark)

		// Nothing is left of the old history in a new one.
		windowtest.Add(t, s, partition, windowtest.Addition(0, time.Hour, second.Entries))
		windowtest.Expect(t, s, partition, ids, first.To, second.Entries)
		require.NoError(t, s.Clear(t.Context(), partition))
	}
}

func TestFlushedScriptsAreLoadedAgain(t *testing.T) {
	url := testenv.Redis(t)
	s := open(t, url)
	for _, a := range []window.Addition{first, second} {
		windowtest.Add(t, s, partition, a)
		windowtest.Expect(t, s, partition, windowtest.IDs(a.Entries), a.To, a.Entries)
		require.NoError(t, s.Expire(t.Context(), partition, 0))
		testenv.RedisDo(t, url, "SCRIPT", "FLUSH")
	}
}

func TestASweepIsDueTwiceAWindowAndCanBeResumed(t *testing.T) {
	s := open(t, testenv.Redis(t))
	old, fresh := windowtest.Entries(0, 5000, 1000), windowtest.Entries(5000, 5000, 9000)
	windowtest.Add(t, s, partition, windowtest.Addition(0, 8*time.Second, old))
	windowtest.Add(t, s, partition, windowtest.Addition(1, 8*time.Second, fresh))
	step := func(before int64) string {
		outcome, err := s.run(t.Context(), expireScript, partition, before, true)
		require.NoError(t, err)
		return outcome
	}
	assert.Equal(t, "done", step(4999))
	assert.Equal(t, "began", step(5000))
	_, left, err := s.Lookup(t.Context(), partition, windowtest.IDs(old))
	require.NoError(t, err)
	assert.InDelta(t, 4750, len(left), 249, "a step is short")

	require.NoError(t, s.Expire(t.Context(), partition, 5000))
	windowtest.Expect(t, s, partition, windowtest.IDs(append(old, fresh...)), windowtest.Mark(2), fresh)
	assert.Equal(t, "done", step(9000))
}

func TestAFullServerRefusesOnlyAdditions(t *testing.T) {
	url := testenv.Redis(t)
	s := open(t, url)
	fresh := windowtest.Entries(1000, 10, windowtest.Epoch+time.Hour.Milliseconds())
	windowtest.Add(t, s, partition, first)
	windowtest.Add(t, s, partition, windowtest.Addition(1, time.Hour, fresh))
	testenv.RedisDo(t, url, "CONFIG", "SET", "maxmemory", "1")

	_, err := s.Add(t.Context(), partition, windowtest.Addition(2, time.Hour, entries[100:]))
	require.ErrorContains(t, err, "maxmemory")
	windowtest.Expect(t, s, partition, ids, windowtest.Mark(2), first.Entries)
	require.NoError(t, s.Expire(t.Context(), partition, fresh[0].Time))
	windowtest.Expect(t, s, partition, append(windowtest.IDs(fresh), ids...), windowtest.Mark(2), fresh)
	require.NoError(t, s.Clear(t.Context(), partition))
}
