package partition_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq/broker/internal/partition"
	"github.com/lanemq/lanemq/internal/wire"
)

func TestAHalfThatCommitsLateDoesNotUndoTheClearingOfItsKey(t *testing.T) {
	retain := func(sequence uint64, key, payload string) *wire.ProduceRequest {
		message := wire.AppendRetain(wire.AppendMessage(nil, "id", key, "", nil, []byte(payload)), true)
		return &wire.ProduceRequest{Sequence: sequence, Messages: [][]byte{message}}
	}
	checkpoint := func(r *rig) {
		r.Checkpoint()
		r.settle()
		r.restart()
	}
	for name, meanwhile := range map[string]func(*rig){"running": func(*rig) {}, "replayed": (*rig).restart, "from a checkpoint": checkpoint} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, nil)
			commits := &wire.ProduceRequest{}
			for n, key := range []string{"cleared", "kept"} {
				half := retain(uint64(n+1), key, "value")
				half.Prepares = []*wire.Prepare{{Transaction: idBytes(n), Count: 1, ProducerGroup: "shop"}}
				require.Equal(t, []wire.Code{stored}, r.codes(half))
				commits.Decisions = append(commits.Decisions, &wire.Decision{Transaction: idBytes(n), Verdict: wire.Verdict_VERDICT_COMMIT})
			}
			meanwhile(r)
			require.Equal(t, []wire.Code{stored}, r.codes(retain(3, "cleared", "")))
			meanwhile(r)
			r.codes(commits)
			meanwhile(r)

			_, retained, refusal := r.Subscribe(&wire.SubscribeRequest{}, nil, func() {})
			r.ok(refusal)
			assert.Equal(t, []uint64{1}, retained)
			assert.Equal(t, []uint64{0, 1, 2}, r.consume("g"))
		})
	}
}

func TestANewGroupGetsNothingExpiredFromASegmentThatNobodyOwed(t *testing.T) {
	r := newRig(t, func(cfg *partition.Config) { cfg.TTL = ttl })
	r.publish("A")
	r.age(ttl / 2)
	r.publish("B")
	require.Len(t, r.consume("first"), 2)
	r.Checkpoint()
	r.age(ttl/2 + 2*time.Second)

	assert.Equal(t, []uint64{1}, r.consume("late"))
	assert.EqualValues(t, 1, r.Status().GetGroups()[1].GetExpired())
}

func TestWhatWasAcceptedAsStrongIsWrittenAsStrong(t *testing.T) {
	r := newRig(t, nil)
	relayed := request(1, "A")
	relayed.NeedsStrong = true
	response, refusal := r.Produce(id(0), relayed)
	r.ok(refusal)
	require.Empty(t, response.GetRefusedMessages())
	r.configure(func(s *partition.Settings) { s.Eventual = true })
	r.startWrite()
	assert.False(t, r.inFlight.Eventual)
	r.finishWrite()

	_, refusal = r.Produce(id(0), request(2, "A"))
	r.ok(refusal)
	r.startWrite()
	assert.True(t, r.inFlight.Eventual)
}
