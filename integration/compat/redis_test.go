package compat

import (
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq/broker"
	"github.com/lanemq/lanemq/dedup"
	"github.com/lanemq/lanemq/dedup/redisguard"
	"github.com/lanemq/lanemq/internal/sqldb/sqltest"
	"github.com/lanemq/lanemq/internal/testenv"
)

const indexPrefix = "lanemq:dedup:"

// hash is a Redis key in a fixture. DUMP's bytes would suit only some versions of Redis.
type hash struct {
	// TTL counts from when the fixture is loaded. 0 is none.
	TTL time.Duration `json:"ttl_ns,omitempty"`
	// Fields has names and values in hexadecimal.
	Fields map[string]string `json:"fields"`
}

type redisServer struct {
	*redis.Client
	url string
}

func newRedis(t *testing.T) redisServer {
	t.Helper()
	url := testenv.Redis(t)
	options, err := redis.ParseURL(url)
	require.NoError(t, err)
	r := redisServer{redis.NewClient(options), url}
	t.Cleanup(func() { _ = r.Close() })
	return r
}

func TestRedisOpensWhole(t *testing.T) {
	eachFixture(t, func(t *testing.T, f fixture) {
		r := newRedis(t)
		r.load(t, f)
		require.NoError(t, r.ConfigResetStat(t.Context()).Err())

		opened{node: start(t, broker.Config{Dir: f.folder(t), Dedup: r.url})}.checkDedup(t)
		// A later layout may start its index afresh.
		if f == latest(t) {
			stats, err := r.Info(t.Context(), "commandstats").Result()
			require.NoError(t, err)
			assert.Contains(t, stats, "cmdstat_hmget:")
			assert.NotContains(t, stats, "cmdstat_hset:", "the dedup index was filled again, and not read")
		}
		checkGuard(t, r.guard(t))
	})
}

// fillRedis has a node index the dedup IDs of the fixture's data folder. It returns the index's layout.
func fillRedis(t *testing.T, f fixture) (layout int) {
	r := newRedis(t)
	n := start(t, broker.Config{Dir: f.folder(t), Dedup: r.url})
	sqltest.Until(t, "the dedup index", func() bool {
		indexed := uint64(0)
		for _, key := range r.keys(t, indexPrefix+"*") {
			state, err := r.HGet(t.Context(), key, "state").Bytes()
			require.NoError(t, err)
			indexed += binary.BigEndian.Uint64(state)
		}
		return indexed == storedIDs
	})
	n.Stop()
	fillGuard(t, r.guard(t))

	data, err := json.MarshalIndent(r.dump(t), "", "")
	require.NoError(t, err)
	f.write(t, redisFile, append(data, '\n'))
	layout, err = strconv.Atoi(strings.Split(r.keys(t, indexPrefix+"*")[0], ":")[2])
	require.NoError(t, err)
	return layout
}

func (r redisServer) guard(t *testing.T) *dedup.Guard {
	t.Helper()
	guard, err := redisguard.New(t.Context(), r.Client, dedup.GuardConfig{Keep: keep})
	require.NoError(t, err)
	return guard
}

func (r redisServer) keys(t *testing.T, pattern string) []string {
	t.Helper()
	keys, err := r.Keys(t.Context(), pattern).Result()
	require.NoError(t, err)
	return keys
}

func (r redisServer) dump(t *testing.T) map[string]hash {
	t.Helper()
	hashes := map[string]hash{}
	for _, key := range r.keys(t, "*") {
		fields, err := r.HGetAll(t.Context(), key).Result()
		require.NoError(t, err)
		ttl, err := r.PTTL(t.Context(), key).Result()
		require.NoError(t, err)
		hashes[key] = hash{TTL: max(ttl, 0), Fields: map[string]string{}}
		for name, value := range fields {
			hashes[key].Fields[hex.EncodeToString([]byte(name))] = hex.EncodeToString([]byte(value))
		}
	}
	return hashes
}

func (r redisServer) load(t *testing.T, f fixture) {
	t.Helper()
	var hashes map[string]hash
	require.NoError(t, json.Unmarshal(f.read(t, redisFile), &hashes))
	decode := func(text string) string {
		data, err := hex.DecodeString(text)
		require.NoError(t, err)
		return string(data)
	}
	for key, h := range hashes {
		var pairs []string
		for name, value := range h.Fields {
			pairs = append(pairs, decode(name), decode(value))
		}
		require.NoError(t, r.HSet(t.Context(), key, pairs).Err())
		if h.TTL > 0 {
			require.NoError(t, r.PExpire(t.Context(), key, h.TTL).Err())
		}
	}
}
