package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/components/cqrs"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/adapters/lanemill"
	"github.com/lanemq/lanemq/dedup"
)

// concurrency is how many orders a service works on at once.
const concurrency = 16

// service is a Watermill processor with a consumer group and tables of its own.
type service struct {
	group    string
	db       *sql.DB
	tables   string
	handlers []cqrs.GroupEventHandler
	filter   lanemq.Filter
	// idempotent handlers need no inbox.
	idempotent bool
}

// inTx hands a handler the inbox's transaction. What it writes there takes
// effect once, however often the event is delivered.
func inTx[Event any](handle func(context.Context, *sql.Tx, *Event) error) cqrs.GroupEventHandler {
	return cqrs.NewGroupEventHandler(func(ctx context.Context, event *Event) error {
		tx, ok := lanemill.TxFromContext[*sql.Tx](ctx)
		if !ok {
			return errors.New("the handler is not behind the inbox middleware")
		}
		return handle(ctx, tx, event)
	})
}

// onlyFor confirms the events that no handler wants, before the inbox would
// spend a transaction on them.
func onlyFor(handlers []cqrs.GroupEventHandler) message.HandlerMiddleware {
	wanted := map[string]bool{}
	for _, handler := range handlers {
		wanted[marshaler.Name(handler.NewEvent())] = true
	}
	return func(next message.HandlerFunc) message.HandlerFunc {
		return func(msg *message.Message) ([]*message.Message, error) {
			if !wanted[marshaler.NameFromMessage(msg)] {
				return nil, nil
			}
			return next(msg)
		}
	}
}

// handlers runs the services that consume the order events.
type handlers struct {
	lastFailure atomic.Pointer[error]
	closers     closers
}

func startHandlers(ctx context.Context, s *shop) (*handlers, error) {
	h := &handlers{}
	for _, svc := range []service{
		{group: "stock", db: s.dbs.stock, tables: stockTables, handlers: []cqrs.GroupEventHandler{inTx(pickLine), inTx(shipOrder)}},
		{group: "billing", db: s.dbs.billing, tables: billingTables, handlers: []cqrs.GroupEventHandler{inTx(openInvoice), inTx(sendInvoice)}},
		{
			group: "orders", db: s.dbs.orders, tables: orderTables, handlers: []cqrs.GroupEventHandler{cancelIfUnpaid(s.dbs.orders)},
			filter: lanemq.Filter{Expression: `metadata.name == "PaymentDue"`}, idempotent: true,
		},
	} {
		if err := h.start(ctx, s, svc); err != nil {
			return nil, errors.Join(fmt.Errorf("starting %s: %w", svc.group, err), h.close())
		}
	}
	return h, nil
}

func (h *handlers) start(ctx context.Context, s *shop, svc service) error {
	if _, err := svc.db.ExecContext(ctx, svc.tables); err != nil {
		return err
	}
	subscriber, err := lanemill.NewSubscriber(lanemill.SubscriberConfig{
		Addrs: []string{s.brokerAddr}, ConsumerGroup: svc.group, Concurrency: concurrency, Filter: svc.filter,
		// Short, so that a run which has lost its broker does not wait for it again to close.
		Timeout: s.patience / 6,
	}, nil)
	if err != nil {
		return err
	}
	h.closers.add(subscriber.Close)

	// A logger would report each injected fault.
	router, err := message.NewRouter(message.RouterConfig{}, watermill.NopLogger{})
	if err != nil {
		return err
	}
	router.AddMiddleware(onlyFor(svc.handlers), h.keepFailure, lanemill.ReportErrors)
	if !svc.idempotent {
		once, err := h.openInbox(ctx, s, svc.db)
		if err != nil {
			return err
		}
		router.AddMiddleware(s.faults.around(once)) // In a real service: once.
	}

	// One subscription for all kinds of event keeps them in order with each other.
	processor, err := cqrs.NewEventGroupProcessorWithConfig(router, cqrs.EventGroupProcessorConfig{
		Marshaler: marshaler,
		GenerateSubscribeTopic: func(cqrs.EventGroupProcessorGenerateSubscribeTopicParams) (string, error) {
			return s.name, nil
		},
		SubscriberConstructor: func(cqrs.EventGroupProcessorSubscriberConstructorParams) (message.Subscriber, error) {
			return subscriber, nil
		},
	})
	if err != nil {
		return err
	}
	if err := processor.AddHandlersGroup(svc.group, svc.handlers...); err != nil {
		return err
	}
	return h.run(ctx, router)
}

func (h *handlers) openInbox(ctx context.Context, s *shop, db *sql.DB) (message.HandlerMiddleware, error) {
	inbox, err := dedup.NewSQLInbox(ctx, db, dedup.InboxConfig{Schema: s.dbs.schema, Logger: s.log})
	if err != nil {
		return nil, err
	}
	h.closers.add(inbox.Close)
	return lanemill.InboxMiddleware(lanemill.InboxConfig[*sql.Tx]{Inbox: inbox})
}

// run returns once the router has joined its group.
func (h *handlers) run(ctx context.Context, router *message.Router) error {
	ended := make(chan error, 1)
	go func() { ended <- router.Run(ctx) }()
	select {
	case <-router.Running():
		h.closers.add(func() error { return errors.Join(router.Close(), <-ended) })
		return nil
	case err := <-ended:
		return err
	}
}

// keepFailure remembers a real error, to explain a run that gets stuck.
func (h *handlers) keepFailure(handler message.HandlerFunc) message.HandlerFunc {
	return func(msg *message.Message) ([]*message.Message, error) {
		produced, err := handler(msg)
		if err != nil && !errors.Is(err, errInjected) {
			h.lastFailure.Store(new(err))
		}
		return produced, err
	}
}

func (h *handlers) close() error { return h.closers.close() }
