package sim

import (
	"slices"

	"github.com/lanemq/lanemq/broker/internal/partition"
	"github.com/lanemq/lanemq/internal/wire"
)

var (
	rogueAnswered = newEvent("a primary serves a consumer after its node's lease has ended")
	runsReturned  = newEvent("runs are cut short or taken back before they are sent")
)

// session is one consumer's stream, and the primary's end of it.
type session struct {
	consumer *consumer
	up, down pipe

	primary                         *primary // once the first request has arrived
	state                           *partition.Consumer
	attached, closed, woken, leaves bool
}

// open takes a stream's first request, at whichever primary it reaches.
func (s *session) open(request *wire.ConsumeRequest) {
	w := s.consumer.w
	p := w.route()
	if p == nil || p.unleased && !p.rogue || p.thaw > w.now {
		s.close()
		return
	}
	s.primary, p.sessions = p, append(p.sessions, s)
	p.do(func() {
		w.logf("primary %d: %v attaches, generation %d", p.epoch, s.consumer, request.GetAttach().GetGeneration())
		var refusal *wire.Error
		if s.state, refusal = p.state.Attach(request.GetAttach(), 0, s.wake); refusal != nil {
			s.refuse(refusal)
			return
		}
		s.report(request)
		p.whenDurable(func() {
			s.attached = true
			s.wake()
		})
	})
}

// receive carries a command of the consumer's to the primary.
func (s *session) receive(command func()) {
	w, p := s.consumer.w, s.primary
	var to *process
	if p != nil {
		to = &p.process
	}
	w.push(&s.up, to, func() {
		if !s.closed {
			s.primary.do(command)
		}
	})
}

func (s *session) report(request *wire.ConsumeRequest) {
	if w := s.consumer.w; w.trace != nil {
		for _, r := range request.GetReports() {
			w.logf("primary %d: %v reports on run %d: %d confirmed, end %t, nack %t", s.primary.epoch, s.consumer, r.GetToken(), r.GetConfirmed(), r.GetEnd(), r.GetNack() != nil)
		}
	}
	if refusal := s.primary.state.Report(s.state, request); refusal != nil {
		s.refuse(refusal)
	} else if request.GetLeave() {
		s.leaves = true
		s.primary.whenDurable(s.close)
	}
}

func (s *session) refuse(refusal *wire.Error) {
	w := s.consumer.w
	// A rogue may not know of a group that its successor made.
	if refusal.GetCode() != wire.Code_CODE_UNAVAILABLE && !s.primary.unleased {
		w.violate(drains, "%v is refused for good: %v", s.consumer, refusal)
	}
	w.logf("primary %d: %v: %s", s.primary.epoch, s.consumer, refusal.GetReason())
	s.detach()
}

func (s *session) detach() {
	if s.state != nil {
		s.primary.state.Detach(s.state)
	}
	s.close()
}

func (s *session) close() {
	if s.closed {
		return
	}
	s.closed = true
	if p := s.primary; p != nil {
		p.sessions = slices.DeleteFunc(p.sessions, func(other *session) bool { return other == s })
	}
	s.answer(s.consumer.disconnect)
}

func (p *primary) closeSessions() {
	for len(p.sessions) > 0 {
		p.sessions[0].close()
	}
}

func (s *session) answer(arrive func()) {
	c := s.consumer
	c.w.push(&s.down, &c.process, func() {
		if c.session == s {
			arrive()
		}
	})
}

func (s *session) wake() {
	if p := s.primary; s.attached && !s.woken {
		s.woken = true
		p.w.after(p.w.upTo(p.w.slowness/8), &p.process, func() { p.do(s.lease) })
	}
}

func (s *session) lease() {
	p, w := s.primary, s.primary.w
	s.woken = false
	for !s.closed && !s.leaves {
		response, refusal := p.state.Lease(s.state, true)
		if refusal != nil {
			s.refuse(refusal)
		}
		if response == nil {
			return
		}
		// As at a limit on bytes or credit.
		if runs := response.GetRuns(); len(runs) > 0 && w.inject(runsReturned, 1) {
			p.state.Return(s.state, runs[1:])
			response.Runs, runs[0].Offsets = runs[:1], runs[0].GetOffsets()[:1]
		}
		for _, run := range response.GetRuns() {
			if w.trace != nil {
				w.logf("primary %d: %v gets run %d of %v", p.epoch, s.consumer, run.GetToken(), run.GetOffsets())
			}
			if run.Messages = w.store.read(run.GetOffsets()); p.fenced() && len(run.GetMessages()) < len(run.GetOffsets()) {
				p.end()
				return
			}
			w.checkRun(s.consumer.group, run, !p.unleased)
		}
		rogue := p.unleased
		if rogue {
			w.saw(rogueAnswered)
		}
		s.answer(func() { s.consumer.accept(response, rogue) })
	}
}
