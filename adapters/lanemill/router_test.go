package lanemill_test

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"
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
	"github.com/lanemq/lanemq/internal/testenv/proxy"
)

func TestRouterKeepsLaneOrderAndTheConcurrencyBound(t *testing.T) {
	const keys, perKey, concurrency = 20, 50, 4
	b := brokertest.Start(t, broker.Config{})
	var messages []*message.Message
	for n := range perKey {
		for key := range keys {
			messages = append(messages, laneMessage(strconv.Itoa(n), strconv.Itoa(key), ""))
		}
	}
	require.NoError(t, openPublisher(t, b.Addr(), lanemill.PublisherConfig{}).Publish("orders", messages...))

	var (
		mu       sync.Mutex
		next     = map[string]int{}
		running  atomic.Int32
		allBusy  = make(chan struct{})
		reachAll = sync.OnceFunc(func() { close(allBusy) })
		handled  = make(chan struct{}, len(messages))
	)
	sub := openSubscriber(t, b.Addr(), lanemill.SubscriberConfig{Concurrency: concurrency, MaxBackoff: time.Millisecond})
	startRouter(t, sub, func(msg *message.Message) error {
		now := running.Add(1)
		defer running.Add(-1)
		assert.LessOrEqual(t, int(now), concurrency)
		if now == concurrency {
			reachAll()
		}
		select {
		case <-allBusy:
		case <-msg.Context().Done():
		}

		d := deliveryOf(t, msg)
		mu.Lock()
		defer mu.Unlock()
		assert.Equal(t, strconv.Itoa(next[d.Key]), msg.UUID, "key %s", d.Key)
		if next[d.Key]%10 == 3 && d.Attempt == 1 {
			return errors.New("try again")
		}
		next[d.Key]++
		handled <- struct{}{}
		return nil
	})
	for range messages {
		nextFrom(t, handled)
	}
}

func TestRequeuedMessageKeepsItsLaneAndNotItsAttempt(t *testing.T) {
	b := brokertest.Start(t, broker.Config{})
	require.NoError(t, openPublisher(t, b.Addr(), lanemill.PublisherConfig{}).Publish("orders", laneMessage("1", "uk", "7")))
	requeuer := openPublisher(t, b.Addr(), lanemill.PublisherConfig{Key: keyByUUID})
	sub := openSubscriber(t, b.Addr(), lanemill.SubscriberConfig{MaxBackoff: time.Millisecond})
	seen := make(chan string, 8)
	describe := func(msg *message.Message) *lanemq.Delivery {
		d := deliveryOf(t, msg)
		seen <- fmt.Sprintf("%s %s/%s attempt %d, %d entries", d.Topic, d.Key, d.SubKey, d.Attempt, len(msg.Metadata))
		return d
	}
	runRouterWith(t, func(router *message.Router) {
		router.AddHandler("first", "orders", sub, "requeued", requeuer, func(msg *message.Message) ([]*message.Message, error) {
			if describe(msg).Attempt < 3 {
				return nil, errors.New("try again")
			}
			return []*message.Message{msg}, nil
		})
		router.AddConsumerHandler("second", "requeued", sub, func(msg *message.Message) error {
			describe(msg)
			return nil
		})
	})
	for _, want := range []string{
		"orders uk/7 attempt 1, 2 entries",
		"orders uk/7 attempt 2, 2 entries",
		"orders uk/7 attempt 3, 2 entries",
		"requeued uk/7 attempt 1, 2 entries",
	} {
		assert.Equal(t, want, nextFrom(t, seen))
	}
}

func TestClosingRouterLetsAHandlerFinishAndPublish(t *testing.T) {
	b := brokertest.Start(t, broker.Config{})
	pub := openPublisher(t, b.Addr(), lanemill.PublisherConfig{})
	require.NoError(t, pub.Publish("orders", laneMessage("running", "uk", ""), laneMessage("next", "uk", "")))
	sub := openSubscriber(t, b.Addr(), lanemill.SubscriberConfig{Grace: patience})
	started, finish := make(chan struct{}, 2), make(chan struct{})
	router := runRouterWith(t, func(router *message.Router) {
		router.AddHandler("bill", "orders", sub, "bills", pub, func(msg *message.Message) ([]*message.Message, error) {
			started <- struct{}{}
			<-finish
			return []*message.Message{msg}, msg.Context().Err()
		})
	})
	nextFrom(t, started)

	// This channel closes once the subscriber has begun to stop.
	idle := subscribeTo(t, sub, "idle")
	closed := make(chan error, 2)
	go func() { closed <- router.Close() }()
	go func() { closed <- sub.Close() }()
	assert.Nil(t, nextFrom(t, idle))
	close(finish)
	require.NoError(t, nextFrom(t, closed))
	require.NoError(t, nextFrom(t, closed))

	// "next" may have begun just before the stop; whatever began was finished.
	handled := uint64(1 + len(started))
	assert.Equal(t, lanemq.GroupStatus{Backlog: 2 - handled}, groupStatus(t, b.Client()))
	bills, err := b.Client().Admin().Topic(t.Context(), "bills")
	require.NoError(t, err)
	assert.Equal(t, handled, bills.Stored)
}

func TestHandlerThatOutlivesItsLeaseStillHoldsItsLaneInThisProcess(t *testing.T) {
	b := brokertest.Start(t, broker.Config{})
	link := proxy.Start(t, b.Addr())
	pub := openPublisher(t, b.Addr(), lanemill.PublisherConfig{})
	require.NoError(t, pub.Publish("orders", laneMessage("slow", "uk", "")))

	var slowEnded atomic.Bool
	slow, finish := make(chan context.Context, 1), make(chan struct{})
	endSlow := sync.OnceFunc(func() { close(finish) })
	defer endSlow()
	// A loaded machine may lose this short lease again, and so repeat messages.
	overlapped, otherKey := make(chan bool, 100), make(chan struct{}, 100)
	startRouter(t, openSubscriber(t, link.Addr(), lanemill.SubscriberConfig{Lease: time.Second}), func(msg *message.Message) error {
		switch msg.UUID {
		case "slow":
			slow <- msg.Context()
			<-finish
			slowEnded.Store(true)
		case "same key":
			overlapped <- !slowEnded.Load()
		default:
			otherKey <- struct{}{}
		}
		return nil
	})
	lease := nextFrom(t, slow)
	link.Refuse()
	nextFrom(t, lease.Done())

	rival := openSubscriber(t, b.Addr(), lanemill.SubscriberConfig{})
	nextFrom(t, subscribeTo(t, rival, "orders")).Ack()
	require.NoError(t, rival.Close())

	link.Restore()
	require.NoError(t, pub.Publish("orders", laneMessage("same key", "uk", "")))
	require.NoError(t, pub.Publish("orders", laneMessage("other key", "fr", "")))
	nextFrom(t, otherKey)
	endSlow()
	assert.False(t, nextFrom(t, overlapped))
}
