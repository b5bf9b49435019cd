package lanemill

import (
	"context"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/dedup"
	"github.com/lanemq/lanemq/outbox"
	"github.com/lanemq/lanemq/txn"
)

// InboxConfig configures an [InboxMiddleware]. T is pgx.Tx or *sql.Tx.
type InboxConfig[T any] struct {
	// Inbox is required.
	Inbox *dedup.Inbox[T]
	// Producer, which must use the inbox's database, lets handlers send within
	// their transaction: by returning messages, or through a [TxnPublisher].
	// With neither it nor Outbox, a handler that returns messages rolls back
	// with an error.
	Producer *txn.Producer[T]
	// Outbox, which must be in the inbox's database, takes the messages that
	// handlers return, in place of a Producer. It needs a relay.
	Outbox *outbox.Outbox[T]
	// Key and Unordered are those of [PublisherConfig], for returned messages.
	Key       KeyFunc
	Unordered bool
}

type txKey struct{}

// TxFromContext returns the transaction of a handler that runs under an
// [InboxMiddleware], from its message's context. T is pgx.Tx or *sql.Tx.
func TxFromContext[T any](ctx context.Context) (T, bool) {
	tx, ok := ctx.Value(txKey{}).(T)
	return tx, ok
}

// InboxMiddleware runs each handler in a transaction, unless its group has
// handled the message before, so that what it writes through [TxFromContext]
// takes effect exactly once. The messages must come from a [Subscriber].
//
// The router would publish a handler's returned messages after the commit, and
// if that failed, the next delivery would be "already seen" and they would be
// lost. So the middleware sends them itself, within the transaction, to the
// handler's publish topic. The handler's own publisher is not used.
//
// Errors reach the broker as with [ReportErrors].
//
// Add Retry, PoisonQueue and whatever else swallows errors before it, so that
// they run outside the transaction.
func InboxMiddleware[T any](cfg InboxConfig[T]) (message.HandlerMiddleware, error) {
	if cfg.Inbox == nil {
		return nil, invalidf("InboxConfig.Inbox is nil")
	}
	if cfg.Producer != nil && cfg.Outbox != nil {
		return nil, invalidf("InboxConfig has both Producer and Outbox; returned messages go by one")
	}
	returned := NewTxnPublisher(TxnPublisherConfig{Key: cfg.Key, Unordered: cfg.Unordered})
	return func(next message.HandlerFunc) message.HandlerFunc {
		h := inboxHandler[T]{inbox: cfg.Inbox, producer: cfg.Producer, outbox: cfg.Outbox, returned: returned, next: next}
		return ReportErrors(func(msg *message.Message) ([]*message.Message, error) { return nil, h.handle(msg) })
	}, nil
}

type inboxHandler[T any] struct {
	inbox    *dedup.Inbox[T]
	producer *txn.Producer[T]
	outbox   *outbox.Outbox[T]
	returned *TxnPublisher
	next     message.HandlerFunc
}

func (h inboxHandler[T]) handle(msg *message.Message) error {
	delivery, ok := DeliveryFromContext(msg.Context())
	if !ok {
		return invalidf("the inbox needs message %q to keep the context that a lanemill.Subscriber gave it", msg.UUID)
	}
	if h.producer == nil {
		return h.inbox.Handler(func(ctx context.Context, tx T, _ *lanemq.Delivery) error {
			return h.callNext(ctx, tx, nil, msg)
		})(effectContext(msg), delivery)
	}
	return txn.Run(effectContext(msg), h.producer, func(ctx context.Context, tx T, out *txn.Messages) error {
		if first, err := h.inbox.Record(ctx, tx, delivery); err != nil || !first {
			return err
		}
		return h.callNext(ctx, tx, out, msg)
	}, txn.Isolation(h.inbox.Isolation()))
}

// callNext calls the handler, and sends what it returns within tx.
func (h inboxHandler[T]) callNext(ctx context.Context, tx T, out *txn.Messages, msg *message.Message) error {
	returned, err := callWithStandIn(ContextWithTx(ctx, tx), h.next, msg)
	if err != nil {
		return err
	}
	topic := message.PublishTopicFromCtx(ctx)
	switch {
	case len(returned) == 0:
		return nil
	case topic == "":
		return message.ErrOutputInNoPublisherHandler
	case h.outbox != nil:
		converted, err := h.returned.converter.allToLaneMQ(topic, returned)
		if err != nil {
			return err
		}
		return h.outbox.Add(ctx, tx, converted...)
	case out == nil:
		return invalidf("the handler returned messages, which the inbox can send only with InboxConfig.Producer or Outbox")
	}
	return h.returned.Bind(out).Publish(topic, returned...)
}
