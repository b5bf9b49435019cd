package lanemill

import (
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/lanemq/lanemq/txn"
)

// TxnPublisherConfig configures a [TxnPublisher]. Its zero value works, and
// its fields are those of [PublisherConfig].
type TxnPublisherConfig struct {
	Key       KeyFunc
	Unordered bool
}

// TxnPublisher is a Watermill publisher whose messages are delivered if and
// only if a transaction of [txn.Run] or [txn.Join] commits.
//
// It finds the transaction in each message's context. Watermill's CQRS buses
// set that from their own argument, so one bus serves every transaction: give
// it the context of the transaction's function. The context of a handler under
// an [InboxMiddleware] with a Producer works too.
//
// It holds no connection, and is safe for concurrent use.
type TxnPublisher struct {
	converter converter
	bound     *txn.Messages
}

var _ message.Publisher = (*TxnPublisher)(nil)

// NewTxnPublisher returns a publisher that is bound to no one transaction.
func NewTxnPublisher(cfg TxnPublisherConfig) *TxnPublisher {
	return &TxnPublisher{converter: converter{key: cfg.Key, unordered: cfg.Unordered}}
}

// Bind returns a publisher that adds to out, whatever a message's context.
func (p *TxnPublisher) Bind(out *txn.Messages) *TxnPublisher {
	return &TxnPublisher{converter: p.converter, bound: out}
}

// Publish checks the messages and adds copies to their transaction, which rolls
// back if this fails. Without a transaction it fails and sends nothing.
func (p *TxnPublisher) Publish(topic string, messages ...*message.Message) error {
	var err error
	for _, msg := range messages {
		if err = p.add(topic, msg); err != nil {
			break
		}
	}
	if err != nil {
		for _, msg := range messages {
			if out := p.transactionOf(msg); out != nil {
				out.Fail(err)
			}
		}
	}
	return err
}

func (p *TxnPublisher) add(topic string, msg *message.Message) error {
	converted, err := p.converter.toLaneMQ(topic, msg)
	if err != nil {
		return err
	}
	out := p.transactionOf(msg)
	if out == nil {
		return invalidf("message %q has no transaction; give it the context of txn.Run's function, or use Bind", msg.UUID)
	}
	return out.Add(converted)
}

func (p *TxnPublisher) transactionOf(msg *message.Message) *txn.Messages {
	if p.bound != nil || msg == nil {
		return p.bound
	}
	out, _ := txn.MessagesFromContext(msg.Context())
	return out
}

// Close does nothing.
func (*TxnPublisher) Close() error { return nil }
