package lanemq_test

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/broker"
)

func check(err error) {
	if err != nil {
		panic(err)
	}
}

// connect starts a broker for one example.
func connect() (_ *lanemq.Client, stop func()) {
	dir, err := os.MkdirTemp("", "lanemq")
	check(err)
	node, err := broker.Start(context.Background(), broker.Config{Dir: dir, Listen: "127.0.0.1:0"})
	check(err)
	client, err := lanemq.NewClient(lanemq.Config{Addrs: []string{node.Addr()}})
	check(err)
	return client, func() { check(errors.Join(client.Close(), node.Close(), os.RemoveAll(dir))) }
}

func Example() {
	ctx := context.Background()
	client, stop := connect()
	defer stop()

	producer, err := client.NewProducer(lanemq.ProducerConfig{})
	check(err)
	_, err = producer.Publish(ctx,
		lanemq.Message{Topic: "orders", Key: "536365", Payload: []byte("placed")},
		lanemq.Message{Topic: "orders", Key: "536365", Payload: []byte("paid")},
	)
	check(err)

	handled := make(chan string, 2)
	_, err = client.Consume(ctx, lanemq.ConsumerConfig{Topic: "orders", Group: "billing"},
		func(_ context.Context, d *lanemq.Delivery) error {
			if d.Attempt == 1 && string(d.Payload) == "placed" {
				return errors.New("not yet") // "paid" waits for the retry
			}
			handled <- fmt.Sprintf("%s %s, attempt %d", d.Key, d.Payload, d.Attempt)
			return nil
		})
	check(err)
	fmt.Println(<-handled)
	fmt.Println(<-handled)
	// Output:
	// 536365 placed, attempt 2
	// 536365 paid, attempt 1
}

func ExampleProducer_Prepare() {
	ctx := context.Background()
	client, stop := connect()
	defer stop()

	producer, err := client.NewProducer(lanemq.ProducerConfig{
		Group: "order-service",
		Checker: func(context.Context, lanemq.Check) (lanemq.Verdict, error) {
			// Look the transaction's ID up in your database.
			return lanemq.VerdictUnknown, nil
		},
	})
	check(err)
	tx, err := producer.NewTransaction(ctx, lanemq.Message{Topic: "orders", Key: "536365", Payload: []byte("placed")})
	check(err)
	check(producer.Prepare(ctx, tx))
	// Commit your database transaction here, with tx.ID recorded in it.
	check(producer.Commit(ctx, tx))

	fmt.Println(errors.Is(producer.Rollback(ctx, tx), lanemq.ErrDecided))
	// Output: true
}
