package partition_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"
	"pgregory.net/rapid"

	"github.com/lanemq/lanemq/broker/internal/partition"
	"github.com/lanemq/lanemq/internal/wire"
)

// history drives a partition with a producer, workers, a checker, a clock and
// a disk that crashes, in any order, and watches what the workers are given.
type history struct {
	*rig
	sent       []*sent
	unanswered *wire.ProduceRequest
	sequence   uint64
	workers    []*worker
	handled    map[string]map[*sent]bool // by group
	lastID     int
}

// sent is a message, and what its producer knows of it.
type sent struct {
	id, key, subKey string
	transaction     []byte
	commit          bool // what its database did
}

func (s *sent) counts() bool { return s.transaction == nil || s.commit }

func (s *sent) orderedWith(other *sent) bool {
	return s.key != "" && s.key == other.key && (s.subKey == other.subKey || s.subKey == "" || other.subKey == "")
}

// worker is a consumer with one handler, which reconnects as the client does.
type worker struct {
	group                      string
	id                         int
	generation, sequence, term uint64
	stream                     *partition.Consumer
	run                        *wire.Run // its first message is running
	unsettled                  []reported
}

type reported struct {
	sequence uint64
	reclaim  *wire.Reclaim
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
			h.sent = append(h.sent, &s)
			h.unanswered.Messages = append(h.unanswered.Messages, wire.AppendMessage(nil, s.id, s.key, s.subKey, nil, nil))
		}
	}
	h.resend(rapid.Bool().Draw(t, "answered"))
}

func (h *history) resend(answered bool) {
	response, refusal := h.Produce(id(0), h.unanswered)
	h.ok(refusal)
	require.Empty(h.t, response.GetRefusedMessages())
	require.Equal(h.t, len(h.sent)-len(h.unanswered.GetMessages()), int(response.GetFirstOffset()), "stored once")
	if answered {
		h.settle()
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

func (h *history) reclaim(w *worker, state wire.Reclaim_State) *wire.Reclaim {
	offset := w.run.GetOffsets()[0]
	return &wire.Reclaim{State: state, Token: w.run.GetToken(), Key: h.sent[offset].key, SubKey: h.sent[offset].subKey, Offset: offset}
}

func (h *history) attach(w *worker) {
	w.generation++
	attach := attachment(w.group, w.id, w.generation)
	attach.Term = w.term
	for _, r := range w.unsettled {
		attach.Reclaims = append(attach.Reclaims, r.reclaim)
	}
	if w.run != nil {
		w.run.Offsets = w.run.GetOffsets()[:1]
		attach.Reclaims = append(attach.Reclaims, h.reclaim(w, wire.Reclaim_STATE_RUNNING))
	}
	var refusal *wire.Error
	w.stream, refusal = h.Attach(attach, func() {})
	h.ok(refusal)
	h.settle()
	w.unsettled = nil
	h.report(w)
}

func (h *history) report(w *worker, reports ...*wire.Report) {
	w.sequence++
	if w.stream != nil {
		h.ok(h.Report(w.stream, &wire.ConsumeRequest{Sequence: w.sequence, Window: 1, RunLength: 3, Reports: reports}))
	}
}

// step has a worker take a run, or finish its running message.
func (h *history) step(w *worker, fails bool) {
	if w.run == nil {
		h.takeRun(w)
		return
	}
	report := &wire.Report{Token: w.run.GetToken(), End: true}
	reclaim := h.reclaim(w, wire.Reclaim_STATE_HANDLED)
	if fails {
		report.Nack = &wire.Nack{Attempt: w.run.GetAttempt()}
		reclaim.State, reclaim.Nack = wire.Reclaim_STATE_FAILED, report.GetNack()
	} else {
		h.handled[w.group][h.sent[reclaim.GetOffset()]] = true
		w.run.Offsets, w.run.Attempt = w.run.GetOffsets()[1:], 1
		report.Confirmed, report.End = 1, len(w.run.GetOffsets()) == 0 || w.stream == nil
	}
	h.report(w, report)
	if report.GetEnd() {
		w.run, w.unsettled = nil, append(w.unsettled, reported{w.sequence, reclaim})
	} else {
		h.checkStart(w)
	}
}

func (h *history) takeRun(w *worker) {
	if w.stream == nil {
		return
	}
	response, refusal := h.Lease(w.stream, true)
	h.ok(refusal)
	w.unsettled = slices.DeleteFunc(w.unsettled, func(r reported) bool { return r.sequence <= response.GetDurable() })
	if runs := response.GetRuns(); len(runs) > 0 {
		require.Len(h.t, runs, 1, "the window")
		w.run, w.term = runs[0], response.GetTerm()
		h.checkStart(w)
	}
}

// checkStart holds a message that is about to be handled to every guarantee.
func (h *history) checkStart(w *worker) {
	offset := w.run.GetOffsets()[0]
	s := h.sent[offset]
	require.Equal(h.t, s.id, h.read(offset), "only what is durable is delivered")
	require.True(h.t, s.counts(), "message %d was rolled back", offset)
	for earlier, other := range h.sent[:offset] {
		// A late group misses what retention took before it was made.
		owed := w.group == "first" || h.Retains(uint64(earlier))
		if owed && other.counts() && other.orderedWith(s) {
			require.True(h.t, h.handled[w.group][other], "message %d started before %d was handled", offset, earlier)
		}
	}
	for _, other := range h.workers {
		if other != w && other.group == w.group && other.run != nil {
			running := h.sent[other.run.GetOffsets()[0]]
			require.False(h.t, running == s || running.orderedWith(s), "messages %s and %s run at once", s.id, running.id)
		}
	}
}

func (h *history) disconnect(w *worker) {
	if w.stream != nil {
		h.Detach(w.stream)
		w.stream = nil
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

// checkReload compares the running state with what the disk gives back.
func (h *history) checkReload(t *rapid.T) {
	h.settle()
	loaded, err := h.load()
	require.NoError(t, err)
	want := h.Status()
	want.InDoubt = 0
	require.True(t, proto.Equal(want, loaded.Status()), "running: %v\nloaded: %v", want, loaded.Status())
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
			h.step(w, rapid.IntRange(0, 7).Draw(t, "fails") == 5)
		}
	})
	return map[string]func(*rapid.T){
		"produce 1": h.produce, "produce 2": h.produce, "decide": h.decide, "crash": h.crash, "reload": h.checkReload,
		"work 1": work, "work 2": work, "work 3": work, "work 4": work, "work 5": work, "work 6": work,
		"attach":     anyWorker(func(_ *rapid.T, w *worker) { h.attach(w) }),
		"disconnect": anyWorker(func(_ *rapid.T, w *worker) { h.disconnect(w) }),
		"die": anyWorker(func(_ *rapid.T, w *worker) {
			h.disconnect(w)
			h.lastID++
			*w = worker{group: w.group, id: h.lastID}
		}),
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
	h.wait(2 * lease)
	for range 2*len(h.sent) + 2 {
		h.checkBack(true)
		h.wait(time.Second)
		h.settle()
		for _, w := range h.workers {
			h.step(w, false)
			h.step(w, false)
		}
	}
}

func TestAnyHistoryKeepsOrderAndLosesNothing(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		h := &history{lastID: 3, handled: map[string]map[*sent]bool{"first": {}, "late": {}}}
		h.rig = newRig(t, func(cfg *partition.Config) {
			cfg.SegmentMessages = rapid.IntRange(1, 12).Draw(t, "segment")
			cfg.Retention = rapid.SampledFrom([]time.Duration{8 * time.Second, time.Hour}).Draw(t, "retention")
		})
		h.workers = []*worker{{group: "first", id: 1}, {group: "first", id: 2}, {group: "late", id: 3}}
		h.attach(h.workers[0])
		t.Repeat(h.actions())

		h.drain()
		for offset, s := range h.sent {
			require.Equal(t, s.counts(), h.handled["first"][s], "message %d", offset)
			require.True(t, h.handled["late"][s] || !h.Retains(uint64(offset)), "the late group missed message %d", offset)
		}
		for _, group := range h.Status().GetGroups() {
			require.Zero(t, group.GetBacklog())
			require.Zero(t, group.GetFailing())
		}
		h.checkReload(t)
	})
}
