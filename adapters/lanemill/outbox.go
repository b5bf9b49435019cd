package lanemill

import (
	"context"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/outbox"
)

// OutboxPublisherConfig configures an [OutboxPublisher]. T is pgx.Tx or *sql.Tx.
type OutboxPublisherConfig[T any] struct {
	// Outbox is required.
	Outbox *outbox.Outbox[T]
	// Key and Unordered are those of [PublisherConfig].
	Key       KeyFunc
	Unordered bool
}

// OutboxPublisher is a Watermill publisher that writes to an outbox, so its
// messages are delivered if and only if their transaction commits.
//
// It finds the transaction in each message's context. Watermill's CQRS buses
// set that from their own argument, so one bus serves every transaction: give
// it a context from [ContextWithTx], or that of a handler under an
// [InboxMiddleware] on the outbox's database.
//
// It holds no connection, and is safe for concurrent use.
type OutboxPublisher[T any] struct {
	outbox    *outbox.Outbox[T]
	converter converter
	bound     *T
}

// NewOutboxPublisher returns a publisher that is bound to no one transaction.
func NewOutboxPublisher[T any](cfg OutboxPublisherConfig[T]) (*OutboxPublisher[T], error) {
	if cfg.Outbox == nil {
		return nil, invalidf("OutboxPublisherConfig.Outbox is nil")
	}
	return &OutboxPublisher[T]{outbox: cfg.Outbox, converter: converter{key: cfg.Key, unordered: cfg.Unordered}}, nil
}

// ContextWithTx returns a context that carries tx, for an [OutboxPublisher] and
// for [TxFromContext].
func ContextWithTx[T any](ctx context.Context, tx T) context.Context {
	return context.WithValue(ctx, txKey{}, tx)
}

// Bind returns a publisher that writes in tx, whatever a message's context.
func (p *OutboxPublisher[T]) Bind(tx T) *OutboxPublisher[T] {
	return &OutboxPublisher[T]{outbox: p.outbox, converter: p.converter, bound: &tx}
}

// Publish writes the messages in their transaction. If one is invalid or has no
// transaction, it writes none. After any error, roll the transaction back.
func (p *OutboxPublisher[T]) Publish(topic string, messages ...*message.Message) error {
	converted, err := p.converter.allToLaneMQ(topic, messages)
	if err != nil || len(messages) == 0 {
		return err
	}
	if p.bound != nil {
		return p.outbox.Add(publishContext(messages[0]), *p.bound, converted...)
	}
	transactions := make([]T, len(messages))
	for i, msg := range messages {
		var ok bool
		if transactions[i], ok = TxFromContext[T](msg.Context()); !ok {
			return invalidf("message %q has no transaction of the outbox's driver; give it a context from ContextWithTx, or use Bind", msg.UUID)
		}
		// Add checks only the message that it is given.
		if i > 0 {
			if err := converted[i].Validate(); err != nil {
				return err
			}
		}
	}
	for i := 0; i < len(messages) && err == nil; i++ {
		err = p.outbox.Add(publishContext(messages[i]), transactions[i], converted[i])
	}
	return err
}

// Close does nothing.
func (*OutboxPublisher[T]) Close() error { return nil }

func (c converter) allToLaneMQ(topic string, messages []*message.Message) (converted []lanemq.Message, err error) {
	converted = make([]lanemq.Message, len(messages))
	for i := 0; i < len(messages) && err == nil; i++ {
		converted[i], err = c.toLaneMQ(topic, messages[i])
	}
	return converted, err
}
