package txn_test

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/broker"
	"github.com/lanemq/lanemq/internal/brokertest"
	"github.com/lanemq/lanemq/internal/sqldb/sqltest"
	"github.com/lanemq/lanemq/internal/testenv"
	"github.com/lanemq/lanemq/txn"
)

func TestMain(m *testing.M) {
	if len(doomedArgs()) > 0 {
		runDoomedProducer()
	}
	testenv.Main(m)
}

const (
	topic        = "orders"
	createOrders = "CREATE TABLE IF NOT EXISTS orders (id text PRIMARY KEY, version integer NOT NULL DEFAULT 0)"
	countOrders  = "SELECT count(*) FROM orders"
	countMarks   = "SELECT count(*) FROM {txn_markers}"
)

var (
	errOnPurpose = errors.New("on purpose")

	// A test of the producer's own decisions must not be rescued by a check-back.
	neverAsks  = broker.Config{CheckAfter: time.Hour, MaxCheckInterval: time.Hour}
	asksAtOnce = broker.Config{CheckAfter: 10 * time.Millisecond, MaxCheckInterval: 50 * time.Millisecond}
)

type work func(ctx context.Context, tx sqltest.Tx, out *txn.Messages) error

// service is a producer of either driver.
type service struct {
	run   func(ctx context.Context, fn work, opts ...txn.Option) error
	join  func(ctx context.Context, tx sqltest.Tx, fn work) error
	close func() error
}

func newService(ctx context.Context, client *lanemq.Client, d *sqltest.Database, cfg txn.Config) (service, error) {
	cfg.Group = cmp.Or(cfg.Group, "shop")
	if d.Pool != nil {
		p, err := txn.NewPgx(ctx, client, d.Pool, cfg)
		return serviceOf(p, func(tx pgx.Tx) sqltest.Tx { return sqltest.Tx{Pgx: tx} }, func(tx sqltest.Tx) pgx.Tx { return tx.Pgx }), err
	}
	p, err := txn.NewSQL(ctx, client, d.SQL, cfg)
	return serviceOf(p, func(tx *sql.Tx) sqltest.Tx { return sqltest.Tx{SQL: tx} }, func(tx sqltest.Tx) *sql.Tx { return tx.SQL }), err
}

func serviceOf[T any](p *txn.Producer[T], wrap func(T) sqltest.Tx, unwrap func(sqltest.Tx) T) service {
	typed := func(fn work) func(context.Context, T, *txn.Messages) error {
		return func(ctx context.Context, tx T, out *txn.Messages) error { return fn(ctx, wrap(tx), out) }
	}
	return service{
		run: func(ctx context.Context, fn work, opts ...txn.Option) error {
			return txn.Run(ctx, p, typed(fn), opts...)
		},
		join: func(ctx context.Context, tx sqltest.Tx, fn work) error {
			return txn.Join(ctx, p, unwrap(tx), typed(fn))
		},
		close: p.Close,
	}
}

// start makes the table of orders if need be, and returns a service that is
// closed when the test ends.
func start(t *testing.T, client *lanemq.Client, d *sqltest.Database, cfg txn.Config) service {
	t.Helper()
	d.Exec(createOrders)
	s, err := newService(t.Context(), client, d, cfg)
	require.NoError(t, err)
	t.Cleanup(func() { _ = s.close() })
	return s
}

func event(key, payload string) lanemq.Message {
	return lanemq.Message{Topic: topic, Key: key, Payload: []byte(payload)}
}

// place inserts an order, and sends its ID in the lane "k".
func place(id string) work {
	return func(ctx context.Context, tx sqltest.Tx, out *txn.Messages) error {
		if err := tx.Exec(ctx, "INSERT INTO orders (id) VALUES ($1)", id); err != nil {
			return err
		}
		return out.Add(event("k", id))
	}
}

// then runs more after first has succeeded.
func (first work) then(more work) work {
	return func(ctx context.Context, tx sqltest.Tx, out *txn.Messages) error {
		if err := first(ctx, tx, out); err != nil {
			return err
		}
		return more(ctx, tx, out)
	}
}

func loseCommit(context.Context, uuid.UUID) error { return errOnPurpose }

// received is what a group has got from a topic.
type received struct {
	t        *testing.T
	client   *lanemq.Client
	payloads chan string
}

func receive(t *testing.T, b *brokertest.Broker, topic string) received {
	t.Helper()
	return receiveWith(t, b.Client(), topic)
}

func receiveWith(t *testing.T, client *lanemq.Client, topic string) received {
	t.Helper()
	r := received{t: t, client: client, payloads: make(chan string, 4096)}
	_, err := r.client.Consume(t.Context(), lanemq.ConsumerConfig{Topic: topic, Group: "g", Lease: time.Minute},
		func(_ context.Context, d *lanemq.Delivery) error {
			r.payloads <- string(d.Payload)
			return nil
		})
	require.NoError(t, err)
	return r
}

func (r received) next() string {
	r.t.Helper()
	return sqltest.Next(r.t, r.payloads)
}

// exactly proves that the lane "k" holds want and no more, by sending a last
// message behind whatever is there.
func (r received) exactly(want ...string) {
	r.t.Helper()
	producer, err := r.client.NewProducer(lanemq.ProducerConfig{})
	require.NoError(r.t, err)
	_, err = producer.Publish(r.t.Context(), event("k", "end"))
	require.NoError(r.t, err)
	var got []string
	for payload := r.next(); payload != "end"; payload = r.next() {
		got = append(got, payload)
	}
	assert.Equal(r.t, want, got)
}

func (r received) status() lanemq.TopicStatus {
	r.t.Helper()
	status, err := r.client.Admin().Topic(r.t.Context(), topic)
	require.NoError(r.t, err)
	return status
}

// verdicts sees a producer's answers to check-backs.
type verdicts chan lanemq.Verdict

func watchVerdicts() verdicts { return make(verdicts, 4096) }

func (v verdicts) hook(_ lanemq.Check, verdict lanemq.Verdict) {
	select {
	case v <- verdict:
	default:
	}
}

// decided returns the next answer that is not "unknown".
func (v verdicts) decided(t *testing.T) (verdict lanemq.Verdict) {
	t.Helper()
	sqltest.Until(t, "a verdict", func() bool {
		verdict = sqltest.Next(t, v)
		return verdict != lanemq.VerdictUnknown
	})
	return verdict
}

// inBackground runs fn, and makes the test wait for it.
func inBackground(t *testing.T, fn func() error) <-chan error {
	result, done := make(chan error, 1), make(chan struct{})
	go func() {
		defer close(done)
		result <- fn()
	}()
	t.Cleanup(func() { <-done })
	return result
}
