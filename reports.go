package lanemq

import (
	"slices"
	"time"

	"github.com/lanemq/lanemq/internal/wire"
)

const (
	// creditBytes bounds the messages that a consumer holds, to within one run
	// for each partition.
	creditBytes = 64 << 20
	// Outcomes are remembered until their confirms are durable. Past either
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
	// These are what the broker last heard.
	toldWindow      int
	toldStarvedOnly bool
	// credit is what this stream may have sent and not yet had back.
	credit int
	// ticking means that the stream will look for news without being told.
	ticking bool
	flushes []flush
}

// flush waits for a request to be durable. sequence is 0 until that has been made.
type flush struct {
	sequence uint64
	done     chan struct{}
}

// flush returns a channel that is closed once the outcomes so far are durable.
func (s *source) flush() <-chan struct{} {
	if n := len(s.flushes); n == 0 || s.flushes[n-1].sequence != 0 {
		s.flushes = append(s.flushes, flush{done: make(chan struct{})})
	}
	signal(s.news)
	return s.flushes[len(s.flushes)-1].done
}

// outcome is how far a run got: the last message that was handled or failed.
type outcome struct {
	sequence    uint64 // of the request that reported it
	key, subKey []byte
	offset      uint64
	incarnation uint32
	nack        *wire.Nack
}

func (o *outcome) size() int { return len(o.key) + len(o.subKey) + len(o.nack.GetReason()) }

func (s *reports) full() bool {
	return len(s.unsettled) >= maxUnsettled || s.unsettledBytes >= maxUnsettledBytes
}

// remember keeps an ended run's outcome until the given request is durable.
func (s *source) remember(r *run, sequence uint64) {
	if r == s.workers.onTrial {
		s.trialEnds = sequence
	}
	last := r.next
	if r.nack == nil {
		last--
	}
	if last < 0 || s.workers.cfg.AtMostOnce {
		return
	}
	o := outcome{sequence: sequence, incarnation: r.incarnation}
	// Keyless messages have no lane in which the last could stand for the others.
	if o.key, o.subKey = r.lane(); len(o.key) == 0 {
		for _, o.offset = range r.GetOffsets()[:last] {
			s.unsettled = append(s.unsettled, o)
		}
	}
	o.offset, o.nack = r.GetOffsets()[last], r.nack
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
func (s *source) durable(sequence uint64) {
	s.workers.mu.Lock()
	defer s.workers.mu.Unlock()
	n := 0
	for ; n < len(s.unsettled) && s.unsettled[n].sequence <= sequence; n++ {
		s.unsettledBytes -= s.unsettled[n].size()
	}
	s.unsettled = slices.Delete(s.unsettled, 0, n)
	for len(s.flushes) > 0 && s.flushes[0].sequence != 0 && s.flushes[0].sequence <= sequence {
		close(s.flushes[0].done)
		s.flushes = s.flushes[1:]
	}
	s.heard(sequence)
}

// owesReports tells whether a handler's outcome is not yet durable.
func (s *source) owesReports() bool {
	return len(s.unsettled) > 0 || !s.workers.cfg.AtMostOnce && slices.ContainsFunc(s.ended, func(r *run) bool { return r.next > 0 || r.nack != nil })
}

// newRequest starts a request with the consumer's present appetite, and
// reports whether that is news.
func (s *source) newRequest(sequence uint64) (request *wire.ConsumeRequest, changed bool) {
	window, starvedOnly := s.window(), s.starvedOnly()
	changed = window != s.toldWindow || starvedOnly != s.toldStarvedOnly
	s.toldWindow, s.toldStarvedOnly = window, starvedOnly
	return &wire.ConsumeRequest{Sequence: sequence, Window: uint32(window), RunLength: uint32(s.workers.runLength()), StarvedOnly: starvedOnly}, changed
}

// grant returns the credit to give for the bytes that have been freed. It steers
// the stream to its share, which changes as a pattern's topics come and go.
func (s *source) grant(freed int) uint64 {
	more := max(creditBytes/len(s.workers.sources)-(s.credit-freed), 0)
	s.credit += more - freed
	return uint64(more)
}

// attachRequest opens a stream with what became of the earlier streams' runs.
func (s *source) attachRequest(sequence uint64) *wire.ConsumeRequest {
	s.workers.mu.Lock()
	defer s.workers.mu.Unlock()
	for _, r := range s.ended {
		s.remember(r, sequence)
	}
	s.ended, s.recalling, s.recalledBy, s.ticking = nil, false, 0, true

	for i := range s.flushes {
		s.flushes[i].sequence = 0
	}

	attach := &wire.Attach{}
	for i := range s.unsettled {
		o := &s.unsettled[i]
		o.sequence = sequence
		reclaim := &wire.Reclaim{
			State: wire.Reclaim_STATE_HANDLED, Incarnation: o.incarnation, Key: string(o.key), SubKey: string(o.subKey), Offset: o.offset,
		}
		if o.nack != nil {
			reclaim.State, reclaim.Nack = wire.Reclaim_STATE_FAILED, o.nack
		}
		attach.Reclaims = append(attach.Reclaims, reclaim)
	}
	for r := range s.active {
		r.reported, r.bytes = r.next, 0
		key, subKey := r.lane()
		attach.Reclaims = append(attach.Reclaims, &wire.Reclaim{
			State: wire.Reclaim_STATE_RUNNING, Token: r.GetToken(), Incarnation: r.incarnation, Suspect: r.GetSuspect(),
			Key: string(key), SubKey: string(subKey), Offset: r.GetOffsets()[r.next], Following: r.GetOffsets()[r.next+1 : r.next+r.running],
		})
	}
	request, _ := s.newRequest(sequence)
	s.credit = 0
	request.Attach, request.CreditBytes = attach, s.grant(0)
	return request
}

// report returns the next request, or nil if there is nothing to say. Progress
// within runs is told only on a tick. busy asks for another tick.
func (s *source) report(sequence uint64, tick, heartbeat bool) (request *wire.ConsumeRequest, busy bool) {
	s.workers.mu.Lock()
	defer s.workers.mu.Unlock()
	var progress []*run
	if tick {
		now := time.Now()
		s.returnWaitingRuns(now)
		busy = s.keepPreference(now)
		for r := range s.active {
			if r.next > r.reported {
				progress = append(progress, r)
			}
		}
	}
	// With no runs coming, only a heartbeat brings word of what is durable.
	heartbeat = heartbeat || tick && s.full()
	if s.recalling && s.recalledBy == 0 {
		s.recalledBy, heartbeat = sequence, true
	}

	request, changed := s.newRequest(sequence)
	request.Heartbeat, request.Leave = heartbeat, s.workers.stopping && s.held == 0
	reports := make([]wire.Report, len(progress)+len(s.ended))
	request.Reports = make([]*wire.Report, len(reports))
	for i, r := range append(progress, s.ended...) {
		report := &reports[i]
		request.Reports[i] = report
		report.Token, report.Confirmed = r.GetToken(), uint32(r.next-r.reported)
		r.reported = r.next
		if i >= len(progress) {
			report.End, report.Nack = true, r.nack
			request.CreditBytes += s.grant(r.bytes)
			s.remember(r, sequence)
		}
	}
	s.announce(request)
	for i := range s.flushes {
		if s.flushes[i].sequence == 0 {
			s.flushes[i].sequence, request.Await, changed = sequence, true, true
		}
	}
	clear(s.ended)
	s.ended = s.ended[:0]
	busy = busy || s.held > 0 || s.full()
	s.ticking = busy || s.ticking && !tick

	if len(request.GetReports()) == 0 && !heartbeat && !request.GetLeave() && !changed {
		return nil, busy
	}
	return request, busy
}
