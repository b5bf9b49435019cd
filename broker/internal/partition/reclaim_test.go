package partition_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq/broker/internal/partition"
	"github.com/lanemq/lanemq/internal/wire"
)

// comeBack attaches a consumer again, with what became of its runs of the key A.
func (r *rig) comeBack(consumer int, generation uint64, reclaims ...*wire.Reclaim) *partition.Consumer {
	a := attachment("g", consumer, generation)
	for _, reclaim := range reclaims {
		reclaim.Key, reclaim.Incarnation = "A", 1
	}
	a.Incarnation, a.Reclaims = 1, reclaims
	c, refusal := r.Attach(a, func() {})
	r.ok(refusal)
	r.send(c)
	r.settle()
	return c
}

func TestNoRunPassesAnExpiryThatACrashCouldUndo(t *testing.T) {
	r := newRig(t, func(cfg *partition.Config) { cfg.TTL = ttl })
	c := r.join("g", 1)
	r.publish("A")
	r.age(ttl / 2)
	r.publish("A")
	r.pass(ttl/2 + time.Second)
	require.EqualValues(t, 1, r.Status().GetGroups()[0].GetExpired())
	require.Empty(t, r.runs(c), "its reclaim would confirm the expired message as handled")

	r.settle()
	runs := r.runs(c)
	require.Len(t, runs, 1)
	assert.Equal(t, []uint64{1}, runs[0].GetOffsets())
	r.restart()
	r.comeBack(1, 2, &wire.Reclaim{State: wire.Reclaim_STATE_HANDLED, Offset: 1})
	assert.EqualValues(t, 1, r.Status().GetGroups()[0].GetExpired())
}

func TestLateWordFromALostLeaseDoesNotFreeARunningKey(t *testing.T) {
	r := newRig(t, nil)
	first := r.join("g", 1)
	r.publish("A")
	require.Len(t, r.runs(first), 1)
	r.age(2 * lease)
	token := r.runs(r.join("g", 2))[0].GetToken()
	r.comeBack(1, 2)
	r.publish("A")

	r.restart()
	first = r.comeBack(1, 3, &wire.Reclaim{State: wire.Reclaim_STATE_HANDLED, Offset: 0})
	var second *partition.Consumer
	for generation := range uint64(2) {
		second = r.comeBack(2, 2+generation, &wire.Reclaim{State: wire.Reclaim_STATE_RUNNING, Token: token, Offset: 0})
		require.Empty(t, r.runs(first), "the second consumer has its lease, and is running the message before")
	}

	r.send(second, &wire.Report{Token: token, Confirmed: 1, End: true})
	runs := r.runs(first)
	require.Len(t, runs, 1)
	assert.Equal(t, []uint64{1}, runs[0].GetOffsets())
}

func TestANewPrimaryRefusesAStreamThatItsConsumerGaveUp(t *testing.T) {
	r := newRig(t, nil)
	r.join("g", 1)
	r.publish("A")
	require.Len(t, r.runs(r.comeBack(1, 3)), 1)

	r.restart()
	_, refusal := r.Attach(attachment("g", 1, 2), func() {})
	assert.Equal(t, wire.Code_CODE_UNAVAILABLE, refusal.GetCode())
	assert.Empty(t, r.runs(r.join("g", 2)), "the first consumer has yet to say what it runs")
}

func TestARepeatedNackDoesNotBringADroppedMessageBack(t *testing.T) {
	r := newRig(t, nil)
	manage := func(action wire.Resolve_Action) {
		n, refusal := r.Manage(&wire.ManageGroupRequest{Group: "g", Command: &wire.ManageGroupRequest_Resolve{
			Resolve: &wire.Resolve{Action: action, Offsets: []uint64{0}},
		}}, 0)
		r.ok(refusal)
		require.EqualValues(t, 1, n)
	}
	r.join("g", 1)
	r.publish("A")
	r.restart() // so that a reclaim counts without a term
	c, nack := r.comeBack(1, 2), &wire.Nack{Attempt: 1}
	r.send(c, &wire.Report{Token: r.runs(c)[0].GetToken(), End: true, Nack: nack})
	manage(wire.Resolve_ACTION_SKIP)
	manage(wire.Resolve_ACTION_DROP)

	r.comeBack(1, 3, &wire.Reclaim{State: wire.Reclaim_STATE_FAILED, Offset: 0, Nack: nack})
	assert.Zero(t, r.Status().GetGroups()[0].GetFailing())
}

func TestALeaseRenewsWhileRunsWaitForAnExpiry(t *testing.T) {
	r := newRig(t, func(cfg *partition.Config) { cfg.TTL = ttl })
	c := r.join("g", 1)
	r.publish("A")
	r.age(ttl / 2)
	r.publish("A")
	r.pass(ttl/2 + time.Second)
	require.Empty(t, r.runs(c))

	r.ok(r.Report(c, &wire.ConsumeRequest{Sequence: 7, Heartbeat: true, Window: 100, RunLength: 100}))
	response, refusal := r.Lease(c, true)
	r.ok(refusal)
	assert.EqualValues(t, 7, response.GetRenewed())
	assert.Empty(t, response.GetRuns())
	response, _ = r.Lease(c, true)
	assert.Nil(t, response, "it has been answered")

	r.settle()
	assert.Len(t, r.runs(c), 1)
}
