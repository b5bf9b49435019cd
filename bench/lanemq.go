package main

import (
	"cmp"
	"context"
	"errors"
	"sync"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/lanemq/lanemq/adapters/lanemill"
	"github.com/lanemq/lanemq/broker"
)

const (
	laneMQTopic = "bench"
	laneMQGroup = "bench"
)

func serveLaneMQ(ctx context.Context, at site) (addr string, stop func() error, err error) {
	cfg := broker.Config{Dir: at.Dir, Listen: cmp.Or(at.Listen, "127.0.0.1:0"), Schema: at.Schema, Dedup: at.Dedup}
	if at.Postgres != "" {
		cfg.Stores = []string{at.Postgres}
	}
	node, err := broker.Start(ctx, cfg)
	if err != nil {
		return "", nil, err
	}
	return node.Addr(), node.Close, nil
}

// dispatch is a way to get a subscriber's messages to a handler.
type dispatch func(ctx context.Context, c *laneMQClient, handle func([]byte) error) error

func laneMQModes(way dispatch) func(workload) []mode {
	connect := func(_ context.Context, addr string) (client, error) {
		addrs := []string{addr}
		pub, err := lanemill.NewPublisher(lanemill.PublisherConfig{Addrs: addrs}, nil)
		if err != nil {
			return nil, err
		}
		sub, err := lanemill.NewSubscriber(lanemill.SubscriberConfig{Addrs: addrs, ConsumerGroup: laneMQGroup, Concurrency: workers}, nil)
		if err != nil {
			return nil, errors.Join(err, pub.Close())
		}
		return &laneMQClient{pub: pub, sub: sub, dispatch: way}, nil
	}
	return func(workload) []mode { return []mode{{connect: connect}} }
}

type laneMQClient struct {
	pub      *lanemill.Publisher
	sub      *lanemill.Subscriber
	dispatch dispatch

	readers sync.WaitGroup
	router  *message.Router // nil unless it runs
}

func (c *laneMQClient) publish(_ context.Context, events []event) error {
	messages := make([]*message.Message, len(events))
	for i, e := range events {
		// The producer gives each a UUID.
		messages[i] = e.toWatermill("")
	}
	return c.pub.Publish(laneMQTopic, messages...)
}

func (e event) toWatermill(uuid string) *message.Message {
	msg := message.NewMessage(uuid, e.payload)
	msg.Metadata.Set(lanemill.MetadataKey, e.key)
	if e.subKey != "" {
		msg.Metadata.Set(lanemill.MetadataSubKey, e.subKey)
	}
	if e.dedupID != "" {
		msg.Metadata.Set(lanemill.MetadataDedupID, e.dedupID)
	}
	return msg
}

func (c *laneMQClient) consume(ctx context.Context, handle func([]byte) error) error {
	return c.dispatch(ctx, c, handle)
}

// withRouter runs the handler as services do, in Watermill's router.
func withRouter(ctx context.Context, c *laneMQClient, handle func([]byte) error) error {
	router, err := message.NewRouter(message.RouterConfig{}, nil)
	if err != nil {
		return err
	}
	router.AddConsumerHandler("bench", laneMQTopic, c.sub, func(msg *message.Message) error { return handle(msg.Payload) })
	ended := make(chan error, 1)
	c.readers.Go(func() { ended <- router.Run(ctx) })
	select {
	case <-router.Running():
		c.router = router
		return nil
	case err := <-ended:
		return err
	}
}

// withoutRouter reads the subscriber's channel, which shows what the router costs.
func withoutRouter(ctx context.Context, c *laneMQClient, handle func([]byte) error) error {
	messages, err := c.sub.Subscribe(ctx, laneMQTopic)
	if err != nil {
		return err
	}
	for range workers {
		c.readers.Go(func() { handleEach(messages, handle) })
	}
	return nil
}

func handleEach(messages <-chan *message.Message, handle func([]byte) error) {
	for msg := range messages {
		if handle(msg.Payload) == nil {
			msg.Ack()
		} else {
			msg.Nack()
		}
	}
}

func (c *laneMQClient) close() error {
	err := c.sub.Close()
	if c.router != nil {
		err = errors.Join(err, c.router.Close())
	}
	c.readers.Wait()
	return errors.Join(err, c.pub.Close())
}
