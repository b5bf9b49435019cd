// Package spans makes OpenTelemetry spans by the messaging conventions, and
// carries their context in messages' metadata.
package spans

import (
	"context"
	"maps"
	"strconv"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"
	"go.opentelemetry.io/otel/trace/noop"

	"github.com/lanemq/lanemq/internal/wire"
)

const scope = "github.com/lanemq/lanemq"

// Operation is a span's messaging.operation.name and messaging.operation.type.
type Operation struct{ name, kind string }

// Operations of a producer.
var (
	// Create is for a message that is sent later.
	Create   = Operation{"create", "create"}
	Send     = Operation{"send", "send"}
	Prepare  = Operation{"prepare", "send"}
	Commit   = Operation{"commit", "send"}
	Rollback = Operation{"rollback", "send"}

	process = Operation{"process", "process"}
)

// Message is what a span tells of one.
type Message struct {
	Topic, ID, Key, SubKey string
	Metadata               map[string]string
}

// Delivery is a message that has reached a consumer.
type Delivery struct {
	Message
	Group              string
	Partition, Attempt int
	Offset             uint64
}

// Tracer is nil when tracing is off. Callers check, so that they then do no work at all.
type Tracer struct {
	tracer     trace.Tracer
	propagator propagation.TextMapPropagator
}

// New returns nil if it is given neither. A propagator alone carries the caller's
// context, and records nothing.
func New(provider trace.TracerProvider, propagator propagation.TextMapPropagator) *Tracer {
	switch {
	case provider == nil && propagator == nil:
		return nil
	case provider == nil:
		provider = noop.NewTracerProvider()
	case propagator == nil:
		propagator = propagation.TraceContext{}
	}
	return &Tracer{tracer: provider.Tracer(scope), propagator: propagator}
}

// Produce starts a message's span, and returns the metadata to send it with. It
// does not change m's.
//
// The caller's span wins over a context that the message has, which a handler may
// have copied from its input. A caller with no span, such as a relay, only passes
// the message on: the span joins the message's trace, and the metadata stays.
func (t *Tracer) Produce(ctx context.Context, op Operation, m Message) (Span, map[string]string) {
	if !trace.SpanContextFromContext(ctx).IsValid() {
		if own := t.extract(ctx, m.Metadata); trace.SpanContextFromContext(own).IsValid() {
			_, span := t.start(own, op, m.Topic, trace.SpanKindClient, trace.WithAttributes(m.attributes()...))
			return span, m.Metadata
		}
	}
	ctx, span := t.start(ctx, op, m.Topic, trace.SpanKindProducer, trace.WithAttributes(m.attributes()...))
	return span, t.inject(ctx, m.Metadata)
}

// inject leaves the context out if the metadata would pass a limit.
func (t *Tracer) inject(ctx context.Context, metadata map[string]string) map[string]string {
	added := propagation.MapCarrier{}
	if t.propagator.Inject(ctx, added); len(added) == 0 {
		return metadata
	}
	merged := make(map[string]string, len(metadata)+len(added))
	maps.Copy(merged, metadata)
	// It belongs to the traceparent that is being replaced.
	if _, replaces := added["traceparent"]; replaces {
		delete(merged, "tracestate")
	}
	maps.Copy(merged, added)
	size := 0
	for name, value := range merged {
		size += len(name) + len(value)
	}
	if size > wire.MaxMetadataBytes || len(merged) > wire.MaxHeaders {
		return metadata
	}
	return merged
}

// extract hides ctx's own span: a consumer's is only that of the call that started it.
func (t *Tracer) extract(ctx context.Context, metadata map[string]string) context.Context {
	return t.propagator.Extract(withoutSpan(ctx), propagation.MapCarrier(metadata))
}

func withoutSpan(ctx context.Context) context.Context {
	return trace.ContextWithSpanContext(ctx, trace.SpanContext{})
}

// Transact starts the span of a step of a transaction.
func (t *Tracer) Transact(ctx context.Context, op Operation, topic, transaction string) Span {
	_, span := t.start(ctx, op, topic, trace.SpanKindClient, trace.WithAttributes(attribute.String("messaging.lanemq.transaction.id", transaction)))
	return span
}

// Process starts a handler's span, as a child of the message's, and returns the handler's context.
func (t *Tracer) Process(ctx context.Context, d Delivery) (context.Context, Span) {
	ctx = t.extract(ctx, d.Metadata)
	options := []trace.SpanStartOption{trace.WithAttributes(append(d.attributes(), d.reader()...)...)}
	if link := trace.LinkFromContext(ctx); link.SpanContext.IsValid() {
		options = append(options, trace.WithLinks(link))
	}
	return t.start(ctx, process, d.Topic, trace.SpanKindConsumer, options...)
}

// ProcessBatch is Process for one or more messages of a partition. A span can have
// only one parent, so this begins a trace, with a link to each message's.
func (t *Tracer) ProcessBatch(ctx context.Context, batch []Delivery) (context.Context, Span) {
	var links []trace.Link
	for _, d := range batch {
		if link := trace.LinkFromContext(t.extract(ctx, d.Metadata), d.attributes()...); link.SpanContext.IsValid() {
			links = append(links, link)
		}
	}
	attributes := append(batch[0].reader(), attribute.Int("messaging.batch.message_count", len(batch)))
	return t.start(withoutSpan(ctx), process, batch[0].Topic, trace.SpanKindConsumer, trace.WithAttributes(attributes...), trace.WithLinks(links...))
}

// start takes no topic for an operation on several.
func (t *Tracer) start(ctx context.Context, op Operation, topic string, kind trace.SpanKind, options ...trace.SpanStartOption) (context.Context, Span) {
	name, attributes := op.name, []attribute.KeyValue{
		attribute.String("messaging.system", "lanemq"),
		attribute.String("messaging.operation.name", op.name),
		attribute.String("messaging.operation.type", op.kind),
	}
	if topic = clean(wire.ShortTopic(topic)); topic != "" {
		name, attributes = name+" "+topic, append(attributes, attribute.String("messaging.destination.name", topic))
	}
	ctx, span := t.tracer.Start(ctx, name, append(options, trace.WithSpanKind(kind), trace.WithAttributes(attributes...))...)
	return ctx, Span{span}
}

// clean is for text that has not been checked yet. An exporter drops a whole
// batch of spans for one string that is not UTF-8.
func clean(text string) string { return wire.Reason(text) }

func (m Message) attributes() (attributes []attribute.KeyValue) {
	for _, a := range [...][2]string{{"messaging.message.id", m.ID}, {"messaging.lanemq.message.key", m.Key}, {"messaging.lanemq.message.sub_key", m.SubKey}} {
		if a[1] != "" {
			attributes = append(attributes, attribute.String(a[0], clean(a[1])))
		}
	}
	return attributes
}

func (d Delivery) attributes() []attribute.KeyValue {
	return append(d.Message.attributes(), offsetOf(d.Offset), attribute.Int("messaging.lanemq.message.attempt", d.Attempt))
}

func (d Delivery) reader() []attribute.KeyValue {
	attributes := []attribute.KeyValue{partitionOf(d.Partition)}
	if d.Group != "" {
		attributes = append(attributes, attribute.String("messaging.consumer.group.name", d.Group))
	}
	return attributes
}

func partitionOf(index int) attribute.KeyValue {
	return attribute.String("messaging.destination.partition.id", strconv.Itoa(index))
}

func offsetOf(offset uint64) attribute.KeyValue {
	return attribute.Int64("messaging.lanemq.offset", int64(offset))
}

// Span is one that has started. The zero value does nothing.
type Span struct{ span trace.Span }

// End ends it, as failed unless err is nil.
func (s Span) End(err error) {
	if s.span == nil {
		return
	}
	if err != nil {
		s.span.SetAttributes(attribute.String("error.type", "_OTHER"))
		s.span.SetStatus(codes.Error, clean(err.Error()))
	}
	s.span.End()
}

// EndSend is End with the broker's answer.
func (s Span) EndSend(id string, partition int, offset uint64, err error) {
	if err == nil {
		s.span.SetAttributes(attribute.String("messaging.message.id", id), partitionOf(partition), offsetOf(offset))
	}
	s.End(err)
}

// EndAll ends each with the same outcome.
func EndAll(all []Span, err error) {
	for _, s := range all {
		s.End(err)
	}
}
