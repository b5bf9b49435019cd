package main

import (
	"context"
	"database/sql"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/adapters/lanemill"
	"github.com/lanemq/lanemq/outbox"
)

// viaOutbox writes events to the database, so orders are taken while the broker is away.
type viaOutbox struct {
	db     *sql.DB
	outbox *outbox.Outbox[*sql.Tx]
	relay  *outbox.Relay
}

func newViaOutbox(ctx context.Context, s *shop, client *lanemq.Client) (sender, error) {
	// A logger would report each injected outage.
	box, err := outbox.NewSQL(ctx, s.dbs.orders, outbox.Config{Schema: s.dbs.schema})
	if err != nil {
		return nil, err
	}
	relay, err := box.StartRelay(outbox.RelayConfig{Client: client})
	return viaOutbox{db: s.dbs.orders, outbox: box, relay: relay}, err
}

func (v viaOutbox) publisher() (message.Publisher, error) {
	return lanemill.NewOutboxPublisher(lanemill.OutboxPublisherConfig[*sql.Tx]{Outbox: v.outbox})
}

func (v viaOutbox) transact(ctx context.Context, work func(context.Context, *sql.Tx) error) error {
	tx, err := v.db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer tx.Rollback()
	if err := work(lanemill.ContextWithTx(ctx, tx), tx); err != nil {
		return err
	}
	defer v.outbox.Wake()
	return tx.Commit()
}

func (v viaOutbox) waiting(ctx context.Context) (int64, error) {
	status, err := v.outbox.Status(ctx)
	return status.Backlog, err
}

func (v viaOutbox) close() error { return v.relay.Close() }
