package outbox_test

import (
	"context"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/broker"
	"github.com/lanemq/lanemq/internal/brokertest"
	"github.com/lanemq/lanemq/internal/sqldb/sqltest"
	"github.com/lanemq/lanemq/outbox"
)

const (
	shortLease = time.Second
	// countOwners is 0 while a shard is free.
	countOwners = "SELECT CASE WHEN count(relay) = count(*) THEN count(DISTINCT relay) ELSE 0 END FROM {outbox_shards}"
)

func TestRelaysShareTheShardsAndHandThemOver(t *testing.T) {
	t.Parallel()
	sqltest.Each(t, func(t *testing.T, d *sqltest.Database) {
		b, client := open(t, d), brokertest.Start(t, broker.Config{}).Client()
		var relays []*outbox.Relay
		for range 3 {
			relays = append(relays, b.relay(outbox.RelayConfig{Client: client, Lease: shortLease}))
		}
		got, all := receive(t, client, topic), keys(40)
		for i, relay := range relays {
			d.Await(min(3-i, d.Int("SELECT count(*) FROM {outbox_shards}")), countOwners)
			for _, key := range all {
				b.send(event(key, numbers(3)[i]), event("", "keyless"))
			}
			d.Await(0, countRows)
			require.NoError(t, relay.Close())
		}
		for _, key := range all {
			got.expect(key, numbers(3)...)
		}
		assert.Equal(t, 6*len(all), got.stored())
		assert.Zero(t, b.status().Relays+d.Int("SELECT count(relay) FROM {outbox_shards}"))
	})
}

// The frozen relay has passed its last check of the lease, and has sent half a batch.
func TestAFrozenRelayWakesToNoEffect(t *testing.T) {
	t.Parallel()
	d, client := sqltest.New(t, sqltest.Pgx), brokertest.Start(t, broker.Config{}).Client()
	behind, link := d.Proxied()
	b, producer, got, all := open(t, d), newProducer(t, client), receive(t, client, topic), keys(40)
	frozen, wake, woken := make(chan struct{}), make(chan struct{}), make(chan []lanemq.Ack, 1)
	var once sync.Once
	open(t, behind).relay(outbox.RelayConfig{Lease: shortLease, Sink: sinkFunc(
		func(ctx context.Context, messages ...lanemq.Message) ([]lanemq.Ack, error) {
			once.Do(func() {
				link.Freeze()
				_, _ = producer.Publish(t.Context(), messages[:len(messages)/2]...)
				close(frozen)
				select {
				case <-wake:
				case <-t.Context().Done():
				}
				acks, _ := producer.Publish(t.Context(), messages...)
				woken <- acks
			})
			return producer.Publish(ctx, messages...)
		})})
	for range 2 {
		b.relay(outbox.RelayConfig{Client: client, Lease: shortLease})
	}
	d.Await(3, countOwners)

	messages := numbered(topic, 30, all...)
	third := len(messages) / 3
	b.send(messages[:third]...)
	sqltest.Next(t, frozen)
	b.send(messages[third : 2*third]...)
	d.Await(0, countRows)

	close(wake)
	for _, ack := range sqltest.Next(t, woken) {
		require.True(t, ack.Duplicate)
	}
	link.Restore()
	d.Await(3, countOwners)
	b.send(messages[2*third:]...)
	for _, key := range all {
		got.expect(key, numbers(30)...)
	}
	assert.Equal(t, len(messages), got.stored())
}

// freezer stops a pool for good at the first commit after a relay has deleted rows.
type freezer struct {
	frozen, thaw chan struct{}

	mu      sync.Mutex
	deleted *pgx.Conn
}

func (f *freezer) TraceQueryStart(ctx context.Context, conn *pgx.Conn, data pgx.TraceQueryStartData) context.Context {
	f.mu.Lock()
	defer f.mu.Unlock()
	if strings.HasPrefix(data.SQL, `DELETE FROM "lanemq".outbox WHERE`) && f.deleted == nil {
		f.deleted = conn
	} else if conn == f.deleted && f.frozen != nil {
		close(f.frozen)
		f.frozen = nil
		<-f.thaw
	}
	return ctx
}

func (*freezer) TraceQueryEnd(context.Context, *pgx.Conn, pgx.TraceQueryEndData) {}

func TestARelayThatFreezesWithLocksIsReplaced(t *testing.T) {
	t.Parallel()
	d, client := sqltest.New(t, sqltest.Pgx), brokertest.Start(t, broker.Config{}).Client()
	frozen := make(chan struct{})
	f := &freezer{frozen: frozen, thaw: make(chan struct{})}
	cfg, err := pgxpool.ParseConfig(d.URL)
	require.NoError(t, err)
	cfg.ConnConfig.Tracer = f
	pool, err := pgxpool.NewWithConfig(t.Context(), cfg)
	require.NoError(t, err)
	t.Cleanup(pool.Close)
	open(t, &sqltest.Database{Pool: pool}).relay(outbox.RelayConfig{Client: client, Lease: shortLease})
	defer close(f.thaw)

	b, got := open(t, d), receive(t, client, topic)
	b.send(event("k", "0"))
	sqltest.Next(t, frozen)
	b.relay(outbox.RelayConfig{Client: client, Lease: shortLease})
	b.send(event("k", "1"))
	d.Await(0, countRows)
	got.expect("k", "0", "1")
	assert.Equal(t, 2, got.stored())
}
