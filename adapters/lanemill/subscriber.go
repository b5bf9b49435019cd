package lanemill

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/lanemq/lanemq"
)

const (
	defaultConcurrency = 16
	maxConcurrency     = 4096
	defaultGrace       = 10 * time.Second
	// maxUnwind bounds the wait for handlers to notice a cancelled context.
	maxUnwind = time.Second
)

// SubscriberConfig configures a [Subscriber]. ConsumerGroup is required.
type SubscriberConfig struct {
	// Addrs are the broker's HOST:PORT addresses. Default: [lanemq.DefaultAddr].
	Addrs []string
	// Timeout bounds joining a group, and the wait for the last confirms when
	// a subscription stops. Default: 30 s.
	Timeout time.Duration
	// ConsumerGroup names the subscribers that share a topic's messages. Each
	// group gets every message; a new one starts at the earliest that is retained.
	ConsumerGroup string
	// Concurrency is how many messages of one subscription may wait for an Ack
	// or a Nack, each from a different lane. Default: 16. At most 4,096.
	Concurrency int
	// Lease is how long a dead subscriber holds its lanes up. It renews however
	// long a handler runs. Default: 5 s. From 200 ms to 1 minute.
	Lease time.Duration
	// MinBackoff and MaxBackoff bound the wait before a nacked message comes
	// again, which doubles with each attempt. Defaults: 100 ms and 30 s.
	MinBackoff, MaxBackoff time.Duration
	// Grace is how long handlers get to finish when a subscription stops,
	// before their messages' contexts are cancelled. Default: 10 s.
	Grace time.Duration
}

// Subscriber is a Watermill subscriber. It is safe for concurrent use.
type Subscriber struct {
	cfg    SubscriberConfig
	client *lanemq.Client
	log    *slog.Logger

	closeOnce     sync.Once
	subscriptions sync.WaitGroup

	mu sync.Mutex
	// open ends when Close begins. It is cancelled under mu, so that no
	// subscription starts while Close waits.
	open   context.Context
	cancel context.CancelFunc
	err    error // the first from before Close began, and all since
}

var (
	_ message.Subscriber           = (*Subscriber)(nil)
	_ message.SubscribeInitializer = (*Subscriber)(nil)
)

// NewSubscriber returns a subscriber, which connects on first use. The logger
// may be nil.
func NewSubscriber(cfg SubscriberConfig, logger watermill.LoggerAdapter) (*Subscriber, error) {
	cfg.Concurrency = cmp.Or(cfg.Concurrency, defaultConcurrency)
	cfg.Grace = cmp.Or(cfg.Grace, defaultGrace)
	switch {
	case cfg.ConsumerGroup == "":
		return nil, invalidf("SubscriberConfig.ConsumerGroup is empty; name the group that shares the topic's messages")
	case cfg.Concurrency < 1 || cfg.Concurrency > maxConcurrency:
		return nil, invalidf("SubscriberConfig.Concurrency is %d; it must be from 1 to %d", cfg.Concurrency, maxConcurrency)
	case cfg.Grace < 0:
		return nil, invalidf("SubscriberConfig.Grace is negative")
	}
	log := newLogger(logger)
	client, err := lanemq.NewClient(lanemq.Config{Addrs: cfg.Addrs, Timeout: cfg.Timeout, Logger: log})
	if err != nil {
		return nil, err
	}
	s := &Subscriber{cfg: cfg, client: client, log: log}
	s.open, s.cancel = context.WithCancel(context.Background())
	return s, nil
}

func (s *Subscriber) consumerConfig(topic string) lanemq.ConsumerConfig {
	return lanemq.ConsumerConfig{
		Topic: topic, Group: s.cfg.ConsumerGroup, Concurrency: s.cfg.Concurrency,
		Lease: s.cfg.Lease, MinBackoff: s.cfg.MinBackoff, MaxBackoff: s.cfg.MaxBackoff,
		// drain keeps the grace period, so the consumer's must outlast it.
		Grace: max(s.cfg.Grace, s.cfg.Grace+2*maxUnwind),
	}
}

// SubscribeInitialize creates the group, so that the topic keeps its messages
// for it until it has confirmed them.
func (s *Subscriber) SubscribeInitialize(topic string) error {
	cfg := s.consumerConfig(topic)
	cfg.Concurrency = 1
	consumer, err := s.client.Consume(s.open, cfg, func(context.Context, *lanemq.Delivery) error {
		return lanemq.ErrNotHandled
	})
	if err != nil {
		return s.joinError(err)
	}
	return consumer.Close()
}

// Subscribe joins the group, and returns once the broker has accepted it.
//
// Every message must get an Ack or a Nack, even if its context has ended: its
// lane waits until then. That context carries ctx's values and the delivery
// (see [DeliveryFromContext]). It ends after the Ack or Nack, when the lease is
// lost, or when the grace period is over.
//
// Cancelling ctx stops the subscription as [Subscriber.Close] does. The channel
// also closes, with an error logged, if the broker refuses the group for good.
func (s *Subscriber) Subscribe(ctx context.Context, topic string) (<-chan *message.Message, error) {
	if !s.enter() {
		return nil, lanemq.ErrClosed
	}
	h := newHandover(s.cfg.Concurrency)
	ctx, cancel := context.WithCancel(ctx)
	unhook := context.AfterFunc(s.open, cancel)
	// If ctx ends as it joins, Consume waits for messages that nobody will read.
	h.afterFunc(ctx, h.stop)
	leave := func() {
		unhook()
		cancel()
		h.close()
		s.subscriptions.Done()
	}

	consumer, err := s.client.Consume(ctx, s.consumerConfig(topic), h.handle)
	if err != nil {
		leave()
		return nil, s.joinError(err)
	}
	go func() {
		defer leave()
		select {
		case <-ctx.Done():
		case <-consumer.Done():
		}
		log := s.log.With("topic", topic, "group", s.cfg.ConsumerGroup)
		if err := s.drain(consumer, h, log); err != nil {
			log.Error("subscription ended", "error", err)
			s.noteForClose(err)
		}
	}()
	return h.out, nil
}

// enter counts a subscription in, unless Close has begun.
func (s *Subscriber) enter() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.open.Err() != nil {
		return false
	}
	s.subscriptions.Add(1)
	return true
}

func (s *Subscriber) joinError(err error) error {
	if s.open.Err() != nil {
		return lanemq.ErrClosed
	}
	return err
}

// drain stops a consumer gracefully. Unlike a lanemq.Handler, the reader of a
// channel may walk away from a message, so in the end it is taken back.
func (s *Subscriber) drain(consumer *lanemq.Consumer, h *handover, log *slog.Logger) error {
	consumer.Stop()
	h.stop()
	wait := func(limit time.Duration) {
		select {
		case <-consumer.Done():
		case <-time.After(limit):
		}
	}
	wait(s.cfg.Grace)
	h.cancelContexts()
	wait(min(s.cfg.Grace, maxUnwind))
	if n := h.abandon(); n > 0 {
		log.Warn("messages got no Ack or Nack in the grace period, and go back to the group", "messages", n)
	}
	return consumer.Close()
}

func (s *Subscriber) noteForClose(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	// Only one from before Close, because subscriptions may come and go without limit.
	if s.err == nil || s.open.Err() != nil {
		s.err = errors.Join(s.err, err)
	}
}

// Close stops every subscription. Messages still in a channel go back to the
// group at once, and those that were received get the grace period for their
// Ack. When it returns the channels are closed, and nil means that their last
// confirms are on disk. It also returns the first error of the subscriptions
// that ended earlier. It may be called again, and concurrently.
func (s *Subscriber) Close() error {
	s.closeOnce.Do(func() {
		s.mu.Lock()
		s.cancel()
		s.mu.Unlock()
		s.subscriptions.Wait()
		s.noteForClose(s.client.Close())
	})
	return s.err
}
