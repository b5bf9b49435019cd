package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"time"

	wsql "github.com/ThreeDotsLabs/watermill-sql/v4/pkg/sql"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5/pgxpool"
)

const rowsPerFetch = 1000

// serveSQL gives the site for an address, as PostgreSQL is the whole broker.
func serveSQL(_ context.Context, at site) (addr string, stop func() error, err error) {
	text, err := json.Marshal(at)
	return string(text), func() error { return nil }, err
}

// sqlLayout has a table for each partition, and one handler for each table.
type sqlLayout struct {
	tables int
	// poll is the pause after an empty fetch. Every fetch locks a row and commits,
	// so many tables that poll often would starve those that have work.
	poll time.Duration
	// writers is the connections that publish. With one for each table, they must
	// fit in PostgreSQL's default of 100.
	writers int
}

func sqlModes(w workload) (modes []mode) {
	layouts := []sqlLayout{{1, 10 * time.Millisecond, 16}, {1, 10 * time.Millisecond, workers}, {4, 10 * time.Millisecond, workers}}
	switch {
	case w.handlersWait:
		layouts = []sqlLayout{{workers, 100 * time.Millisecond, 16}}
	case !w.isRate:
		// A fetch sees nothing newer than the oldest open write, so few writers do best.
		layouts = []sqlLayout{{1, time.Millisecond, 4}, {1, 100 * time.Microsecond, 4}, {4, time.Millisecond, 4}}
	}
	for _, l := range layouts {
		name := fmt.Sprintf("tables=%d,poll=%gms,writers=%d", l.tables, milliseconds(l.poll), l.writers)
		modes = append(modes, mode{name: name, connect: l.connect})
	}
	return modes
}

// sqlClient is watermill-sql on pgx.
type sqlClient struct {
	sqlLayout
	// Two pools, so that a fetch never waits behind publishers.
	publishing, consuming *pgxpool.Pool
	pub                   *wsql.Publisher
	sub                   *wsql.Subscriber // nil until both pools are open
	readers               sync.WaitGroup
}

func (l sqlLayout) connect(ctx context.Context, addr string) (client, error) {
	var at site
	if err := json.Unmarshal([]byte(addr), &at); err != nil {
		return nil, err
	}
	c := &sqlClient{sqlLayout: l}
	if err := c.open(ctx, at); err != nil {
		return nil, errors.Join(err, c.close())
	}
	return c, nil
}

func poolInSchema(ctx context.Context, at site, size int) (*pgxpool.Pool, error) {
	cfg, err := pgxpool.ParseConfig(at.Postgres)
	if err != nil {
		return nil, err
	}
	cfg.MaxConns, cfg.ConnConfig.RuntimeParams["search_path"] = int32(size), at.Schema
	return pgxpool.NewWithConfig(ctx, cfg)
}

func (c *sqlClient) open(ctx context.Context, at site) (err error) {
	if c.publishing, err = poolInSchema(ctx, at, c.writers); err != nil {
		return err
	}
	if c.consuming, err = poolInSchema(ctx, at, c.tables); err != nil {
		return err
	}
	if _, err := c.publishing.Exec(ctx, "CREATE SCHEMA "+at.Schema); err != nil {
		return err
	}
	schema := wsql.DefaultPostgreSQLSchema{SubscribeBatchSize: rowsPerFetch, GeneratePayloadType: func(string) string { return "BYTEA" }}
	if c.pub, err = wsql.NewPublisher(wsql.BeginnerFromPgx(c.publishing), wsql.PublisherConfig{SchemaAdapter: schema}, nil); err != nil {
		return err
	}
	c.sub, err = wsql.NewSubscriber(wsql.BeginnerFromPgx(c.consuming), wsql.SubscriberConfig{
		ConsumerGroup: "bench", SchemaAdapter: schema, OffsetsAdapter: wsql.DefaultPostgreSQLOffsetsAdapter{},
		PollInterval: c.poll, RetryInterval: c.poll, ResendInterval: retryPause,
		AckDeadline: new(time.Duration(0)), // a deadline would cost a timer for each message
	}, nil)
	for table := 0; table < c.tables && err == nil; table++ {
		err = c.sub.SubscribeInitialize(streamName(table))
	}
	if err != nil {
		return err
	}
	return errors.Join(fillPool(ctx, c.publishing), fillPool(ctx, c.consuming))
}

// fillPool opens every connection, so that no run times the start of a backend.
func fillPool(ctx context.Context, pool *pgxpool.Pool) error {
	for range pool.Config().MaxConns {
		conn, err := pool.Acquire(ctx)
		if err != nil {
			return err
		}
		defer conn.Release()
	}
	return nil
}

// publish makes one INSERT for each table.
func (c *sqlClient) publish(_ context.Context, events []event) error {
	return publishApart(events, c.tables, func(e event) int { return hashKey(e.key, c.tables) }, func(table int, events []event) error {
		messages := make([]*message.Message, len(events))
		for i, e := range events {
			messages[i] = message.NewMessage("", e.payload)
		}
		return c.pub.Publish(streamName(table), messages...)
	})
}

func (c *sqlClient) consume(ctx context.Context, handle func([]byte) error) error {
	for table := range c.tables {
		messages, err := c.sub.Subscribe(ctx, streamName(table))
		if err != nil {
			return err
		}
		c.readers.Go(func() { handleEach(messages, handle) })
	}
	return nil
}

func (c *sqlClient) close() (err error) {
	if c.sub != nil {
		err = errors.Join(c.sub.Close(), c.pub.Close())
	}
	c.readers.Wait()
	for _, pool := range []*pgxpool.Pool{c.publishing, c.consuming} {
		if pool != nil {
			pool.Close()
		}
	}
	return err
}
