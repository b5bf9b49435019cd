package lanemq

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/google/uuid"
	"golang.org/x/sync/errgroup"

	"github.com/lanemq/lanemq/internal/wire"
)

const (
	defaultConcurrency = 16
	maxConcurrency     = 4096
	defaultLease       = 5 * time.Second
	defaultMinBackoff  = 100 * time.Millisecond
	defaultMaxBackoff  = 30 * time.Second
	defaultGrace       = 10 * time.Second
	// cancelGrace is how long handlers get to notice a cancelled context.
	cancelGrace = time.Second
)

// ConsumerConfig configures a [Consumer]. Topic and Group are required.
type ConsumerConfig struct {
	Topic string
	// Group names the consumers that share the topic's messages. Each group
	// gets every message; a new one starts at the earliest that is retained.
	Group string
	// Concurrency is how many handlers run at once, each on a different lane,
	// over all of the topic's partitions.
	// Default: 16. At most 4,096.
	Concurrency int
	// Lease is how long the consumer keeps its lanes after the broker last
	// heard from it. It renews by itself, however long a handler runs, so it is
	// only the time that a dead consumer holds its lanes up. Default: 5 s.
	// From 200 ms to 1 minute.
	Lease time.Duration
	// MinBackoff and MaxBackoff bound the wait before a failed message is
	// tried again, which doubles with each attempt. Defaults: 100 ms and 30 s.
	// From 1 ms to a day.
	MinBackoff, MaxBackoff time.Duration
	// Grace is how long running handlers get to finish when the consumer
	// stops, before their context is cancelled. Default: 10 s.
	Grace time.Duration
}

func (cfg ConsumerConfig) checked() (ConsumerConfig, error) {
	var err error
	if cfg.Topic, err = topicName(cfg.Topic); err != nil {
		return cfg, err
	}
	if refusal := wire.CheckName("group", cfg.Group); refusal != nil {
		return cfg, fromWire(refusal)
	}
	cfg.Concurrency = cmp.Or(cfg.Concurrency, defaultConcurrency)
	cfg.Lease = cmp.Or(cfg.Lease, defaultLease)
	cfg.MaxBackoff = cmp.Or(cfg.MaxBackoff, max(defaultMaxBackoff, cfg.MinBackoff))
	cfg.MinBackoff = cmp.Or(cfg.MinBackoff, min(defaultMinBackoff, cfg.MaxBackoff))
	cfg.Grace = cmp.Or(cfg.Grace, defaultGrace)
	switch {
	case cfg.Concurrency < 1 || cfg.Concurrency > maxConcurrency:
		return cfg, invalidf("Concurrency is %d; it must be from 1 to %d", cfg.Concurrency, maxConcurrency)
	case cfg.Lease < wire.MinLease || cfg.Lease > wire.MaxLease:
		return cfg, invalidf("Lease is %v; it must be from %v to %v", cfg.Lease, wire.MinLease, wire.MaxLease)
	case cfg.MinBackoff < time.Millisecond || cfg.MinBackoff > cfg.MaxBackoff || cfg.MaxBackoff > wire.MaxBackoff:
		return cfg, invalidf("MinBackoff is %v and MaxBackoff %v; they must be in order, from 1ms to %v",
			cfg.MinBackoff, cfg.MaxBackoff, wire.MaxBackoff)
	case cfg.Grace < 0:
		return cfg, invalidf("Grace is negative")
	}
	return cfg, nil
}

// Delivery is a message as a handler receives it. The handler may keep it, but
// its payload shares memory with up to a megabyte of others: copy one that is
// kept for long.
type Delivery struct {
	Message
	// Group is the consumer's group.
	Group string
	// Partition and Offset say where the message is stored.
	Partition int
	Offset    uint64
	// Attempt is 1, plus the number of times that a handler in this group has
	// failed on the message.
	Attempt int
}

// Handler handles one message. Nil confirms it. An error or a panic has it
// retried after a backoff, without limit, while the rest of its lane waits.
//
// ctx is cancelled if the consumer loses its lease, after which another may
// get the message, and when the grace period ends.
type Handler func(ctx context.Context, delivery *Delivery) error

// Consumer runs a handler on its share of a group's messages.
type Consumer struct {
	client  *Client
	cfg     ConsumerConfig
	id      uuid.UUID
	topicID uint64
	workers *workers

	// disconnect ends the consumer without waiting to leave the group.
	disconnect context.CancelFunc
	joined     chan struct{} // closed once every partition has been tried, and one has accepted it
	stopping   chan struct{}
	stopOnce   sync.Once
	done       chan struct{}

	mu       sync.Mutex
	failure  error // why a stream last broke
	untried  int   // partitions
	accepted bool  // by any
	join     func()

	err error // set before done is closed
}

// Consume joins a group and starts to run handler. It returns once the broker
// has accepted the consumer on every partition that is up, and ctx bounds only
// that wait. Handlers' contexts
// carry ctx's values.
//
// The consumer rides out lost connections and broker restarts until it is
// stopped, or the broker refuses it for good.
func (c *Client) Consume(ctx context.Context, cfg ConsumerConfig, handler Handler) (*Consumer, error) {
	cfg, err := cfg.checked()
	if err != nil {
		return nil, err
	}
	if handler == nil {
		return nil, invalidf("the handler is nil")
	}
	values := context.WithoutCancel(ctx)
	ctx, cancel := context.WithTimeout(ctx, c.timeout)
	defer cancel()
	topic, err := c.locate(ctx, cfg.Topic, true)
	if err != nil {
		return nil, err
	}
	partitions := len(topic.GetPartitions())

	connection, disconnect := context.WithCancel(context.Background())
	consumer := &Consumer{
		client: c, cfg: cfg, id: uuid.New(), topicID: topic.GetId(), untried: partitions, disconnect: disconnect,
		joined: make(chan struct{}), stopping: make(chan struct{}), done: make(chan struct{}),
	}
	consumer.join = sync.OnceFunc(func() { close(consumer.joined) })
	started := c.whileOpen(func() {
		c.consumers[consumer] = struct{}{}
		consumer.workers = startWorkers(values, c, cfg, partitions, handler)
		go consumer.run(connection)
	})
	if !started {
		disconnect()
		return nil, ErrClosed
	}

	select {
	case <-consumer.joined:
		return consumer, nil
	case <-consumer.done:
		return nil, cmp.Or(consumer.err, ErrClosed)
	case <-ctx.Done():
		cause := cmp.Or(consumer.lastFailure(), ErrUnavailable)
		consumer.disconnect()
		_ = consumer.Close() // ctx's error is the one that matters
		return nil, fmt.Errorf("joining group %s: %w (%w)", cfg.Group, cause, ctx.Err())
	}
}

// run owns the consumer's goroutines.
func (c *Consumer) run(connection context.Context) {
	var streams errgroup.Group
	for _, s := range c.workers.sources {
		streams.Go(func() error {
			defer c.Stop()
			return c.keepAttached(connection, s)
		})
	}

	<-c.stopping
	finished := c.workers.finish(c.cfg.Grace)
	// There is no hurry while the broker answers, and no use in waiting when it
	// does not, unless confirms would be lost.
	patience := c.client.timeout
	if !finished || !c.workers.owesReports() {
		patience = min(patience, cancelGrace)
	}
	timer := time.AfterFunc(patience, c.disconnect)
	c.err = streams.Wait()
	timer.Stop()
	c.disconnect()

	switch {
	case c.err != nil:
	case !finished:
		c.err = fmt.Errorf("lanemq: a handler in group %s ignored its cancelled context and is still running", c.cfg.Group)
	case c.workers.owesReports():
		c.err = fmt.Errorf("some handled messages of group %s may be delivered again: %w", c.cfg.Group, cmp.Or(c.lastFailure(), ErrUnavailable))
	}
	c.client.whileOpen(func() { delete(c.client.consumers, c) })
	close(c.done)
}

// noteTry records that a partition has accepted the consumer, or why not.
func (c *Consumer) noteTry(first bool, failure error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if first {
		c.untried--
	}
	c.failure, c.accepted = cmp.Or(failure, c.failure), c.accepted || failure == nil
	if c.untried == 0 && c.accepted {
		c.join()
	}
}

func (c *Consumer) lastFailure() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.failure
}

// Stop begins a graceful stop and returns at once, so a handler may call it.
// No further handler starts. Messages that have not been started return to
// the group, and running handlers get the grace period to finish.
func (c *Consumer) Stop() {
	c.stopOnce.Do(func() {
		c.workers.stop()
		close(c.stopping)
	})
}

// Close stops the consumer and waits for it. A nil error means that every
// confirm is on the broker's disk, but for any that came after a lost lease,
// whose messages may have been delivered again.
func (c *Consumer) Close() error {
	c.Stop()
	<-c.done
	return c.err
}

// Done is closed once the consumer has ended, because it was stopped or
// because the broker refused it for good. Close then returns the reason.
func (c *Consumer) Done() <-chan struct{} { return c.done }
