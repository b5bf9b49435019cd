package lanemill_test

import (
	"context"
	"database/sql"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/message/router/middleware"
	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/adapters/lanemill"
	"github.com/lanemq/lanemq/broker"
	"github.com/lanemq/lanemq/dedup"
	"github.com/lanemq/lanemq/internal/brokertest"
	"github.com/lanemq/lanemq/internal/sqldb/sqltest"
	"github.com/lanemq/lanemq/txn"
)

const countEffects = "SELECT count(*) FROM effects"

// inboxRig is a broker, and a database with a table of effects.
type inboxRig struct {
	t      *testing.T
	db     *sqltest.Database
	addr   string
	client *lanemq.Client
}

func newInboxRig(t *testing.T, d *sqltest.Database) inboxRig {
	b := brokertest.Start(t, broker.Config{})
	d.Exec("CREATE TABLE effects (id text)")
	return inboxRig{t: t, db: d, addr: b.Addr(), client: b.Client()}
}

// middleware has a producer unless sending is nil.
func (r inboxRig) middleware(cfg dedup.InboxConfig, sending *txn.Config) message.HandlerMiddleware {
	if r.db.Pool != nil {
		return middlewareOn(r, r.db.Pool, dedup.NewPgxInbox, txn.NewPgx, cfg, sending)
	}
	return middlewareOn(r, r.db.SQL, dedup.NewSQLInbox, txn.NewSQL, cfg, sending)
}

func middlewareOn[DB, T any](r inboxRig, db DB,
	newInbox func(context.Context, DB, dedup.InboxConfig) (*dedup.Inbox[T], error),
	newProducer func(context.Context, *lanemq.Client, DB, txn.Config) (*txn.Producer[T], error),
	inboxConfig dedup.InboxConfig, sending *txn.Config,
) message.HandlerMiddleware {
	var cfg lanemill.InboxConfig[T]
	var err error
	cfg.Inbox, err = newInbox(r.t.Context(), db, inboxConfig)
	require.NoError(r.t, err)
	r.t.Cleanup(func() { assert.NoError(r.t, cfg.Inbox.Close()) })
	if sending != nil {
		cfg.Producer, err = newProducer(r.t.Context(), r.client, db, *sending)
		require.NoError(r.t, err)
		r.t.Cleanup(func() { assert.NoError(r.t, cfg.Producer.Close()) })
	}
	m, err := lanemill.InboxMiddleware(cfg)
	require.NoError(r.t, err)
	return m
}

// route publishes messages with the given IDs in one lane, and starts a handler
// from "orders" to "invoices".
func (r inboxRig) route(ids []string, handler message.HandlerFunc, middlewares ...message.HandlerMiddleware) {
	pub := openPublisher(r.t, r.addr, lanemill.PublisherConfig{})
	for _, id := range ids {
		require.NoError(r.t, pub.Publish("orders", laneMessage(id, "k", "")))
	}
	sub := openSubscriber(r.t, r.addr, lanemill.SubscriberConfig{MinBackoff: time.Millisecond})
	runRouterWith(r.t, func(router *message.Router) {
		router.AddMiddleware(middlewares...)
		router.AddHandler("billing", "orders", sub, "invoices", pub, handler)
	})
}

func (r inboxRig) awaitConfirms() {
	sqltest.Until(r.t, "the confirms", func() bool { return groupStatus(r.t, r.client).Backlog == 0 })
}

func handlersTx(msg *message.Message) (tx sqltest.Tx) {
	tx.Pgx, _ = lanemill.TxFromContext[pgx.Tx](msg.Context())
	tx.SQL, _ = lanemill.TxFromContext[*sql.Tx](msg.Context())
	return tx
}

func writeEffect(msg *message.Message) error {
	return handlersTx(msg).Exec(msg.Context(), "INSERT INTO effects VALUES ($1)", msg.UUID)
}

func TestInboxGivesOneEffectHoweverAHandlerFails(t *testing.T) {
	for name, sending := range map[string]*txn.Config{"alone": nil, "with a producer": {Group: "billing"}} {
		t.Run(name, func(t *testing.T) {
			sqltest.Each(t, func(t *testing.T, d *sqltest.Database) {
				r := newInboxRig(t, d)
				ids := []string{"errs", "panics", "nacks", "acks and errs", "errs", "nacks"}
				r.route(ids, func(msg *message.Message) ([]*message.Message, error) {
					if err := writeEffect(msg); err != nil || deliveryOf(t, msg).Attempt > 1 {
						return nil, err
					}
					switch msg.UUID {
					case "panics":
						panic("boom")
					case "nacks":
						msg.Nack()
						return nil, nil
					case "acks and errs":
						msg.Ack()
					}
					return nil, errOnPurpose
				}, r.middleware(dedup.InboxConfig{}, sending))

				r.awaitConfirms()
				assert.Equal(t, 4, d.Int(countEffects))
				assert.Equal(t, 4, d.Int("SELECT count(DISTINCT id) FROM effects"))
			})
		})
	}
}

func TestReturnedMessageSurvivesAPublishThatFailsOnce(t *testing.T) {
	retry := middleware.Retry{MaxRetries: 5, InitialInterval: time.Millisecond}.Middleware
	for name, c := range map[string]struct {
		outside     []message.HandlerMiddleware
		lastAttempt int
	}{
		"redelivered":   {nil, 2},
		"under a Retry": {[]message.HandlerMiddleware{retry}, 1},
	} {
		t.Run(name, func(t *testing.T) {
			sqltest.Each(t, func(t *testing.T, d *sqltest.Database) {
				r := newInboxRig(t, d)
				var failed atomic.Bool
				inbox := r.middleware(dedup.InboxConfig{}, &txn.Config{Group: "billing", AfterPrepare: func(context.Context, uuid.UUID) error {
					if failed.CompareAndSwap(false, true) {
						return errOnPurpose
					}
					return nil
				}})
				direct := lanemill.NewTxnPublisher(lanemill.TxnPublisherConfig{})
				var attempt atomic.Int64
				r.route([]string{"1", "1", "2"}, func(msg *message.Message) ([]*message.Message, error) {
					if msg.UUID == "1" {
						attempt.Store(int64(deliveryOf(t, msg).Attempt))
					}
					if err := direct.Publish("invoices", message.NewMessageWithContext(msg.Context(), watermill.NewUUID(), []byte("published "+msg.UUID))); err != nil {
						return nil, err
					}
					return []*message.Message{message.NewMessage(watermill.NewUUID(), []byte("returned "+msg.UUID))}, writeEffect(msg)
					// Timeout leaves a cancelled context on the message that it was given.
				}, append(c.outside, inbox, middleware.Timeout(patience))...)

				invoices := subscribeTo(t, openSubscriber(t, r.addr, lanemill.SubscriberConfig{}), "invoices")
				for _, want := range []string{"published 1", "returned 1", "published 2", "returned 2"} {
					got := nextFrom(t, invoices)
					assert.Equal(t, want, string(got.Payload))
					got.Ack()
				}
				r.awaitConfirms()
				assert.Equal(t, 2, d.Int(countEffects))
				assert.EqualValues(t, c.lastAttempt, attempt.Load())
			})
		})
	}
}

func TestReturnedMessageWithoutAProducerRollsBack(t *testing.T) {
	sqltest.Each(t, func(t *testing.T, d *sqltest.Database) {
		r, results := newInboxRig(t, d), make(chan error, 1)
		report := func(next message.HandlerFunc) message.HandlerFunc {
			return func(msg *message.Message) ([]*message.Message, error) {
				returned, err := next(msg)
				results <- err
				return returned, nil
			}
		}
		r.route([]string{"1"}, func(msg *message.Message) ([]*message.Message, error) {
			return []*message.Message{laneMessage("invoice", "k", "")}, writeEffect(msg)
		}, report, r.middleware(dedup.InboxConfig{}, nil))

		assert.ErrorContains(t, nextFrom(t, results), "InboxConfig.Producer")
		assert.Zero(t, d.Int(countEffects)+d.Int("SELECT count(*) FROM {dedup_inbox}"))
	})
}

func TestInboxKeepsItsIsolationWithAProducer(t *testing.T) {
	r, levels := newInboxRig(t, sqltest.New(t, sqltest.Pgx)), make(chan string, 1)
	r.route([]string{"1"}, func(msg *message.Message) ([]*message.Message, error) {
		var level string
		err := handlersTx(msg).Row(msg.Context(), "SHOW transaction_isolation").Scan(&level)
		levels <- level
		return nil, err
	}, r.middleware(dedup.InboxConfig{Isolation: sql.LevelRepeatableRead}, &txn.Config{Group: "billing"}))
	assert.Equal(t, "repeatable read", nextFrom(t, levels))
	r.awaitConfirms()
}

func TestInboxRefusesWhatItCannotIdentify(t *testing.T) {
	_, err := lanemill.InboxMiddleware(lanemill.InboxConfig[pgx.Tx]{})
	assert.ErrorContains(t, err, "InboxConfig.Inbox")

	inbox := newInboxRig(t, sqltest.New(t, sqltest.SQLite)).middleware(dedup.InboxConfig{}, nil)
	_, err = inbox(message.PassthroughHandler)(laneMessage("from another subscriber", "", ""))
	assert.ErrorIs(t, err, lanemq.ErrInvalid)
}
