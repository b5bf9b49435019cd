package partition_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// restartSlowly takes an hour over the indexes.
func (r *rig) restartSlowly() {
	r.restart()
	loaded := r.Now() + int64(time.Hour)
	r.CatchUp(loaded)
	require.Equal(r.t, loaded, r.Now())
}

func TestASlowLoadUsesUpNoLease(t *testing.T) {
	r := newRig(t, nil)
	r.publish("A")
	require.Len(t, r.runs(r.join("g", 1)), 1)
	r.restartSlowly()

	r.pass(lease - time.Millisecond)
	second := r.join("g", 2)
	assert.Empty(t, r.runs(second), "the first consumer may still be running it")
	r.age(lease / 2)
	assert.Len(t, r.runs(second), 1)
}

func TestASlowLoadUsesUpNoLoan(t *testing.T) {
	r := newRig(t, nil)
	r.publish("A")
	lent := r.borrow(taker(1, 1))[0]
	r.restartSlowly()

	r.pass(time.Millisecond)
	r.ok(r.answerLoan(lent, confirmedAll()))

	r.settle()
	r.restartSlowly()
	r.pass(time.Millisecond)
	r.ok(r.answerLoan(lent, confirmedAll())) // as after a lost reply
}
