package partition

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/lanemq/lanemq/broker/internal/journal"
	"github.com/lanemq/lanemq/internal/backoff"
	"github.com/lanemq/lanemq/internal/wire"
	"github.com/lanemq/lanemq/ordering"
)

// Past these, an attach is refused as full.
const (
	maxGroups  = 10_000
	maxMembers = 10_000
)

// member is a consumer with a lease. It outlives its streams: a broken
// connection does not show that its handlers have stopped.
//
// Runs are not journaled, which would cost each one a write. Membership is. So
// after a restart the group knows who may be running something, and waits for
// each of them to say what, or for its lease to end.
type member struct {
	*journal.Member
	runs      map[uint64]*ordering.Run // by token
	lastToken uint64
	expires   int64
	timer     *timer

	consumer   *Consumer // its stream, if it has one
	generation uint64
	// absent means that it has not attached since the start.
	absent bool
	// known is the offset below which it may have had runs from an earlier
	// primary. A restored store gives later offsets to other messages.
	known uint64
}

func (m *member) lease() time.Duration { return time.Duration(m.GetLeaseMs()) * time.Millisecond }

func (p *Partition) putMember(g *group, record *journal.Member) {
	id := storedID(record.GetConsumer())
	g.members[id] = &member{Member: record, runs: map[uint64]*ordering.Run{}}
	p.checkpoint.put(memberKey(g, id), func() *journal.Chunk {
		return &journal.Chunk{Kind: &journal.Chunk_Member{Member: record}}
	})
}

func (p *Partition) dropMember(g *group, record *journal.Member) {
	id := storedID(record.GetConsumer())
	delete(g.members, id)
	p.checkpoint.drop(memberKey(g, id))
}

// awaitMember gives a member from before the start one lease to come back in.
func (p *Partition) awaitMember(g *group, m *member) {
	m.absent, m.known = true, p.nextOffset
	g.absent++
	p.renew(m)
	p.watchLease(g, m)
}

func (p *Partition) renew(m *member) { m.expires = p.now + int64(m.lease()) }

func (p *Partition) watchLease(g *group, m *member) {
	m.timer = p.timers.add(m.expires, func() {
		if m.expires > p.now {
			p.watchLease(g, m)
		} else {
			p.removeMember(g, m, wire.Unavailablef("the consumer's lease of %v has ended", m.lease()))
		}
	})
}

func (p *Partition) removeMember(g *group, m *member, reason *wire.Error) {
	p.timers.cancel(m.timer)
	p.resetMember(g, m, reason)
	p.record(&journal.Record{Kind: &journal.Record_Leave{Leave: m.Member}})
	g.wakeOne()
}

// resetMember ends m's stream and returns its runs.
func (p *Partition) resetMember(g *group, m *member, reason *wire.Error) {
	if m.consumer != nil {
		m.consumer.end(reason)
	}
	for _, token := range slices.Sorted(maps.Keys(m.runs)) {
		g.lanes.Release(m.runs[token])
	}
	clear(m.runs)
	if m.absent {
		m.absent = false
		g.absent--
	}
}

// Attach starts a consumer's stream, and makes its group if need be. The
// caller waits until that is durable before it calls Lease. wake is called,
// and must not block, when Lease may have something to return.
func (p *Partition) Attach(a *wire.Attach, wake func()) (*Consumer, *wire.Error) {
	c := &Consumer{wake: wake, backoff: backoff.Policy{Min: millis(a.GetMinBackoffMs()), Max: millis(a.GetMaxBackoffMs())}}
	id, err := toID("consumer", a.GetConsumer())
	if err = cmp.Or(err, checkAttach(a, c.backoff)); err != nil {
		return nil, err
	}
	if c.group, err = p.group(a.GetGroup()); err != nil {
		return nil, err
	}
	g, m := c.group, c.group.members[id]
	switch {
	case m == nil && len(g.members) >= maxMembers:
		return nil, fullf("group %s has its limit of %d consumers", g.name, maxMembers)
	case m == nil:
		p.record(&journal.Record{Kind: &journal.Record_Join{Join: &journal.Member{Group: g.id, Consumer: id[:], LeaseMs: a.GetLeaseMs()}}})
		m = g.members[id]
		p.renew(m)
		p.watchLease(g, m)
	case a.GetLeaseMs() != m.GetLeaseMs():
		return nil, invalidf("a consumer cannot change the length of its lease")
	case a.GetGeneration() <= m.generation:
		return nil, wire.Unavailablef("the consumer has a newer stream")
	}
	p.resetMember(g, m, wire.Unavailablef("the consumer has a newer stream"))
	p.renew(m)
	c.member, m.consumer, m.generation = m, c, a.GetGeneration()
	known := m.known
	if a.GetTerm() == p.term {
		known = p.nextOffset
	}
	for _, reclaim := range a.GetReclaims() {
		p.reclaim(c, reclaim, known)
	}
	g.wakeOne()
	return c, nil
}

func millis(n uint32) time.Duration { return time.Duration(n) * time.Millisecond }

func checkAttach(a *wire.Attach, policy backoff.Policy) *wire.Error {
	if lease := millis(a.GetLeaseMs()); lease < wire.MinLease || lease > wire.MaxLease {
		return invalidf("the lease is %v; it must be from %v to %v", lease, wire.MinLease, wire.MaxLease)
	}
	if policy.Min == 0 || policy.Min > policy.Max || policy.Max > wire.MaxBackoff {
		return invalidf("the backoff is from %v to %v; it must be positive, in order, and at most %v", policy.Min, policy.Max, wire.MaxBackoff)
	}
	return wire.CheckName("group", a.GetGroup())
}

// group finds or makes a group.
func (p *Partition) group(name string) (*group, *wire.Error) {
	if p.groupNames[name] == nil {
		if len(p.groups) >= maxGroups {
			return nil, fullf("the topic has its limit of %d groups", maxGroups)
		}
		p.record(&journal.Record{Kind: &journal.Record_AddGroup{AddGroup: &journal.Group{Id: uint32(len(p.groups)), Name: name}}})
		p.feed(p.groupNames[name])
	}
	return p.groupNames[name], nil
}

// reclaim brings a lane up to where a consumer had got on an earlier stream.
// It does nothing if the lane has moved on, or is in another's hands.
func (p *Partition) reclaim(c *Consumer, r *wire.Reclaim, known uint64) {
	g, m := c.group, c.member
	running := r.GetState() == wire.Reclaim_STATE_RUNNING
	if running {
		// Even if the reclaim is void, the consumer will report on this token.
		m.lastToken = max(m.lastToken, r.GetToken())
	}
	if r.GetOffset() >= known || running && m.runs[r.GetToken()] != nil {
		return
	}
	if r.GetState() == wire.Reclaim_STATE_FAILED && r.GetNack().GetAttempt() <= g.attempts(r.GetOffset()) {
		return // the nack is in the journal, and so are the confirms before it
	}
	run, before := g.lanes.Claim(ordering.Lane{Key: r.GetKey(), SubKey: r.GetSubKey()}, r.GetOffset())
	if run == nil {
		return
	}
	p.confirm(g, before)
	switch r.GetState() {
	case wire.Reclaim_STATE_RUNNING:
		m.runs[r.GetToken()] = run
	case wire.Reclaim_STATE_FAILED:
		p.fail(c, run, r.GetNack())
	case wire.Reclaim_STATE_HANDLED:
		p.confirm(g, run.Offsets())
		g.lanes.Confirm(run, 1)
		g.lanes.Release(run)
	default:
		g.lanes.Release(run)
	}
}
