package lanemill_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/message/router/middleware"
	"github.com/google/uuid"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/adapters/lanemill"
	"github.com/lanemq/lanemq/broker"
	"github.com/lanemq/lanemq/dedup"
	"github.com/lanemq/lanemq/dedup/redisguard"
	"github.com/lanemq/lanemq/internal/brokertest"
	"github.com/lanemq/lanemq/internal/sqldb/sqltest"
	"github.com/lanemq/lanemq/internal/testenv"
)

var errDeclined = errors.New("declined")

// guardRig is a broker, and a guard that does not wait for other workers.
type guardRig struct {
	t      *testing.T
	guard  *dedup.Guard
	addr   string
	client *lanemq.Client
	pub    *lanemill.Publisher
}

func eachGuard(t *testing.T, test func(*testing.T, guardRig)) {
	cfg := dedup.GuardConfig{Lease: time.Hour, Wait: time.Millisecond}
	run := func(t *testing.T, guard *dedup.Guard, err error) {
		require.NoError(t, err)
		t.Cleanup(func() { assert.NoError(t, guard.Close()) })
		b := brokertest.Start(t, broker.Config{})
		test(t, guardRig{t, guard, b.Addr(), b.Client(), openPublisher(t, b.Addr(), lanemill.PublisherConfig{})})
	}
	t.Run("postgres", func(t *testing.T) {
		guard, err := dedup.NewPgxGuard(t.Context(), sqltest.New(t, sqltest.Pgx).Pool, cfg)
		run(t, guard, err)
	})
	t.Run("redis", func(t *testing.T) {
		options, err := redis.ParseURL(testenv.Redis(t))
		require.NoError(t, err)
		client := redis.NewClient(options)
		t.Cleanup(func() { assert.NoError(t, client.Close()) })
		guard, err := redisguard.New(t.Context(), client, cfg)
		run(t, guard, err)
	})
}

func (r guardRig) middleware(businessKey func(*message.Message) (string, error)) message.HandlerMiddleware {
	m, err := lanemill.GuardMiddleware(lanemill.GuardConfig{Guard: r.guard, BusinessKey: businessKey})
	require.NoError(r.t, err)
	return m
}

// route publishes messages with the given IDs in one lane, and starts a handler
// from "orders" to out's "receipts".
func (r guardRig) route(ids []string, out message.Publisher, handler message.HandlerFunc, middlewares ...message.HandlerMiddleware) {
	for _, id := range ids {
		require.NoError(r.t, r.pub.Publish("orders", laneMessage(id, "k", "")))
	}
	sub := openSubscriber(r.t, r.addr, lanemill.SubscriberConfig{MinBackoff: time.Millisecond})
	runRouterWith(r.t, func(router *message.Router) {
		router.AddMiddleware(middlewares...)
		router.AddHandler("billing", "orders", sub, "receipts", out, handler)
	})
}

func (r guardRig) awaitConfirms() {
	sqltest.Until(r.t, "the confirms", func() bool {
		status, err := r.client.Admin().Topic(r.t.Context(), "orders")
		require.NoError(r.t, err)
		group, joined := status.Groups["g"]
		return joined && group.Backlog == 0
	})
}

// publisherFunc stands for a publisher of any other broker.
type publisherFunc func(messages ...*message.Message) error

func (f publisherFunc) Publish(_ string, messages ...*message.Message) error { return f(messages...) }
func (publisherFunc) Close() error                                           { return nil }

func TestGuardGivesOneEffectHoweverAHandlerFails(t *testing.T) {
	eachGuard(t, func(t *testing.T, r guardRig) {
		var effects atomic.Int32
		r.route([]string{"errs", "panics", "nacks", "acks and errs", "errs", "nacks"}, r.pub, func(msg *message.Message) ([]*message.Message, error) {
			assert.NotEmpty(t, dedup.IdempotencyKey(msg.Context()))
			switch {
			case deliveryOf(t, msg).Attempt > 1:
				effects.Add(1)
				return nil, nil
			case msg.UUID == "panics":
				panic("boom")
			case msg.UUID == "nacks":
				msg.Nack()
				return nil, nil
			case msg.UUID == "acks and errs":
				msg.Ack()
			}
			return nil, errDeclined
		}, r.middleware(nil))
		r.awaitConfirms()
		assert.EqualValues(t, 4, effects.Load())
	})
}

func TestGuardedHandlersMessagesSurviveAFailedPublishWithOneEffect(t *testing.T) {
	eachGuard(t, func(t *testing.T, r guardRig) {
		var runs atomic.Int32
		tries := make(chan []*message.Message, 2)
		var failed atomic.Bool
		failsOnce := publisherFunc(func(messages ...*message.Message) error {
			for _, msg := range messages {
				assert.NoError(t, msg.Context().Err())
			}
			if tries <- messages; failed.CompareAndSwap(false, true) {
				return errDeclined
			}
			return nil
		})
		r.route([]string{"1"}, failsOnce, func(msg *message.Message) ([]*message.Message, error) {
			runs.Add(1)
			receipt := message.NewMessageWithContext(msg.Context(), uuid.NewString(), []byte("\x00\xff"))
			receipt.Metadata.Set("signature", "\xfe\x00")
			return []*message.Message{receipt, message.NewMessage("", nil)}, nil
		}, r.middleware(nil))
		r.awaitConfirms()

		assert.EqualValues(t, 1, runs.Load())
		lost, sent := nextFrom(t, tries), nextFrom(t, tries)
		require.Len(t, sent, 2)
		for i, msg := range sent {
			assert.True(t, msg.Equals(lost[i]), "%+v, not %+v", msg, lost[i])
			assert.NotNil(t, msg.Metadata)
			assert.NotEmpty(t, msg.UUID)
		}
	})
}

func TestPoisonQueueCannotConfirmWhatAnotherWorkerHasClaimed(t *testing.T) {
	eachGuard(t, func(t *testing.T, r guardRig) {
		poisoned := make(chan struct{}, 1)
		poison, err := middleware.PoisonQueue(publisherFunc(func(...*message.Message) error {
			select {
			case poisoned <- struct{}{}:
			default:
			}
			return nil
		}), "poison")
		require.NoError(t, err)

		var runs atomic.Int32
		_, err = r.guard.Do(t.Context(), dedup.Entry{Group: "g", Topic: "orders", ID: "1"}, func(context.Context) ([]byte, error) {
			r.route([]string{"1"}, r.pub, func(*message.Message) ([]*message.Message, error) {
				runs.Add(1)
				return nil, nil
			}, poison, r.middleware(nil))
			nextFrom(t, poisoned)
			nextFrom(t, poisoned) // It came again.
			assert.Zero(t, runs.Load())
			assert.Zero(t, groupStatus(t, r.client).Failing, "the wait used up an attempt")
			return nil, errDeclined
		})
		require.ErrorIs(t, err, errDeclined)
		r.awaitConfirms()
		assert.EqualValues(t, 1, runs.Load())
	})
}

func TestGuardGoesByTheBusinessKeyUnderRetry(t *testing.T) {
	eachGuard(t, func(t *testing.T, r guardRig) {
		runs := make(chan string, 8)
		byOrder := r.middleware(func(msg *message.Message) (string, error) { return msg.UUID[:1], nil })
		r.route([]string{"a1", "a2", "b1"}, r.pub, func(msg *message.Message) ([]*message.Message, error) {
			assert.NoError(t, msg.Context().Err())
			assert.Equal(t, 1, deliveryOf(t, msg).Attempt)
			if runs <- msg.UUID; len(runs) == 1 {
				return nil, errDeclined
			}
			return nil, nil
		}, middleware.Retry{MaxRetries: 1, InitialInterval: time.Millisecond}.Middleware, byOrder)
		r.awaitConfirms()
		assert.Equal(t, []string{"a1", "a1", "b1"}, []string{nextFrom(t, runs), nextFrom(t, runs), nextFrom(t, runs)})
		assert.Empty(t, runs)
	})
}

func TestGuardMiddlewareNamesBadInput(t *testing.T) {
	_, err := lanemill.GuardMiddleware(lanemill.GuardConfig{})
	require.ErrorIs(t, err, lanemq.ErrInvalid)

	guard, err := dedup.NewSQLGuard(t.Context(), sqltest.New(t, sqltest.SQLite).SQL, dedup.GuardConfig{})
	require.NoError(t, err)
	defer guard.Close()
	_, err = guardRig{t: t, guard: guard}.middleware(nil)(message.PassthroughHandler)(message.NewMessage("1", nil))
	assert.ErrorIs(t, err, lanemq.ErrInvalid)
	assert.ErrorContains(t, err, "lanemill.Subscriber")
}
