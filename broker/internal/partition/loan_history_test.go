package partition_test

import (
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/lanemq/lanemq/broker/internal/partition"
	"github.com/lanemq/lanemq/internal/wire"
	"github.com/lanemq/lanemq/ordering"
)

// borrowers are callers that know only what they have been told durably.
type borrowers struct {
	*rig
	lanes []ordering.Lane // by offset
	done  map[uint64]bool
	held  []*wire.LentRun
}

// ordered reports whether the later of two messages must wait for the earlier.
func ordered(a, b ordering.Lane) bool {
	return a.Key != "" && a.Key == b.Key && (a.SubKey == b.SubKey || a.SubKey == "" || b.SubKey == "")
}

// finish makes a command durable, or crashes on the way, and reports whether its answer went out.
func (b *borrowers) finish(t *rapid.T) bool {
	switch rapid.IntRange(0, 9).Draw(t, "fate") {
	case 0:
	case 1:
		b.Sync()
		if b.startWrite(); b.inFlight != nil {
			b.reachDisk()
		}
	default:
		b.settle()
		return true
	}
	b.restart()
	return false
}

func (b *borrowers) hear(runs []*wire.LentRun) {
	for _, lent := range runs {
		first := lent.GetRun().GetOffsets()[0]
		for earlier := range first {
			require.False(b.t, ordered(b.lanes[earlier], b.lanes[first]) && !b.done[earlier], "%d overtakes %d", first, earlier)
		}
		for _, offset := range lent.GetRun().GetOffsets() {
			require.False(b.t, b.done[offset], "%d was confirmed", offset)
			has := func(other *wire.LentRun) bool { return slices.Contains(other.GetRun().GetOffsets(), offset) }
			require.False(b.t, slices.ContainsFunc(b.held, has), "%d is lent twice", offset)
		}
		b.held = append(b.held, lent)
	}
}

func (b *borrowers) answer(t *rapid.T) {
	if len(b.held) == 0 {
		return
	}
	i := rapid.IntRange(0, len(b.held)-1).Draw(t, "run")
	lent := b.held[i]
	offsets := lent.GetRun().GetOffsets()
	some := rapid.Uint32Range(0, uint32(len(offsets)-1)).Draw(t, "handled")
	request := rapid.SampledFrom([]*wire.SettleRequest{confirmedAll(), nacked(some), released(), {Handled: some}}).Draw(t, "answer")
	if _, all := request.GetRest().(*wire.SettleRequest_Confirm); !all {
		offsets = offsets[:request.GetHandled()]
	}
	for answered := false; !answered; answered = b.finish(t) {
		b.ok(b.answerLoan(lent, request))
	}
	for _, offset := range offsets {
		b.done[offset] = true
	}
	if request.GetRest() != nil {
		b.held = slices.Delete(b.held, i, i+1)
	}
}

func TestLoansKeepOrderThroughCrashes(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		segmentMessages := rapid.SampledFrom([]int{1, 4, 1000}).Draw(t, "segment")
		b := &borrowers{
			rig:  newRig(t, func(cfg *partition.Config) { cfg.SegmentMessages = segmentMessages }),
			done: map[uint64]bool{},
		}
		b.borrow(taker(1, 1))
		expire := func() {
			for range 2 { // the loans, and then their backoff
				b.pass(loanTime)
				b.settle()
			}
			b.held = nil
		}
		actions := map[string]func(*rapid.T){
			"publish": func(t *rapid.T) {
				request := &wire.ProduceRequest{Sequence: uint64(len(b.lanes) + 1)}
				lanes := []ordering.Lane{{}, {Key: "A"}, {Key: "A", SubKey: "1"}, {Key: "A", SubKey: "2"}, {Key: "B"}}
				for _, lane := range rapid.SliceOfN(rapid.SampledFrom(lanes), 1, 5).Draw(t, "lanes") {
					request.Messages = append(request.Messages, wire.AppendMessage(nil, fmt.Sprint(len(b.lanes)), lane.Key, lane.SubKey, nil, nil))
					b.lanes = append(b.lanes, lane)
				}
				require.Equal(t, make([]wire.Code, len(request.GetMessages())), b.codes(request))
			},
			"take": func(t *rapid.T) {
				b.pass(time.Second / 10)
				runs := b.lend(taker(rapid.Uint32Range(1, 3).Draw(t, "runs"), 3), rapid.IntRange(0, 4).Draw(t, "kept"))
				if b.finish(t) {
					b.hear(runs)
				}
			},
			"answer":  b.answer,
			"expire":  func(*rapid.T) { expire() },
			"restart": func(*rapid.T) { b.restart() },
		}
		// Fewer steps than the package's other histories take, since each restart replays them all.
		for range 40 {
			actions[rapid.SampledFrom(slices.Sorted(maps.Keys(actions))).Draw(t, "action")](t)
		}

		expire()
		for round := 0; round < len(b.lanes) && len(b.done) < len(b.lanes); round++ {
			for _, lent := range b.borrow(taker(100, 100)) {
				b.hear([]*wire.LentRun{lent})
				b.ok(b.answerLoan(lent, confirmedAll()))
				for _, offset := range lent.GetRun().GetOffsets() {
					b.done[offset] = true
				}
			}
		}
		require.Len(t, b.done, len(b.lanes))
		require.Zero(t, b.Status().GetGroups()[0].GetBacklog())
	})
}
