package sim

import (
	"fmt"
	"slices"
	"time"

	"github.com/google/uuid"

	"github.com/lanemq/lanemq/internal/wire"
)

var (
	reclaimedRunning = newEvent("a consumer reclaims a running message")
	reclaimedOutcome = newEvent("a consumer reclaims an outcome")
	suspectTried     = newEvent("a suspect is tried")
	leaseOutlived    = newEvent("a handler outlives its lease")
)

// consumer speaks the protocol as the Go client does, with an inbox.
type consumer struct {
	process
	w      *world
	group  *group
	id     uuid.UUID
	number int

	workers, prefetch, runLength int
	// patience is how long it bears a silent stream.
	lease, patience time.Duration

	session              *session // or nil
	attached             bool
	generation, sequence uint64
	term                 uint64
	incarnation          uint32
	heartbeats           []heartbeat
	heard, leaseEnds     time.Duration
	reporting            bool
	leaving, left        bool

	// A run passes through these. Only a suspect is announced.
	announced, queue, active, ended []*run
	// unsettled has the outcomes that are not known to be durable.
	unsettled []outcome
}

type heartbeat struct {
	sequence uint64
	sent     time.Duration
}

type run struct {
	*wire.Run
	incarnation    uint32
	next, reported int
	announcement   uint64
	nack           *wire.Nack
	// cut starts no further message. outlived means that no lease covers it.
	cut, outlived, hung bool
}

type outcome struct {
	sequence uint64
	reclaim  *wire.Reclaim
}

func (c *consumer) String() string { return fmt.Sprintf("%s/%d", c.group.name, c.number) }

func (w *world) startConsumer(g *group) {
	c := &consumer{
		w: w, group: g, id: w.newID(), number: len(g.consumers),
		workers: 1 + w.IntN(4), prefetch: w.IntN(3), runLength: pick(w, 1, 3, 8), lease: pick(w, 300*ms, 500*ms, 900*ms),
	}
	if w.bulk {
		c.runLength = 32
	}
	c.patience = pick(w, c.lease/2, c.lease*2)
	g.consumers, w.consumers = append(g.consumers, c), append(w.consumers, c)
	c.connect()
	c.tick()
}

// replace ends c, and starts another in a while.
func (c *consumer) replace() {
	w := c.w
	c.dead = true
	w.logf("%v ends", c)
	w.consumers = slices.DeleteFunc(w.consumers, func(other *consumer) bool { return other == c })
	w.after(w.upTo(300*ms), nil, func() { w.startConsumer(c.group) })
}

func (c *consumer) tick() {
	if c.session != nil && c.w.now-c.heard > c.patience {
		c.disconnect()
	}
	c.report(true)
	c.w.after(c.lease/3, &c.process, c.tick)
}

func (c *consumer) connect() {
	w, s := c.w, &session{consumer: c}
	c.session, c.sequence, c.heard, c.heartbeats = s, 0, w.now, []heartbeat{{1, w.now}}
	c.generation++
	if w.now >= c.leaseEnds && len(c.active)+len(c.ended)+len(c.unsettled) > 0 {
		c.group.contested = true
	}
	request := c.newRequest()
	for _, r := range c.ended {
		c.remember(r)
	}
	c.ended = nil
	a := &wire.Attach{
		Group: c.group.name, Config: c.group.config, Consumer: c.id[:], Generation: c.generation,
		LeaseMs: uint32(c.lease / ms), Term: c.term, Incarnation: c.incarnation,
	}
	for i := range c.unsettled {
		c.unsettled[i].sequence, a.Reclaims = c.sequence, append(a.Reclaims, c.unsettled[i].reclaim)
		w.saw(reclaimedOutcome)
	}
	for _, r := range c.active {
		r.reported, a.Reclaims = r.next, append(a.Reclaims, c.reclaim(r, r.next, wire.Reclaim_STATE_RUNNING))
		if w.saw(reclaimedRunning); r.GetSuspect() {
			c.group.debts[r.GetOffsets()[0]].blames++ // each loss of a lease counts
		}
	}
	for _, r := range a.GetReclaims() {
		w.logf("%v, generation %d, reclaims %d as %v", c, c.generation, r.GetOffset(), r.GetState())
	}
	request.Attach = a
	w.push(&s.up, nil, func() { s.open(request) })
}

func (c *consumer) reclaim(r *run, i int, state wire.Reclaim_State) *wire.Reclaim {
	m := c.w.ledger.entries[r.GetOffsets()[i]]
	return &wire.Reclaim{
		State: state, Token: r.GetToken(), Incarnation: r.incarnation, Suspect: r.GetSuspect(), Nack: r.nack,
		Key: m.key, SubKey: m.subKey, Offset: m.offset,
	}
}

func (c *consumer) remember(r *run) {
	if r.nack != nil {
		c.unsettled = append(c.unsettled, outcome{c.sequence, c.reclaim(r, r.next, wire.Reclaim_STATE_FAILED)})
	} else if r.next > 0 {
		c.unsettled = append(c.unsettled, outcome{c.sequence, c.reclaim(r, r.next-1, wire.Reclaim_STATE_HANDLED)})
	}
}

// disconnect gives up all that has not started.
func (c *consumer) disconnect() {
	s := c.session
	s.receive(s.detach)
	if c.left {
		c.replace()
		return
	}
	c.session, c.attached, c.queue, c.announced = nil, false, nil, nil
	for _, r := range c.active {
		r.cut = true
	}
	c.w.after(c.w.upTo(100*ms), &c.process, c.connect)
}

// accept takes a response. A rogue primary's word is no lease, though the consumer cannot know.
func (c *consumer) accept(response *wire.ConsumeResponse, rogue bool) {
	w := c.w
	c.attached, c.heard, c.term, c.incarnation = true, w.now, response.GetTerm(), response.GetIncarnation()
	if rogue || w.now >= c.leaseEnds && len(c.active)+len(c.ended)+len(c.unsettled) > 0 {
		c.group.contested = true
	}
	for _, r := range c.active {
		r.outlived = r.outlived || rogue || w.now >= c.leaseEnds
	}
	for _, r := range slices.Concat(c.queue, c.announced) {
		r.outlived = r.outlived || rogue
	}
	for len(c.heartbeats) > 0 && c.heartbeats[0].sequence <= response.GetRenewed() {
		c.leaseEnds, c.heartbeats = c.heartbeats[0].sent+c.lease, c.heartbeats[1:]
	}
	for len(c.unsettled) > 0 && c.unsettled[0].sequence <= response.GetDurable() {
		c.unsettled = c.unsettled[1:]
	}
	for len(c.announced) > 0 && c.announced[0].announcement != 0 && c.announced[0].announcement <= response.GetDurable() {
		c.queue, c.announced = append(c.queue, c.announced[0]), c.announced[1:]
		w.saw(suspectTried)
	}
	for _, sent := range response.GetRuns() {
		if r := (&run{Run: sent, incarnation: c.incarnation, outlived: rogue}); sent.GetSuspect() {
			c.announced = append(c.announced, r)
		} else {
			c.queue = append(c.queue, r)
		}
	}
	c.work()
}

// capacity has a worker more for each that hangs, since keys do compete for workers.
func (c *consumer) capacity() int {
	n := c.workers
	for _, r := range c.active {
		if r.hung {
			n++
		}
	}
	return n
}

// work starts the queued runs that it can, and has any news reported.
func (c *consumer) work() {
	for len(c.queue) > 0 && (len(c.active) < c.capacity() || c.leaving) {
		r := c.queue[0]
		c.queue, c.active = c.queue[1:], append(c.active, r)
		c.handle(r)
	}
	if len(c.ended)+len(c.announced) > 0 {
		c.reportSoon()
	}
}

func (c *consumer) reportSoon() {
	if !c.reporting {
		c.reporting = true
		c.w.after(c.w.upTo(5*ms), &c.process, func() {
			c.reporting = false
			c.report(false)
		})
	}
}

func (c *consumer) newRequest() *wire.ConsumeRequest {
	c.sequence++
	request := &wire.ConsumeRequest{Sequence: c.sequence, RunLength: uint32(c.runLength)}
	if !c.leaving {
		request.Window = uint32(c.capacity() + c.prefetch)
	}
	return request
}

func (c *consumer) report(beat bool) {
	if !c.attached || c.left {
		return
	}
	w, s, request := c.w, c.session, c.newRequest()
	progress := func(r *run) *wire.Report {
		report := &wire.Report{Token: r.GetToken(), Confirmed: uint32(r.next - r.reported)}
		r.reported, request.Reports = r.next, append(request.Reports, report)
		return report
	}
	for _, r := range c.active {
		if r.next > r.reported {
			progress(r)
		}
	}
	for _, r := range c.ended {
		report := progress(r)
		report.End, report.Nack = true, r.nack
		c.remember(r)
	}
	for _, r := range c.announced {
		if r.announcement == 0 {
			r.announcement, request.Await, progress(r).Start = c.sequence, true, 1
			c.group.debts[r.GetOffsets()[0]].blames++
		}
	}
	c.ended, c.left = nil, c.leaving && len(c.active) == 0
	if request.Heartbeat, request.Leave = beat, c.left; beat {
		c.heartbeats = append(c.heartbeats, heartbeat{c.sequence, w.now})
	}
	s.receive(func() { s.report(request) })
}
