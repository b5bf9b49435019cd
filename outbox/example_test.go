package outbox_test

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
	"github.com/lanemq/lanemq/outbox"
)

func Example() {
	ctx := context.Background()
	db, client, stop := exampleServers(ctx)
	defer stop()

	box, err := outbox.NewSQL(ctx, db, outbox.Config{})
	exitOn(err)
	relay, err := box.StartRelay(outbox.RelayConfig{Client: client})
	exitOn(err)
	defer relay.Close()

	tx, err := db.BeginTx(ctx, nil)
	exitOn(err)
	defer tx.Rollback()
	_, err = tx.ExecContext(ctx, "INSERT INTO orders VALUES ('A1')")
	exitOn(err)
	exitOn(box.Add(ctx, tx, lanemq.Message{Topic: "orders", Key: "seller-7", Payload: []byte("A1 placed")}))
	exitOn(tx.Commit())
	box.Wake()

	payloads := make(chan string, 1)
	_, err = client.Consume(ctx, lanemq.ConsumerConfig{Topic: "orders", Group: "billing"}, func(_ context.Context, d *lanemq.Delivery) error {
		payloads <- string(d.Payload)
		return nil
	})
	exitOn(err)
	fmt.Println(<-payloads)
	// Output: A1 placed
}

func exampleServers(ctx context.Context) (db *sql.DB, client *lanemq.Client, stop func()) {
	dir, err := os.MkdirTemp("", "lanemq-example-")
	exitOn(err)
	node, err := broker.Start(ctx, broker.Config{Dir: filepath.Join(dir, "broker"), Listen: "127.0.0.1:0"})
	exitOn(err)
	client, err = lanemq.NewClient(lanemq.Config{Addrs: []string{node.Addr()}})
	exitOn(err)
	db, err = sql.Open("sqlite", filepath.Join(dir, "shop.db")+"?_pragma=busy_timeout(60000)")
	exitOn(err)
	_, err = db.ExecContext(ctx, "CREATE TABLE orders (id text PRIMARY KEY)")
	exitOn(err)
	return db, client, func() { exitOn(errors.Join(client.Close(), node.Close(), db.Close(), os.RemoveAll(dir))) }
}

func exitOn(err error) {
	if err != nil {
		log.Panic(err)
	}
}
