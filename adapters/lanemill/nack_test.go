package lanemill_test

import (
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/adapters/lanemill"
	"github.com/lanemq/lanemq/dedup"
	"github.com/lanemq/lanemq/internal/sqldb/sqltest"
	"github.com/lanemq/lanemq/txn"
)

func TestHandlersErrorsReachTheBroker(t *testing.T) {
	withInbox := func(sending *txn.Config) func(*testing.T, rig) message.HandlerMiddleware {
		return func(t *testing.T, r rig) message.HandlerMiddleware {
			return inboxRig{t: t, db: sqltest.New(t, sqltest.SQLite), client: r.client}.middleware(dedup.InboxConfig{}, sending)
		}
	}
	for name, newMiddleware := range map[string]func(*testing.T, rig) message.HandlerMiddleware{
		"ReportErrors":       func(*testing.T, rig) message.HandlerMiddleware { return lanemill.ReportErrors },
		"inbox":              withInbox(nil),
		"inbox and producer": withInbox(&txn.Config{Group: "billing"}),
		"guard": func(t *testing.T, _ rig) message.HandlerMiddleware {
			guard, err := dedup.NewSQLGuard(t.Context(), sqltest.New(t, sqltest.SQLite).SQL, dedup.GuardConfig{})
			require.NoError(t, err)
			t.Cleanup(func() { assert.NoError(t, guard.Close()) })
			return guardRig{t: t, guard: guard}.middleware(nil)
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			for _, id := range []string{"errs", "panics", "permanent", "nacks", "fine"} {
				r.publish(laneMessage(id, "uk", ""))
			}
			middleware := newMiddleware(t, r)
			sub := openSubscriber(t, r.addr, lanemill.SubscriberConfig{MinBackoff: time.Millisecond, MaxAttempts: 2, OnLimit: lanemq.Dead})
			runRouterWith(t, func(router *message.Router) {
				router.AddMiddleware(middleware)
				router.AddConsumerHandler("handler", "orders", sub, func(msg *message.Message) error {
					switch msg.UUID {
					case "errs":
						return errDeclined
					case "panics":
						panic("boom")
					case "permanent":
						return lanemq.Permanent(errDeclined)
					case "nacks":
						lanemill.Nack(msg, lanemq.Permanent(errOnPurpose))
					case "later":
						return lanemq.RetryAfter(48*time.Hour, errDeclined)
					}
					return nil
				})
			})

			dead := awaitDead(t, r.client)
			assert.Len(t, dead, 4)
			for id, want := range map[string]lanemq.DeadMessage{
				"errs": {Attempts: 2, LastError: "declined"}, "panics": {Attempts: 2, LastError: "panicked: boom"},
				"permanent": {Attempts: 1, LastError: "declined"}, "nacks": {Attempts: 1, LastError: "on purpose"},
			} {
				assert.Equal(t, want.Attempts, dead[id].Attempts, id)
				assert.Contains(t, dead[id].LastError, want.LastError, id)
			}

			r.publish(laneMessage("later", "uk", ""))
			lane := r.awaitBlocked(lanemq.BlockedRetry)
			assert.Contains(t, lane.LastError, "declined")
			assert.WithinDuration(t, lane.Since.Add(48*time.Hour), lane.RetryAt, time.Hour)
		})
	}
}

func TestReaderOfTheChannelNacksWithAReason(t *testing.T) {
	r := newRig(t, laneMessage("1", "uk", ""))
	messages := subscribeTo(t, openSubscriber(t, r.addr, lanemill.SubscriberConfig{}), "orders")
	assert.True(t, lanemill.Nack(nextFrom(t, messages), lanemq.Permanent(errDeclined)))
	assert.Equal(t, "declined", r.awaitBlocked(lanemq.BlockedHeld).LastError)

	assert.True(t, lanemill.Nack(message.NewMessage("from another broker", nil), errDeclined))
}
