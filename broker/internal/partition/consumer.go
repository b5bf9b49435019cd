package partition

import (
	"slices"

	"github.com/lanemq/lanemq/internal/backoff"
	"github.com/lanemq/lanemq/internal/wire"
)

// Consumer is one stream of a group's member.
//
// Runs are not pushed to it. The caller asks for them when it is ready to
// send, so a stream that is stuck is given nothing, and one that is busy gets
// longer runs.
type Consumer struct {
	group   *group
	member  *member
	backoff backoff.Policy
	wake    func()
	ended   *wire.Error

	window, runLength int
	// heard is its latest request, and durable the latest whose changes are.
	heard, durable uint64
	// pending has the batches that the requests after durable wait for.
	pending  []pendingRequest
	answered bool // since its last heartbeat
	// waiting means that Lease last had nothing for it, and idle that it is in
	// its group's list.
	waiting, idle bool
}

type pendingRequest struct {
	sequence, batch uint64
}

func (c *Consumer) hasRoom() bool { return len(c.member.runs) < c.window }

func (c *Consumer) end(reason *wire.Error) {
	c.ended, c.member.consumer = reason, nil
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
	if request.GetHeartbeat() {
		c.answered = false
		c.wake()
	}
	c.offer()
	c.group.wakeOne()
	return nil
}

func (p *Partition) report(c *Consumer, report *wire.Report) *wire.Error {
	g, run := c.group, c.member.runs[report.GetToken()]
	if run == nil {
		return nil // it belongs to a lease that has ended, or is a repeat
	}
	confirmed, failed := int(report.GetConfirmed()), report.GetEnd() && report.GetNack() != nil
	if left := len(run.Offsets()); confirmed > left || failed && confirmed == left {
		return invalidf("the report on run %d goes past its end", report.GetToken())
	}
	p.confirm(g, run.Offsets()[:confirmed])
	g.lanes.Confirm(run, confirmed)
	if !report.GetEnd() {
		return nil
	}
	delete(c.member.runs, report.GetToken())
	if failed {
		p.fail(c, run, report.GetNack())
	} else {
		g.lanes.Release(run)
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
	g, m := c.group, c.member
	var runs []*wire.Run
	var spare []wire.Run // made many at a time
	for canSend && g.absent == 0 && c.hasRoom() && g.lanes.Ready() {
		run := g.lanes.NextWithin(c.runLength, p.horizon)
		m.lastToken++
		m.runs[m.lastToken] = run
		offsets := run.Offsets()
		if len(spare) == 0 {
			spare = make([]wire.Run, len(runs)+1)
		}
		next := &spare[0]
		next.Token, next.Attempt, next.Offsets = m.lastToken, g.attempts(offsets[0])+1, offsets
		runs, spare = append(runs, next), spare[1:]
	}
	silent := len(runs) == 0 && c.answered
	c.waiting, c.answered = silent && canSend, true
	c.offer()
	g.wakeOne()
	if silent {
		return nil, nil
	}
	response := &wire.ConsumeResponse{Runs: runs, ChosenAfter: c.heard, Term: p.term}
	p.Acknowledge(c, response)
	return response, nil
}

// Acknowledge brings a response up to date with the requests heard from c.
func (p *Partition) Acknowledge(c *Consumer, response *wire.ConsumeResponse) {
	p.noteDurable(c)
	response.Renewed, response.Durable = c.heard, c.durable
}

// Return takes back runs from Lease that were never sent.
func (p *Partition) Return(c *Consumer, runs []*wire.Run) {
	if c.ended != nil {
		return // they go back with the rest of the member's
	}
	for _, unsent := range runs {
		if run := c.member.runs[unsent.GetToken()]; run != nil {
			delete(c.member.runs, unsent.GetToken())
			c.group.lanes.Release(run)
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

// wakeOne wakes the consumer that has been idle longest, if a lane is ready.
// Its Lease wakes the next if it leaves any.
func (g *group) wakeOne() {
	for len(g.idle) > 0 && g.absent == 0 && g.lanes.Ready() {
		c := g.idle[0]
		g.idle, c.idle = slices.Delete(g.idle, 0, 1), false
		if c.waiting && c.hasRoom() {
			c.waiting = false
			c.wake()
			return
		}
	}
}
