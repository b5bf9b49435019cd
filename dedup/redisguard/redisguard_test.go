package redisguard_test

import (
	"context"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/dedup"
	"github.com/lanemq/lanemq/dedup/redisguard"
	"github.com/lanemq/lanemq/internal/testenv"
)

// The conformance suite and the faults of every store are in package dedup.

func TestMain(m *testing.M) { testenv.Main(m) }

func connect(t *testing.T) *redis.Client {
	options, err := redis.ParseURL(testenv.Redis(t))
	require.NoError(t, err)
	client := redis.NewClient(options)
	t.Cleanup(func() { assert.NoError(t, client.Close()) })
	return client
}

// do reports whether the effect ran.
func do(t *testing.T, g *dedup.Guard, id string) (ran bool, err error) {
	_, err = g.Do(t.Context(), dedup.Entry{Group: "billing", ID: id}, func(context.Context) ([]byte, error) {
		ran = true
		return nil, nil
	})
	return ran, err
}

func TestEvictingRedisIsRefused(t *testing.T) {
	client := connect(t)
	g, err := redisguard.New(t.Context(), client, dedup.GuardConfig{})
	require.NoError(t, err)
	for _, policy := range []string{"allkeys-lru", "volatile-ttl"} {
		require.NoError(t, client.ConfigSet(t.Context(), "maxmemory-policy", policy).Err())
		_, err = redisguard.New(t.Context(), client, dedup.GuardConfig{})
		assert.ErrorIs(t, err, lanemq.ErrInvalid)
		assert.ErrorContains(t, err, policy)

		ran, err := do(t, g, "1")
		assert.ErrorContains(t, err, policy, "by a guard that is already open")
		assert.False(t, ran)
	}
}

func TestFullRedisStartsNoEffect(t *testing.T) {
	client := connect(t)
	g, err := redisguard.New(t.Context(), client, dedup.GuardConfig{})
	require.NoError(t, err)
	_, err = do(t, g, "done")
	require.NoError(t, err)

	require.NoError(t, client.ConfigSet(t.Context(), "maxmemory", "1").Err())
	ran, err := do(t, g, "new")
	assert.ErrorContains(t, err, "OOM")
	assert.False(t, ran)
	ran, err = do(t, g, "done")
	assert.NoError(t, err)
	assert.False(t, ran)
}

func TestEffectIsCompletedAfterRedisForgetsItsClaimAndScripts(t *testing.T) {
	client := connect(t)
	g, err := redisguard.New(t.Context(), client, dedup.GuardConfig{})
	require.NoError(t, err)
	_, err = do(t, g, "loads the scripts")
	require.NoError(t, err)
	_, err = g.Do(t.Context(), dedup.Entry{Group: "billing", ID: "1"}, func(ctx context.Context) ([]byte, error) {
		require.NoError(t, client.ScriptFlush(ctx).Err())
		return nil, client.FlushAll(ctx).Err()
	})
	require.NoError(t, err)
	ran, err := do(t, g, "1")
	assert.NoError(t, err)
	assert.False(t, ran)
}

func TestBadInputIsNamed(t *testing.T) {
	client := connect(t)
	ring := redis.NewRing(&redis.RingOptions{Addrs: map[string]string{"only": client.Options().Addr}})
	defer ring.Close()
	construct := func(client redis.UniversalClient, cfg dedup.GuardConfig) error {
		_, err := redisguard.New(t.Context(), client, cfg)
		return err
	}
	for text, err := range map[string]error{
		"client is nil": construct(nil, dedup.GuardConfig{}),
		"Ring":          construct(ring, dedup.GuardConfig{}),
		"Schema":        construct(client, dedup.GuardConfig{Schema: strings.Repeat("x", 64)}),
		"Lease":         construct(client, dedup.GuardConfig{Lease: -1}),
	} {
		assert.ErrorIs(t, err, lanemq.ErrInvalid, text)
		assert.ErrorContains(t, err, text)
	}
}
