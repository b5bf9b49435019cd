package redisguard_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq/dedup"
	"github.com/lanemq/lanemq/dedup/redisguard"
)

func TestEffectIsCompletedAlthoughRedisHasFilledUpMeanwhile(t *testing.T) {
	client := connect(t)
	g, err := redisguard.New(t.Context(), client, dedup.GuardConfig{})
	require.NoError(t, err)
	_, err = g.Do(t.Context(), dedup.Entry{Group: "billing", ID: "1"}, func(ctx context.Context) ([]byte, error) {
		return []byte("receipt"), client.ConfigSet(ctx, "maxmemory", "1").Err()
	})
	require.NoError(t, err)
	ran, err := do(t, g, "1")
	assert.NoError(t, err)
	assert.False(t, ran)
}
