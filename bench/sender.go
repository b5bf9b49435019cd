package main

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	wsql "github.com/ThreeDotsLabs/watermill-sql/v4/pkg/sql"
	"github.com/ThreeDotsLabs/watermill/components/forwarder"
	"github.com/jackc/pgx/v5"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/outbox"
	"github.com/lanemq/lanemq/txn"
)

const (
	forwarderFetch = 1000
	forwarderPoll  = 10 * time.Millisecond
)

// way is a way to send an event if and only if its transaction commits.
type way struct {
	name string
	// silent means that it sends nothing.
	silent, isPeer bool
	open           func(ctx context.Context, s *shop) (sender, error)
}

type sender struct {
	// commit runs business in a transaction that also sends e.
	commit func(ctx context.Context, e event, business func(pgx.Tx) error) error
	close  func() error
}

var (
	noEvent   = way{name: "no event", silent: true, open: openSilent}
	viaOutbox = way{name: "outbox", open: openOutbox}
	viaTxn    = way{name: "txn.Run", open: openTxn}
)

func (e event) toLaneMQ() lanemq.Message {
	return lanemq.Message{Topic: laneMQTopic, Key: e.key, Payload: e.payload}
}

// transact commits business and then send, in one transaction.
func (s *shop) transact(ctx context.Context, business, send func(pgx.Tx) error) error {
	return pgx.BeginFunc(ctx, s.pool, func(tx pgx.Tx) error {
		if err := business(tx); err != nil {
			return err
		}
		return send(tx)
	})
}

// openSilent counts an order as handled once it has committed.
func openSilent(_ context.Context, s *shop) (sender, error) {
	commit := func(ctx context.Context, e event, business func(pgx.Tx) error) error {
		if err := pgx.BeginFunc(ctx, s.pool, business); err != nil {
			return err
		}
		return s.handle(e.payload)
	}
	return sender{commit, func() error { return nil }}, nil
}

func openOutbox(ctx context.Context, s *shop) (sender, error) {
	box, err := outbox.NewPgx(ctx, s.pool, outbox.Config{Schema: s.schema})
	if err != nil {
		return sender{}, err
	}
	relay, err := box.StartRelay(outbox.RelayConfig{Client: s.broker})
	if err != nil {
		return sender{}, err
	}
	commit := func(ctx context.Context, e event, business func(pgx.Tx) error) error {
		defer box.Wake()
		return s.transact(ctx, business, func(tx pgx.Tx) error { return box.Add(ctx, tx, e.toLaneMQ()) })
	}
	return sender{commit, relay.Close}, nil
}

func openTxn(ctx context.Context, s *shop) (sender, error) {
	producer, err := txn.NewPgx(ctx, s.broker, s.pool, txn.Config{Group: "shop", Schema: s.schema})
	if err != nil {
		return sender{}, err
	}
	commit := func(ctx context.Context, e event, business func(pgx.Tx) error) error {
		return txn.Run(ctx, producer, func(_ context.Context, tx pgx.Tx, out *txn.Messages) error {
			if err := business(tx); err != nil {
				return err
			}
			return out.Add(e.toLaneMQ())
		})
	}
	return sender{commit, producer.Close}, nil
}

// viaForwarder is watermill-sql with Watermill's Forwarder, to the same broker.
// A Forwarder publishes one message at a time, so customers are spread over
// tables that each have their own.
func viaForwarder(tables int) way {
	return way{
		name: fmt.Sprintf("Forwarder, tables=%d", tables), isPeer: true,
		open: func(ctx context.Context, s *shop) (sender, error) { return openForwarder(ctx, s, tables) },
	}
}

func openForwarder(ctx context.Context, s *shop, tables int) (sender, error) {
	schema := wsql.DefaultPostgreSQLSchema{SubscribeBatchSize: forwarderFetch, GeneratePayloadType: func(string) string { return "BYTEA" }}
	topic := func(table int) string { return "outbox_" + strconv.Itoa(table) }
	sub, err := wsql.NewSubscriber(wsql.BeginnerFromPgx(s.pool), wsql.SubscriberConfig{
		SchemaAdapter: schema, OffsetsAdapter: wsql.DefaultPostgreSQLOffsetsAdapter{}, InitializeSchema: true,
		PollInterval: forwarderPoll, RetryInterval: forwarderPoll,
	}, nil)
	if err != nil {
		return sender{}, err
	}
	var running []func() error
	closeAll := func() error {
		err := sub.Close()
		for _, stop := range running {
			err = errors.Join(err, stop())
		}
		return err
	}
	for table := range tables {
		f, err := forwarder.NewForwarder(sub, s.adapter().pub, watermill.NopLogger{}, forwarder.Config{ForwarderTopic: topic(table)})
		if err != nil {
			return sender{}, errors.Join(err, closeAll())
		}
		ended := make(chan error, 1)
		go func() { ended <- f.Run(ctx) }()
		select {
		case <-f.Running():
			running = append(running, func() error { return errors.Join(f.Close(), <-ended) })
		case err := <-ended:
			return sender{}, errors.Join(errors.New("the Forwarder did not start"), err, closeAll())
		}
	}
	commit := func(ctx context.Context, e event, business func(pgx.Tx) error) error {
		return s.transact(ctx, business, func(tx pgx.Tx) error {
			pub, err := wsql.NewPublisher(wsql.TxFromPgx(tx), wsql.PublisherConfig{SchemaAdapter: schema}, nil)
			if err != nil {
				return err
			}
			cfg := forwarder.PublisherConfig{ForwarderTopic: topic(hashKey(e.key, tables))}
			return forwarder.NewPublisher(pub, cfg).Publish(laneMQTopic, e.toWatermill(watermill.NewUUID()))
		})
	}
	return sender{commit, closeAll}, nil
}
