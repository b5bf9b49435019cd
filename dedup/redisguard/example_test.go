package redisguard_test

import (
	"context"
	"fmt"
	"log"

	"github.com/redis/go-redis/v9"

	"github.com/lanemq/lanemq/dedup"
	"github.com/lanemq/lanemq/dedup/redisguard"
)

// The second call gets the first one's receipt, and charges nothing. This needs a Redis on its default port.
func ExampleNew() {
	ctx := context.Background()
	client := redis.NewClient(&redis.Options{Addr: "127.0.0.1:6379"})
	defer client.Close()
	guard, err := redisguard.New(ctx, client, dedup.GuardConfig{})
	if err != nil {
		log.Panic(err)
	}
	defer guard.Close()

	for range 2 {
		receipt, err := guard.Do(ctx, dedup.Entry{Group: "billing", ID: "charge:A1"}, func(ctx context.Context) ([]byte, error) {
			fmt.Println("charging under the key", dedup.IdempotencyKey(ctx))
			return []byte("receipt-1"), nil
		})
		fmt.Println(string(receipt), err)
	}
}
