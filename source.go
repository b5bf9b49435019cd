package lanemq

import (
	"context"
	"slices"
	"time"

	"github.com/lanemq/lanemq/internal/wire"
)

// source is a consumer's dealings with one partition. The workers' lock guards it.
type source struct {
	workers *workers
	topic   topicRef
	index   int
	// news tells its stream that there is something to report.
	news chan struct{}

	active map[*run]struct{}
	held   int // runs that have not ended
	reports
	announcements
	// starved means that a key waits there which has no run out. The other
	// partitions then send only such keys too, so that fairness is by key.
	starved bool

	// recalling means that unstarted runs are being returned; see recall.
	// recalledBy is the request that said so, once it has been made.
	recalling  bool
	recalledBy uint64
	// preferredSince is when it was first offered room that others were not.
	preferredSince time.Time

	// lease is the handlers' context. It is cancelled when the lease runs out,
	// and a renewal then makes a new one.
	lease     context.Context
	endLease  context.CancelFunc
	leaseEnds time.Time
	watchdog  *time.Timer
}

func (w *workers) addSource(topic topicRef, index int) *source {
	w.mu.Lock()
	defer w.mu.Unlock()
	s := &source{workers: w, topic: topic, index: index, news: make(chan struct{}, 1), active: map[*run]struct{}{}}
	s.lease, s.endLease = context.WithCancel(w.values)
	s.watchdog = time.AfterFunc(w.cfg.Lease, s.checkLease)
	w.sources = append(w.sources, s)
	return s
}

// retire ends a source that is detached and has nobody left to report to. Its
// running handlers are cancelled, and keep their workers until they return.
func (s *source) retire() {
	w := s.workers
	w.mu.Lock()
	defer w.mu.Unlock()
	w.sources = slices.DeleteFunc(w.sources, func(other *source) bool { return other == s })
	s.watchdog.Stop()
	s.endLease()
	if w.onTrial != nil && w.onTrial.source == s {
		w.onTrial = nil
		w.nextTrial()
	}
}

// window is how many of the partition's runs the consumer will hold.
//
// Free room is offered to every partition at once, since any of them may have
// nothing to send. What comes in excess waits in the queue, or goes back. A
// partition whose runs went back then has the next room to itself, or a quicker
// one could win every time.
func (s *source) window() int {
	w := s.workers
	if w.stopping || s.recalling || s.full() {
		return 0
	}
	free := w.capacity() + w.prefetch() - w.active - len(w.queue) - w.announcing()
	// Not for a partition that could not use it: its primary may have frozen.
	if p := w.passedOver; len(p) > 0 && p[0] != s && !p[0].recalling && !p[0].full() {
		free = min(free, 0)
	}
	return min(max(s.held+free, 0), wire.MaxWindow)
}

// starvedOnly reports whether another partition has a better claim than s's keys that have runs out.
func (s *source) starvedOnly() bool { return s.workers.starved > 0 && !s.starved }

func (s *source) setStarved(starved bool) {
	w := s.workers
	if starved == s.starved {
		return
	}
	if s.starved = starved; starved {
		w.starved++
	} else if w.starved--; w.starved == 0 {
		for _, other := range w.sources {
			if other.toldStarvedOnly {
				signal(other.news)
			}
		}
	}
}

// keepPreference ends s's preference if it has not used it, and reports whether
// it is still to have one.
func (s *source) keepPreference(now time.Time) bool {
	w := s.workers
	switch i := slices.Index(w.passedOver, s); {
	case i != 0 || s.window() <= s.held:
		s.preferredSince = time.Time{}
		return i >= 0
	case s.preferredSince.IsZero():
		s.preferredSince = now
	case now.Sub(s.preferredSince) > maxPrefetchWait:
		s.endPreference()
		return false
	}
	return true
}

func (s *source) endPreference() {
	w := s.workers
	if i := slices.Index(w.passedOver, s); i >= 0 {
		w.passedOver, s.preferredSince = slices.Delete(w.passedOver, i, i+1), time.Time{}
		w.tellSources()
	}
}

// accept takes a response's runs.
func (s *source) accept(response *wire.ConsumeResponse) {
	w, now, runs, heard := s.workers, time.Now(), response.GetRuns(), response.GetChosenAfter()
	accepted := make([]run, len(runs))
	w.mu.Lock()
	defer w.mu.Unlock()
	s.setStarved(response.GetStarved())
	for i, sent := range runs {
		r := &accepted[i]
		*r = run{Run: sent, source: s, received: now, incarnation: response.GetIncarnation(), retainedBefore: response.GetRetainedBefore()}
		for _, message := range sent.GetMessages() {
			r.bytes += len(message)
		}
		if s.held++; w.stopping || s.recalling {
			s.end(r)
			continue
		}
		s.admit(r)
	}
	if len(runs) > 0 && !s.recalling {
		s.endPreference()
	}
	if s.recalledBy != 0 && heard >= s.recalledBy {
		s.recalling, s.recalledBy = false, 0
		signal(s.news)
	} else if !s.ticking || len(s.ended) > 0 && s.recalling {
		signal(s.news)
	}
}

// end hands a run over to be reported.
func (s *source) end(r *run) {
	s.held--
	s.ended = append(s.ended, r)
}

func (s *source) endedRuns() int {
	s.workers.mu.Lock()
	defer s.workers.mu.Unlock()
	return len(s.ended)
}

// returnWaitingRuns gives back the queued runs if the workers are not getting to them.
func (s *source) returnWaitingRuns(now time.Time) {
	w := s.workers
	oldest := slices.IndexFunc(w.queue, func(r *run) bool { return r.source == s })
	if oldest < 0 || w.active < w.capacity() || w.cfg.AtMostOnce {
		return
	}
	if waited := now.Sub(w.queue[oldest].received); waited > maxPrefetchWait {
		w.pace.stall(waited, w.cfg.Concurrency)
		s.passOver()
	}
}

// passOver is recall for lack of room, which s is then the first to be offered.
func (s *source) passOver() {
	s.recall()
	if w := s.workers; len(w.sources) > 1 && !slices.Contains(w.passedOver, s) {
		w.passedOver = append(w.passedOver, s)
	}
}

// recall returns every run that has not been started. Those on their way go
// back too, with the window closed until the broker has heard: otherwise they
// would overtake the keyless messages that were returned.
func (s *source) recall() {
	s.recalling = true
	signal(s.news)
	if w := s.workers; (s.mayDrain() || w.cfg.AtMostOnce && !w.stopping) && time.Now().Before(s.leaseEnds) {
		return // they are confirmed, and would be lost
	}
	for _, r := range takeOf(&s.workers.queue, s) {
		s.end(r)
	}
}

// detach gives up all that has not been started, because the stream broke.
func (s *source) detach() {
	w := s.workers
	w.mu.Lock()
	defer w.mu.Unlock()
	s.held -= len(takeOf(&w.queue, s))
	s.dropAnnouncements()
	s.setStarved(false)
	s.cutActive()
	s.endPreference()
	w.tellSources()
}

func (s *source) cutActive() {
	for r := range s.active {
		r.cut = true
	}
}

// renew extends the lease, counted from when the request for it was sent.
func (s *source) renew(sent time.Time) {
	w := s.workers
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.stopping && s.lease.Err() != nil {
		return
	}
	s.leaseEnds = sent.Add(w.cfg.Lease)
	s.watchdog.Reset(time.Until(s.leaseEnds))
	if s.lease.Err() != nil {
		s.lease, s.endLease = context.WithCancel(w.values)
	}
}

func (s *source) checkLease() {
	w := s.workers
	w.mu.Lock()
	defer w.mu.Unlock()
	if time.Now().Before(s.leaseEnds) {
		return
	}
	if len(s.active) > 0 {
		w.client.log.Warn("consumer lost its lease; cancelling its handlers", "topic", s.topic.name, "partition", s.index, "group", w.cfg.Group)
	}
	s.endLease()
	s.setStarved(false) // its primary may have frozen
}
