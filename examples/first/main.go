// Command first is the README's program: it takes an order and bills it once.
//
//	go run ./examples/first 127.0.0.1:7450 postgres://localhost/shop
package main

import (
	"context"
	"errors"
	"log"
	"os"
	"os/signal"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/adapters/lanemill"
	"github.com/lanemq/lanemq/dedup"
	"github.com/lanemq/lanemq/txn"
)

func main() {
	if len(os.Args) != 3 {
		log.Fatal("usage: first BROKER_ADDRESS POSTGRES_URL")
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	run(ctx, os.Args[1:2], os.Args[2])
}

func run(ctx context.Context, addrs []string, databaseURL string) {
	pool := must(pgxpool.New(ctx, databaseURL))
	defer pool.Close()
	must(pool.Exec(ctx, "CREATE TABLE IF NOT EXISTS orders (id text); CREATE TABLE IF NOT EXISTS invoices (id text)"))
	client := must(lanemq.NewClient(lanemq.Config{Addrs: addrs}))
	defer client.Close()

	// The order and its event commit together. A second run within a day is a duplicate, and rolls back.
	producer := must(txn.NewPgx(ctx, client, pool, txn.Config{Group: "shop"}))
	defer producer.Close()
	err := txn.Run(ctx, producer, func(ctx context.Context, tx pgx.Tx, out *txn.Messages) error {
		if _, err := tx.Exec(ctx, "INSERT INTO orders VALUES ('A1')"); err != nil {
			return err
		}
		return out.Add(lanemq.Message{Topic: "orders", Key: "seller-7", SubKey: "A1", DedupID: "A1/placed", Payload: []byte("A1")})
	})
	if !errors.Is(err, lanemq.ErrDuplicate) {
		check(err)
	}

	// An order's events come in order, and a seller's orders in parallel. With the inbox, the INSERT happens once.
	inbox := must(dedup.NewPgxInbox(ctx, pool, dedup.InboxConfig{}))
	defer inbox.Close()
	subscriber := must(lanemill.NewSubscriber(lanemill.SubscriberConfig{Addrs: addrs, ConsumerGroup: "billing"}, nil))
	defer subscriber.Close()
	router := must(message.NewRouter(message.RouterConfig{}, nil))
	router.AddMiddleware(must(lanemill.InboxMiddleware(lanemill.InboxConfig[pgx.Tx]{Inbox: inbox})))
	router.AddConsumerHandler("billing", "orders", subscriber, func(msg *message.Message) error {
		log.Printf("billing %q", msg.Payload)
		tx, _ := lanemill.TxFromContext[pgx.Tx](msg.Context())
		_, err := tx.Exec(msg.Context(), "INSERT INTO invoices VALUES ($1)", string(msg.Payload))
		return err
	})
	check(router.Run(ctx))
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
