package partition_test

import (
	"slices"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq/broker/internal/partition"
	"github.com/lanemq/lanemq/internal/wire"
)

const (
	loanTime  = 30 * time.Second
	leaseLost = wire.Code_CODE_LEASE_LOST
)

func taker(runs, length uint32) *wire.Taker {
	return &wire.Taker{Group: "g", Runs: runs, RunLength: length, TimeoutMs: uint64(loanTime.Milliseconds()), Config: attachment("g", 0, 0).GetConfig()}
}

// lend does not wait for the disk. It keeps at most keep messages of each run.
func (r *rig) lend(t *wire.Taker, keep int) []*wire.LentRun {
	runs, refusal := r.Lend(&wire.Partition{Topic: "t", TopicId: 1}, t, uuid.New)
	r.ok(refusal)
	for _, lent := range runs {
		lent.Run.Messages = make([][]byte, min(keep, len(lent.GetRun().GetOffsets())))
	}
	return r.Trim(runs)
}

// borrow returns the runs by their first offsets.
func (r *rig) borrow(t *wire.Taker) map[uint64]*wire.LentRun {
	r.ok(r.AdmitTaker(t, 0))
	r.settle()
	defer r.settle()
	runs := map[uint64]*wire.LentRun{}
	for _, lent := range r.lend(t, wire.MaxRunLength) {
		runs[lent.GetRun().GetOffsets()[0]] = lent
	}
	return runs
}

// borrowable returns what could be lent now, and leaves it so.
func (r *rig) borrowable() (offsets []uint64) {
	for _, lent := range r.borrow(taker(100, 100)) {
		offsets = append(offsets, lent.GetRun().GetOffsets()...)
		r.ok(r.answerLoan(lent, released()))
	}
	r.settle()
	slices.Sort(offsets)
	return offsets
}

func (r *rig) answerLoan(lent *wire.LentRun, request *wire.SettleRequest) *wire.Error {
	receipt, refusal := wire.ParseReceipt(lent.GetReceipt())
	r.ok(refusal)
	return r.Settle(receipt, request)
}

func confirmedAll() *wire.SettleRequest {
	return &wire.SettleRequest{Rest: &wire.SettleRequest_Confirm{}}
}
func released() *wire.SettleRequest { return &wire.SettleRequest{Rest: &wire.SettleRequest_Release{}} }

func nacked(handled uint32) *wire.SettleRequest {
	return &wire.SettleRequest{Handled: handled, Rest: &wire.SettleRequest_Nack{Nack: &wire.Nack{}}}
}

func extended(d time.Duration) *wire.SettleRequest {
	return &wire.SettleRequest{Rest: &wire.SettleRequest_ExtendMs{ExtendMs: uint64(d.Milliseconds())}}
}

func TestALoanKeepsOnlyItsLaneAcrossARestart(t *testing.T) {
	for name, segmentMessages := range map[string]int{"replayed": 1 << 14, "from checkpoints": 1} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, func(cfg *partition.Config) { cfg.SegmentMessages = segmentMessages })
			for _, key := range []string{"A", "A", "A", "A", "B"} {
				r.publish(key)
			}
			lent := r.borrow(taker(1, 3))[0]
			require.Equal(t, []uint64{0, 1, 2}, lent.GetRun().GetOffsets())
			r.ok(r.answerLoan(lent, &wire.SettleRequest{Handled: 1}))
			r.publish("C")
			r.restart()
			assert.Equal(t, []uint64{4, 5}, r.borrowable())

			r.ok(r.answerLoan(lent, confirmedAll()))
			r.publish("C")
			r.restart()
			r.ok(r.answerLoan(lent, confirmedAll()))
			assert.Equal(t, leaseLost, r.answerLoan(lent, nacked(0)).GetCode())
			assert.Equal(t, []uint64{3, 4, 5, 6}, r.borrowable())
			r.pass(2 * time.Minute)
			assert.Equal(t, leaseLost, r.answerLoan(lent, confirmedAll()).GetCode(), "it is forgotten")
		})
	}
}

func TestALaneGoesOnOnlyOnceItsLoanHasDurablyEnded(t *testing.T) {
	for _, answer := range []*wire.SettleRequest{confirmedAll(), released(), nacked(0)} {
		r := newRig(t, nil)
		r.publish("A", "A")
		lent := r.borrow(taker(1, 1))[0]
		c := r.join("g", 1)
		r.ok(r.answerLoan(lent, answer))
		r.pass(2 * time.Second)
		assert.Empty(t, r.runs(c), answer)
		r.settle()
		r.pass(time.Millisecond)
		assert.Len(t, r.runs(c), 1, answer)
	}
}

func TestALoanThatTimesOutIsAFailedAttempt(t *testing.T) {
	r := newRig(t, nil)
	r.publish("A", "A", "A")
	lent := r.borrow(taker(1, 3))[0]
	r.ok(r.answerLoan(lent, &wire.SettleRequest{Handled: 1}))
	r.ok(r.answerLoan(lent, extended(time.Hour)))
	r.age(time.Hour - time.Second)
	r.restart()
	r.age(9 * time.Second)
	assert.Empty(t, r.borrowable(), "its holder could not answer during the restart")
	r.age(2 * time.Second)

	next := r.borrow(taker(1, 3))[1]
	assert.Equal(t, []uint64{1}, next.GetRun().GetOffsets(), "a message that has failed comes alone")
	assert.EqualValues(t, 2, next.GetRun().GetAttempt())
	for _, answer := range []*wire.SettleRequest{confirmedAll(), released(), nacked(0), extended(time.Hour), {Handled: 2}} {
		refusal := r.answerLoan(lent, answer)
		assert.Equal(t, leaseLost, refusal.GetCode())
		assert.Contains(t, refusal.GetReason(), "timed out")
	}
	assert.Empty(t, r.borrowable())
	assert.EqualValues(t, 2, r.Status().GetGroups()[0].GetBacklog())
}

func TestEndedLoansGiveTheirMemoryBackWithoutAWrite(t *testing.T) {
	r := newRig(t, nil)
	r.publish("A")
	r.ok(r.answerLoan(r.borrow(taker(1, 1))[0], confirmedAll()))
	r.settle()
	require.Positive(t, r.Memory())
	r.pass(2 * time.Minute)
	assert.Zero(t, r.Memory())
}

func TestAnAnswerPastTheRunChangesNothing(t *testing.T) {
	r := newRig(t, nil)
	r.publish("A", "A")
	lent := r.borrow(taker(1, 2))[0]
	for _, answer := range []*wire.SettleRequest{{Handled: 3}, nacked(2), extended(0), extended(13 * time.Hour)} {
		assert.Equal(t, invalid, r.answerLoan(lent, answer).GetCode(), answer)
	}
	assert.Empty(t, r.borrowable())
	assert.EqualValues(t, 2, r.Status().GetGroups()[0].GetBacklog())
}

func TestAfterASeekALoanHoldsOnlyItsKey(t *testing.T) {
	r := newRig(t, nil)
	r.publish("A", "B")
	lent := r.borrow(taker(1, 1))[0]
	_, refusal := r.Manage(&wire.ManageGroupRequest{Group: "g", Command: &wire.ManageGroupRequest_Seek{Seek: &wire.Position{}}}, 0)
	r.ok(refusal)
	assert.Equal(t, []uint64{1}, r.borrowable())
	r.restart()
	assert.Equal(t, []uint64{1}, r.borrowable())
	assert.Equal(t, leaseLost, r.answerLoan(lent, confirmedAll()).GetCode())
	assert.Equal(t, []uint64{0, 1}, r.borrowable())
}

func TestADeletedGroupTakesItsLoansAlong(t *testing.T) {
	r := newRig(t, nil)
	r.publish("A")
	lent := r.borrow(taker(1, 1))[0]
	r.Checkpoint()
	r.settle()
	_, refusal := r.Manage(&wire.ManageGroupRequest{Group: "g", Command: &wire.ManageGroupRequest_Delete{}}, 0)
	r.ok(refusal)
	r.age(time.Hour)
	r.Checkpoint()
	r.settle()
	r.restart()
	assert.Equal(t, []uint64{0}, r.borrowable())
	assert.Equal(t, leaseLost, r.answerLoan(lent, confirmedAll()).GetCode())
}

func TestTakersRespectPriorityPauseAndTTL(t *testing.T) {
	r := newRig(t, nil)
	r.publish("A", "A", "B")
	low := taker(1, 1)
	low.Priority = -1
	lent := r.borrow(low)[0]
	require.NotNil(t, lent, "no member outranks it")
	r.join("g", 1)
	assert.Empty(t, r.borrow(low))
	assert.Equal(t, []uint64{2}, r.borrowable())

	pause := func(paused bool) {
		_, refusal := r.Manage(&wire.ManageGroupRequest{Group: "g", Command: &wire.ManageGroupRequest_Pause{Pause: &wire.Pause{Paused: paused}}}, 0)
		r.ok(refusal)
	}
	pause(true)
	assert.Empty(t, r.borrowable())
	pause(false)

	r.configure(func(s *partition.Settings) { s.TTL = time.Second })
	r.pass(3 * time.Second)
	r.settle()
	r.restart()
	r.join("g", 1)
	r.ok(r.answerLoan(lent, confirmedAll()))
	assert.Empty(t, r.borrowable())
	assert.EqualValues(t, 2, r.Status().GetGroups()[0].GetExpired(), "all but the lent one")
}

func TestAGroupThatIsBorrowedFromIsNotIdle(t *testing.T) {
	r := newRig(t, nil)
	r.publish("A")
	limited := taker(1, 1)
	limited.Config.Limits = &wire.GroupLimits{IdleMs: 1000}
	lent := r.borrow(limited)[0]
	r.age(10 * time.Second)
	r.ok(r.answerLoan(lent, confirmedAll()))
	_, waiting, refusal := r.AwaitRun(limited, func() {})
	r.ok(refusal)
	r.age(10 * time.Second)
	r.EndWait(waiting)
	require.True(t, r.HasGroup("g"))
	r.age(2 * time.Second)
	assert.False(t, r.HasGroup("g"))
}

func TestATakerThatIsWokenAndTakesNothingHoldsNoOtherUp(t *testing.T) {
	r := newRig(t, nil)
	r.borrow(taker(1, 1))
	const takers = 10
	var waiting []*partition.Taker
	var woken []int
	for i := range takers {
		_, w, refusal := r.AwaitRun(taker(1, 1), func() { woken = append(woken, i) })
		r.ok(refusal)
		waiting = append(waiting, w)
	}
	r.publish("A")
	require.Less(t, len(woken), takers, "one message wakes few")
	for i := range takers {
		require.Contains(t, woken, i)
		r.EndWait(waiting[i])
		r.pass(time.Second)
	}
}
