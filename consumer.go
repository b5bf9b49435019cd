package lanemq

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/google/uuid"
	"golang.org/x/sync/errgroup"
)

// cancelGrace is how long handlers get to notice a cancelled context.
const cancelGrace = time.Second

// Consumer runs a handler on its share of a group's messages.
type Consumer struct {
	client  *Client
	cfg     ConsumerConfig
	id      uuid.UUID
	topicID uint64
	began   time.Time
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
// that wait. Handlers' contexts carry ctx's values.
//
// The consumer rides out lost connections and broker restarts until it is
// stopped, or the broker refuses it for good.
func (c *Client) Consume(ctx context.Context, cfg ConsumerConfig, handler Handler) (*Consumer, error) {
	if handler == nil {
		return nil, invalidf("the handler is nil")
	}
	return c.consume(ctx, cfg, handlers{handler: handler})
}

// ConsumeBatches is [Client.Consume] for a handler that takes a lane's next
// messages at once. It never waits for a batch to fill: batches grow with the
// backlog, up to [ConsumerConfig.BatchSize].
func (c *Client) ConsumeBatches(ctx context.Context, cfg ConsumerConfig, handler BatchHandler) (*Consumer, error) {
	if handler == nil {
		return nil, invalidf("the handler is nil")
	}
	return c.consume(ctx, cfg, handlers{batch: handler})
}

func (c *Client) consume(ctx context.Context, cfg ConsumerConfig, h handlers) (*Consumer, error) {
	cfg, err := cfg.checked()
	if err != nil {
		return nil, err
	}
	values, began := context.WithoutCancel(ctx), time.Now()
	ctx, cancel := context.WithTimeout(ctx, c.timeout)
	defer cancel()
	topic, err := c.locate(ctx, cfg.Topic, true)
	if err != nil {
		return nil, err
	}
	partitions := len(topic.GetPartitions())

	connection, disconnect := context.WithCancel(context.Background())
	consumer := &Consumer{
		client: c, cfg: cfg, id: uuid.New(), topicID: topic.GetId(), began: began, untried: partitions, disconnect: disconnect,
		joined: make(chan struct{}), stopping: make(chan struct{}), done: make(chan struct{}),
	}
	consumer.join = sync.OnceFunc(func() { close(consumer.joined) })
	started := c.whileOpen(func() {
		c.consumers[consumer] = struct{}{}
		consumer.workers = startWorkers(values, c, cfg, partitions, h)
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
