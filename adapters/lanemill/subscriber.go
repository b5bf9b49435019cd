package lanemill

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/lanemq/lanemq"
)

// maxUnwind bounds the wait for handlers to notice a cancelled context.
const maxUnwind = time.Second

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
	cfg, err := cfg.checked()
	if err != nil {
		return nil, err
	}
	log := newLogger(logger)
	client, err := lanemq.NewClient(lanemq.Config{Addrs: cfg.Addrs, Token: cfg.Token, TLS: cfg.TLS, Timeout: cfg.Timeout, Logger: log})
	if err != nil {
		return nil, err
	}
	s := &Subscriber{cfg: cfg, client: client, log: log}
	s.open, s.cancel = context.WithCancel(context.Background())
	return s, nil
}

// SubscribeInitialize creates the group, so that the topic keeps its messages
// for it until it has confirmed them. For a pattern it does so in the topics that
// match now. For a broadcast it does nothing.
func (s *Subscriber) SubscribeInitialize(topic string) (err error) {
	topics := []string{topic}
	if s.cfg.Broadcast {
		return nil
	} else if lanemq.IsPattern(topic) {
		topics, err = s.client.Admin().MatchingTopics(s.open, topic)
	}
	for i := 0; i < len(topics) && err == nil; i++ {
		err = s.client.Admin().Group(topics[i], s.cfg.ConsumerGroup).Create(s.open, s.cfg.group())
	}
	if err != nil {
		return s.joinError(err)
	}
	return nil
}

// feed brings a subscription's deliveries: a consumer, or a broadcast.
type feed interface {
	Stop()
	Done() <-chan struct{}
	Close() error
}

// Subscribe joins the group or starts a broadcast, and returns once the broker has
// accepted it. topic may be a pattern, as in [lanemq.ConsumerConfig]; each message
// then has its own in [MetadataTopic].
//
// Every message must get an Ack or a Nack, even if its context has ended: its
// lane waits until then. That context carries ctx's values and the delivery
// (see [DeliveryFromContext]). It ends after the Ack or Nack, when the lease is
// lost, at HandlerTimeout, or when the grace period is over.
//
// Cancelling ctx stops the subscription as [Subscriber.Close] does. The channel
// also closes, with an error logged, if the broker refuses the group for good.
func (s *Subscriber) Subscribe(ctx context.Context, topic string) (<-chan *message.Message, error) {
	if !s.enter() {
		return nil, lanemq.ErrClosed
	}
	h := newHandover(s.cfg)
	h.namesTopic = lanemq.IsPattern(topic)
	h.setStrict(true) // until we know
	ctx, cancel := context.WithCancel(ctx)
	unhook := context.AfterFunc(s.open, cancel)
	// If ctx ends as it joins, Consume waits for messages that nobody will read.
	joinEnded := make(chan struct{})
	h.afterFunc(ctx, func() {
		select {
		case <-joinEnded:
		case <-time.After(maxUnwind):
			h.stop()
		}
	})
	leave := func() {
		unhook()
		cancel()
		h.close()
		s.subscriptions.Done()
	}

	start := s.startConsumer
	if s.cfg.Broadcast {
		start = s.startBroadcast
	}
	consumer, err := start(ctx, topic, h)
	close(joinEnded)
	if err != nil {
		leave()
		return nil, s.joinError(err)
	}
	go func() {
		defer leave()
		// A broker that is slow to answer must not hide the consumer's end.
		var asking sync.WaitGroup
		question, withdraw := context.WithCancel(ctx)
		asking.Go(func() { h.setStrict(s.mayBeStrict(question, topic)) })
		select {
		case <-ctx.Done():
		case <-consumer.Done():
		}
		withdraw()
		asking.Wait()
		log := s.log.With("topic", topic, "group", s.cfg.ConsumerGroup)
		if err := s.drain(consumer, h, log); err != nil {
			log.Error("subscription ended", "error", err)
			s.noteForClose(err)
		}
	}()
	return h.out, nil
}

func (s *Subscriber) startConsumer(ctx context.Context, topic string, h *handover) (feed, error) {
	cfg := s.cfg.consumer(topic)
	// The handover keeps the timeout. drain keeps the grace period, so the consumer's must outlast it.
	cfg.HandlerTimeout, cfg.Grace = 0, max(cfg.Grace, cfg.Grace+2*maxUnwind)
	return s.client.Consume(ctx, cfg, h.handle)
}

// mayBeStrict asks the broker, because a subscriber can join a strict group without saying so.
func (s *Subscriber) mayBeStrict(ctx context.Context, topic string) bool {
	if s.cfg.Strict || s.cfg.Broadcast || lanemq.IsPattern(topic) {
		return true
	}
	status, err := s.client.Admin().Topic(ctx, topic)
	return err != nil || status.Groups[s.cfg.ConsumerGroup].Strict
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
func (s *Subscriber) drain(consumer feed, h *handover, log *slog.Logger) error {
	consumer.Stop()
	// At most once, the consumer still brings what it has confirmed.
	if !s.cfg.AtMostOnce {
		h.stop()
	}
	wait := func(limit time.Duration) {
		select {
		case <-consumer.Done():
		case <-time.After(limit):
		}
	}
	wait(s.cfg.Grace)
	h.stop()
	h.cancelContexts()
	wait(min(s.cfg.Grace, maxUnwind))
	if n := h.abandon(); n > 0 && !s.cfg.AtMostOnce && !s.cfg.Broadcast {
		log.Warn("messages got no Ack or Nack in the grace period, and go back to the group", "messages", n)
	}
	err := consumer.Close()
	if n := h.cutOff.Load(); n > 0 && s.cfg.AtMostOnce {
		err = errors.Join(err, fmt.Errorf("lanemill: group %s lost %d messages, delivered at most once, that got no Ack in the grace period", s.cfg.ConsumerGroup, n))
	}
	return err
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
// group at once, unless they are confirmed already by AtMostOnce. The others get
// the grace period for their Ack. When it returns the channels are closed, and nil
// means that their last confirms are on disk. It also returns the first error of
// the subscriptions that ended earlier. It may be called again, and concurrently.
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
