package integration_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/adapters/lanemill"
	"github.com/lanemq/lanemq/internal/brokertest"
	"github.com/lanemq/lanemq/outbox"
	"github.com/lanemq/lanemq/txn"
)

func TestSpansFollowAHalf(t *testing.T) {
	r := newSpanRig(t)
	producer, err := txn.NewPgx(t.Context(), r.client, r.database(), txn.Config{Group: "shop"})
	require.NoError(t, err)
	defer producer.Close()
	r.consume(handlesAll)

	ctx, order := r.begin()
	require.NoError(t, txn.Run(ctx, producer, func(_ context.Context, _ pgx.Tx, out *txn.Messages) error {
		return out.Add(lanemq.Message{Topic: "orders", Key: "seller"})
	}))
	r.requireHandled(order, "create orders")
	r.child(order, "prepare orders")
	r.child(order, "commit orders")
}

func TestSpansFollowAnOutboxRow(t *testing.T) {
	for _, relayTraces := range []bool{false, true} {
		t.Run(fmt.Sprint("the relay traces: ", relayTraces), func(t *testing.T) {
			r := newSpanRig(t)
			pool := r.database()
			box, err := outbox.NewPgx(t.Context(), pool, outbox.Config{TracerProvider: r.provider})
			require.NoError(t, err)
			ctx, order := r.begin()
			m := lanemq.Message{Topic: "orders", Key: "seller", Metadata: map[string]string{"a": "b"}}
			require.NoError(t, pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error { return box.Add(ctx, tx, m) }))
			require.Len(t, m.Metadata, 1)

			client := r.client
			if !relayTraces {
				client = brokertest.NewClient(t, lanemq.Config{Addrs: r.addrs})
			}
			relay, err := box.StartRelay(outbox.RelayConfig{Client: client})
			require.NoError(t, err)
			defer relay.Close()
			r.consume(handlesAll)
			if created, _ := r.requireHandled(order, "create orders"); relayTraces {
				r.child(created.SpanContext(), "send orders")
			}
		})
	}
}

func TestSpansOfPublishAndEachAttempt(t *testing.T) {
	r := newSpanRig(t)
	r.consume(func(d *lanemq.Delivery) error {
		if d.Attempt == 1 && d.ID == "o-1" {
			panic("no stock")
		}
		return nil
	})
	// As a handler would, that copies the metadata of its input.
	stale := map[string]string{"traceparent": "00-" + strings.Repeat("1", 32) + "-" + strings.Repeat("2", 16) + "-01"}
	m := lanemq.Message{Topic: "lane://default/orders", ID: "o-1", Key: "seller", Metadata: maps.Clone(stale)}
	ctx, order := r.begin()
	producer := r.producer()
	_, err := producer.Publish(ctx, m)
	require.NoError(t, err)
	require.Equal(t, stale, m.Metadata)

	sent, first := r.requireHandled(order, "send orders")
	want := map[string]string{
		"messaging.system": "lanemq", "messaging.operation.name": "send", "messaging.operation.type": "send",
		"messaging.destination.name": "orders", "messaging.destination.partition.id": "0", "messaging.message.id": "o-1",
		"messaging.lanemq.message.key": "seller", "messaging.lanemq.offset": "0",
	}
	require.Equal(t, want, spanAttributes(sent))
	require.Equal(t, codes.Error, first.Status().Code)
	require.Contains(t, first.Status().Description, "no stock")
	_, second := r.requireHandled(order, "send orders")
	maps.Copy(want, map[string]string{
		"messaging.operation.name": "process", "messaging.operation.type": "process",
		"messaging.consumer.group.name": "billing", "messaging.lanemq.message.attempt": "2",
	})
	require.Equal(t, want, spanAttributes(second))
	require.Equal(t, codes.Unset, second.Status().Code)

	ctx, order = r.begin()
	producer.PublishAsync(ctx, lanemq.Message{Topic: "orders"})
	r.requireHandled(order, "create orders")

	ctx, order = r.begin()
	_, err = producer.Publish(ctx, lanemq.Message{Topic: "orders", SubKey: "without a key"})
	require.ErrorIs(t, err, lanemq.ErrInvalid)
	require.Equal(t, codes.Error, r.child(order, "send orders").Status().Code)
}

func TestSpansNeverMakeAMessageTooLarge(t *testing.T) {
	r := newSpanRig(t)
	r.consume(handlesAll)
	producer := r.producer()
	ctx, _ := r.begin()
	crowded := map[string]string{}
	for i := range 1024 {
		crowded[fmt.Sprint(i)] = ""
	}
	for _, metadata := range []map[string]string{crowded, {"a": strings.Repeat("x", lanemq.MaxMetadataBytes-1)}} {
		_, err := producer.Publish(ctx, lanemq.Message{Topic: "orders", Metadata: metadata})
		require.NoError(t, err)
		require.False(t, r.nextHandled().Parent().IsValid(), "a message without a context begins a trace")
	}

	// Together they are within a few bytes of the limit on a half.
	m := lanemq.Message{Topic: "large", ID: "1", Key: "k", Payload: make([]byte, lanemq.MaxPayloadBytes-20)}
	_, err := producer.NewTransaction(ctx, m, m)
	require.NoError(t, err)
	_, err = producer.NewTransaction(ctx, m, m, m)
	require.ErrorIs(t, err, lanemq.ErrTooLarge)
}

func TestSpansOfBatchesLinkToTheirMessages(t *testing.T) {
	starts := map[string]func(*spanRig){
		"client": func(r *spanRig) {
			_, err := r.client.ConsumeBatches(r.Context(), lanemq.ConsumerConfig{Topic: "orders", Group: "billing"}, func(ctx context.Context, _ []*lanemq.Delivery) error {
				r.handled <- trace.SpanContextFromContext(ctx)
				return nil
			})
			require.NoError(r, err)
		},
		"lanemill": func(r *spanRig) {
			s, err := lanemill.NewSubscriber(lanemill.SubscriberConfig{Addrs: r.addrs, ConsumerGroup: "billing", TracerProvider: r.provider}, nil)
			require.NoError(r, err)
			done := make(chan error, 1)
			go func() {
				done <- s.RunBatches(r.Context(), "orders", func(_ context.Context, messages []*message.Message) error {
					r.handled <- trace.SpanContextFromContext(messages[0].Context())
					return nil
				})
			}()
			r.Cleanup(func() { require.NoError(r, errors.Join(<-done, s.Close())) })
		},
	}
	for name, start := range starts {
		t.Run(name, func(t *testing.T) {
			r := newSpanRig(t)
			var sent, linked []trace.SpanID
			for producer := r.producer(); len(sent) < 3; {
				ctx, order := r.begin()
				_, err := producer.Publish(ctx, lanemq.Message{Topic: "orders", Key: "seller"})
				require.NoError(t, err)
				sent = append(sent, r.child(order, "send orders").SpanContext().SpanID())
			}
			for start(r); len(linked) < len(sent); {
				batch := r.nextHandled()
				require.False(t, batch.Parent().IsValid())
				require.Equal(t, fmt.Sprint(len(batch.Links())), spanAttributes(batch)["messaging.batch.message_count"])
				for _, link := range batch.Links() {
					linked = append(linked, link.SpanContext.SpanID())
				}
			}
			require.Equal(t, sent, linked)
		})
	}
}

func TestSpansOfABroadcast(t *testing.T) {
	r := newSpanRig(t)
	_, err := r.client.Subscribe(t.Context(), lanemq.SubscriptionConfig{Topic: "orders"}, func(ctx context.Context, _ *lanemq.Delivery) {
		r.handled <- trace.SpanContextFromContext(ctx)
	})
	require.NoError(t, err)
	ctx, order := r.begin()
	_, err = r.producer().Publish(ctx, lanemq.Message{Topic: "orders"})
	require.NoError(t, err)
	r.requireHandled(order, "send orders")
}

func TestSpansThroughWatermill(t *testing.T) {
	r := newSpanRig(t)
	publisher, err := lanemill.NewPublisher(lanemill.PublisherConfig{Addrs: r.addrs, TracerProvider: r.provider}, nil)
	require.NoError(t, err)
	defer publisher.Close()
	subscriber, err := lanemill.NewSubscriber(lanemill.SubscriberConfig{Addrs: r.addrs, ConsumerGroup: "billing", TracerProvider: r.provider}, nil)
	require.NoError(t, err)
	defer subscriber.Close()
	received, err := subscriber.Subscribe(t.Context(), "orders")
	require.NoError(t, err)

	// One call, with messages of two traces.
	messages, orders := []*message.Message{message.NewMessage("1", nil), message.NewMessage("2", nil)}, []trace.SpanContext{}
	for _, msg := range messages {
		ctx, order := r.begin()
		msg.SetContext(ctx)
		orders = append(orders, order)
	}
	require.NoError(t, publisher.Publish("orders", messages...))
	for i, order := range orders {
		require.Empty(t, messages[i].Metadata)
		select {
		case msg := <-received:
			r.handled <- trace.SpanContextFromContext(msg.Context())
			msg.Ack()
		case <-time.After(time.Minute):
			t.Fatal("no message came")
		}
		r.requireHandled(order, "send orders")
	}
}

func TestSpansAreNotNeededToCarryAContext(t *testing.T) {
	r := newSpanRig(t)
	r.client = brokertest.NewClient(t, lanemq.Config{Addrs: r.addrs, Propagator: propagation.TraceContext{}})
	r.consume(handlesAll)
	ctx, order := r.begin()
	_, err := r.producer().Publish(ctx, lanemq.Message{Topic: "orders"})
	require.NoError(t, err)
	select {
	case own := <-r.handled:
		require.Equal(t, order.WithRemote(true), own)
	case <-time.After(time.Minute):
		t.Fatal("no handler ran")
	}
	require.Empty(t, r.recorder.Ended())
}

func TestSpansAreOffWithoutATracer(t *testing.T) {
	r := newSpanRig(t)
	r.client = brokertest.NewClient(t, lanemq.Config{Addrs: r.addrs})
	r.consume(func(d *lanemq.Delivery) error {
		assert.Empty(t, d.Metadata)
		return nil
	})
	ctx, order := r.begin()
	_, err := r.producer().Publish(ctx, lanemq.Message{Topic: "orders"})
	require.NoError(t, err)
	select {
	case own := <-r.handled:
		require.NotEqual(t, order.TraceID(), own.TraceID())
	case <-time.After(time.Minute):
		t.Fatal("no handler ran")
	}
	require.Empty(t, r.recorder.Ended())
}

func TestSpansFollowAWatermillMessageThroughAHalf(t *testing.T) {
	r := newSpanRig(t)
	producer, err := txn.NewPgx(t.Context(), r.client, r.database(), txn.Config{Group: "shop"})
	require.NoError(t, err)
	defer producer.Close()
	subscriber, err := lanemill.NewSubscriber(lanemill.SubscriberConfig{Addrs: r.addrs, ConsumerGroup: "billing", TracerProvider: r.provider}, nil)
	require.NoError(t, err)
	defer subscriber.Close()
	received, err := subscriber.Subscribe(t.Context(), "orders")
	require.NoError(t, err)

	ctx, order := r.begin()
	require.NoError(t, txn.Run(ctx, producer, func(ctx context.Context, _ pgx.Tx, _ *txn.Messages) error {
		return lanemill.NewTxnPublisher(lanemill.TxnPublisherConfig{}).Publish("orders", message.NewMessageWithContext(ctx, "1", nil))
	}))
	for _, want := range []codes.Code{codes.Error, codes.Unset} {
		select {
		case msg := <-received:
			if r.handled <- trace.SpanContextFromContext(msg.Context()); want == codes.Error {
				msg.Nack()
			} else {
				msg.Ack()
			}
		case <-time.After(time.Minute):
			t.Fatal("no message came")
		}
		_, processed := r.requireHandled(order, "create orders")
		require.Equal(t, want, processed.Status().Code)
	}
}
