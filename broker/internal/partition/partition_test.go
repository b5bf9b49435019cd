package partition_test

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq/broker/internal/journal"
	"github.com/lanemq/lanemq/broker/internal/partition"
	"github.com/lanemq/lanemq/internal/wire"
)

func request(sequence uint64, keys ...string) *wire.ProduceRequest {
	r := &wire.ProduceRequest{Sequence: sequence}
	for _, key := range keys {
		r.Messages = append(r.Messages, wire.AppendMessage(nil, "id", key, "", nil, make([]byte, 100)))
	}
	return r
}

// codes returns each message's refusal, by its code.
func (r *rig) codes(request *wire.ProduceRequest) []wire.Code {
	response, refusal := r.Produce(id(0), request)
	r.ok(refusal)
	r.settle()
	codes := make([]wire.Code, len(request.GetMessages()))
	for _, refused := range response.GetRefusedMessages() {
		for i := range refused.GetCount() {
			codes[refused.GetFirst()+i] = refused.GetError().GetCode()
		}
	}
	return codes
}

// publish stores one batch.
func (r *rig) publish(keys ...string) {
	require.Equal(r.t, make([]wire.Code, len(keys)), r.codes(request(r.Status().GetNextOffset()+1, keys...)))
}

func (r *rig) join(group string, consumer int) *partition.Consumer {
	c, refusal := r.Attach(attachment(group, consumer, r.epoch), func() {})
	r.ok(refusal)
	r.send(c)
	r.settle()
	return c
}

func (r *rig) send(c *partition.Consumer, reports ...*wire.Report) {
	r.ok(r.Report(c, &wire.ConsumeRequest{Window: 100, RunLength: 100, Reports: reports}))
}

func (r *rig) runs(c *partition.Consumer) []*wire.Run {
	response, refusal := r.Lease(c, true)
	r.ok(refusal)
	return response.GetRuns()
}

// consume confirms every run that does not start at a stuck offset, and leaves.
func (r *rig) consume(group string, stuck ...uint64) (handled []uint64) {
	c := r.join(group, 1)
	next := func() []*wire.Run {
		if runs := r.runs(c); len(runs) > 0 {
			return runs
		}
		r.settle() // runs that pass an expiry wait for it
		return r.runs(c)
	}
	for runs := next(); len(runs) > 0; runs = next() {
		for _, run := range runs {
			if !slices.Contains(stuck, run.GetOffsets()[0]) {
				r.send(c, &wire.Report{Token: run.GetToken(), Confirmed: uint32(len(run.GetOffsets())), End: true})
				handled = append(handled, run.GetOffsets()...)
			}
		}
		r.settle()
	}
	r.ok(r.Report(c, &wire.ConsumeRequest{Leave: true}))
	r.settle()
	return slices.Sorted(slices.Values(handled))
}

// age passes time in steps, as the primary's timer would.
func (r *rig) age(d time.Duration) {
	for range 16 {
		r.pass(d / 16)
		r.settle()
	}
}

const (
	stored  = wire.Code_CODE_UNSPECIFIED
	invalid = wire.Code_CODE_INVALID
	behind  = wire.Code_CODE_BEHIND_REFUSED
	full    = wire.Code_CODE_FULL
)

func TestNothingIsDeliveredBeforeItIsDurable(t *testing.T) {
	r := newRig(t, nil)
	c := r.join("g", 1)
	half := request(1, "A")
	half.Prepares = []*wire.Prepare{{Transaction: idBytes(1), Count: 1, ProducerGroup: "shop"}}
	r.codes(half)

	next := request(2, "B")
	next.Decisions = []*wire.Decision{{Transaction: idBytes(1), Verdict: wire.Verdict_VERDICT_COMMIT}}
	_, refusal := r.Produce(id(0), next)
	r.ok(refusal)
	r.startWrite()
	assert.Empty(t, r.runs(c))
	_, refusal = r.Produce(id(0), request(3, "C"))
	r.ok(refusal)
	r.finishWrite()
	assert.Len(t, r.runs(c), 2, "C is for the next write")
}

func TestAReclaimMakesUpForConfirmsThatACrashLost(t *testing.T) {
	r := newRig(t, nil)
	r.publish("A", "A", "A", "A")
	c := r.join("g", 1)
	token := r.runs(c)[0].GetToken()
	r.send(c, &wire.Report{Token: token, Confirmed: 2})
	r.restart()
	require.Equal(t, uint64(4), r.Status().GetGroups()[0].GetBacklog())

	again := attachment("g", 1, 2)
	again.Reclaims = []*wire.Reclaim{{Incarnation: 1, State: wire.Reclaim_STATE_RUNNING, Token: token, Key: "A", Offset: 2}}
	c, refusal := r.Attach(again, func() {})
	r.ok(refusal)
	assert.Equal(t, uint64(2), r.Status().GetGroups()[0].GetBacklog())
	r.send(c, &wire.Report{Token: token, Confirmed: 1, End: true})
	assert.Equal(t, []uint64{3}, r.runs(c)[0].GetOffsets())
}

func TestABadMessageFailsOnlyItselfAndTheRestOfItsKeyOrHalf(t *testing.T) {
	r := newRig(t, nil)
	mixed := request(1, "A", "A", "B", "A", "C", "D", "E", "C", "")
	mixed.Messages[1] = wire.AppendMessage(nil, "", "A", "", nil, nil)
	mixed.Messages[5] = []byte{0xff}
	mixed.Prepares = []*wire.Prepare{{Transaction: idBytes(1), First: 4, Count: 2, ProducerGroup: "shop"}}
	assert.Equal(t, []wire.Code{stored, invalid, stored, behind, invalid, invalid, stored, behind, stored}, r.codes(mixed))
	assert.Equal(t, []uint64{0, 1, 2, 3}, r.consume("g"))
}

func TestARefusalIsRememberedLikeAnyAnswer(t *testing.T) {
	r := newRig(t, func(cfg *partition.Config) { cfg.MaxBacklog = 1 })
	want := []wire.Code{stored, full}
	require.Equal(t, want, r.codes(request(1, "A", "B")), "a topic with no group has the limit too")
	r.consume("g")
	r.restart()
	assert.Equal(t, want, r.codes(request(1, "A", "B")), "there is room now, but this is a resend")
	assert.Equal(t, uint64(1), r.Status().GetNextOffset())

	assert.Equal(t, []wire.Code{stored}, r.codes(request(2, "B")))
	_, refusal := r.Produce(id(0), request(1, "A", "B"))
	assert.Equal(t, invalid, refusal.GetCode(), "a late copy of an old request")
}

func TestAForgottenProducersResendIsUnknown(t *testing.T) {
	r := newRig(t, nil)
	r.publish("A")
	r.age(2 * time.Hour)
	resend := request(1, "A")
	resend.AgeMs = uint64(2 * time.Hour.Milliseconds())
	assert.Equal(t, []wire.Code{wire.Code_CODE_UNKNOWN_OUTCOME}, r.codes(resend))
	assert.Equal(t, []wire.Code{stored}, r.codes(request(2, "A")))
	assert.Equal(t, uint64(2), r.Status().GetNextOffset())
}

func TestAClockJumpOverARestartForgetsNoProducerAndEndsNoLease(t *testing.T) {
	r := newRig(t, nil)
	r.publish("A")
	require.Len(t, r.runs(r.join("g", 1)), 1)
	p, err := r.load()
	require.NoError(t, err)
	p.Start(r.Now() + int64(1000*time.Hour))
	r.Partition = p
	r.age(lease / 2)

	r.codes(request(1, "A"))
	assert.Equal(t, uint64(1), r.Status().GetNextOffset())
	assert.Empty(t, r.runs(r.join("g", 2)), "the first consumer may still be running it")
}

func TestANackSentTwiceCountsOnce(t *testing.T) {
	r := newRig(t, nil)
	r.publish("A", "A")
	c := r.join("g", 1)
	nack := &wire.Report{Token: r.runs(c)[0].GetToken(), End: true, Nack: &wire.Nack{Attempt: 1}}
	r.send(c, nack, nack)
	r.settle()
	r.restart()
	again := attachment("g", 1, 2)
	again.Reclaims = []*wire.Reclaim{{Incarnation: 1, State: wire.Reclaim_STATE_FAILED, Key: "A", Nack: nack.GetNack()}}
	c, refusal := r.Attach(again, func() {})
	r.ok(refusal)
	r.send(c)

	r.pass(99 * time.Millisecond)
	assert.Empty(t, r.runs(c), "the backoff outlives the restart")
	r.pass(time.Millisecond)
	assert.Equal(t, uint32(2), r.runs(c)[0].GetAttempt())
}

func TestAConsumerThatOutlivedItsLeaseAndItsPrimaryConfirmsNothing(t *testing.T) {
	r := newRig(t, nil)
	r.publish("A")
	c := r.join("g", 1)
	confirm := &wire.Report{Token: r.runs(c)[0].GetToken(), Confirmed: 1, End: true}
	r.pass(lease)
	assert.ErrorContains(t, r.Report(c, &wire.ConsumeRequest{Reports: []*wire.Report{confirm}}), "lease")
	r.settle()
	r.restart()

	again := attachment("g", 1, 2)
	again.Reclaims = []*wire.Reclaim{{Incarnation: 1, State: wire.Reclaim_STATE_HANDLED, Key: "A"}}
	_, refusal := r.Attach(again, func() {})
	r.ok(refusal)
	assert.Equal(t, uint64(1), r.Status().GetGroups()[0].GetBacklog())
}

func TestALateStreamCannotDisplaceItsSuccessor(t *testing.T) {
	r := newRig(t, nil)
	c, refusal := r.Attach(attachment("g", 1, 2), func() {})
	r.ok(refusal)
	_, refusal = r.Attach(attachment("g", 1, 1), func() {})
	assert.ErrorContains(t, refusal, "newer stream")
	r.send(c)
}

func TestRetentionKeepsWhatIsUnconfirmedAndFreesWhatIsAroundIt(t *testing.T) {
	r := newRig(t, func(cfg *partition.Config) { cfg.Retention, cfg.SegmentMessages = time.Hour, 10 })
	for i := range 100 {
		r.publish(fmt.Sprint(i))
	}
	r.age(10 * time.Hour)
	require.Len(t, r.batches, 100, "with no group, nothing is confirmed")

	r.consume("g", 33)
	r.age(2 * time.Hour)
	require.Len(t, r.batches, 1)
	r.restart()
	assert.Equal(t, []uint64{33}, r.consume("late"))
	assert.Equal(t, []uint64{33}, r.consume("g"))

	r.age(2 * time.Hour)
	assert.Empty(t, r.batches)
	assert.Len(t, r.chunks, 3, "the head and two groups")
	r.restart()
	r.publish("A")
	assert.Equal(t, []uint64{100}, r.consume("g"), "offsets never change")
}

func TestConfirmedMessagesStayUntilRetentionEnds(t *testing.T) {
	r := newRig(t, func(cfg *partition.Config) { cfg.Retention = time.Hour })
	r.publish("A", "B")
	r.consume("g")
	r.age(59 * time.Minute)
	assert.Equal(t, []uint64{0, 1}, r.consume("late"))
	r.age(20 * time.Minute)
	assert.Empty(t, r.consume("later"))
}

func TestTheSizeLimitDeletesTheOldestConfirmedMessages(t *testing.T) {
	const limit = 20_000
	r := newRig(t, func(cfg *partition.Config) { cfg.RetentionBytes = limit })
	for range 300 {
		r.publish("A")
		r.consume("g")
		require.Less(t, r.storedBytes(), uint64(limit*5/4))
	}
	late := r.consume("late")
	assert.Greater(t, len(late), 10)
	assert.Equal(t, []uint64{uint64(300 - len(late)), 299}, []uint64{late[0], late[len(late)-1]})
}

func TestANewGroupFarBehindIsFedAsItGoesAndStopsNoProducer(t *testing.T) {
	r := newRig(t, func(cfg *partition.Config) { cfg.MaxBacklog, cfg.SegmentMessages = 10, 5 })
	for i := range 90 {
		r.publish(fmt.Sprint(i))
		r.consume("first")
	}
	c := r.join("g", 2)
	assert.Len(t, r.runs(c), 15, "the limit, and the rest of a segment")
	r.publish("new")
	r.ok(r.Report(c, &wire.ConsumeRequest{Leave: true}))
	assert.Len(t, r.consume("g"), 91)
}

func TestACheckpointWritesOnlyWhatChanged(t *testing.T) {
	r := newRig(t, func(cfg *partition.Config) { cfg.SegmentMessages = 10 })
	r.consume("g")
	for range 200 {
		r.publish(slices.Repeat([]string{"A"}, 10)...)
	}
	_, refusal := r.Produce(id(0), request(10_000, slices.Repeat([]string{"A"}, 10)...))
	r.ok(refusal)
	write, _ := r.Take()
	assert.Len(t, write.Chunks, 5, "the segment, its index, its unconfirmed bits, the producer and the head")
}

func TestAMissingOrStalePieceIsCorruption(t *testing.T) {
	r := newRig(t, func(cfg *partition.Config) { cfg.SegmentMessages = 4 })
	r.consume("g")
	r.publish("A", "B", "C", "D")
	older := maps.Clone(r.chunks)
	r.publish("A", "B", "C", "D")
	r.publish("A")
	r.publish("A")

	for key, data := range maps.Clone(r.chunks) {
		if !strings.HasPrefix(key, partition.StatePrefix) {
			continue
		}
		delete(r.chunks, key)
		_, err := r.load()
		assert.ErrorIs(t, err, journal.ErrCorrupt, "without %q", key)
		if old := older[key]; old != nil && !slices.Equal(old, data) {
			r.chunks[key] = old
			_, err = r.load()
			assert.ErrorIs(t, err, journal.ErrCorrupt, "with an old %q", key)
		}
		r.chunks[key] = data
	}
	r.batches = slices.Delete(r.batches, len(r.batches)-2, len(r.batches)-1)
	_, err := r.load()
	assert.ErrorContains(t, err, "does not follow")
}

func TestCheckBacksBackOffAndNeverStop(t *testing.T) {
	r := newRig(t, nil)
	half := request(1, "A")
	half.Prepares = []*wire.Prepare{{Transaction: idBytes(1), Count: 1, ProducerGroup: "shop"}}
	r.codes(half)
	for _, seconds := range append([]int{1, 1, 2, 4, 8, 16, 32}, slices.Repeat([]int{60}, 5000)...) {
		r.pass(time.Duration(seconds)*time.Second - 1)
		require.Nil(t, r.NextCheck("shop"))
		r.pass(1)
		require.NotNil(t, r.NextCheck("shop"))
		r.Answer(id(1), wire.Verdict_VERDICT_UNSPECIFIED)
		r.settle()
	}
	r.restart()
	assert.Equal(t, uint64(1), r.Status().GetUndecided(), "long past retention")
}

func TestAReclaimFromBeforeARestoreConfirmsNoLaterMessage(t *testing.T) {
	r := newRig(t, nil)
	r.join("g", 1)
	r.restart()
	r.publish("A", "A", "A")
	for generation := range uint64(3) {
		again := attachment("g", 1, generation+2)
		again.Reclaims = []*wire.Reclaim{{Incarnation: 1, State: wire.Reclaim_STATE_HANDLED, Key: "A", Offset: 2}}
		_, refusal := r.Attach(again, func() {})
		r.ok(refusal)
	}
	assert.Equal(t, uint64(3), r.Status().GetGroups()[0].GetBacklog())
}

func TestARollbackFreesItsLaneOnlyOnceItIsDurable(t *testing.T) {
	r := newRig(t, nil)
	c := r.join("g", 1)
	half := request(1, "A", "A")
	half.Prepares = []*wire.Prepare{{Transaction: idBytes(1), Count: 1, ProducerGroup: "shop"}}
	_, refusal := r.Produce(id(0), half)
	r.ok(refusal)
	r.startWrite()
	r.Answer(id(1), wire.Verdict_VERDICT_ROLLBACK)
	r.finishWrite()
	assert.Empty(t, r.runs(c))
	r.settle()
	assert.Equal(t, []uint64{1}, r.runs(c)[0].GetOffsets())
}

func TestAnIndexIsNotAskedForBeforeItIsWritten(t *testing.T) {
	r := newRig(t, func(cfg *partition.Config) { cfg.RetentionBytes = 1 })
	r.join("g", 1)
	_, refusal := r.Produce(id(0), request(1, "A"))
	r.ok(refusal)
	r.startWrite()
	r.pass(time.Minute)
	_, wanted := r.WantedIndex(false)
	assert.False(t, wanted)
}

func TestInADeepBacklogOfLargeMessagesLanesWorkThroughOneRegionTogether(t *testing.T) {
	r := newRig(t, nil)
	payload := make([]byte, 2_000_000)
	for sequence := range uint64(14) {
		r.codes(&wire.ProduceRequest{Sequence: sequence + 1, Messages: [][]byte{
			wire.AppendMessage(nil, "id", "A", "", nil, payload), wire.AppendMessage(nil, "id", "B", "", nil, payload),
		}})
	}
	runs := r.runs(r.join("g", 1))
	assert.Equal(t, [][]uint64{{0, 2}, {1, 3}}, [][]uint64{runs[0].GetOffsets(), runs[1].GetOffsets()})
}

func TestALongJournalIsDeletedInSteps(t *testing.T) {
	r := newRig(t, nil)
	large := wire.AppendMessage(nil, "id", "A", "", nil, make([]byte, wire.MaxPayloadBytes))
	for sequence := range uint64(20) {
		r.codes(&wire.ProduceRequest{Sequence: sequence + 1, Messages: [][]byte{large}})
	}
	r.consume("g")
	r.pass(100 * time.Hour)
	var steps []uint64
	for r.WantsWrite() {
		before := r.storedBytes()
		r.startWrite()
		r.finishWrite()
		steps = append(steps, (before-r.storedBytes())>>20)
	}
	assert.Equal(t, []uint64{32, 32, 16}, steps)
}
