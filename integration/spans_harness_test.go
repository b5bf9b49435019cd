package integration_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"
	sdk "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/broker"
	"github.com/lanemq/lanemq/internal/brokertest"
	"github.com/lanemq/lanemq/internal/testenv"
)

// spanRig is a broker, and a client whose spans are recorded.
type spanRig struct {
	*testing.T
	addrs    []string
	recorder *tracetest.SpanRecorder
	provider *sdk.TracerProvider
	client   *lanemq.Client
	// handled has the span of each handler's context.
	handled chan trace.SpanContext
}

func newSpanRig(t *testing.T) *spanRig {
	r := &spanRig{T: t, addrs: []string{brokertest.Start(t, broker.Config{}).Addr()}, recorder: tracetest.NewSpanRecorder(), handled: make(chan trace.SpanContext, 16)}
	r.provider = sdk.NewTracerProvider(sdk.WithSpanProcessor(r.recorder))
	r.client = brokertest.NewClient(t, lanemq.Config{Addrs: r.addrs, TracerProvider: r.provider})
	return r
}

// begin returns a context in a new trace.
func (r *spanRig) begin() (context.Context, trace.SpanContext) {
	ctx, span := r.provider.Tracer("shop").Start(r.Context(), "place order")
	return ctx, span.SpanContext()
}

func (r *spanRig) producer() *lanemq.Producer {
	p, err := r.client.NewProducer(lanemq.ProducerConfig{Group: "shop"})
	require.NoError(r, err)
	return p
}

// consume is called in a trace, which its handlers must not end up in.
func (r *spanRig) consume(handler func(*lanemq.Delivery) error) {
	ctx, _ := r.begin()
	_, err := r.client.Consume(ctx, lanemq.ConsumerConfig{Topic: "orders", Group: "billing"}, func(ctx context.Context, d *lanemq.Delivery) error {
		defer func() { r.handled <- trace.SpanContextFromContext(ctx) }()
		return handler(d)
	})
	require.NoError(r, err)
}

func (r *spanRig) await(matches func(sdk.ReadOnlySpan) bool) (found sdk.ReadOnlySpan) {
	r.Helper()
	require.Eventually(r, func() bool {
		for _, s := range r.recorder.Ended() {
			if matches(s) {
				found = s
				return true
			}
		}
		return false
	}, time.Minute, 5*time.Millisecond)
	return found
}

func (r *spanRig) child(parent trace.SpanContext, name string) sdk.ReadOnlySpan {
	r.Helper()
	return r.await(func(s sdk.ReadOnlySpan) bool {
		return s.Name() == name && s.Parent().SpanID() == parent.SpanID() && s.SpanContext().TraceID() == parent.TraceID()
	})
}

// nextHandled returns the span that the next handler had in its context.
func (r *spanRig) nextHandled() sdk.ReadOnlySpan {
	r.Helper()
	select {
	case own := <-r.handled:
		return r.await(func(s sdk.ReadOnlySpan) bool { return s.SpanContext().Equal(own) })
	case <-time.After(time.Minute):
		r.Fatal("no handler ran")
		return nil
	}
}

// requireHandled checks the way from the caller's span, by the named one, to the next handler.
func (r *spanRig) requireHandled(caller trace.SpanContext, name string) (produced, processed sdk.ReadOnlySpan) {
	r.Helper()
	produced, processed = r.child(caller, name), r.nextHandled()
	require.Equal(r, trace.SpanKindProducer, produced.SpanKind())
	require.Equal(r, "process orders", processed.Name())
	require.Equal(r, trace.SpanKindConsumer, processed.SpanKind())
	require.Equal(r, caller.TraceID(), processed.SpanContext().TraceID())
	require.Equal(r, produced.SpanContext().SpanID(), processed.Parent().SpanID())
	return produced, processed
}

func spanAttributes(s sdk.ReadOnlySpan) map[string]string {
	all := map[string]string{}
	for _, a := range s.Attributes() {
		all[string(a.Key)] = fmt.Sprint(a.Value.AsInterface())
	}
	return all
}

func (r *spanRig) database() *pgxpool.Pool {
	pool, err := pgxpool.New(r.Context(), testenv.Postgres(r.T))
	require.NoError(r, err)
	r.Cleanup(pool.Close)
	return pool
}

func handlesAll(*lanemq.Delivery) error { return nil }
