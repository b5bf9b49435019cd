package lanemill

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/internal/spans"
)

// PublisherConfig configures a [Publisher]. Its zero value works.
type PublisherConfig struct {
	// Addrs are the broker's HOST:PORT addresses. Default: [lanemq.DefaultAddr].
	Addrs []string
	// Token and TLS are as in [lanemq.Config]. Default: none.
	Token string
	TLS   *tls.Config
	// Timeout bounds a publish, reconnects included. Default: 30 s.
	Timeout time.Duration
	// Key finds the key of a message whose metadata has none. Default: no key.
	Key KeyFunc
	// Unordered makes messages without a key a work queue, handled in parallel.
	// Default: they share one lane, and are handled one at a time, in order.
	Unordered bool
	// TracerProvider and Propagator are those of [lanemq.Config]. The trace is that
	// of each message's context. Default: off.
	TracerProvider trace.TracerProvider
	Propagator     propagation.TextMapPropagator
}

// Publisher is a Watermill publisher. It is safe for concurrent use, and faster
// when shared, because concurrent calls share a write to disk.
type Publisher struct {
	converter converter
	producer  *lanemq.Producer
	tracer    *spans.Tracer // nil if tracing is off
	close     func() error
	lists     sync.Pool // of *[]lanemq.Message, all zero
}

var _ message.Publisher = (*Publisher)(nil)

// NewPublisher checks cfg and returns a publisher, which connects on first use.
// The logger may be nil.
func NewPublisher(cfg PublisherConfig, logger watermill.LoggerAdapter) (*Publisher, error) {
	client, err := lanemq.NewClient(lanemq.Config{Addrs: cfg.Addrs, Token: cfg.Token, TLS: cfg.TLS, Timeout: cfg.Timeout, Logger: newLogger(logger)})
	if err != nil {
		return nil, err
	}
	producer, err := client.NewProducer(lanemq.ProducerConfig{})
	if err != nil {
		return nil, errors.Join(err, client.Close())
	}
	return &Publisher{
		converter: converter{key: cfg.Key, unordered: cfg.Unordered},
		producer:  producer,
		tracer:    spans.New(cfg.TracerProvider, cfg.Propagator),
		close:     sync.OnceValue(client.Close),
	}, nil
}

// Publish returns nil once all the messages are on disk, and does not change
// them. If one is invalid, none is sent. It stops waiting when the context of
// any of them ends; one that derives from a [Subscriber]'s and has ended before
// the call gives way to the Subscriber's own.
//
// A message with the metadata of Watermill's delay component is kept back until
// it is due, and arrives without that metadata.
//
// Its errors are those of [lanemq.Producer.Publish].
func (p *Publisher) Publish(topic string, messages ...*message.Message) error {
	list, _ := p.lists.Get().(*[]lanemq.Message)
	if list == nil || len(*list) < len(messages) {
		list = new(make([]lanemq.Message, len(messages)))
	}
	converted := (*list)[:len(messages)]
	defer p.lists.Put(list)
	defer clear(converted)
	for i, msg := range messages {
		var err error
		if converted[i], err = p.converter.toLaneMQ(topic, msg); err != nil {
			return err
		}
	}

	ctx, shared := sharedContext(messages)
	if !shared {
		var release func()
		ctx, release = mergeContexts(messages)
		defer release()
	}
	started := p.startSpans(messages, converted)
	acks, err := p.producer.Publish(ctx, converted...)
	for i, span := range started {
		span.EndSend(acks[i].ID, acks[i].Partition, acks[i].Offset, acks[i].Err)
	}
	// A merged context says "cancelled" of a deadline too.
	if !shared && errors.Is(err, context.Canceled) && errors.Is(context.Cause(ctx), context.DeadlineExceeded) {
		return fmt.Errorf("%w: %w", err, context.DeadlineExceeded)
	}
	return err
}

// sharedContext returns the one context that can end the call, unless there are several.
func sharedContext(messages []*message.Message) (ctx context.Context, ok bool) {
	ctx = context.Background()
	var done <-chan struct{}
	for _, msg := range messages {
		own := publishContext(msg)
		switch next := own.Done(); {
		case next == nil || next == done:
		case done == nil:
			ctx, done = own, next
		default:
			return nil, false
		}
	}
	return ctx, true
}

// mergeContexts returns a context that ends with the first of the messages'.
func mergeContexts(messages []*message.Message) (merged context.Context, release func()) {
	merged, cancel := context.WithCancelCause(context.Background())
	stops := make([]func() bool, 0, len(messages))
	for _, msg := range messages {
		ctx := publishContext(msg)
		// AfterFunc would cancel too late to keep the messages from being sent.
		if ctx.Err() != nil {
			cancel(ctx.Err())
			break
		}
		stops = append(stops, context.AfterFunc(ctx, func() { cancel(ctx.Err()) }))
	}
	return merged, func() {
		for _, stop := range stops {
			stop()
		}
		cancel(nil)
	}
}

// Close waits for the calls in progress. Later ones fail with
// [lanemq.ErrClosed]. It may be called again, and concurrently.
func (p *Publisher) Close() error { return p.close() }
