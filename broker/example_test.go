package broker_test

import (
	"context"
	"fmt"
	"os"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/broker"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func Example() {
	ctx := context.Background()
	dir := must(os.MkdirTemp("", "lanemq"))
	defer os.RemoveAll(dir)
	node := must(broker.Start(ctx, broker.Config{Dir: dir, Listen: "127.0.0.1:0"}))
	defer node.Close()

	client := must(lanemq.NewClient(lanemq.Config{Addrs: []string{node.Addr()}}))
	defer client.Close()
	producer := must(client.NewProducer(lanemq.ProducerConfig{}))
	acks := must(producer.Publish(ctx, lanemq.Message{Topic: "orders", Payload: []byte("hello")}))
	fmt.Println("stored at offset", acks[0].Offset)
	// Output: stored at offset 0
}
