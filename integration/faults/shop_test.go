//go:build faults && linux

package faults

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"log/slog"
	"math/rand/v2"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/dedup"
	"github.com/lanemq/lanemq/integration/faults/history"
	"github.com/lanemq/lanemq/internal/brokertest"
	"github.com/lanemq/lanemq/internal/testenv/proxy"
	"github.com/lanemq/lanemq/outbox"
	"github.com/lanemq/lanemq/txn"
)

// The effects have no unique index, which would hide a second one.
const shopTables = `
CREATE TABLE sellers (key text, way text, sent bigint NOT NULL, PRIMARY KEY (key, way));
CREATE TABLE orders (message text NOT NULL);
CREATE TABLE invoices (message text NOT NULL)`

// Billing has the inbox, and shipping has none.
const billing, shipping = "billing", "shipping"

var errOnPurpose = errors.New("failed on purpose")

// shop is a service with a database of its own, instances and relays.
type shop struct {
	*recorder
	shopConfig
	broker    *broker
	db        *database
	instances []*instance
	relays    []*relay
	prepared  atomic.Int64 // transactions with halves

	stopping    context.Context
	stopSenders func() // and waits for them
	senders     sync.WaitGroup
}

type shopConfig struct {
	name         string
	seed         uint64
	payloadBytes int
	inbox        dedup.InboxConfig
}

// instance is one process of the shop, as far as the broker can tell.
type instance struct {
	*shop
	name                 string
	toBroker, toDatabase links

	client    *lanemq.Client
	pool      *pgxpool.Pool
	producer  *lanemq.Producer
	halves    *txn.Producer[pgx.Tx]
	outbox    *outbox.Outbox[pgx.Tx]
	consumers []*lanemq.Consumer
}

// openShop starts the work. Of its two instances, one reaches each primary, and
// the other cannot use the advertised addresses, so it is forwarded.
func openShop(b *broker, db *database, r *recorder, cfg shopConfig) *shop {
	s := &shop{recorder: r, shopConfig: cfg, broker: b, db: db}
	db.exec("postgres", "CREATE DATABASE "+cfg.name)
	db.exec(cfg.name, shopTables)
	s.instances = []*instance{s.connect("direct", true), s.connect("forwarded", false)}
	for i := range 2 {
		s.relays = append(s.relays, b.startRelay(fmt.Sprintf("%s-relay-%d", cfg.name, i+1), db, cfg.name))
	}

	var stop context.CancelFunc
	s.stopping, stop = context.WithCancel(b.t.Context())
	s.stopSenders = func() {
		stop()
		s.senders.Wait()
	}
	b.t.Cleanup(s.stopSenders)
	r.plan.Groups, r.plan.Partitions = []string{billing, shipping}, b.partitions
	for _, in := range s.instances {
		in.startSenders()
	}
	return s
}

func (s *shop) connect(name string, direct bool) *instance {
	t, ctx := s.broker.t, s.broker.t.Context()
	in := &instance{shop: s, name: name}
	log := slog.New(slog.NewTextHandler(s.broker.create(s.name+"-"+name+".log"), nil))

	routes := map[string]string{}
	for _, n := range s.broker.nodes {
		link := proxy.Start(t, n.addr)
		in.toBroker, routes[link.Addr()] = append(in.toBroker, link), link.Addr()
		if direct {
			routes[n.front.Addr()] = link.Addr()
		}
	}
	var url string
	url, in.toDatabase = s.db.route(s.name)
	var err error
	in.pool, err = pgxpool.New(ctx, url+"&pool_max_conns=12")
	require.NoError(t, err)
	t.Cleanup(in.pool.Close)
	in.client = brokertest.NewClient(t, lanemq.Config{
		Addrs: in.toBroker.addrs(), Logger: log,
		Dial: func(ctx context.Context, addr string) (net.Conn, error) {
			if routes[addr] == "" {
				return nil, errors.New("no route to " + addr)
			}
			return new(net.Dialer).DialContext(ctx, "tcp", routes[addr])
		},
	})

	in.producer, err = in.client.NewProducer(lanemq.ProducerConfig{})
	require.NoError(t, err)
	in.outbox, err = outbox.NewPgx(ctx, in.pool, outbox.Config{Logger: log})
	require.NoError(t, err)
	in.halves, err = txn.NewPgx(ctx, in.client, in.pool, txn.Config{
		Group: s.name, Logger: log, SweepInterval: 10 * time.Second,
		// One in 32 rolls back with its halves stored, and one in 64 is left to a check-back.
		AfterPrepare: func(_ context.Context, id uuid.UUID) error {
			s.prepared.Add(1)
			return failIf(id[15]%32 == 0)
		},
		AfterCommit: func(_ context.Context, id uuid.UUID) error { return failIf(id[14]%64 == 0) },
	})
	require.NoError(t, err)
	t.Cleanup(func() { _ = in.halves.Close() }) // It reports what a check-back would settle.

	cfg := s.inbox
	cfg.Logger = log
	inbox, err := dedup.NewPgxInbox(ctx, in.pool, cfg)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, inbox.Close()) })
	in.consume(billing, inbox.Handler(func(ctx context.Context, tx pgx.Tx, d *lanemq.Delivery) error {
		_, err := tx.Exec(ctx, "INSERT INTO invoices VALUES ($1)", d.ID)
		return errors.Join(err, failIf(rand.N(100) == 0))
	}))
	in.consume(shipping, func(context.Context, *lanemq.Delivery) error {
		time.Sleep(rand.N(2 * time.Millisecond)) // so that one which overtakes is seen to
		return nil
	})
	return in
}

func failIf(condition bool) error {
	if condition {
		return errOnPurpose
	}
	return nil
}

// consume joins a group. One call in 50 fails after its work is done, as if its confirm were lost.
func (in *instance) consume(group string, handle lanemq.Handler) {
	name := in.name + "/" + group
	in.plan.Consumers = append(in.plan.Consumers, name)
	consumer, err := in.client.Consume(in.broker.t.Context(), lanemq.ConsumerConfig{
		Topic: topic, Group: group, Name: name, Concurrency: 4, Lease: *leaseFlag,
		MinBackoff: 10 * time.Millisecond, MaxBackoff: 250 * time.Millisecond,
	}, func(ctx context.Context, d *lanemq.Delivery) error {
		in.record(delivery(history.Started, name, d))
		if err := errors.Join(handle(ctx, d), failIf(rand.N(50) == 0)); err != nil {
			return err
		}
		in.record(delivery(history.Handled, name, d))
		return nil
	})
	require.NoError(in.broker.t, err)
	in.consumers = append(in.consumers, consumer)
	in.broker.t.Cleanup(func() { _ = consumer.Close() }) // drain has checked it, unless the test has failed
}

func delivery(kind history.Kind, consumer string, d *lanemq.Delivery) history.Event {
	return history.Event{
		Kind: kind, ID: d.ID, Client: consumer, Group: d.Group, Content: content(d.Message),
		Place: &history.Place{Partition: d.Partition, Offset: d.Offset},
	}
}

func content(m lanemq.Message) history.Content {
	return history.Content{Key: m.Key, SubKey: m.SubKey, Checksum: crc32.ChecksumIEEE(m.Payload)}
}

// drain stops the senders, waits until all is handled, and stops the consumers.
func (s *shop) drain() {
	s.stopSenders()
	for _, in := range s.instances {
		require.NoError(s.broker.t, in.producer.Close())
	}
	s.broker.await("the outbox is empty", func(ctx context.Context) error {
		return s.db.holds(ctx, s.name, "SELECT count(*) = 0 FROM lanemq.outbox")
	})
	s.broker.awaitHandled(billing, shipping)
	for _, in := range s.instances {
		for _, consumer := range in.consumers {
			require.NoError(s.broker.t, consumer.Close())
		}
	}
}

// awaitHandled waits until the groups have no backlog, in which undecided halves count.
func (b *broker) awaitHandled(groups ...string) {
	b.await("no backlog is left", func(ctx context.Context) error {
		status, err := b.client.Admin().Topic(ctx, topic)
		if err != nil {
			return err
		}
		for _, name := range groups {
			if group, exists := status.Groups[name]; !exists || group.Backlog > 0 {
				return fmt.Errorf("%s: %+v", name, status)
			}
		}
		return nil
	})
}
