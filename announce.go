package lanemq

import (
	"slices"
	"time"

	"github.com/lanemq/lanemq/internal/wire"
)

// announcements are the runs that may not start until the broker durably knows
// that they do. At most once, that is every run, since the announcement is its
// confirm. Otherwise it is only a suspect: a message that may have killed a
// consumer, and that is blamed if this one dies too.
type announcements struct {
	// unannounced go in the next request, and announced wait for its answer.
	unannounced, announced []*run
	// trialEnds is the request that reported the end of the suspect on trial.
	trialEnds uint64
}

// trials lets a consumer run one suspect at a time, over all partitions. Those
// that wait take up no worker.
type trials struct {
	suspects []*run
	// onTrial is set until the broker has heard how it ended.
	onTrial *run
}

// admit sends a new run on its way to a worker.
func (s *source) admit(r *run) {
	switch w := s.workers; {
	case w.cfg.AtMostOnce && w.pulls() && w.active+len(w.queue)+w.announcing() >= w.capacity():
		// Every partition was offered the room. Once confirmed, it might never be pulled.
		s.end(r)
		s.passOver()
	case w.cfg.AtMostOnce:
		s.unannounced = append(s.unannounced, r)
		signal(s.news)
	case r.GetSuspect():
		w.suspects = append(w.suspects, r)
		w.nextTrial()
		signal(s.news) // it has used none of the room
	default:
		w.enqueue(r)
	}
}

func (w *workers) nextTrial() {
	if w.onTrial == nil && len(w.suspects) > 0 && !w.stopping {
		w.onTrial, w.suspects[0], w.suspects = w.suspects[0], nil, w.suspects[1:]
		s := w.onTrial.source
		s.unannounced = append(s.unannounced, w.onTrial)
		signal(s.news)
	}
}

// announcing counts the runs that have a claim on a worker, and are not queued yet.
func (w *workers) announcing() (n int) {
	if !w.cfg.AtMostOnce && w.onTrial == nil {
		return 0
	}
	for _, s := range w.sources {
		n += len(s.unannounced) + len(s.announced)
	}
	return n
}

func (s *source) announce(request *wire.ConsumeRequest) {
	for _, r := range s.unannounced {
		r.announced = request.GetSequence()
		request.Reports = append(request.Reports, &wire.Report{Token: r.GetToken(), Start: uint32(len(r.GetMessages()))})
	}
	request.Await = len(s.unannounced) > 0 || s.trialEnds == request.GetSequence()
	s.announced, s.unannounced = append(s.announced, s.unannounced...), nil
}

// heard acts on the broker's word that the requests up to sequence are durable.
func (s *source) heard(sequence uint64) {
	w := s.workers
	for len(s.announced) > 0 && s.announced[0].announced <= sequence {
		r := s.announced[0]
		if s.announced[0], s.announced = nil, s.announced[1:]; w.stopping && !s.mayDrain() {
			s.end(r)
			signal(s.news)
		} else {
			r.received = time.Now()
			w.enqueue(r)
		}
	}
	if s.trialEnds != 0 && s.trialEnds <= sequence {
		s.trialEnds, w.onTrial = 0, nil
		w.nextTrial()
	}
}

// mayDrain reports whether runs may start although the consumer is stopping.
func (s *source) mayDrain() bool {
	return s.workers.cfg.AtMostOnce && !s.workers.pulls() && s.lease.Err() == nil
}

// mustDrain reports whether a stopping consumer has confirmed messages that no handler has had.
func (s *source) mustDrain() bool {
	queued := func(r *run) bool { return r.source == s }
	return s.mayDrain() && len(s.announced) > 0 || slices.ContainsFunc(s.workers.queue, queued)
}

// takeUnannounced removes the source's runs that wait to be announced, and returns them.
func (s *source) takeUnannounced() (taken []*run) {
	taken, s.unannounced = s.unannounced, nil
	return append(taken, takeOf(&s.workers.suspects, s)...)
}

// dropAnnouncements is for a stream that has broken.
func (s *source) dropAnnouncements() {
	w := s.workers
	s.held -= len(s.takeUnannounced()) + len(s.announced)
	s.announcements = announcements{}
	if _, running := s.active[w.onTrial]; w.onTrial != nil && w.onTrial.source == s && !running {
		w.onTrial = nil
		w.nextTrial()
	}
	w.hasRuns.Broadcast()
}
