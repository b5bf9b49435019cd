package main

import (
	"context"
	"database/sql"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/lanemq/lanemq/adapters/lanemill"
	"github.com/lanemq/lanemq/txn"
)

// viaTxn sends events as half messages, which needs the broker to be up.
type viaTxn struct {
	producer *txn.Producer[*sql.Tx]
}

func newViaTxn(ctx context.Context, s *shop) (sender, error) {
	cfg := txn.Config{Group: s.name, Schema: s.dbs.schema, Logger: s.log}
	s.faults.injectInto(&cfg)
	producer, err := txn.NewSQL(ctx, s.client, s.dbs.orders, cfg)
	return viaTxn{producer}, err
}

func (viaTxn) publisher() (message.Publisher, error) {
	return lanemill.NewTxnPublisher(lanemill.TxnPublisherConfig{}), nil
}

func (v viaTxn) transact(ctx context.Context, work func(context.Context, *sql.Tx) error) error {
	return txn.Run(ctx, v.producer, func(ctx context.Context, tx *sql.Tx, _ *txn.Messages) error { return work(ctx, tx) })
}

func (viaTxn) waiting(context.Context) (int64, error) { return 0, nil }

func (v viaTxn) close() error { return v.producer.Close() }
