package main

import (
	"context"
	"errors"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/lanemq/lanemq/adapters/lanemill"
	"github.com/lanemq/lanemq/adapters/mqtt"
)

const packingTime = 10 * time.Millisecond

// startPacker runs one instance of a Watermill service. All are in one group, so
// each scan goes to one of them. The MQTT topic is the key, so a scanner's next
// scan waits until its last is packed, by whichever instance.
func startPacker(ctx context.Context, addr, name string, packed *tally) (stop func() error, err error) {
	router, err := message.NewRouter(message.RouterConfig{}, nil)
	if err != nil {
		return nil, err
	}
	subscriber, err := lanemill.NewSubscriber(lanemill.SubscriberConfig{Addrs: []string{addr}, ConsumerGroup: "packing", Concurrency: 1}, nil)
	if err != nil {
		return nil, err
	}
	router.AddConsumerHandler(name, scansTopic, subscriber, func(msg *message.Message) error {
		time.Sleep(packingTime)
		packed.add(name, msg.Metadata.Get(mqtt.MetadataTopic), msg.Payload)
		return nil
	})

	ended := make(chan error, 1)
	go func() { ended <- router.Run(ctx) }()
	select {
	case <-router.Running():
		return func() error { return errors.Join(subscriber.Close(), router.Close(), <-ended) }, nil
	case err := <-ended:
		return nil, errors.Join(err, subscriber.Close())
	}
}
