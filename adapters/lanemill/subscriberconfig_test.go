package lanemill_test

import (
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/adapters/lanemill"
	"github.com/lanemq/lanemq/broker"
	"github.com/lanemq/lanemq/internal/brokertest"
	"github.com/lanemq/lanemq/internal/sqldb/sqltest"
	"github.com/lanemq/lanemq/internal/testenv/proxy"
)

// rig is a broker, and a publisher for its topic "orders".
type rig struct {
	t      *testing.T
	addr   string
	client *lanemq.Client
	pub    *lanemill.Publisher
}

func newRig(t *testing.T, messages ...*message.Message) rig {
	b := brokertest.Start(t, broker.Config{})
	r := rig{t, b.Addr(), b.Client(), openPublisher(t, b.Addr(), lanemill.PublisherConfig{})}
	r.publish(messages...)
	return r
}

func (r rig) publish(messages ...*message.Message) {
	require.NoError(r.t, r.pub.Publish("orders", messages...))
}

// awaitDead returns group "g"'s dead messages by ID, once it has handled all others.
func awaitDead(t *testing.T, client *lanemq.Client) map[string]lanemq.DeadMessage {
	t.Helper()
	sqltest.Until(t, "the backlog to end", func() bool { return groupStatus(t, client).Backlog == 0 })
	all := map[string]lanemq.DeadMessage{}
	for dead, err := range client.Admin().Group("orders", "g").Dead(t.Context()) {
		require.NoError(t, err)
		all[dead.ID] = dead
	}
	return all
}

func (r rig) awaitBlocked(reason lanemq.BlockReason) (lane lanemq.BlockedLane) {
	sqltest.Until(r.t, "a blocked lane", func() bool {
		report, err := r.client.Admin().Group("orders", "g").Lanes(r.t.Context(), lanemq.LanesQuery{})
		require.NoError(r.t, err)
		if len(report.Blocked) > 0 {
			lane = report.Blocked[0]
		}
		return lane.Reason == reason
	})
	return lane
}

func TestGroupSettingsHoldWhoeverMakesTheGroup(t *testing.T) {
	for name, initialize := range map[string]bool{"SubscribeInitialize": true, "Subscribe": false} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, laneMessage("old", "uk", ""))
			filter := lanemq.Filter{KeyPattern: "u*"}
			sub := openSubscriber(t, r.addr, lanemill.SubscriberConfig{
				Start: lanemq.Latest(), Filter: filter, Strict: true, MaxAttempts: 3, OnLimit: lanemq.Dead, Name: "till-1",
			})
			handled, release := make(chan string, 4), make(chan struct{})
			start := func() {
				startRouter(t, sub, func(msg *message.Message) error {
					handled <- msg.UUID
					<-release
					return nil
				})
			}
			if initialize {
				require.NoError(t, sub.SubscribeInitialize("orders"))
			} else {
				start()
			}
			status, err := r.client.Admin().Topic(t.Context(), "orders")
			require.NoError(t, err)
			policy := status.Groups["g"].FailurePolicy
			assert.Equal(t, 3, policy.MaxAttempts)
			assert.Equal(t, lanemq.Dead, policy.OnLimit)
			r.publish(laneMessage("abroad", "fr", ""), laneMessage("1", "uk", "a"), laneMessage("2", "uk", "b"))
			if initialize {
				start()
			}

			assert.Equal(t, "1", nextFrom(t, handled))
			lane := r.awaitBlocked(lanemq.BlockedHolder)
			assert.Equal(t, "till-1", lane.Holder)
			assert.Equal(t, 2, lane.Backlog, "the sub-keys share a lane")
			close(release)
			assert.Equal(t, "2", nextFrom(t, handled))
			assert.Empty(t, awaitDead(t, r.client))
			assert.Empty(t, handled)
			assert.ErrorIs(t, openSubscriber(t, r.addr, lanemill.SubscriberConfig{}).SubscribeInitialize("orders"), lanemq.ErrExists)
		})
	}
}

func TestSubscriberThatDoesNotSayStrictKeepsAStrictGroupsOrder(t *testing.T) {
	r := newRig(t, laneMessage("stale", "uk", "a"))
	other := openSubscriber(t, r.addr, lanemill.SubscriberConfig{Strict: true})
	require.NoError(t, other.SubscribeInitialize("orders"))
	link := proxy.Start(t, r.addr)
	messages := subscribeTo(t, openSubscriber(t, link.Addr(), lanemill.SubscriberConfig{Lease: 2 * time.Second}), "orders")
	stale := nextFrom(t, messages)
	defer stale.Nack()

	link.Refuse()
	nextFrom(t, stale.Context().Done())
	nextFrom(t, subscribeTo(t, other, "orders")).Ack()
	require.NoError(t, other.Close())
	r.publish(laneMessage("behind", "uk", "b"))
	link.Restore()
	r.awaitBlocked(lanemq.BlockedHolder)
	r.publish(laneMessage("abroad", "fr", ""))
	expectPayloads(t, messages, "abroad")
	assert.Empty(t, messages)
	stale.Nack()
	expectPayloads(t, messages, "behind")
}

func TestHungHandlersCountAttemptsAndFreeTheOnlyWorker(t *testing.T) {
	r := newRig(t, laneMessage("hangs", "uk", ""), laneMessage("obeys", "uk", ""), laneMessage("fine", "uk", ""))
	sub := openSubscriber(t, r.addr, lanemill.SubscriberConfig{
		Concurrency: 1, HandlerTimeout: 100 * time.Millisecond, MinBackoff: time.Millisecond, MaxAttempts: 2, OnLimit: lanemq.Dead,
	})
	release := make(chan struct{})
	defer close(release)
	runRouterWith(t, func(router *message.Router) {
		router.AddMiddleware(lanemill.ReportErrors)
		router.AddConsumerHandler("handler", "orders", sub, func(msg *message.Message) error {
			switch msg.UUID {
			case "hangs":
				<-release
			case "obeys":
				<-msg.Context().Done()
				return msg.Context().Err()
			}
			return nil
		})
	})
	dead := awaitDead(t, r.client)
	assert.Len(t, dead, 2)
	assert.Equal(t, 2, dead["hangs"].Attempts)
	assert.Equal(t, "the handler passed its timeout of 100ms", dead["hangs"].LastError)
	assert.Contains(t, dead["obeys"].LastError, "the handler passed its timeout of 100ms")
	assert.NoError(t, sub.Close())
}

func TestAtMostOnceLosesAndRepeatsNothingOverCloses(t *testing.T) {
	const total = 400
	var messages []*message.Message
	for i := range total {
		messages = append(messages, laneMessage(strconv.Itoa(i), strconv.Itoa(i%7), ""))
	}
	r := newRig(t, messages...)
	var runs [total]atomic.Int32
	for closes := 0; closes == 0 || groupStatus(t, r.client).Backlog > 0; closes++ {
		require.Less(t, closes, total)
		sub := openSubscriber(t, r.addr, lanemill.SubscriberConfig{AtMostOnce: true, Concurrency: 4, Grace: patience})
		started := make(chan struct{}, total)
		router := startRouter(t, sub, func(msg *message.Message) error {
			i, _ := strconv.Atoi(msg.UUID)
			runs[i].Add(1)
			started <- struct{}{}
			time.Sleep(time.Millisecond) // so that the stop comes within a run
			if i%10 == 0 {
				return errOnPurpose
			}
			return nil
		})
		nextFrom(t, started)
		require.NoError(t, router.Close())
		require.NoError(t, sub.Close())
	}
	for i := range runs {
		require.EqualValues(t, 1, runs[i].Load(), "message %d", i)
	}
}

func TestAtMostOnceSaysWhatAStopHasLost(t *testing.T) {
	r := newRig(t, laneMessage("1", "uk", ""), laneMessage("2", "uk", ""))
	sub, err := lanemill.NewSubscriber(lanemill.SubscriberConfig{
		Addrs: []string{r.addr}, ConsumerGroup: "g", AtMostOnce: true, Lease: time.Minute, Grace: 10 * time.Millisecond,
	}, nil)
	require.NoError(t, err)
	nextFrom(t, subscribeTo(t, sub, "orders"))
	assert.ErrorContains(t, sub.Close(), "lost 2 messages")
}
