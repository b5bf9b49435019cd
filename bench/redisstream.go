package main

import (
	"context"
	"errors"
	"strconv"
	"sync"

	"github.com/ThreeDotsLabs/watermill-redisstream/pkg/redisstream"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/redis/go-redis/v9"
)

// serveRedisStreams gives a URL for an address. The log is never rewritten, which
// would only slow a run down.
func serveRedisStreams(_ context.Context, at site) (addr string, stop func() error, err error) {
	s, err := startRedis(at.Dir, "appendonly yes", "appendfsync always", "auto-aof-rewrite-percentage 0")
	if err != nil {
		return "", nil, err
	}
	return s.url, s.remove, nil
}

func redisStreamModes(w workload) []mode {
	if w.handlersWait {
		return []mode{redisStreamMode(workers)}
	}
	// The library reads and acks each message alone, so only streams share an fsync.
	return []mode{redisStreamMode(4), redisStreamMode(16), redisStreamMode(workers)}
}

func redisStreamMode(streams int) mode {
	connect := func(_ context.Context, url string) (client, error) {
		conn, err := dialRedis(url)
		if err != nil {
			return nil, err
		}
		sub, err := redisstream.NewSubscriber(redisstream.SubscriberConfig{
			Client: conn, ConsumerGroup: "bench", NackResendSleep: retryPause,
			ShouldStopOnReadErrors: func(error) bool { return true }, // the ledger then tells of a loss
		}, nil)
		if err != nil {
			return nil, errors.Join(err, conn.Close())
		}
		return &redisStreamClient{streams: streams, conn: conn, sub: sub}, nil
	}
	return mode{name: "streams=" + strconv.Itoa(streams), connect: connect}
}

// redisStreamClient is watermill-redisstream, with one handler for each stream.
type redisStreamClient struct {
	streams int
	conn    *redis.Client
	sub     *redisstream.Subscriber
	readers sync.WaitGroup
}

// publish sends what the library's Publisher would, but in one pipeline: that
// takes a round trip for each message.
func (c *redisStreamClient) publish(ctx context.Context, events []event) error {
	_, err := c.conn.Pipelined(ctx, func(pipe redis.Pipeliner) error {
		for _, e := range events {
			stream := streamName(hashKey(e.key, c.streams))
			values, err := redisstream.DefaultMarshallerUnmarshaller{}.Marshal(stream, message.NewMessage("", e.payload))
			if err != nil {
				return err
			}
			pipe.XAdd(ctx, &redis.XAddArgs{Stream: stream, Values: values})
		}
		return nil
	})
	return err
}

func (c *redisStreamClient) consume(ctx context.Context, handle func([]byte) error) error {
	for stream := range c.streams {
		messages, err := c.sub.Subscribe(ctx, streamName(stream))
		if err != nil {
			return err
		}
		c.readers.Go(func() { handleEach(messages, handle) })
	}
	return nil
}

// close closes conn too, as the subscriber does that.
func (c *redisStreamClient) close() error {
	defer c.readers.Wait()
	return c.sub.Close()
}
