package main

import (
	"context"
	"errors"

	"github.com/lanemq/lanemq"
)

func nativeModes(workload) []mode { return []mode{{connect: connectNative}} }

// nativeClient is LaneMQ's own client, which shows what Watermill costs.
type nativeClient struct {
	// Two connections, as the adapter has.
	publishing, consuming *lanemq.Client
	producer              *lanemq.Producer
}

func connectNative(_ context.Context, addr string) (_ client, err error) {
	cfg, c := lanemq.Config{Addrs: []string{addr}}, &nativeClient{}
	if c.publishing, err = lanemq.NewClient(cfg); err != nil {
		return nil, err
	}
	if c.consuming, err = lanemq.NewClient(cfg); err != nil {
		return nil, errors.Join(err, c.publishing.Close())
	}
	if c.producer, err = c.publishing.NewProducer(lanemq.ProducerConfig{}); err != nil {
		return nil, errors.Join(err, c.close())
	}
	return c, nil
}

func (c *nativeClient) publish(ctx context.Context, events []event) error {
	messages := make([]lanemq.Message, len(events))
	for i, e := range events {
		messages[i] = lanemq.Message{Topic: laneMQTopic, Key: e.key, SubKey: e.subKey, DedupID: e.dedupID, Payload: e.payload}
	}
	_, err := c.producer.Publish(ctx, messages...)
	return err
}

func (c *nativeClient) consume(ctx context.Context, handle func([]byte) error) error {
	cfg := lanemq.ConsumerConfig{Topic: laneMQTopic, Group: laneMQGroup, Concurrency: workers}
	_, err := c.consuming.Consume(ctx, cfg, func(_ context.Context, d *lanemq.Delivery) error { return handle(d.Payload) })
	return err
}

// close leaves the consumer and the producer to their clients.
func (c *nativeClient) close() error { return errors.Join(c.consuming.Close(), c.publishing.Close()) }
