package main

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"github.com/lanemq/lanemq"
)

const (
	writers   = 32
	customers = 1024
	// maxUnhandled holds writers at full speed to the rate that their events can keep up.
	maxUnhandled = 2000
	// sparePool is connections for relays and subscribers, so that no writer waits for one.
	sparePool = 24
)

const shopTables = `CREATE SCHEMA %s;
CREATE TABLE customers (id integer PRIMARY KEY, orders bigint NOT NULL DEFAULT 0, spent bigint NOT NULL DEFAULT 0);
CREATE TABLE orders (
	id        bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
	customer  integer NOT NULL REFERENCES customers,
	pence     bigint NOT NULL,
	placed_at timestamptz NOT NULL DEFAULT now(),
	details   bytea NOT NULL
);
CREATE INDEX ON orders (customer);
CREATE TABLE unrelated (n integer);
INSERT INTO customers (id) SELECT generate_series(0, %d);
ANALYZE customers`

// placeOrder is the business transaction, the same however its event is sent: it
// updates the customer's totals, and inserts an order with 256 bytes of details.
func placeOrder(ctx context.Context, tx pgx.Tx, customer int, details []byte) error {
	const pence = 1999
	if _, err := tx.Exec(ctx, "UPDATE customers SET orders = orders + 1, spent = spent + $2 WHERE id = $1", customer, pence); err != nil {
		return err
	}
	_, err := tx.Exec(ctx, "INSERT INTO orders (customer, pence, details) VALUES ($1, $2, $3)", customer, pence, details)
	return err
}

// shop is a service with a PostgreSQL of its own, whose events are keyed by customer.
type shop struct {
	*trial
	pool   *pgxpool.Pool
	schema string
	broker *lanemq.Client

	sender    sender
	watch     *stopwatch
	committed atomic.Int64
	// room is the events that may yet go unhandled, or nil for no limit.
	room atomic.Pointer[semaphore.Weighted]
}

// tryShop runs a trial with a new database, on the first LaneMQ.
func (n *notebook) tryShop(ctx context.Context, name string, run func(context.Context, *shop) error) (err error) {
	db, err := openDatabase(ctx, n.postgres, n.dir)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, db.close()) }()
	cfg, err := pgxpool.ParseConfig(db.site.Postgres)
	if err != nil {
		return err
	}
	cfg.MaxConns, cfg.ConnConfig.RuntimeParams["search_path"] = writers+sparePool, db.site.Schema
	pool, err := pgxpool.NewWithConfig(ctx, cfg)
	if err != nil {
		return err
	}
	defer pool.Close()
	if _, err := pool.Exec(ctx, fmt.Sprintf(shopTables, db.site.Schema, customers-1)); err != nil {
		return err
	}
	return n.try(ctx, setup{name: name, system: n.subjects()[0], keys: customers}, func(ctx context.Context, t *trial) error {
		return t.connected(func(broker *lanemq.Client) error {
			return run(ctx, &shop{trial: t, pool: pool, schema: db.site.Schema, broker: broker, watch: newStopwatch()})
		})
	})
}

// trade opens the shop for run, and then checks that orders and events match.
func (s *shop) trade(ctx context.Context, w way, run func() error) (err error) {
	if err := s.client.consume(ctx, s.handle); err != nil {
		return err
	}
	if s.sender, err = w.open(ctx, s); err != nil {
		return err
	}
	if err := errors.Join(run(), s.sender.close()); err != nil {
		return err
	}
	var orders int64
	if err := s.pool.QueryRow(ctx, "SELECT count(*) FROM orders").Scan(&orders); err != nil {
		return err
	}
	if events := s.ledger.made(); orders != events {
		return fmt.Errorf("there are %d orders for %d transactions", orders, events)
	}
	if w.silent {
		return s.expectStored(ctx, 0)
	}
	return s.expectStored(ctx, orders)
}

func (s *shop) handle(payload []byte) error {
	s.watch.stop(payload)
	// Before the ledger hears, since a drained ledger lets the room be changed.
	if room := s.room.Load(); room != nil && s.ledger.isNext(payload) {
		room.Release(1)
	}
	return s.record(payload)
}

// write has every writer place orders until watch returns, one at the least: as
// fast as their events are handled if perSecond is 0. It then drains the ledger.
func (s *shop) write(ctx context.Context, perSecond int, watch func(context.Context) error) error {
	var room *semaphore.Weighted
	if perSecond == 0 {
		room = semaphore.NewWeighted(maxUnhandled)
	}
	s.room.Store(room)
	// The end is a flag, because a cancelled commit has an unknown outcome.
	var ended atomic.Bool
	group, running := errgroup.WithContext(ctx)
	start := time.Now()
	for writer := range writers {
		group.Go(func() error {
			// A customer has one writer, or there would be no order to check.
			for turn := writer; turn == writer || !ended.Load(); turn += writers {
				var err error
				if room != nil {
					err = waitForRoom(running, room, 1)
				} else {
					err = sleep(running, time.Until(start.Add(time.Duration(turn)*time.Second/time.Duration(perSecond))))
				}
				if err == nil {
					err = s.order(running, turn%customers)
				}
				if err != nil {
					return err
				}
			}
			return nil
		})
	}
	group.Go(func() error {
		defer ended.Store(true)
		return watch(running)
	})
	if err := group.Wait(); err != nil {
		return err
	}
	return s.ledger.drain(ctx)
}

// order times its event from the end of the business statements, so that the
// time includes all that sending adds, and the commit.
func (s *shop) order(ctx context.Context, customer int) error {
	e := s.ledger.newEvent(customer)
	err := s.sender.commit(ctx, e, func(tx pgx.Tx) error {
		defer s.watch.start(e.payload)
		return placeOrder(ctx, tx, customer, e.payload)
	})
	if err == nil {
		s.committed.Add(1)
	}
	return err
}
