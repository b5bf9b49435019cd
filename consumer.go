package lanemq

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/google/uuid"
)

// cancelGrace is how long handlers get to notice a cancelled context.
const cancelGrace = time.Second

// Consumer runs a handler on its share of a group's messages.
type Consumer struct {
	client  *Client
	cfg     ConsumerConfig
	id      uuid.UUID
	began   time.Time
	workers *workers
	reading *reading
	// generation counts the streams that it has opened.
	generation atomic.Uint64

	// disconnect ends the consumer without waiting to leave the group.
	disconnect context.CancelFunc
	stopping   chan struct{}
	stopOnce   sync.Once
	done       chan struct{}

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
	reading, first, err := c.newReading(ctx, cfg.Topic, c.log.With("group", cfg.Group))
	if err != nil {
		return nil, err
	}

	connection, disconnect := context.WithCancel(context.Background())
	consumer := &Consumer{
		client: c, cfg: cfg, id: cmp.Or(cfg.Seat.ID, uuid.New()), began: began, reading: reading, disconnect: disconnect,
		stopping: make(chan struct{}), done: make(chan struct{}),
	}
	reading.open = consumer.newMembership
	started := c.whileOpen(func() {
		c.consumers[consumer] = struct{}{}
		consumer.workers = startWorkers(values, c, cfg, h)
		reading.start(connection, first, func(error) { consumer.Stop() })
		go consumer.run()
	})
	if !started {
		disconnect()
		return nil, ErrClosed
	}

	select {
	case <-reading.started:
		return consumer, nil
	case <-consumer.done:
		return nil, cmp.Or(consumer.err, ErrClosed)
	case <-ctx.Done():
		cause := reading.lastFailure()
		consumer.disconnect()
		_ = consumer.Close() // ctx's error is the one that matters
		return nil, fmt.Errorf("joining group %s: %w (%w)", cfg.Group, cause, ctx.Err())
	}
}

// run owns the consumer's goroutines.
func (c *Consumer) run() {
	<-c.stopping
	c.reading.stopAdding()
	finished := c.workers.finish(c.cfg.Grace)
	// There is no hurry while the broker answers, and no use in waiting when it
	// does not, unless confirms would be lost.
	patience := c.client.timeout
	if !finished || !c.workers.owesReports() {
		patience = min(patience, cancelGrace)
	}
	timer := time.AfterFunc(patience, c.disconnect)
	c.err = c.reading.wait()
	timer.Stop()
	c.disconnect()

	switch {
	case c.err != nil:
	case !finished:
		c.err = fmt.Errorf("lanemq: a handler in group %s ignored its cancelled context and is still running", c.cfg.Group)
	case c.workers.owesReports():
		c.err = fmt.Errorf("some handled messages of group %s may be delivered again: %w", c.cfg.Group, c.reading.lastFailure())
	}
	c.client.whileOpen(func() { delete(c.client.consumers, c) })
	close(c.done)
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
