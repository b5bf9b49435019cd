package dedup_test

import (
	"context"
	"errors"
	"fmt"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/dedup"
)

// A charge that fails is tried again with the same idempotency key, and one that
// has succeeded is not.
func ExampleGuard_Handler() {
	ctx := context.Background()
	db := exampleDatabase()
	defer db.Close()
	guard, err := dedup.NewSQLGuard(ctx, db, dedup.GuardConfig{})
	exitOn(err)
	defer guard.Close()

	// Give this to Client.Consume.
	handler := guard.Handler(func(ctx context.Context, d *lanemq.Delivery) error {
		fmt.Println("charging with key", dedup.IdempotencyKey(ctx))
		if d.Attempt == 1 {
			return errors.New("the provider timed out")
		}
		return nil
	})
	order := &lanemq.Delivery{Group: "billing", Message: lanemq.Message{Topic: "orders", ID: "order-1"}}
	for order.Attempt = 1; order.Attempt <= 3; order.Attempt++ {
		fmt.Println("error:", handler(ctx, order))
	}

	// Output:
	// charging with key 7b7de096-5e12-8190-bcfb-d3d03b978adc
	// error: the provider timed out
	// charging with key 7b7de096-5e12-8190-bcfb-d3d03b978adc
	// error: <nil>
	// error: <nil>
}
