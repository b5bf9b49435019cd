package lanemill_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/adapters/lanemill"
	"github.com/lanemq/lanemq/broker"
)

// A router's handler gets one key's messages in order, also across a failure.
func Example() {
	addr, stop := embeddedBroker()
	defer stop()

	pub, err := lanemill.NewPublisher(lanemill.PublisherConfig{Addrs: []string{addr}}, nil)
	exitOn(err)
	defer pub.Close()
	for _, event := range []string{"placed", "paid", "shipped"} {
		msg := message.NewMessage(watermill.NewUUID(), []byte(event))
		msg.Metadata.Set(lanemill.MetadataKey, "order-7")
		exitOn(pub.Publish("orders", msg))
	}

	sub, err := lanemill.NewSubscriber(lanemill.SubscriberConfig{
		Addrs: []string{addr}, ConsumerGroup: "billing", Concurrency: 64,
	}, nil)
	exitOn(err)
	defer sub.Close()
	router, err := message.NewRouter(message.RouterConfig{}, nil)
	exitOn(err)

	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	router.AddConsumerHandler("billing", "orders", sub, func(msg *message.Message) error {
		d, _ := lanemill.DeliveryFromContext(msg.Context())
		fmt.Printf("%s %s, attempt %d\n", d.Key, msg.Payload, d.Attempt)
		switch event := string(msg.Payload); {
		case event == "paid" && d.Attempt == 1:
			return errors.New("the bank is busy")
		case event == "shipped":
			cancel()
		}
		return nil
	})
	exitOn(router.Run(ctx))

	// Output:
	// order-7 placed, attempt 1
	// order-7 paid, attempt 1
	// order-7 paid, attempt 2
	// order-7 shipped, attempt 1
}

// A key function serves code that sets no metadata, such as the CQRS buses.
func ExampleKeyFunc() {
	addr, stop := embeddedBroker()
	defer stop()

	pub, err := lanemill.NewPublisher(lanemill.PublisherConfig{
		Addrs: []string{addr},
		Key: func(_ string, msg *message.Message) (key, subKey string, err error) {
			market, order, ok := strings.Cut(string(msg.Payload), "/")
			if !ok {
				return "", "", errors.New("the payload is not MARKET/ORDER")
			}
			return market, order, nil
		},
	}, nil)
	exitOn(err)
	defer pub.Close()
	exitOn(pub.Publish("orders", message.NewMessage(watermill.NewUUID(), []byte("France/536370"))))

	sub, err := lanemill.NewSubscriber(lanemill.SubscriberConfig{Addrs: []string{addr}, ConsumerGroup: "stock"}, nil)
	exitOn(err)
	defer sub.Close()
	messages, err := sub.Subscribe(context.Background(), "orders")
	exitOn(err)
	msg := <-messages
	fmt.Println(msg.Metadata)
	msg.Ack()

	// Output: map[lanemq_key:France lanemq_sub_key:536370]
}

// A batch is the next few messages of one lane. Partial keeps the work done before a failure.
func ExampleSubscriber_RunBatches() {
	addr, stop := embeddedBroker()
	defer stop()

	pub, err := lanemill.NewPublisher(lanemill.PublisherConfig{Addrs: []string{addr}}, nil)
	exitOn(err)
	defer pub.Close()
	for _, amount := range []string{"10", "20", "thirty", "40"} {
		msg := message.NewMessage(watermill.NewUUID(), []byte(amount))
		msg.Metadata.Set(lanemill.MetadataKey, "account-7")
		exitOn(pub.Publish("payments", msg))
	}

	sub, err := lanemill.NewSubscriber(lanemill.SubscriberConfig{
		Addrs: []string{addr}, ConsumerGroup: "ledger", OnLimit: lanemq.Dead,
	}, nil)
	exitOn(err)
	defer sub.Close()

	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	balance := 0
	exitOn(sub.RunBatches(ctx, "payments", func(_ context.Context, messages []*message.Message) error {
		fmt.Println("a batch of", len(messages))
		for i, msg := range messages {
			amount, err := strconv.Atoi(string(msg.Payload))
			if err != nil {
				return lanemq.Partial(i, lanemq.Permanent(err))
			}
			balance += amount
		}
		cancel()
		return nil
	}))
	fmt.Println("balance:", balance)

	// Output:
	// a batch of 4
	// a batch of 1
	// balance: 70
}

// embeddedBroker stands in for lanemq serve.
func embeddedBroker() (addr string, stop func()) {
	dir, err := os.MkdirTemp("", "lanemill")
	exitOn(err)
	node, err := broker.Start(context.Background(), broker.Config{Dir: dir, Listen: "127.0.0.1:0"})
	exitOn(err)
	return node.Addr(), func() { exitOn(errors.Join(node.Close(), os.RemoveAll(dir))) }
}

func exitOn(err error) {
	if err != nil {
		log.Panic(err)
	}
}
