package partition_test

import (
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq/broker/internal/journal"
	"github.com/lanemq/lanemq/broker/internal/partition"
	"github.com/lanemq/lanemq/internal/wire"
)

func (r *rig) create(group string, cfg *wire.GroupConfig) {
	_, refusal := r.Manage(&wire.ManageGroupRequest{Group: group, Command: &wire.ManageGroupRequest_Create{Create: cfg}}, 0)
	r.ok(refusal)
	r.settle()
}

func resolving(command *wire.Resolve) *wire.ManageGroupRequest {
	return &wire.ManageGroupRequest{Group: "g", Command: &wire.ManageGroupRequest_Resolve{Resolve: command}}
}

// rejoin attaches consumer 1 of group g again, as a client does.
func (r *rig) rejoin(generation uint64, atMostOnce bool, reclaims ...*wire.Reclaim) *partition.Consumer {
	a := attachment("g", 1, generation)
	a.AtMostOnce, a.Reclaims = atMostOnce, reclaims
	c, refusal := r.Attach(a, func() {})
	r.ok(refusal)
	r.send(c)
	r.settle()
	return c
}

func running(token uint64, key string, offset uint64) *wire.Reclaim {
	return &wire.Reclaim{Incarnation: 1, State: wire.Reclaim_STATE_RUNNING, Token: token, Key: key, Offset: offset}
}

func TestRetentionKeepsAnUndecidedHalfThatNoGroupOwes(t *testing.T) {
	for verdict, want := range map[wire.Verdict][]uint64{wire.Verdict_VERDICT_COMMIT: {0}, wire.Verdict_VERDICT_ROLLBACK: nil} {
		r := newRig(t, func(cfg *partition.Config) { cfg.Retention = time.Minute })
		r.create("picky", &wire.GroupConfig{Filter: &wire.Filter{KeyPattern: "other"}})
		half := request(1, "A")
		half.Prepares = []*wire.Prepare{{Transaction: idBytes(1), Count: 1, ProducerGroup: "shop"}}
		r.codes(half)
		r.publish("B")
		r.age(time.Hour)
		r.restart()
		r.age(time.Hour)
		require.True(t, r.Retains(0))
		require.False(t, r.Retains(1))
		_, refusal := r.DescribeLanes(&wire.DescribeLanesRequest{Group: "picky", Limit: 1})
		r.ok(refusal)

		r.Answer(id(1), verdict)
		assert.Equal(t, want, r.consume("late"))
		r.age(time.Hour)
		assert.False(t, r.Retains(0))
	}
}

func TestAStuckDeadOrDelayedMessagePinsOnlyItsOwnBatch(t *testing.T) {
	r := newRig(t, func(cfg *partition.Config) { cfg.Retention, cfg.SegmentMessages = time.Minute, 8 })
	r.create("g", &wire.GroupConfig{FailurePolicy: &wire.FailurePolicy{OnLimit: wire.FailurePolicy_ON_LIMIT_DEAD}})
	const stuck, dead, delayed = 3, 12, 21
	for offset := range uint64(30) {
		next := request(offset+1, "")
		if offset == delayed {
			next.Messages[0] = wire.AppendDue(next.GetMessages()[0], &wire.Due{AfterMs: uint64((24 * time.Hour).Milliseconds())})
		}
		r.codes(next)
	}
	r.consume("g", stuck, dead)
	c := r.join("g", 1)
	r.send(c, &wire.Report{Token: r.runs(c)[1].GetToken(), End: true, Nack: &wire.Nack{Attempt: 1, Permanent: true}})
	onDisk := func() (offsets []uint64) {
		r.age(time.Hour)
		for _, stored := range r.batches {
			batch, err := journal.DecodeBatch(stored.Data)
			require.NoError(t, err)
			offsets = append(offsets, batch.FirstOffset)
		}
		return offsets
	}
	require.Equal(t, []uint64{stuck, dead, delayed}, onDisk())

	r.restart()
	_, refusal := r.Manage(resolving(&wire.Resolve{Action: wire.Resolve_ACTION_REDRIVE}), 0)
	r.ok(refusal)
	r.age(24 * time.Hour)
	for range 4 {
		r.fetch(1)
		r.settle()
	}
	assert.Equal(t, []uint64{stuck, 30, 31}, r.consume("g"))
	assert.Empty(t, onDisk())
}

func TestARetryStartsNothingUntilItIsDurable(t *testing.T) {
	r := newRig(t, nil)
	r.publish("A")
	c := r.join("g", 1)
	r.send(c, &wire.Report{Token: r.runs(c)[0].GetToken(), End: true, Nack: &wire.Nack{Attempt: 1, Permanent: true}})
	r.settle()
	_, refusal := r.Manage(resolving(&wire.Resolve{Action: wire.Resolve_ACTION_RETRY}), 0)
	r.ok(refusal)
	r.pass(time.Second)
	require.Empty(t, r.runs(c), "after a crash it would be held, and running too")
	r.settle()
	assert.Len(t, r.runs(c), 1)
}

func TestAHandlerThatIsAtMostOnceKeepsItsLaneAcrossStreams(t *testing.T) {
	for _, restarts := range []bool{false, true} {
		r := newRig(t, nil)
		r.publish("A", "A")
		c := r.rejoin(1, true)
		token := r.runs(c)[0].GetToken()
		r.send(c, &wire.Report{Token: token, Start: 1})
		r.publish("B")
		if restarts {
			r.restart()
		}
		c = r.rejoin(2, true, running(token, "A", 0))
		runs := r.runs(c)
		require.Len(t, runs, 1)
		require.Equal(t, []uint64{2}, runs[0].GetOffsets(), "only the other key goes on")
		r.send(c, &wire.Report{Token: token, Confirmed: 1, End: true})
		assert.Equal(t, []uint64{1}, r.runs(c)[0].GetOffsets())
	}
}

func TestAnOddTokenStrandsNoLane(t *testing.T) {
	r := newRig(t, nil)
	r.publish("A", "B", "C")
	r.join("g", 1)
	r.restart()
	c := r.rejoin(9, false, running(0, "A", 0), running(math.MaxUint64, "B", 1))
	require.Len(t, r.runs(c), 1)
	r.ok(r.Report(c, &wire.ConsumeRequest{Leave: true}))
	assert.Equal(t, []uint64{0, 1, 2}, r.consume("g"))
}

func TestAStrictGroupRefusesToSelectBySubKey(t *testing.T) {
	r := newRig(t, nil)
	r.create("g", &wire.GroupConfig{Strict: true})
	_, refusal := r.Manage(resolving(&wire.Resolve{Action: wire.Resolve_ACTION_DROP, Key: new("A"), SubKey: new("x")}), 0)
	assert.Equal(t, invalid, refusal.GetCode())
}

func TestASiftThatASeekOvertakesStartsAgain(t *testing.T) {
	r := newRig(t, nil)
	r.publish("B", "B", "A")
	r.create("g", &wire.GroupConfig{Filter: &wire.Filter{KeyPattern: "A"}})
	r.fetch(1)
	r.fetch(1)
	r.settle()
	r.fetch(1)
	require.NotNil(t, r.fetching)
	_, refusal := r.Manage(&wire.ManageGroupRequest{Group: "g", Command: &wire.ManageGroupRequest_Seek{Seek: &wire.Position{}}}, 0)
	r.ok(refusal)
	for range 6 {
		r.fetch(3)
		r.settle()
	}
	assert.EqualValues(t, 1, r.Status().GetGroups()[0].GetBacklog())
}

func TestALateReclaimOfABatchFreesNoHeldMessage(t *testing.T) {
	r := newRig(t, nil)
	r.publish("", "")
	c := r.join("g", 2)
	response, _ := r.Lease(c, true)
	runs := response.GetRuns()
	r.send(c, &wire.Report{Token: runs[0].GetToken(), End: true},
		&wire.Report{Token: runs[1].GetToken(), End: true, Nack: &wire.Nack{Attempt: 1, Permanent: true}})
	late := attachment("g", 1, 1)
	late.Term, late.Reclaims = response.GetTerm(), []*wire.Reclaim{running(1, "", 0)}
	late.Reclaims[0].Following = []uint64{1}
	stale, refusal := r.Attach(late, func() {})
	r.ok(refusal)
	r.ok(r.Report(stale, &wire.ConsumeRequest{Leave: true}))
	assert.Equal(t, []uint64{0}, r.consume("g"))
}
