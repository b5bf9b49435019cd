package lanemq

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"

	"github.com/lanemq/lanemq/internal/spans"
	"github.com/lanemq/lanemq/internal/wire"
)

// SubscriptionConfig configures a [Subscription]. Topic is required.
type SubscriptionConfig struct {
	// Topic may be a pattern, as [ConsumerConfig.Topic] may. A topic that is made
	// later is read from its first message, if it is found within 5 s and 1 MiB.
	Topic  string
	Filter Filter
	// SkipRetained leaves out the retained messages, which otherwise come first.
	SkipRetained bool
	// Unattended is for a program with more groups than it can keep consumers for.
	// In place of the topic's messages it gets an empty one whose key is a group's
	// name, whenever that group comes to have a backlog and no connected consumer,
	// or is deleted. Each connection starts with the groups that are so.
	Unattended bool
}

// Subscription is a broadcast: it gets the messages that are published while it
// is connected, at most once and in order for each key, and the broker stores
// nothing for it. One that falls 65,536 messages or 32 MiB behind in a partition
// ends with [ErrTooSlow], and slows nobody.
type Subscription struct {
	client  *Client
	cfg     SubscriptionConfig
	reading *reading

	calling sync.Mutex
	handler func(context.Context, *Delivery)

	stop context.CancelFunc
	done chan struct{}
	err  error // set before done is closed
}

// Subscribe starts a broadcast, and calls handler for one message at a time. It
// returns once every partition that is up has accepted it, and ctx bounds only that
// wait. The handler's context carries ctx's values, and ends with the subscription.
//
// The subscription rides out lost connections, and misses what is published
// meanwhile, but for retained messages.
func (c *Client) Subscribe(ctx context.Context, cfg SubscriptionConfig, handler func(context.Context, *Delivery)) (_ *Subscription, err error) {
	if handler == nil {
		return nil, invalidf("the handler is nil")
	}
	cfg.Topic, err = topicOrPattern(cfg.Topic)
	if err = cmp.Or(err, cfg.Filter.check()); err != nil {
		return nil, err
	}
	values := context.WithoutCancel(ctx)
	ctx, cancel := context.WithTimeout(ctx, c.timeout)
	defer cancel()
	reading, first, err := c.newReading(ctx, cfg.Topic, c.log)
	if err != nil {
		return nil, err
	}

	running, stop := context.WithCancel(values)
	s := &Subscription{client: c, cfg: cfg, reading: reading, handler: handler, stop: stop, done: make(chan struct{})}
	reading.open = s.newListener
	started := c.whileOpen(func() {
		c.subscriptions[s] = struct{}{}
		reading.start(running, first, func(error) { stop() })
		go s.run(running)
	})
	if !started {
		stop()
		return nil, ErrClosed
	}

	select {
	case <-reading.started:
		return s, nil
	case <-s.done:
		return nil, cmp.Or(s.err, ErrClosed)
	case <-ctx.Done():
		cause := reading.lastFailure()
		return nil, cmp.Or(s.Close(), fmt.Errorf("subscribing to %s: %w (%w)", cfg.Topic, cause, ctx.Err()))
	}
}

// run owns the subscription's goroutines.
func (s *Subscription) run(running context.Context) {
	<-running.Done()
	s.reading.stopAdding()
	s.err = s.reading.wait()
	s.client.whileOpen(func() { delete(s.client.subscriptions, s) })
	close(s.done)
}

// listener is a subscription's place in one partition, from stream to stream.
type listener struct {
	subscription *Subscription
	partition    *wire.Partition
	// fromStart is only for the first stream to be accepted: another would repeat messages.
	fromStart bool
	// The next stream must not repeat, as retained, what this one has had: all that is
	// before retainedFrom, and recent. The highest offset alone would not do, because
	// a half, and the rest of its key, come after later messages of other keys.
	retainedFrom uint64
	recent       []uint64
}

// maxRecent is how many retained messages may overtake one that a reconnect is still to bring.
const maxRecent = 256

// isNew notes a delivery, and reports false if the handler has had it.
func (l *listener) isNew(d *Delivery) bool {
	if !d.Retain {
		return true
	}
	if d.Retained && (d.Offset < l.retainedFrom || slices.Contains(l.recent, d.Offset)) {
		return false
	}
	if l.recent = append(l.recent, d.Offset); len(l.recent) > maxRecent {
		l.retainedFrom, l.recent = max(l.retainedFrom, l.recent[0]+1), l.recent[1:]
	}
	return true
}

func (s *Subscription) newListener(topic topicRef, index int, late bool) partitionReader {
	return &listener{subscription: s, partition: topic.partition(index), fromStart: late}
}

func (l *listener) serve(ctx context.Context, accepted func()) error {
	s := l.subscription
	request := &wire.SubscribeRequest{
		Partition: l.partition, Filter: s.cfg.Filter.toWire(), SkipRetained: s.cfg.SkipRetained, RetainedFrom: l.retainedFrom, FromStart: l.fromStart,
		Unattended: s.cfg.Unattended,
	}
	err := s.client.listen(ctx, request, func() {
		l.fromStart = false
		accepted()
	}, func(d *Delivery) {
		if l.isNew(d) {
			s.call(ctx, d)
		}
	})
	return cmp.Or(err, fmt.Errorf("%w: the broker ended the stream", ErrUnavailable))
}

// A listener holds nothing between streams.
func (*listener) forget() {}
func (*listener) drop()   {}

func (s *Subscription) call(ctx context.Context, d *Delivery) {
	s.calling.Lock()
	defer s.calling.Unlock()
	var panicked error // which has been logged
	if s.client.tracer != nil && ctx.Err() == nil {
		var span spans.Span
		ctx, span = s.client.tracer.Process(ctx, d.forSpan())
		defer func() { span.End(panicked) }()
	}
	defer s.client.recoverAs(&panicked, "handler")
	if ctx.Err() == nil {
		s.handler(ctx, d)
	}
}

// listen reads one stream to its end.
func (c *Client) listen(ctx context.Context, request *wire.SubscribeRequest, accepted func(), each func(*Delivery)) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	partition := request.GetPartition()
	ctx, conn, err := c.pool.Route(ctx, partition)
	if err != nil {
		return fromRPC(err)
	}
	stream, err := wire.NewBrokerServiceClient(conn).Subscribe(ctx, request)
	if err != nil {
		return fromRPC(err)
	}
	for first := true; ; first = false {
		response, err := stream.Recv()
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return fromRPC(err)
		case len(response.GetOffsets()) != len(response.GetMessages()):
			return invalidf("the broker's offsets do not fit its messages")
		case first:
			accepted()
		}
		for i, data := range response.GetMessages() {
			m, err := decodeMessage(wire.ShortTopic(partition.GetTopic()), data)
			if err != nil {
				return err
			}
			each(&Delivery{Message: m, Partition: int(partition.GetIndex()), Offset: response.GetOffsets()[i], Attempt: 1, Retained: response.GetRetained()})
		}
	}
}

// Stop ends the subscription and returns at once, so the handler may call it.
func (s *Subscription) Stop() { s.stop() }

// Close stops the subscription and waits for its handler. It returns the reason
// if the broker had ended it.
func (s *Subscription) Close() error {
	s.Stop()
	<-s.done
	return s.err
}

// Done is closed once the subscription has ended.
func (s *Subscription) Done() <-chan struct{} { return s.done }

// Retained calls each with the retained messages that a filter selects, of a topic
// or of those that match a pattern. After an error it may have had only some.
func (c *Client) Retained(ctx context.Context, topic string, filter Filter, each func(*Delivery)) error {
	name, err := topicOrPattern(topic)
	if err = cmp.Or(err, filter.check()); err != nil {
		return err
	}
	found, err := c.resolve(ctx, name, false)
	for _, t := range found.topics {
		for index := 0; err == nil && index < t.partitions; index++ {
			request := &wire.SubscribeRequest{Partition: t.partition(index), Filter: filter.toWire(), OnlyRetained: true}
			if err = c.listen(ctx, request, func() {}, each); IsPattern(name) && errors.Is(err, ErrNotFound) {
				err = nil // it has been deleted since
			}
		}
	}
	return err
}
