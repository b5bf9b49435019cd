package main

import (
	"context"
	"database/sql"
	"encoding/json"
	"time"

	"github.com/ThreeDotsLabs/watermill/components/cqrs"
	"github.com/ThreeDotsLabs/watermill/components/delay"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/google/uuid"

	"github.com/lanemq/lanemq/adapters/lanemill"
)

const orderTables = `
CREATE TABLE orders (
	id           text PRIMARY KEY,
	market       text NOT NULL,
	lines        integer NOT NULL,
	units        bigint NOT NULL,
	pence        bigint NOT NULL,
	details      text NOT NULL, -- the lines, as JSON
	status       text NOT NULL DEFAULT 'unpaid', -- then paid or cancelled
	pay_by       bigint NOT NULL, -- in Unix milliseconds
	cancelled_at bigint
)`

// marshaler is shared with the handlers. UUIDv7s rise, so the inbox's index
// grows at its end.
var marshaler = cqrs.JSONMarshaler{
	GenerateName: cqrs.StructName,
	NewUUID:      func() string { return uuid.Must(uuid.NewV7()).String() },
}

// sender is a way to send events if and only if a transaction commits.
type sender interface {
	// publisher adds each message to the transaction in its context.
	publisher() (message.Publisher, error)
	// transact commits work, and gives it such a context.
	transact(ctx context.Context, work func(context.Context, *sql.Tx) error) error
	// waiting counts the committed events that the broker does not have yet.
	waiting(ctx context.Context) (int64, error)
	close() error
}

// orderService takes orders and tells the other services.
type orderService struct {
	db     *sql.DB
	sender sender
	events *cqrs.EventBus
}

func newOrderService(s *shop, via sender) (*orderService, error) {
	publisher, err := via.publisher()
	if err != nil {
		return nil, err
	}
	if publisher, err = delay.NewPublisher(publisher, delay.PublisherConfig{AllowNoDelay: true}); err != nil {
		return nil, err
	}
	events, err := cqrs.NewEventBusWithConfig(publisher, cqrs.EventBusConfig{
		Marshaler:            marshaler,
		GeneratePublishTopic: func(cqrs.GenerateEventPublishTopicParams) (string, error) { return s.name, nil },
		OnPublish: func(p cqrs.OnEventSendParams) error {
			lane := p.Event.(interface{ lane() Lane }).lane()
			p.Message.Metadata.Set(lanemill.MetadataKey, lane.Market)
			p.Message.Metadata.Set(lanemill.MetadataSubKey, lane.Order)
			return nil
		},
	})
	if err != nil {
		return nil, err
	}
	return &orderService{db: s.dbs.orders, sender: via, events: events}, nil
}

// place stores an order and sends its events: both happen, or neither.
func (o *orderService) place(ctx context.Context, order Order) error {
	placed := newOrderPlaced(order)
	details, err := json.Marshal(order.Lines)
	if err != nil {
		return err
	}
	return o.sender.transact(ctx, func(ctx context.Context, tx *sql.Tx) error {
		_, err := tx.ExecContext(ctx, `
			INSERT INTO orders (id, market, lines, units, pence, details, pay_by) VALUES ($1, $2, $3, $4, $5, $6, $7)`,
			order.ID, order.Market, placed.Lines, placed.Units, placed.Pence, string(details), time.Now().Add(payWithin).UnixMilli())
		if err != nil {
			return err
		}
		if err := o.events.Publish(ctx, placed); err != nil {
			return err
		}
		for i, line := range order.Lines {
			e := LineOrdered{Lane: placed.Lane, Position: i + 1, SKU: line.SKU, Quantity: line.Quantity, Pence: line.Pence}
			if err := o.events.Publish(ctx, e); err != nil {
				return err
			}
		}
		if err := o.events.Publish(ctx, OrderClosed{Lane: placed.Lane, Lines: placed.Lines}); err != nil {
			return err
		}
		return o.events.Publish(delay.WithContext(ctx, delay.For(payWithin)), PaymentDue{Lane: placed.Lane})
	})
}
