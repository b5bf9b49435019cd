package lanemq

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq/internal/wire"
)

func runOf(offset uint64, length int) []*wire.Run {
	run := &wire.Run{Token: offset, Attempt: 1}
	for i := range uint64(length) {
		run.Offsets = append(run.Offsets, offset+i)
		run.Messages = append(run.Messages, wire.AppendMessage(nil, "id", "", "", nil, nil))
	}
	return []*wire.Run{run}
}

// slowWorker takes the given time over each message, on synctest's clock.
func slowWorker(t *testing.T, each time.Duration, lease time.Duration) (s *source, handled chan uint64) {
	handled = make(chan uint64, 100)
	w := startWorkers(t.Context(), &Client{}, ConsumerConfig{Concurrency: 1, Lease: lease}, handlers{handler: func(_ context.Context, d *Delivery) error {
		time.Sleep(each)
		handled <- d.Offset
		return nil
	}})
	t.Cleanup(func() {
		w.stop()
		assert.True(t, w.finish(time.Hour))
	})
	s = w.addSource(topicRef{}, 0)
	s.renew(time.Now())
	return s, handled
}

func TestARunOnItsWayDoesNotOvertakeReturnedOnes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, handled := slowWorker(t, time.Second, time.Minute)
		s.accept(&wire.ConsumeResponse{Runs: append(runOf(1, 1), runOf(2, 1)...), ChosenAfter: 1})
		time.Sleep(2 * maxPrefetchWait)
		request, _ := s.report(2, true, false)
		require.Len(t, request.GetReports(), 1, "run 2 goes back")
		assert.Zero(t, request.GetWindow())

		s.accept(&wire.ConsumeResponse{Runs: runOf(3, 1), ChosenAfter: 1})
		s.accept(&wire.ConsumeResponse{ChosenAfter: 2})
		request, _ = s.report(3, false, false)
		require.Len(t, request.GetReports(), 1, "and so does run 3")
		assert.Equal(t, uint32(1), request.GetWindow())

		s.accept(&wire.ConsumeResponse{Runs: runOf(2, 1), ChosenAfter: 3})
		assert.Equal(t, []uint64{1, 2}, []uint64{<-handled, <-handled})
	})
}

func TestASlowRunIsCutShortSoThatOtherKeysGetTheirTurn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, handled := slowWorker(t, maxRunTime/2, time.Minute)
		s.accept(&wire.ConsumeResponse{Runs: runOf(1, 10), ChosenAfter: 1})
		time.Sleep(time.Second)
		request, _ := s.report(2, false, false)
		assert.Len(t, handled, 2)
		assert.Equal(t, uint32(2), request.GetReports()[0].GetConfirmed())
		assert.Equal(t, uint32(1), request.GetRunLength())
	})
}

func TestNoMessageStartsAfterTheLeaseHasRunOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, handled := slowWorker(t, 0, time.Second)
		time.Sleep(time.Second)
		s.accept(&wire.ConsumeResponse{Runs: runOf(1, 1), ChosenAfter: 1})
		synctest.Wait()
		assert.Empty(t, handled)
	})
}

func TestAConsumerFullOfOutcomesAsksWhatIsDurable(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, _ := slowWorker(t, 0, time.Minute)
		s.unsettled = make([]outcome, maxUnsettled)
		request, busy := s.report(2, true, false)
		assert.Zero(t, request.GetWindow())
		assert.True(t, request.GetHeartbeat() && busy)
	})
}

func TestAPartitionThatFreezesInARecallStarvesNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := startWorkers(t.Context(), &Client{}, ConsumerConfig{Concurrency: 1, Lease: time.Minute}, handlers{handler: func(context.Context, *Delivery) error {
			time.Sleep(time.Second)
			return nil
		}})
		healthy, frozen := w.addSource(topicRef{}, 0), w.addSource(topicRef{}, 1)
		healthy.renew(time.Now())
		healthy.accept(&wire.ConsumeResponse{Runs: runOf(1, 1), ChosenAfter: 1})
		frozen.accept(&wire.ConsumeResponse{Runs: runOf(1, 1), ChosenAfter: 1})
		time.Sleep(2 * maxPrefetchWait)
		frozen.report(2, true, false)
		time.Sleep(time.Second)
		request, _ := healthy.report(2, false, false)
		assert.Equal(t, uint32(1), request.GetWindow())

		frozen.accept(&wire.ConsumeResponse{ChosenAfter: 2})
		request, _ = healthy.report(3, false, false)
		assert.Zero(t, request.GetWindow(), "once it has answered, it has the next turn")
		w.stop()
		assert.True(t, w.finish(time.Hour))
	})
}
