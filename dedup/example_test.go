package dedup_test

import (
	"context"
	"database/sql"
	"fmt"
	"log"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/dedup"
)

// A payment that is delivered twice is booked once.
func ExampleInbox_Handler() {
	ctx := context.Background()
	db := exampleDatabase()
	defer db.Close()
	inbox, err := dedup.NewSQLInbox(ctx, db, dedup.InboxConfig{})
	exitOn(err)
	defer inbox.Close()

	// Give this to Client.Consume.
	handler := inbox.Handler(func(ctx context.Context, tx *sql.Tx, _ *lanemq.Delivery) error {
		_, err := tx.ExecContext(ctx, "UPDATE account SET balance = balance + 10")
		return err
	})
	payment := &lanemq.Delivery{Group: "billing", Message: lanemq.Message{Topic: "payments", ID: "payment-1"}}
	exitOn(handler(ctx, payment))
	exitOn(handler(ctx, payment))

	var balance int
	exitOn(db.QueryRowContext(ctx, "SELECT balance FROM account").Scan(&balance))
	fmt.Println("balance:", balance)
	// Output: balance: 10
}

// A handler that owns its transaction records the message first, and commits
// whatever the answer.
func ExampleInbox_Record() {
	ctx := context.Background()
	db := exampleDatabase()
	defer db.Close()
	inbox, err := dedup.NewSQLInbox(ctx, db, dedup.InboxConfig{})
	exitOn(err)
	defer inbox.Close()

	handler := func(ctx context.Context, d *lanemq.Delivery) error {
		tx, err := db.BeginTx(ctx, nil)
		if err != nil {
			return err
		}
		defer tx.Rollback()
		first, err := inbox.Record(ctx, tx, d)
		if err != nil {
			return err
		}
		fmt.Println(d.ID, "is new:", first)
		return tx.Commit()
	}
	payment := &lanemq.Delivery{Group: "billing", Message: lanemq.Message{Topic: "payments", ID: "payment-1"}}
	exitOn(handler(ctx, payment))
	exitOn(handler(ctx, payment))

	// Output:
	// payment-1 is new: true
	// payment-1 is new: false
}

func exampleDatabase() *sql.DB {
	db, err := sql.Open("sqlite", ":memory:")
	exitOn(err)
	db.SetMaxOpenConns(1)
	_, err = db.Exec("CREATE TABLE account (balance integer); INSERT INTO account VALUES (0)")
	exitOn(err)
	return db
}

func exitOn(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
