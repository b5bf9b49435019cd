package partition

import (
	"slices"

	"github.com/lanemq/lanemq/internal/wire"
)

// Consumer is one stream of a group's member.
//
// Runs are not pushed to it. The caller asks for them when it is ready to
// send, so a stream that is stuck is given nothing, and one that is busy gets
// longer runs.
type Consumer struct {
	group  *group
	member *member
	wake   func()
	ended  *wire.Error

	batches, atMostOnce bool
	window, runLength   int
	// starvedOnly is its wish, and toldStarved what its last response said.
	starvedOnly, toldStarved bool
	// heard is its latest request, and durable the latest whose changes are.
	heard, durable uint64
	// pending has the batches that the requests after durable wait for.
	pending  []pendingRequest
	answered bool // since its last heartbeat
	// waiting means that Lease last had nothing for it, and idle that it is in
	// its group's list.
	waiting, idle bool
	// withheld is its next response, which waits for the batch withheldFor; see withhold.
	withheld    *wire.ConsumeResponse
	withheldFor uint64
}

type pendingRequest struct {
	sequence, batch uint64
}

func (c *Consumer) hasRoom() bool { return len(c.member.runs) < c.window }

func (c *Consumer) standsBy() bool { return c.member.GetPriority() < c.group.top }

// answer has a response sent, even if there is no run.
func (c *Consumer) answer() {
	c.answered = false
	c.wake()
}

func (c *Consumer) end(reason *wire.Error) {
	c.ended, c.member.consumer = reason, nil
	c.group.streams--
	if c.idle {
		c.group.idle = slices.DeleteFunc(c.group.idle, func(other *Consumer) bool { return other == c })
	}
	c.wake()
}

// Detach ends a stream. The member keeps its runs until its lease ends.
func (p *Partition) Detach(c *Consumer) {
	if c.ended == nil {
		c.end(wire.Unavailablef("the stream has ended"))
		c.group.wakeOne()
	}
}

// Report takes a consumer's request. An error ends the stream.
func (p *Partition) Report(c *Consumer, request *wire.ConsumeRequest) *wire.Error {
	if c.ended != nil {
		return c.ended
	}
	if request.GetWindow() > wire.MaxWindow || request.GetRunLength() > wire.MaxRunLength {
		return invalidf("the window may be at most %d runs, and a run %d messages", wire.MaxWindow, wire.MaxRunLength)
	}
	p.renew(c.member)
	c.window, c.runLength, c.heard = int(request.GetWindow()), int(request.GetRunLength()), request.GetSequence()
	c.starvedOnly = request.GetStarvedOnly()
	for _, report := range request.GetReports() {
		if err := p.report(c, report); err != nil {
			return err
		}
	}
	p.noteDurable(c)
	if n := len(c.pending); n > 0 && c.pending[n-1].batch == p.nextSequence() {
		c.pending = c.pending[:n-1]
	}
	c.pending = append(c.pending, pendingRequest{sequence: c.heard, batch: p.nextSequence()})

	if request.GetLeave() {
		p.removeMember(c.group, c.member, wire.Unavailablef("the consumer has left"))
		return nil
	}
	// It holds other partitions back until it hears that the starved key is served.
	if request.GetHeartbeat() || c.toldStarved && c.hasRoom() {
		c.answer()
	}
	if request.GetAwait() {
		p.whenDurable(c.answer)
	}
	c.offer()
	c.group.wakeOne()
	return nil
}

func (p *Partition) report(c *Consumer, report *wire.Report) *wire.Error {
	g, token := c.group, report.GetToken()
	l, ok := c.member.runs[token]
	if !ok {
		return nil // it belongs to a lease that has ended, or is a repeat
	}
	failed := false
	if l.run != nil && !l.taken {
		confirmed, start := int(report.GetConfirmed()), int(report.GetStart())
		failed = report.GetEnd() && report.GetNack() != nil
		if left := len(l.run.Offsets()); confirmed+start > left || failed && (confirmed == left || start > 0) {
			return invalidf("the report on run %d goes past its end", token)
		}
		p.confirm(g, l.run.Offsets()[:confirmed])
		g.lanes.Confirm(l.run, confirmed)
		if start > 0 {
			g.lanes.Shorten(l.run, start)
			if l.started, l.taken = true, c.atMostOnce; l.taken {
				p.confirm(g, l.run.Offsets())
			}
			c.member.runs[token] = l
		}
	}
	if !report.GetEnd() {
		return nil
	}
	if delete(c.member.runs, token); failed {
		p.fail(g, l.run, report.GetNack(), false)
	} else {
		g.endLease(l)
	}
	return nil
}

func (p *Partition) noteDurable(c *Consumer) {
	for len(c.pending) > 0 && c.pending[0].batch <= p.writes.durable.sequence {
		c.durable, c.pending = c.pending[0].sequence, c.pending[1:]
	}
}

// Lease returns c's next response, with runs if the caller can send any, or
// nil if there is nothing to say until it is woken. The runs have offsets and
// no messages. The caller may shorten one, and gives those it drops to Return.
func (p *Partition) Lease(c *Consumer, canSend bool) (*wire.ConsumeResponse, *wire.Error) {
	if c.ended != nil {
		return nil, c.ended
	}
	if c.withheld != nil {
		return p.release(c), nil
	}
	g, m := c.group, c.member
	var runs []*wire.Run
	var spare []wire.Run // made many at a time
	nextRun := g.lanes.Next
	if c.batches {
		nextRun = g.lanes.NextBatch
	}
	for canSend && c.hasRoom() && g.hasRunFor(c) {
		run := nextRun(c.runLength)
		if !p.dropExpired(g, run) {
			continue
		}
		suspect := g.isolate(run, c.batches)
		token := m.newToken()
		m.runs[token] = lease{run: run, since: p.now}
		offsets := run.Offsets()
		if len(spare) == 0 {
			ready, _ := g.lanes.ReadyLanes()
			spare = make([]wire.Run, 1+min(ready, c.window-len(m.runs)))
			runs = slices.Grow(runs, len(spare))
		}
		next := &spare[0]
		next.Token, next.Attempt, next.Offsets, next.Suspect = token, g.attempts(offsets[0])+1, offsets, suspect
		runs, spare = append(runs, next), spare[1:]
	}
	silent := len(runs) == 0 && c.answered
	c.waiting, c.answered = silent && canSend, true
	c.offer()
	g.wakeOne()
	if silent {
		return nil, nil
	}
	c.toldStarved = canSend && g.hasRunFor(c) && g.lanes.Starved()
	response := &wire.ConsumeResponse{
		Runs: runs, ChosenAfter: c.heard, Term: p.term, Incarnation: g.GetIncarnation(), Starved: c.toldStarved, RetainedBefore: g.GetRetainedBefore(),
	}
	if p.withhold(c, response) {
		return nil, nil
	}
	p.Acknowledge(c, response)
	return response, nil
}

// Acknowledge brings a response up to date with the requests heard from c. It
// reports false if c has ended, so that its runs are no longer worth sending.
func (p *Partition) Acknowledge(c *Consumer, response *wire.ConsumeResponse) bool {
	p.noteDurable(c)
	response.Renewed, response.Durable = c.heard, c.durable
	return c.ended == nil
}

// Return takes back runs from Lease that were never sent.
func (p *Partition) Return(c *Consumer, runs []*wire.Run) {
	if c.ended != nil {
		return // they go back with the rest of the member's
	}
	for _, unsent := range runs {
		if l, ok := c.member.runs[unsent.GetToken()]; ok {
			delete(c.member.runs, unsent.GetToken())
			c.group.endLease(l)
		}
	}
	c.group.wakeOne()
}

// offer lists c as idle if it could take a run now.
func (c *Consumer) offer() {
	if c.waiting && !c.idle && c.hasRoom() {
		c.idle, c.group.idle = true, append(c.group.idle, c)
	}
}

// hasRunFor reports whether c could be given one, if it had room.
func (g *group) hasRunFor(c *Consumer) bool {
	return g.awaited == 0 && !g.GetPaused() && g.lanes.Ready() && !c.standsBy() && (!c.starvedOnly || g.lanes.Starved())
}

// wakeOne wakes the consumer that has been idle longest, if a lane is ready.
// Its Lease wakes the next if it leaves any.
func (g *group) wakeOne() {
	g.wakeTaker()
	g.callIfUnattended()
	for i := 0; i < len(g.idle); {
		c := g.idle[i]
		if !g.hasRunFor(c) {
			if i++; c.starvedOnly || c.standsBy() {
				continue // another may be less choosy
			}
			return
		}
		g.idle, c.idle = slices.Delete(g.idle, i, i+1), false
		if c.waiting && c.hasRoom() {
			c.waiting = false
			c.wake()
			return
		}
	}
}
