package partition_test

import (
	"slices"

	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq/broker/internal/partition"
	"github.com/lanemq/lanemq/internal/wire"
)

// worker is a consumer with one handler, which reconnects as the client does.
type worker struct {
	team                       *team
	id                         int
	batches                    bool
	generation, sequence, term uint64
	incarnation                uint32
	stream                     *partition.Consumer
	unsettled                  []reported

	run *wire.Run
	// These are from when it got the run.
	runIncarnation uint32
	seeks          int
}

type reported struct {
	sequence uint64
	reclaim  *wire.Reclaim
}

func (w *worker) running() []uint64 {
	if w.batches {
		return w.run.GetOffsets()
	}
	return w.run.GetOffsets()[:1]
}

func (h *history) reclaim(w *worker, state wire.Reclaim_State, offset uint64) *wire.Reclaim {
	p := h.places[offset]
	return &wire.Reclaim{State: state, Token: w.run.GetToken(), Incarnation: w.runIncarnation, Key: p.key, SubKey: p.subKey, Offset: offset}
}

func (h *history) attach(w *worker) {
	w.generation++
	attach := attachment(w.team.name, w.id, w.generation)
	attach.Term, attach.Incarnation, attach.Config, attach.Batches = w.term, w.incarnation, w.team.config, w.batches
	for _, r := range w.unsettled {
		attach.Reclaims = append(attach.Reclaims, r.reclaim)
	}
	if w.run != nil {
		w.run.Offsets = w.running()
		reclaim := h.reclaim(w, wire.Reclaim_STATE_RUNNING, w.running()[0])
		reclaim.Following, reclaim.Suspect = w.running()[1:], w.run.GetSuspect()
		attach.Reclaims = append(attach.Reclaims, reclaim)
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

// step has a worker take a run, or finish its running messages. If it fails, the last of them does.
func (h *history) step(w *worker, fails bool) {
	if w.run == nil {
		h.takeRun(w)
		return
	}
	running := w.running()
	report := &wire.Report{Token: w.run.GetToken(), Confirmed: uint32(len(running))}
	var reclaims []*wire.Reclaim
	for i, offset := range running {
		reclaims = append(reclaims, h.reclaim(w, wire.Reclaim_STATE_HANDLED, offset))
		if !fails || i < len(running)-1 {
			if w.seeks == w.team.seeks {
				w.team.handled[offset] = true
			}
			continue
		}
		if w.team.blamed[offset]++; i > 0 {
			w.run.Attempt = 1
		}
		report.Confirmed, report.Nack = uint32(i), &wire.Nack{Attempt: w.run.GetAttempt()}
		reclaims[i].State, reclaims[i].Nack = wire.Reclaim_STATE_FAILED, report.GetNack()
	}
	w.run.Offsets, w.run.Attempt = w.run.GetOffsets()[len(running):], 1
	report.End = fails || len(w.run.GetOffsets()) == 0 || w.stream == nil
	if h.report(w, report); !report.GetEnd() {
		h.checkStart(w)
		return
	}
	if reclaims[0].GetKey() != "" {
		reclaims = reclaims[len(reclaims)-1:]
	}
	for _, reclaim := range reclaims {
		w.unsettled = append(w.unsettled, reported{w.sequence, reclaim})
	}
	w.run = nil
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
		w.run, w.term, w.incarnation = runs[0], response.GetTerm(), response.GetIncarnation()
		w.runIncarnation, w.seeks = w.incarnation, w.team.seeks
		if h.reach("suspect", w.run.GetSuspect()); w.run.GetSuspect() {
			require.Len(h.t, w.run.GetOffsets(), 1)
			h.report(w, &wire.Report{Token: w.run.GetToken(), Start: 1})
		}
		h.checkStart(w)
	}
}

func (h *history) disconnect(w *worker) {
	if w.stream != nil {
		h.Detach(w.stream)
		w.stream = nil
	}
}

// die replaces a worker with a new one, and leaves its lease to run out.
func (h *history) die(w *worker) {
	h.disconnect(w)
	if w.run.GetSuspect() {
		w.team.blamed[w.run.GetOffsets()[0]]++
	}
	h.lastID++
	*w = worker{team: w.team, id: h.lastID, batches: w.batches}
}
