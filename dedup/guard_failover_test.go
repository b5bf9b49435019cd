package dedup_test

import (
	"errors"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/dedup"
	"github.com/lanemq/lanemq/dedup/redisguard"
	"github.com/lanemq/lanemq/internal/redisurl"
	"github.com/lanemq/lanemq/internal/sqldb/sqltest"
	"github.com/lanemq/lanemq/internal/testenv"
)

func redisClient(t *testing.T, url string) redis.UniversalClient {
	config, err := redisurl.Parse(url)
	require.NoError(t, err)
	return config.NewClient(nil)
}

// survivesFailover fails over in the middle of one effect, and after others that
// are enough to reach every shard.
func survivesFailover(t *testing.T, p place, failover func()) {
	g := p.guard(t, dedup.GuardConfig{Lease: time.Hour, Wait: brief})
	const ids = "abcdefghijkl"
	for _, id := range ids {
		_, err := g.Do(t.Context(), dedup.Entry{Group: "g", ID: string(id)}, returning(string(id)))
		require.NoError(t, err)
	}
	worker := startSlowWorker(t, g)
	failover()

	for _, id := range ids {
		sqltest.Until(t, "the new primary", func() bool {
			result, err := g.Do(t.Context(), dedup.Entry{Group: "g", ID: string(id)}, mustNotRun(t))
			return err == nil && assert.Equal(t, string(id), string(result))
		})
	}
	sqltest.Until(t, "the claim", func() bool {
		_, err := g.Do(t.Context(), payment, mustNotRun(t))
		return errors.Is(err, dedup.ErrClaimed)
	})
	require.NoError(t, worker.finish(nil))
	result, err := g.Do(t.Context(), payment, mustNotRun(t))
	require.NoError(t, err)
	assert.Equal(t, "slow", string(result))
}

func TestGuardOnReplicatedPostgres(t *testing.T) {
	t.Parallel()
	servers := testenv.ReplicatedPostgres(t, 1)
	survivesFailover(t, placeAt(t, sqltest.Pgx, servers.URL()+"&target_session_attrs=read-write"), func() {
		servers.KillPrimary()
		servers.Promote()
	})
}

func TestGuardOnSentinel(t *testing.T) {
	t.Parallel()
	servers := testenv.RedisSentinel(t)
	p := redisPlace(t, redisClient(t, servers.URL()))
	conforms(t, p)
	survivesFailover(t, p, func() {
		servers.StallReplica() // which first lets it catch up
		servers.Failover()
	})
}

func TestGuardOnRedisCluster(t *testing.T) {
	t.Parallel()
	servers := testenv.RedisCluster(t)
	client := redisClient(t, servers.URL())
	p := redisPlace(t, client)
	conforms(t, p)

	shard, err := client.(*redis.ClusterClient).MasterForKey(t.Context(), "any")
	require.NoError(t, err)
	setPolicy := func(policy string) {
		require.NoError(t, shard.ConfigSet(t.Context(), "maxmemory-policy", policy).Err())
	}
	setPolicy("allkeys-lfu")
	_, err = redisguard.New(t.Context(), client, dedup.GuardConfig{})
	require.ErrorIs(t, err, lanemq.ErrInvalid, "one shard evicts")
	setPolicy("noeviction")

	survivesFailover(t, p, servers.Failover)
}
