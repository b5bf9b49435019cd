package lanemq

import (
	"time"

	"github.com/lanemq/lanemq/internal/wire"
)

const (
	// creditBytes bounds the messages that a consumer holds, to within one run.
	creditBytes = 64 << 20
	// Ended runs are remembered until their confirms are durable. Past either
	// limit the consumer takes no more, so that its reclaims fit one frame.
	maxUnsettled      = 65536
	maxUnsettledBytes = 1 << 20
)

// reports is what a consumer has yet to tell the broker, or may have to tell
// it again. The workers' lock guards it.
type reports struct {
	// ended runs have not been reported on this stream.
	ended []*run
	// unsettled has the outcomes that were reported and are not yet durable.
	unsettled      []outcome
	unsettledBytes int
	// window is the one that the broker last heard.
	window uint32
	// ticking means that the stream will look for news without being told.
	ticking bool
	// recalling means that unstarted runs are being returned; see recall.
	// recalledBy is the request that said so, once it has been made.
	recalling  bool
	recalledBy uint64
}

// outcome is how far a run got: the last message that was handled or failed.
type outcome struct {
	sequence    uint64 // of the request that reported it
	key, subKey []byte
	offset      uint64
	nack        *wire.Nack
}

func (o *outcome) size() int { return len(o.key) + len(o.subKey) + len(o.nack.GetReason()) }

func (s *reports) full() bool {
	return len(s.unsettled) >= maxUnsettled || s.unsettledBytes >= maxUnsettledBytes
}

// remember keeps an ended run's outcome until the given request is durable.
func (s *reports) remember(r *run, sequence uint64) {
	last := r.next
	if r.nack == nil {
		last--
	}
	if last < 0 {
		return
	}
	o := outcome{sequence: sequence, offset: r.GetOffsets()[last], nack: r.nack}
	o.key, o.subKey = r.lane()
	s.unsettled = append(s.unsettled, o)
	s.unsettledBytes += o.size()
}

// lane returns a copy, so that no payload is kept alive by it.
func (r *run) lane() (key, subKey []byte) {
	// A broken message has failed in its handler, and needs no lane.
	view, _ := wire.ViewMessage(r.GetMessages()[0])
	both := append(append(make([]byte, 0, len(view.Key)+len(view.SubKey)), view.Key...), view.SubKey...)
	return both[:len(view.Key)], both[len(view.Key):]
}

// durable forgets the outcomes reported up to the given request.
func (w *workers) durable(sequence uint64) {
	w.mu.Lock()
	defer w.mu.Unlock()
	s := &w.reports
	for len(s.unsettled) > 0 && s.unsettled[0].sequence <= sequence {
		s.unsettledBytes -= s.unsettled[0].size()
		s.unsettled = s.unsettled[1:]
	}
}

// owesReports tells whether a handler's outcome is not yet durable.
func (w *workers) owesReports() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, r := range w.reports.ended {
		if r.next > 0 || r.nack != nil {
			return true
		}
	}
	return len(w.reports.unsettled) > 0
}

// newRequest starts a request with the consumer's present appetite. w.mu is held.
func (w *workers) newRequest(sequence uint64) *wire.ConsumeRequest {
	request := &wire.ConsumeRequest{Sequence: sequence, RunLength: uint32(w.pace.runLength())}
	if !w.stopping && !w.reports.recalling && !w.reports.full() {
		request.Window = uint32(w.cfg.Concurrency + w.pace.prefetch(w.cfg.Concurrency))
	}
	return request
}

// attachRequest opens a stream with what became of the earlier streams' runs.
func (w *workers) attachRequest(sequence uint64) *wire.ConsumeRequest {
	w.mu.Lock()
	defer w.mu.Unlock()
	s := &w.reports
	for _, r := range s.ended {
		s.remember(r, sequence)
	}
	s.ended, s.recalling, s.recalledBy = nil, false, 0

	attach := &wire.Attach{}
	for i := range s.unsettled {
		o := &s.unsettled[i]
		o.sequence = sequence
		reclaim := &wire.Reclaim{State: wire.Reclaim_STATE_HANDLED, Key: string(o.key), SubKey: string(o.subKey), Offset: o.offset}
		if o.nack != nil {
			reclaim.State, reclaim.Nack = wire.Reclaim_STATE_FAILED, o.nack
		}
		attach.Reclaims = append(attach.Reclaims, reclaim)
	}
	for r := range w.active {
		r.reported, r.bytes = r.next, 0
		key, subKey := r.lane()
		attach.Reclaims = append(attach.Reclaims, &wire.Reclaim{
			State: wire.Reclaim_STATE_RUNNING, Token: r.GetToken(),
			Key: string(key), SubKey: string(subKey), Offset: r.GetOffsets()[r.next],
		})
	}
	request := w.newRequest(sequence)
	request.Attach, request.CreditBytes = attach, creditBytes
	s.window, s.ticking = request.GetWindow(), true
	return request
}

// report returns the next request, or nil if there is nothing to say. Progress
// within runs is told only on a tick. busy asks for another tick.
func (w *workers) report(sequence uint64, tick, heartbeat bool) (request *wire.ConsumeRequest, busy bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	s := &w.reports
	var progress []*run
	if tick {
		w.returnWaitingRuns()
		for r := range w.active {
			if r.next > r.reported {
				progress = append(progress, r)
			}
		}
	}
	working := len(w.active)+len(w.queue) > 0
	// With no runs coming, only a heartbeat brings word of what is durable.
	heartbeat = heartbeat || tick && s.full()

	if s.recalling && s.recalledBy == 0 {
		s.recalledBy, heartbeat = sequence, true
	}
	request = w.newRequest(sequence)
	request.Heartbeat, request.Leave = heartbeat, w.stopping && !working
	reports := make([]wire.Report, len(progress)+len(s.ended))
	request.Reports = make([]*wire.Report, len(reports))
	for i, r := range append(progress, s.ended...) {
		report := &reports[i]
		request.Reports[i] = report
		report.Token, report.Confirmed = r.GetToken(), uint32(r.next-r.reported)
		r.reported = r.next
		if i >= len(progress) {
			report.End, report.Nack = true, r.nack
			request.CreditBytes += uint64(r.bytes)
			s.remember(r, sequence)
		}
	}
	clear(s.ended)
	s.ended = s.ended[:0]
	busy = working || s.full()
	s.ticking = busy || s.ticking && !tick

	if len(reports) == 0 && !heartbeat && !request.GetLeave() && request.GetWindow() == s.window {
		return nil, busy
	}
	s.window = request.GetWindow()
	return request, busy
}

// returnWaitingRuns gives back the queue if the workers are not getting to it.
func (w *workers) returnWaitingRuns() {
	if len(w.queue) == 0 || len(w.active) < w.cfg.Concurrency {
		return
	}
	if waited := time.Since(w.queue[0].received); waited > maxPrefetchWait {
		w.pace.stall(waited, w.cfg.Concurrency)
		w.recall()
	}
}

// recall returns every run that has not been started. Those on their way go
// back too, with the window closed until the broker has heard: otherwise they
// would overtake the keyless messages that were returned. w.mu is held.
func (w *workers) recall() {
	w.reports.recalling = true
	for len(w.queue) > 0 {
		w.end(w.pop())
	}
}
