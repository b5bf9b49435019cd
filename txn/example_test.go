package txn_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/broker"
	"github.com/lanemq/lanemq/txn"
)

// An order's event is delivered only if the order is in the database.
func ExampleRun() {
	ctx := context.Background()
	client, db, stop := exampleSetUp()
	defer stop()

	producer, err := txn.NewSQL(ctx, client, db, txn.Config{Group: "shop"})
	exitOn(err)
	defer producer.Close()

	for _, order := range []string{"order-1", "order-1", "order-2"} {
		err := txn.Run(ctx, producer, func(ctx context.Context, tx *sql.Tx, out *txn.Messages) error {
			if err := out.Add(lanemq.Message{Topic: "orders", Key: "uk", Payload: []byte(order + " placed")}); err != nil {
				return err
			}
			_, err := tx.ExecContext(ctx, "INSERT INTO orders (id) VALUES (?)", order)
			return err
		})
		fmt.Println(order, "rolled back:", errors.Is(err, txn.ErrRolledBack))
	}
	printDelivered(client, 2)

	// Output:
	// order-1 rolled back: false
	// order-1 rolled back: true
	// order-2 rolled back: false
	// order-1 placed
	// order-2 placed
}

// Code that begins its own transaction calls Join in place of Commit.
func ExampleJoin() {
	ctx := context.Background()
	client, db, stop := exampleSetUp()
	defer stop()

	producer, err := txn.NewSQL(ctx, client, db, txn.Config{Group: "shop"})
	exitOn(err)
	defer producer.Close()

	tx, err := db.BeginTx(ctx, nil)
	exitOn(err)
	defer tx.Rollback()
	_, err = tx.ExecContext(ctx, "INSERT INTO orders (id) VALUES ('order-1')")
	exitOn(err)
	exitOn(txn.Join(ctx, producer, tx, func(_ context.Context, _ *sql.Tx, out *txn.Messages) error {
		return out.Add(lanemq.Message{Topic: "orders", Key: "uk", Payload: []byte("order-1 placed")})
	}))
	printDelivered(client, 1)

	// Output:
	// order-1 placed
}

// exampleSetUp starts a broker and opens SQLite, in a temporary folder.
func exampleSetUp() (client *lanemq.Client, db *sql.DB, stop func()) {
	dir, err := os.MkdirTemp("", "lanemq-example")
	exitOn(err)
	node, err := broker.Start(context.Background(), broker.Config{Dir: filepath.Join(dir, "broker"), Listen: "127.0.0.1:0"})
	exitOn(err)
	client, err = lanemq.NewClient(lanemq.Config{Addrs: []string{node.Addr()}})
	exitOn(err)
	db, err = sql.Open("sqlite", filepath.Join(dir, "shop.db"))
	exitOn(err)
	db.SetMaxOpenConns(1)
	_, err = db.Exec("CREATE TABLE orders (id text PRIMARY KEY)")
	exitOn(err)
	return client, db, func() { exitOn(errors.Join(client.Close(), node.Close(), db.Close(), os.RemoveAll(dir))) }
}

func printDelivered(client *lanemq.Client, count int) {
	payloads := make(chan []byte, count)
	_, err := client.Consume(context.Background(), lanemq.ConsumerConfig{Topic: "orders", Group: "print"},
		func(_ context.Context, d *lanemq.Delivery) error {
			payloads <- d.Payload
			return nil
		})
	exitOn(err)
	for range count {
		fmt.Printf("%s\n", <-payloads)
	}
}

func exitOn(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
