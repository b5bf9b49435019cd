package mqtt_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"

	paho "github.com/eclipse/paho.mqtt.golang"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/adapters/mqtt"
	"github.com/lanemq/lanemq/broker"
)

// A route makes devices' messages a topic, which a group of services shares.
func Example() {
	ctx := context.Background()
	client, stop := embeddedBroker(ctx)
	defer stop()

	server, err := mqtt.Start(ctx, mqtt.Config{
		Client: client, Listen: "127.0.0.1:0",
		Routes: []mqtt.Route{{Filter: "scanners/+/scans", Topic: "scans"}},
	})
	exitOn(err)
	defer server.Close()

	wait := func(token paho.Token) {
		token.Wait()
		exitOn(token.Error())
	}
	scanner := paho.NewClient(paho.NewClientOptions().AddBroker("tcp://" + server.Addr()).SetClientID("scanner-17"))
	wait(scanner.Connect())
	defer scanner.Disconnect(1000)
	wait(scanner.Publish("scanners/17/scans", 2, false, "parcel-4"))

	scans := make(chan string, 1)
	_, err = client.Consume(ctx, lanemq.ConsumerConfig{Topic: "scans", Group: "packing"}, func(_ context.Context, d *lanemq.Delivery) error {
		scans <- fmt.Sprintf("%s: %s at QoS %s", d.Key, d.Payload, d.Metadata[mqtt.MetadataQoS])
		return nil
	})
	exitOn(err)
	fmt.Println(<-scans)

	// Output: scanners/17/scans: parcel-4 at QoS 2
}

// embeddedBroker stands in for lanemq serve.
func embeddedBroker(ctx context.Context) (client *lanemq.Client, stop func()) {
	dir, err := os.MkdirTemp("", "lanemq-example-")
	exitOn(err)
	node, err := broker.Start(ctx, broker.Config{Dir: dir, Listen: "127.0.0.1:0"})
	exitOn(err)
	client, err = lanemq.NewClient(lanemq.Config{Addrs: []string{node.Addr()}})
	exitOn(err)
	return client, func() { exitOn(errors.Join(client.Close(), node.Close(), os.RemoveAll(dir))) }
}

func exitOn(err error) {
	if err != nil {
		log.Panic(err)
	}
}
