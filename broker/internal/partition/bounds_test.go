package partition_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq/broker/internal/partition"
	"github.com/lanemq/lanemq/internal/wire"
)

func TestOnlyHalvesCountAsUndecided(t *testing.T) {
	r := newRig(t, func(cfg *partition.Config) { cfg.MaxUndecided = 1 })
	mixed := request(1, "a", "b", "c", "d")
	for n := range uint32(2) {
		mixed.Prepares = append(mixed.Prepares, &wire.Prepare{Transaction: idBytes(int(n)), First: 2 + n, Count: 1, ProducerGroup: "shop"})
	}
	assert.Equal(t, []wire.Code{0, 0, 0, wire.Code_CODE_FULL}, r.codes(mixed))
}

func TestAnswerToManyRefusedMessagesStaysSmall(t *testing.T) {
	r := newRig(t, nil)
	from := partition.Sender{User: "device", MayPublish: func([]byte) bool { return false }}
	response, refusal := r.Partition.Produce(from, request(1, slices.Repeat([]string{"k"}, 1000)...), nil)
	r.ok(refusal)
	require.Len(t, response.GetRefusedMessages(), 129)
	rest := response.GetRefusedMessages()[128]
	assert.Equal(t, []any{uint32(128), uint32(872), wire.Code_CODE_BEHIND_REFUSED}, []any{rest.GetFirst(), rest.GetCount(), rest.GetError().GetCode()})
}

func TestOneUsersProducersKeepNoOthersOut(t *testing.T) {
	const limit = 100_000
	r, one := newRig(t, func(cfg *partition.Config) { cfg.Mode = wire.Mode_MODE_BROADCAST }), request(1, "k")
	produce := func(user string, n int) *wire.Error {
		_, refusal := r.Partition.Produce(partition.Sender{User: user, Producer: id(n)}, one, nil)
		return refusal
	}
	for n := range limit {
		r.ok(produce("greedy", n))
	}
	assert.Contains(t, produce("greedy", limit).GetReason(), "100000 producers of one user")
	r.ok(produce("neighbour", limit))

	r.settle()
	r.pass(2 * time.Hour)
	r.ok(produce("greedy", limit+1))
}

func TestConsumerReclaimsNoMoreThanItCouldHold(t *testing.T) {
	r := newRig(t, nil)
	for cause, reclaims := range map[string][]*wire.Reclaim{
		"at most 16384 runs": slices.Repeat([]*wire.Reclaim{{State: wire.Reclaim_STATE_RUNNING}}, wire.MaxWindow+1),
		"the key has":        {{Key: strings.Repeat("k", 2000)}},
	} {
		a := attachment("g", 1, 1)
		a.Reclaims = reclaims
		_, refusal := r.Attach(a, func() {})
		assert.Contains(t, refusal.GetReason(), cause)
	}
}
