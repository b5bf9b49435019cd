package lanemill_test

import (
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/message/router/middleware"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq/adapters/lanemill"
	"github.com/lanemq/lanemq/dedup"
	"github.com/lanemq/lanemq/internal/sqldb/sqltest"
)

// aroundInboxAndGuard runs a test with each, and a function that makes an effect under it.
func aroundInboxAndGuard(t *testing.T, test func(*testing.T, inboxRig, message.HandlerMiddleware, func(*message.Message) error)) {
	t.Run("inbox", func(t *testing.T) {
		r := newInboxRig(t, sqltest.New(t, sqltest.SQLite))
		test(t, r, r.middleware(dedup.InboxConfig{}, nil), writeEffect)
	})
	t.Run("guard", func(t *testing.T) {
		r := newInboxRig(t, sqltest.New(t, sqltest.SQLite))
		guard, err := dedup.NewSQLGuard(t.Context(), r.db.SQL, dedup.GuardConfig{Lease: time.Hour})
		require.NoError(t, err)
		t.Cleanup(func() { assert.NoError(t, guard.Close()) })
		once, err := lanemill.GuardMiddleware(lanemill.GuardConfig{Guard: guard})
		require.NoError(t, err)
		test(t, r, once, func(msg *message.Message) error {
			_, err := r.db.SQL.ExecContext(msg.Context(), "INSERT INTO effects VALUES (?)", msg.UUID)
			return err
		})
	})
}

func TestInstantAckOutsideTheInboxOrGuardDoesNotCancelTheEffect(t *testing.T) {
	aroundInboxAndGuard(t, func(t *testing.T, r inboxRig, once message.HandlerMiddleware, effect func(*message.Message) error) {
		outcome := make(chan error, 1)
		afterTheAck := func(next message.HandlerFunc) message.HandlerFunc {
			return func(msg *message.Message) ([]*message.Message, error) {
				<-msg.Context().Done()
				returned, err := next(msg)
				outcome <- err
				return returned, err
			}
		}
		handler := func(msg *message.Message) ([]*message.Message, error) { return nil, effect(msg) }
		r.route([]string{"a"}, handler, middleware.InstantAck, afterTheAck, once)

		require.NoError(t, nextFrom(t, outcome))
		assert.Equal(t, 1, r.db.Int(countEffects))
	})
}

func TestRetryGetsPastTimeoutAndInstantAckInsideTheInboxOrGuard(t *testing.T) {
	aroundInboxAndGuard(t, func(t *testing.T, r inboxRig, once message.HandlerMiddleware, effect func(*message.Message) error) {
		var tries atomic.Int32
		retry := middleware.Retry{MaxRetries: 1, InitialInterval: time.Millisecond}
		r.route([]string{"a", "a"}, func(msg *message.Message) ([]*message.Message, error) {
			assert.Equal(t, 1, deliveryOf(t, msg).Attempt)
			if tries.Add(1) == 1 {
				return nil, errDeclined
			}
			return nil, effect(msg)
		}, retry.Middleware, once, middleware.Timeout(patience), middleware.InstantAck)

		r.awaitConfirms()
		assert.EqualValues(t, 2, tries.Load())
		assert.Equal(t, 1, r.db.Int(countEffects))
	})
}
