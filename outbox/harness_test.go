package outbox_test

import (
	"context"
	"database/sql"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/broker"
	"github.com/lanemq/lanemq/internal/brokertest"
	"github.com/lanemq/lanemq/internal/sqldb/sqltest"
	"github.com/lanemq/lanemq/internal/testenv"
	"github.com/lanemq/lanemq/outbox"
)

func TestMain(m *testing.M) {
	// GORM never stops the goroutine of its cache of statements.
	testenv.Main(m, goleak.IgnoreTopFunction("gorm.io/gorm/internal/lru.NewLRU[...].func1"))
}

const (
	topic     = "orders"
	countRows = "SELECT count(*) FROM {outbox}"
	insertRow = "INSERT INTO {outbox} (topic, key, payload) VALUES ($1, $2, $3)"
)

// operations is what an outbox does without a transaction.
type operations interface {
	Wake()
	StartRelay(outbox.RelayConfig) (*outbox.Relay, error)
	Status(context.Context) (outbox.Status, error)
	Parked(context.Context, int64) ([]outbox.ParkedRow, error)
	Retry(context.Context, ...int64) error
	Drop(context.Context, ...int64) error
}

// box is an outbox of either driver.
type box struct {
	operations
	t   *testing.T
	add func(tx sqltest.Tx, messages ...lanemq.Message) error
	// user is where transactions begin. On SQLite they wait for the relay's lock.
	user *sqltest.Database
}

func open(t *testing.T, d *sqltest.Database) box {
	t.Helper()
	b := box{t: t, user: d}
	if d.Driver == sqltest.SQLite {
		b.user = d.With("_pragma", "busy_timeout(60000)")
	}
	var err error
	if d.Pool != nil {
		var o *outbox.Outbox[pgx.Tx]
		o, err = outbox.NewPgx(t.Context(), d.Pool, outbox.Config{})
		b.operations, b.add = o, func(tx sqltest.Tx, m ...lanemq.Message) error { return o.Add(t.Context(), tx.Pgx, m...) }
	} else {
		var o *outbox.Outbox[*sql.Tx]
		o, err = outbox.NewSQL(t.Context(), d.SQL, outbox.Config{})
		b.operations, b.add = o, func(tx sqltest.Tx, m ...lanemq.Message) error { return o.Add(t.Context(), tx.SQL, m...) }
	}
	require.NoError(t, err)
	return b
}

// hold adds messages in a transaction that it leaves open.
func (b box) hold(messages ...lanemq.Message) sqltest.Tx {
	b.t.Helper()
	tx := b.user.Begin()
	require.NoError(b.t, b.add(tx, messages...))
	return tx
}

func (b box) commit(tx sqltest.Tx) {
	b.t.Helper()
	require.NoError(b.t, tx.Commit(b.t.Context()))
	b.Wake()
}

func (b box) send(messages ...lanemq.Message) {
	b.t.Helper()
	b.commit(b.hold(messages...))
}

func (b box) relay(cfg outbox.RelayConfig) *outbox.Relay {
	b.t.Helper()
	r, err := b.StartRelay(cfg)
	require.NoError(b.t, err)
	b.t.Cleanup(func() { _ = r.Close() })
	return r
}

func (b box) status() outbox.Status {
	b.t.Helper()
	s, err := b.Status(b.t.Context())
	require.NoError(b.t, err)
	return s
}

// awaitParked returns the parked rows once there are so many.
func (b box) awaitParked(count int) (rows []outbox.ParkedRow) {
	b.t.Helper()
	sqltest.Until(b.t, "parked rows", func() bool {
		var err error
		rows, err = b.Parked(b.t.Context(), 0)
		require.NoError(b.t, err)
		return len(rows) == count
	})
	return rows
}

// age makes some rows an hour older.
func age(d *sqltest.Database, where string) {
	hour := "interval '1 hour'"
	if d.Driver == sqltest.SQLite {
		hour = "3600"
	}
	d.Exec("UPDATE {outbox} SET created_at = created_at - " + hour + " WHERE " + where)
}

func event(key, payload string) lanemq.Message {
	return lanemq.Message{Topic: topic, Key: key, Payload: []byte(payload)}
}

// numbered returns count messages for each key, whose payloads count from 0.
func numbered(topic string, count int, keys ...string) (messages []lanemq.Message) {
	for i := range count {
		for _, key := range keys {
			messages = append(messages, lanemq.Message{Topic: topic, Key: key, Payload: []byte(strconv.Itoa(i))})
		}
	}
	return messages
}

func numbers(count int) (list []string) {
	for i := range count {
		list = append(list, strconv.Itoa(i))
	}
	return list
}

func keys(count int) (list []string) {
	for i := range count {
		list = append(list, fmt.Sprint("key", i))
	}
	return list
}

// received is what a group has got from a topic.
type received struct {
	t      *testing.T
	client *lanemq.Client
	topic  string

	mu    sync.Mutex
	byKey map[string][]lanemq.Message
}

func receive(t *testing.T, client *lanemq.Client, topic string) *received {
	t.Helper()
	r := &received{t: t, client: client, topic: topic, byKey: map[string][]lanemq.Message{}}
	_, err := client.Consume(t.Context(), lanemq.ConsumerConfig{Topic: topic, Group: "g", Lease: time.Minute},
		func(_ context.Context, d *lanemq.Delivery) error {
			r.mu.Lock()
			defer r.mu.Unlock()
			r.byKey[d.Key] = append(r.byKey[d.Key], d.Message)
			return nil
		})
	require.NoError(t, err)
	return r
}

// await returns a key's messages once there are at least so many.
func (r *received) await(key string, count int) (messages []lanemq.Message) {
	r.t.Helper()
	sqltest.Until(r.t, fmt.Sprintf("%d messages of key %q", count, key), func() bool {
		r.mu.Lock()
		defer r.mu.Unlock()
		// Not a copy: under -race one takes longer than a poll, and starves the handler.
		messages = slices.Clip(r.byKey[key])
		return len(messages) >= count
	})
	return messages
}

func (r *received) expect(key string, want ...string) {
	r.t.Helper()
	var got []string
	for _, m := range r.await(key, len(want)) {
		got = append(got, string(m.Payload))
	}
	assert.Equal(r.t, want, got, "key %q", key)
}

// stored is how many messages the broker has ever stored in the topic.
func (r *received) stored() int {
	r.t.Helper()
	status, err := r.client.Admin().Topic(r.t.Context(), r.topic)
	require.NoError(r.t, err)
	return int(status.Stored)
}

// relayed returns an outbox whose relay publishes to a new broker.
func relayed(t *testing.T, d *sqltest.Database) (box, *received) {
	t.Helper()
	client := brokertest.Start(t, broker.Config{}).Client()
	b := open(t, d)
	b.relay(outbox.RelayConfig{Client: client})
	return b, receive(t, client, topic)
}

// sinkFunc stands between a relay and a real producer.
type sinkFunc func(ctx context.Context, messages ...lanemq.Message) ([]lanemq.Ack, error)

func (f sinkFunc) Publish(ctx context.Context, messages ...lanemq.Message) ([]lanemq.Ack, error) {
	return f(ctx, messages...)
}

func newProducer(t *testing.T, client *lanemq.Client) *lanemq.Producer {
	t.Helper()
	producer, err := client.NewProducer(lanemq.ProducerConfig{})
	require.NoError(t, err)
	return producer
}
