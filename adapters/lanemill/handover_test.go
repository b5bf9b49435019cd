package lanemill

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq"
)

// startWorker hands one delivery over, and returns once all goroutines wait.
func startWorker(lease context.Context, h *handover, key, subKey string) <-chan error {
	result := make(chan error, 1)
	go func() {
		result <- h.handle(lease, &lanemq.Delivery{Message: lanemq.Message{Key: key, SubKey: subKey}})
	}()
	synctest.Wait()
	return result
}

func TestLostLeaseReturnsUnreadMessagesAndKeepsBusyWorkers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newHandover(SubscriberConfig{Concurrency: 2})
		defer h.close()
		lease, lose := context.WithCancel(t.Context())
		busy := startWorker(lease, h, "uk", "")
		running := <-h.out
		unread := startWorker(lease, h, "fr", "")

		lose()
		assert.ErrorIs(t, <-unread, lanemq.ErrNotHandled)
		assert.ErrorIs(t, <-startWorker(lease, h, "de", ""), lanemq.ErrNotHandled)
		assert.Empty(t, h.out)
		assert.Error(t, running.Context().Err())
		assert.Empty(t, busy, "the worker left while its Watermill handler ran")

		running.Ack()
		assert.NoError(t, <-busy)
	})
}

func TestStaleMessageHoldsBackOnlyWhatIsOrderedWithIt(t *testing.T) {
	for name, c := range map[string]struct {
		stale, next [2]string
		waits       bool
	}{
		"same lane":        {[2]string{"uk", "1"}, [2]string{"uk", "1"}, true},
		"shared lane":      {[2]string{sharedKey}, [2]string{sharedKey}, true},
		"behind a barrier": {[2]string{"uk"}, [2]string{"uk", "1"}, true},
		"a barrier":        {[2]string{"uk", "1"}, [2]string{"uk"}, true},
		"other sub-key":    {[2]string{"uk", "1"}, [2]string{"uk", "2"}, false},
		"other key":        {[2]string{"uk"}, [2]string{"fr"}, false},
		"work queue":       {waits: false},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				h := newHandover(SubscriberConfig{Concurrency: 2})
				defer h.close()
				old, lose := context.WithCancel(t.Context())
				startWorker(old, h, c.stale[0], c.stale[1])
				stale := <-h.out
				lose()
				synctest.Wait()

				lease, end := context.WithCancel(t.Context())
				defer end()
				next := startWorker(lease, h, c.next[0], c.next[1])
				assert.Equal(t, c.waits, len(h.out) == 0)
				stale.Nack()
				(<-h.out).Ack()
				assert.NoError(t, <-next)
			})
		})
	}
}

func TestAPatternsTopicsHaveTheirOwnLeasesAndLanes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newHandover(SubscriberConfig{Concurrency: 2})
		defer h.close()
		lost, lose := context.WithCancel(t.Context())
		startWorker(lost, h, "uk", "")
		stale := <-h.out
		lose()
		lease, end := context.WithCancel(t.Context())
		defer end()
		go func() { _ = h.handle(lease, &lanemq.Delivery{Message: lanemq.Message{Topic: "other", Key: "uk"}}) }()
		(<-h.out).Ack()
		stale.Ack()
		synctest.Wait()
		assert.Len(t, h.leases, 1, "an ended lease is forgotten")
	})
}

func TestStaleMessageHoldsBackItsWholeKeyInAStrictGroup(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newHandover(SubscriberConfig{Concurrency: 2})
		defer h.close()
		h.setStrict(true)
		old, lose := context.WithCancel(t.Context())
		startWorker(old, h, "uk", "1")
		stale := <-h.out
		lose()
		lease, end := context.WithCancel(t.Context())
		defer end()
		next := startWorker(lease, h, "uk", "2")
		assert.Empty(t, h.out)
		stale.Nack()
		(<-h.out).Ack()
		assert.NoError(t, <-next)
	})
}

func TestTimeoutCountsFromTheRead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newHandover(SubscriberConfig{Concurrency: 1, HandlerTimeout: time.Minute})
		defer h.close()
		lease, end := context.WithCancel(t.Context())
		defer end()
		assert.ErrorIs(t, <-startWorker(lease, h, "uk", ""), lanemq.ErrNotHandled, "nobody read it")
		assert.Empty(t, h.out)

		late := startWorker(lease, h, "uk", "")
		time.Sleep(50 * time.Second)
		msg, read := <-h.out, time.Now()
		<-msg.Context().Done()
		assert.Equal(t, time.Minute, time.Since(read))
		assert.ErrorIs(t, msg.Context().Err(), context.DeadlineExceeded)
		msg.Ack()
		assert.NoError(t, <-late)

		hung := startWorker(lease, h, "uk", "")
		msg = <-h.out
		assert.EqualError(t, <-hung, "the handler passed its timeout of 1m0s")
		assert.False(t, msg.Ack())
	})
}

func TestAtMostOnceKeepsAnUnreadMessagePastTheTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newHandover(SubscriberConfig{Concurrency: 1, HandlerTimeout: time.Second, AtMostOnce: true})
		defer h.close()
		lease, end := context.WithCancel(t.Context())
		defer end()
		result := startWorker(lease, h, "uk", "")
		time.Sleep(time.Minute)
		(<-h.out).Ack()
		assert.NoError(t, <-result)
	})
}

func TestHandlerThatAStopCancelsHasNotFailed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newHandover(SubscriberConfig{Concurrency: 1})
		defer h.close()
		lease, end := context.WithCancel(t.Context())
		defer end()
		result := startWorker(lease, h, "uk", "")
		msg := <-h.out
		h.stop()
		h.cancelContexts()
		Nack(msg, msg.Context().Err())
		assert.ErrorIs(t, <-result, lanemq.ErrNotHandled)
	})
}

func TestStopFreesAWorkerThatWaitsBehindAStaleMessage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newHandover(SubscriberConfig{Concurrency: 2})
		defer h.close()
		old, lose := context.WithCancel(t.Context())
		stale := startWorker(old, h, "uk", "")
		<-h.out
		lose()
		lease, end := context.WithCancel(t.Context())
		defer end()
		waiting := startWorker(lease, h, "uk", "")

		h.stop()
		assert.ErrorIs(t, <-waiting, lanemq.ErrNotHandled)
		assert.Equal(t, 1, h.abandon())
		assert.ErrorIs(t, <-stale, lanemq.ErrNotHandled)
	})
}

func TestMessageContextEndsWithItsAnswer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newHandover(SubscriberConfig{Concurrency: 1})
		defer h.close()
		lease, end := context.WithCancel(t.Context())
		defer end()

		acked := startWorker(lease, h, "uk", "")
		watched := <-h.out
		derived, cancel := context.WithCancel(watched.Context())
		defer cancel()
		require.NoError(t, derived.Err())
		watched.Ack()
		require.NoError(t, <-acked)
		assert.ErrorIs(t, derived.Err(), context.Canceled)

		nacked := startWorker(lease, h, "uk", "")
		unwatched := <-h.out
		unwatched.Nack()
		require.ErrorIs(t, <-nacked, errNacked)
		assert.ErrorIs(t, context.Cause(unwatched.Context()), context.Canceled)

		_, ok := DeliveryFromContext(message.NewMessage("", nil).Context())
		assert.False(t, ok)
	})
}
