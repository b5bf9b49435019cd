package partition_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"
	"pgregory.net/rapid"

	"github.com/lanemq/lanemq/broker/internal/partition"
	"github.com/lanemq/lanemq/internal/wire"
)

// history drives a partition with a producer, workers, a checker, an operator, a
// clock and a disk that crashes, in any order, and watches what the workers are given.
type history struct {
	*rig
	sent       []*sent
	places     []place // by offset
	unanswered *wire.ProduceRequest
	sequence   uint64
	workers    []*worker
	lastID     int

	limited, late *team
	skipped       bool
	// teams has the groups that have workers, by name, and byID those on the disk.
	teams map[string]*team
	byID  map[uint32]*team
	// reached counts what has happened, over all histories.
	reached map[string]int
}

func (h *history) produce(t *rapid.T) {
	if h.unanswered == nil {
		h.sequence++
		h.unanswered = &wire.ProduceRequest{Sequence: h.sequence}
		count := rapid.IntRange(1, 4).Draw(t, "messages")
		var half sent
		if rapid.IntRange(0, 2).Draw(t, "half") == 0 {
			half = sent{transaction: idBytes(int(h.sequence)), commit: rapid.Bool().Draw(t, "commits")}
			h.unanswered.Prepares = []*wire.Prepare{{Transaction: half.transaction, Count: uint32(count), ProducerGroup: "shop"}}
		}
		for range count {
			s := half
			s.id, s.key = fmt.Sprint(len(h.sent)), rapid.SampledFrom([]string{"A", "A", "B", ""}).Draw(t, "key")
			if s.key != "" {
				s.subKey = rapid.SampledFrom([]string{"", "x", "y"}).Draw(t, "sub-key")
			}
			s.red, s.sentAt = rapid.Bool().Draw(t, "red"), h.Now()
			s.delay = rapid.SampledFrom([]time.Duration{0, 0, 0, 0, time.Millisecond, time.Minute}).Draw(t, "delay")
			h.sent = append(h.sent, &s)
			h.unanswered.Messages = append(h.unanswered.Messages, s.encode())
		}
	}
	h.resend(rapid.Bool().Draw(t, "answered"))
}

func (h *history) resend(answered bool) {
	response, refusal := h.Produce(id(0), h.unanswered)
	h.ok(refusal)
	require.Empty(h.t, response.GetRefusedMessages())
	if answered {
		h.settle()
		require.Same(h.t, h.sent[len(h.sent)-len(h.unanswered.GetMessages())], h.places[response.GetFirstOffset()].sent)
		h.unanswered = nil
	}
}

func verdict(s *sent) wire.Verdict {
	if s.commit {
		return wire.Verdict_VERDICT_COMMIT
	}
	return wire.Verdict_VERDICT_ROLLBACK
}

func (h *history) decide(t *rapid.T) {
	if len(h.sent) == 0 {
		return
	}
	if s := h.sent[rapid.IntRange(0, len(h.sent)-1).Draw(t, "message")]; s.transaction != nil {
		response, refusal := h.Produce(id(0), &wire.ProduceRequest{Decisions: []*wire.Decision{{Transaction: s.transaction, Verdict: verdict(s)}}})
		h.ok(refusal)
		for _, refused := range response.GetRefusedDecisions() {
			require.Equal(t, wire.Code_CODE_NOT_FOUND, refused.GetError().GetCode())
		}
	}
}

func (h *history) checkBack(knows bool) {
	if question := h.NextCheck("shop"); question != nil {
		answer := wire.Verdict_VERDICT_UNSPECIFIED
		if knows {
			answer = verdict(h.sent[slices.IndexFunc(h.sent, func(s *sent) bool { return slices.Equal(s.transaction, question.GetTransaction()) })])
		}
		h.Answer([16]byte(question.GetTransaction()), answer)
	}
}

func (h *history) manage(g *team, request *wire.ManageGroupRequest) *wire.Error {
	request.Group = g.name
	_, refusal := h.Manage(request, 0)
	return refusal
}

func (h *history) resolve(action wire.Resolve_Action) {
	refusal := h.manage(h.limited, &wire.ManageGroupRequest{Command: &wire.ManageGroupRequest_Resolve{Resolve: &wire.Resolve{Action: action}}})
	require.Contains(h.t, []wire.Code{0, wire.Code_CODE_UNAVAILABLE}, refusal.GetCode())
}

// The spare group has no workers. It comes, moves and goes beside the others.
var (
	createSpare = &wire.ManageGroupRequest{Group: "spare", Command: &wire.ManageGroupRequest_Create{
		Create: &wire.GroupConfig{Filter: &wire.Filter{KeyPattern: "A"}},
	}}
	seekSpare   = &wire.ManageGroupRequest{Group: "spare", Command: &wire.ManageGroupRequest_Seek{Seek: &wire.Position{}}}
	deleteSpare = &wire.ManageGroupRequest{Group: "spare", Command: &wire.ManageGroupRequest_Delete{}}
)

func (h *history) manageSpare(request *wire.ManageGroupRequest, from uint64) {
	_, refusal := h.Manage(request, from)
	require.Contains(h.t, []wire.Code{0, wire.Code_CODE_NOT_FOUND}, refusal.GetCode())
}

func (h *history) operate(t *rapid.T) {
	switch rapid.IntRange(0, 6).Draw(t, "command") {
	case 0:
		h.resolve(wire.Resolve_ACTION_RETRY)
	case 1:
		h.skipped = true
		h.resolve(wire.Resolve_ACTION_SKIP)
	case 2:
		refusal := h.manage(h.late, &wire.ManageGroupRequest{Command: &wire.ManageGroupRequest_Seek{Seek: &wire.Position{}}})
		require.Contains(t, []wire.Code{0, wire.Code_CODE_NOT_FOUND}, refusal.GetCode())
	case 3:
		h.manageSpare(rapid.SampledFrom([]*wire.ManageGroupRequest{createSpare, seekSpare, deleteSpare}).Draw(t, "for the spare group"),
			rapid.Uint64Range(0, h.Status().GetNextOffset()).Draw(t, "from"))
	default:
		h.resolve(wire.Resolve_ACTION_REDRIVE)
	}
}

// wait passes time, in which every worker that lives keeps its lease.
func (h *history) wait(d time.Duration) {
	for ; d > 0; d -= lease / 2 {
		for _, w := range h.workers {
			if w.stream == nil && w.generation > 0 {
				h.attach(w)
			}
			h.report(w)
		}
		h.pass(min(d, lease/2))
	}
}

func (h *history) crash(t *rapid.T) {
	if h.inFlight != nil && rapid.Bool().Draw(t, "the write got through") {
		h.reachDisk()
	}
	h.restart()
	for _, w := range h.workers {
		w.stream = nil
	}
}

// struggle has the group with a limit fail, or die, several times in a row. Single
// steps would seldom get that far.
func (h *history) struggle(t *rapid.T) {
	w, dies := h.workers[1], rapid.Bool().Draw(t, "dies")
	for range rapid.IntRange(1, 3).Draw(t, "times") {
		if w.stream == nil {
			h.attach(w)
		}
		if w.run == nil {
			h.takeRun(w)
		}
		switch {
		case w.run == nil:
			return
		case dies:
			h.die(w)
			h.wait(lease)
		default:
			h.step(w, true)
		}
		h.wait(time.Second)
	}
}

// checkReload compares the running state with what the disk gives back.
func (h *history) checkReload(t *rapid.T) {
	h.settle()
	loaded, err := h.load()
	require.NoError(t, err)
	want, got := h.Status(), loaded.Status()
	// Neither is known before the start: timers tell one, and the indexes the other.
	want.InDoubt, want.UnconfirmedBytes = 0, got.GetUnconfirmedBytes()
	// Nor are ages and lanes, and the counts begin again.
	for _, status := range []*wire.PartitionStatus{want, got} {
		status.OldestUndecidedMs, status.Duplicates = 0, 0
		for _, g := range status.GetGroups() {
			g.OldestMs, g.ReadyLanes, g.Confirmed, g.FailedAttempts = 0, 0, 0, 0
		}
	}
	require.True(t, proto.Equal(want, got), "running: %v\nloaded: %v", want, got)
	require.Equal(t, h.storedBytes(), want.GetJournalBytes())
}

func (h *history) actions() map[string]func(*rapid.T) {
	anyWorker := func(do func(*rapid.T, *worker)) func(*rapid.T) {
		return func(t *rapid.T) { do(t, h.workers[rapid.IntRange(0, len(h.workers)-1).Draw(t, "worker")]) }
	}
	work := anyWorker(func(t *rapid.T, w *worker) {
		if w.stream == nil && rapid.Bool().Draw(t, "reconnects") {
			h.attach(w)
		}
		for range rapid.IntRange(1, 4).Draw(t, "steps") {
			h.step(w, rapid.IntRange(0, 7).Draw(t, "fails") == 5 || w.team.limited() && rapid.Bool().Draw(t, "fails too"))
		}
	})
	return map[string]func(*rapid.T){
		"produce 1": h.produce, "produce 2": h.produce, "decide": h.decide, "crash": h.crash, "reload": h.checkReload,
		"work 1": work, "work 2": work, "work 3": work, "work 4": work, "work 5": work, "work 6": work,
		"attach":     anyWorker(func(_ *rapid.T, w *worker) { h.attach(w) }),
		"disconnect": anyWorker(func(_ *rapid.T, w *worker) { h.disconnect(w) }),
		"die":        anyWorker(func(_ *rapid.T, w *worker) { h.die(w) }),
		"operate 1":  h.operate, "operate 2": h.operate, "struggle": h.struggle,
		"fetch": func(t *rapid.T) {
			for range rapid.IntRange(1, 2).Draw(t, "steps") {
				h.fetch(rapid.IntRange(1, 5).Draw(t, "messages"))
			}
		},
		"check back":   func(t *rapid.T) { h.checkBack(rapid.Bool().Draw(t, "knows")) },
		"start write":  func(*rapid.T) { h.startWrite() },
		"finish write": func(*rapid.T) { h.finishWrite() },
		"read index":   func(*rapid.T) { h.provideIndex() },
		"wait": func(t *rapid.T) {
			h.wait(rapid.SampledFrom([]time.Duration{time.Millisecond, time.Second, 2 * lease}).Draw(t, "for"))
		},
	}
}

// drain stops the faults, and works until nothing is owed.
func (h *history) drain() {
	if h.unanswered != nil {
		h.resend(true)
	}
	for _, w := range h.workers {
		h.attach(w)
	}
	h.manageSpare(deleteSpare, 0)
	h.wait(2 * lease)
	for range 3*len(h.sent) + 6 {
		h.checkBack(true)
		h.resolve(wire.Resolve_ACTION_RETRY)
		h.resolve(wire.Resolve_ACTION_REDRIVE)
		h.fetch(100)
		h.fetch(100)
		h.wait(time.Second)
		h.settle()
		for _, w := range h.workers {
			h.step(w, false)
			h.step(w, false)
		}
	}
}

func TestAnyHistoryKeepsOrderAndLosesNothing(t *testing.T) {
	reached := map[string]int{}
	rapid.Check(t, func(t *rapid.T) {
		h := &history{lastID: 10, byID: map[uint32]*team{}, reached: reached}
		h.rig = newRig(t, func(cfg *partition.Config) {
			cfg.SegmentMessages = rapid.IntRange(1, 12).Draw(t, "segment")
			cfg.Retention = rapid.SampledFrom([]time.Duration{8 * time.Second, time.Hour}).Draw(t, "retention")
		})
		h.stored = h.noteBatch
		config := func() *wire.GroupConfig {
			cfg := &wire.GroupConfig{Strict: rapid.IntRange(0, 3).Draw(t, "strict") == 2}
			if rapid.IntRange(0, 2).Draw(t, "filtered") == 1 {
				cfg.Filter = &wire.Filter{Expression: `metadata.colour == "red"`}
			}
			return cfg
		}
		withLimit := config()
		withLimit.FailurePolicy = &wire.FailurePolicy{MaxAttempts: attemptLimit, OnLimit: wire.FailurePolicy_OnLimit(rapid.IntRange(1, 2).Draw(t, "on limit"))}
		first := newTeam("first", false, config())
		h.limited, h.late = newTeam("limited", false, withLimit), newTeam("late", true, config())
		h.teams = map[string]*team{first.name: first, h.limited.name: h.limited, h.late.name: h.late}
		for n, g := range []*team{first, h.limited, h.late, rapid.SampledFrom([]*team{first, h.limited, h.late}).Draw(t, "shared")} {
			h.workers = append(h.workers, &worker{team: g, id: n + 1, batches: rapid.Bool().Draw(t, "batches")})
		}
		h.attach(h.workers[0])
		h.attach(h.workers[1])
		t.Repeat(h.actions())

		h.drain()
		h.checkReload(t)
		h.checkAllHandled()
	})
	t.Log(reached)
	for _, what := range []string{"held", "dead", "redriven", "suspect", "blamed for a death", "seek", "sift", "due", "deletion"} {
		assert.Positive(t, reached[what], "no history got as far as: %s", what)
	}
}
