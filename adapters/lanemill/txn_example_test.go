package lanemill_test

import (
	"context"
	"database/sql"
	"fmt"
	"time"

	"github.com/ThreeDotsLabs/watermill/components/cqrs"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/adapters/lanemill"
	"github.com/lanemq/lanemq/dedup"
	"github.com/lanemq/lanemq/txn"
)

// An event leaves with one transaction, and takes effect in another.
func Example_transactionToInbox() {
	addr, stop := embeddedBroker()
	defer stop()
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	db, err := sql.Open("sqlite", ":memory:")
	exitOn(err)
	defer db.Close()
	db.SetMaxOpenConns(1)
	_, err = db.ExecContext(ctx, "CREATE TABLE orders (id text); CREATE TABLE invoices (event text)")
	exitOn(err)

	// The order service.
	client, err := lanemq.NewClient(lanemq.Config{Addrs: []string{addr}})
	exitOn(err)
	defer client.Close()
	producer, err := txn.NewSQL(ctx, client, db, txn.Config{Group: "shop"})
	exitOn(err)
	defer producer.Close()
	bus, err := cqrs.NewEventBusWithConfig(lanemill.NewTxnPublisher(lanemill.TxnPublisherConfig{}), cqrs.EventBusConfig{
		GeneratePublishTopic: func(cqrs.GenerateEventPublishTopicParams) (string, error) { return "orders", nil },
		Marshaler:            cqrs.JSONMarshaler{},
	})
	exitOn(err)
	exitOn(txn.Run(ctx, producer, func(ctx context.Context, tx *sql.Tx, _ *txn.Messages) error {
		if _, err := tx.ExecContext(ctx, "INSERT INTO orders VALUES ('7')"); err != nil {
			return err
		}
		return bus.Publish(ctx, orderPlaced{Order: "7"})
	}))

	// The billing service.
	inbox, err := dedup.NewSQLInbox(ctx, db, dedup.InboxConfig{})
	exitOn(err)
	defer inbox.Close()
	once, err := lanemill.InboxMiddleware(lanemill.InboxConfig[*sql.Tx]{Inbox: inbox})
	exitOn(err)
	sub, err := lanemill.NewSubscriber(lanemill.SubscriberConfig{Addrs: []string{addr}, ConsumerGroup: "billing"}, nil)
	exitOn(err)
	defer sub.Close()
	router, err := message.NewRouter(message.RouterConfig{}, nil)
	exitOn(err)
	stopAfterCommit := func(next message.HandlerFunc) message.HandlerFunc {
		return func(msg *message.Message) ([]*message.Message, error) {
			defer cancel()
			return next(msg)
		}
	}
	router.AddMiddleware(stopAfterCommit, once)
	router.AddConsumerHandler("billing", "orders", sub, func(msg *message.Message) error {
		tx, _ := lanemill.TxFromContext[*sql.Tx](msg.Context())
		_, err := tx.ExecContext(msg.Context(), "INSERT INTO invoices VALUES (?)", string(msg.Payload))
		return err
	})
	exitOn(router.Run(ctx))

	var event string
	exitOn(db.QueryRow("SELECT event FROM invoices").Scan(&event))
	fmt.Println("invoiced", event)
	// Output: invoiced {"Order":"7"}
}
