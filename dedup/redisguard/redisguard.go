// Package redisguard keeps a [dedup.Guard]'s entries in Redis: one server,
// Sentinel or Cluster.
//
// Redis replicates asynchronously, and by default does not sync its writes. A
// failover or a restart can thus forget entries, whose effects may then repeat.
package redisguard

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/dedup"
)

const (
	defaultSchema  = "lanemq"
	maxSchemaBytes = 63
)

// New returns a guard on client, which stays the caller's to close. It refuses a
// Redis that may evict keys. ctx bounds only this call.
func New(ctx context.Context, client redis.UniversalClient, cfg dedup.GuardConfig) (*dedup.Guard, error) {
	if len(cfg.Schema) > maxSchemaBytes {
		return nil, fmt.Errorf("%w: GuardConfig.Schema must be at most %d bytes", lanemq.ErrInvalid, maxSchemaBytes)
	}
	guard, err := dedup.NewGuard(store{client: client, prefix: cmp.Or(cfg.Schema, defaultSchema) + ":guard:"}, cfg)
	if err != nil {
		return nil, err
	}
	switch client := client.(type) {
	case nil:
		err = fmt.Errorf("%w: the Redis client is nil", lanemq.ErrInvalid)
	case *redis.Ring:
		err = fmt.Errorf("%w: a redis.Ring moves keys when a shard is down, so it cannot hold claims", lanemq.ErrInvalid)
	case *redis.ClusterClient:
		err = client.ForEachMaster(ctx, func(ctx context.Context, shard *redis.Client) error { return checkEviction(ctx, shard) })
	default:
		err = checkEviction(ctx, client)
	}
	if err != nil {
		return nil, err
	}
	return guard, nil
}

// checkEviction asks INFO, because hosted Redis seldom allows CONFIG.
func checkEviction(ctx context.Context, server redis.Cmdable) error {
	info, err := server.Info(ctx, "memory").Result()
	if err != nil {
		return fmt.Errorf("redisguard: reading Redis's maxmemory-policy: %w", err)
	}
	_, rest, _ := strings.Cut(info, "maxmemory_policy:")
	if policy, _, _ := strings.Cut(rest, "\r\n"); policy != "noeviction" {
		return evicting(policy)
	}
	return nil
}

func evicting(policy string) error {
	return fmt.Errorf("%w: Redis's maxmemory-policy is %q, which can drop the guard's entries; set it to noeviction",
		lanemq.ErrInvalid, policy)
}
