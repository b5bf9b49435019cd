package partition

import (
	"cmp"
	"maps"
	"slices"

	"github.com/google/uuid"
	"google.golang.org/protobuf/proto"

	"github.com/lanemq/lanemq/broker/internal/journal"
	"github.com/lanemq/lanemq/internal/wire"
)

// maxMembers is for each group. Past it, an attach is refused as full.
const maxMembers = 10_000

// Attach starts a consumer's stream, and makes its group, at the offset from, if
// need be. The caller waits until that is durable before it calls Lease. wake is
// called, and must not block, when Lease may have something to return.
func (p *Partition) Attach(a *wire.Attach, from uint64, wake func()) (*Consumer, *wire.Error) {
	c := &Consumer{wake: wake, batches: a.GetBatches(), atMostOnce: a.GetAtMostOnce()}
	id, err := toID("consumer", a.GetConsumer())
	if err = cmp.Or(err, p.checkAttach(a)); err != nil {
		return nil, err
	}
	if c.group, err = p.ensureGroup(a.GetGroup(), a.GetConfig(), from); err != nil {
		return nil, err
	}
	g, m := c.group, c.group.members[id]
	switch {
	case m == nil && len(g.members) >= maxMembers:
		return nil, fullf("group %s has its limit of %d consumers", g.GetName(), maxMembers)
	case m == nil:
		m = p.join(g, id, a)
	case a.GetLeaseMs() != m.GetLeaseMs():
		return nil, invalidf("a consumer cannot change the length of its lease")
	case a.GetGeneration() <= m.GetGeneration():
		return nil, wire.Unavailablef("the consumer has a newer stream")
	default:
		record := proto.CloneOf(m.Member)
		record.Generation = a.GetGeneration()
		p.record(&journal.Record{Kind: &journal.Record_Join{Join: record}})
	}
	// After a start, nobody knows which of its runs the member's lease still covers.
	absent, had := m.absent, maps.Clone(m.runs)
	p.resetMember(g, m, wire.Unavailablef("the consumer has a newer stream"))
	p.renew(m)
	c.member, m.consumer, m.name = m, c, wire.Reason(a.GetName())
	g.streams, g.called = g.streams+1, false
	known := m.known
	if a.GetTerm() == p.term {
		known = p.nextOffset
	}
	for _, reclaim := range a.GetReclaims() {
		p.reclaim(c, reclaim, known)
		if _, covered := had[reclaim.GetToken()]; covered || absent {
			g.shield(m, reclaim)
		}
	}
	g.wakeOne()
	return c, nil
}

func (p *Partition) checkAttach(a *wire.Attach) *wire.Error {
	if lease := millis(a.GetLeaseMs()); lease < wire.MinLease || lease > wire.MaxLease {
		return invalidf("the lease is %v; it must be from %v to %v", lease, wire.MinLease, wire.MaxLease)
	}
	running := 0
	for _, r := range a.GetReclaims() {
		if r.GetState() == wire.Reclaim_STATE_RUNNING {
			running++
		}
		if err := wire.CheckKey(r.GetKey()); err != nil {
			return err
		}
	}
	if running > wire.MaxWindow {
		return invalidf("a consumer may hold at most %d runs, and this one reclaims %d", wire.MaxWindow, running)
	}
	// A consumer that was away at the deletion must not bring its group back. An
	// incarnation that has never been is from before the store was restored.
	g, had := p.groups.byName[a.GetGroup()], a.GetIncarnation()
	if had != 0 && had <= p.groups.incarnation && (g == nil || g.GetId() > had) {
		return errGroupDeleted(a.GetGroup())
	}
	if g == nil && a.GetMustExist() {
		_, err := p.findGroup(a.GetGroup())
		return err
	}
	return nil
}

func (p *Partition) join(g *group, id uuid.UUID, a *wire.Attach) *member {
	p.record(&journal.Record{Kind: &journal.Record_Join{Join: &journal.Member{
		Group: g.GetId(), Consumer: id[:], LeaseMs: a.GetLeaseMs(), Priority: a.GetPriority(), Generation: a.GetGeneration(),
	}}})
	// Only when it is new, so that an old one's reconnect undoes no later change.
	if a.GetIncarnation() == 0 {
		p.setPolicy(g, a.GetConfig().GetFailurePolicy())
		p.setLimits(g, a.GetConfig().GetLimits())
	}
	p.watchIdle(g)
	m := g.members[id]
	p.renew(m)
	p.watchLease(g, m)
	return m
}

// shield keeps a key waiting for a handler that has its lease, and whose reclaim
// was void. An earlier handler of the message, which had lost its own lease, can
// cause that by reclaiming first.
func (g *group) shield(m *member, r *wire.Reclaim) {
	if _, has := m.runs[r.GetToken()]; !has && r.GetState() == wire.Reclaim_STATE_RUNNING && r.GetKey() != "" {
		m.runs[r.GetToken()] = lease{key: r.GetKey()}
		g.occupy(r.GetKey(), 1)
	}
}

// reclaim brings a lane up to where a consumer had got on an earlier stream.
// It does nothing if the lane has moved on, or is in another's hands.
func (p *Partition) reclaim(c *Consumer, r *wire.Reclaim, known uint64) {
	g, m, offsets := c.group, c.member, []uint64{r.GetOffset()}
	running := r.GetState() == wire.Reclaim_STATE_RUNNING
	if running {
		if _, repeated := m.runs[r.GetToken()]; repeated {
			return
		}
		// Even if the reclaim is void, the consumer will report on this token.
		m.lastToken = max(m.lastToken, r.GetToken())
		offsets = append(offsets, r.GetFollowing()[:min(len(r.GetFollowing()), wire.MaxRunLength)]...)
	}
	if r.GetIncarnation() != g.GetIncarnation() {
		if running {
			m.runs[r.GetToken()] = lease{}
			g.awaited++
		}
		return
	}
	if c.atMostOnce && running && r.GetKey() != "" {
		// Its messages were confirmed before it started, but the next ones must still wait.
		m.runs[r.GetToken()] = lease{key: r.GetKey()}
		g.occupy(r.GetKey(), 1)
	}
	// The lanes keep a dead message until that is durable, though it may be redriven or dropped by then.
	past := func(offset uint64) bool {
		return g.failureOf(offset).GetState() != journal.Failure_STATE_UNSPECIFIED || !p.owes(g, offset)
	}
	if c.atMostOnce || offsets[len(offsets)-1] >= known || slices.ContainsFunc(offsets, past) {
		return
	}
	if r.GetState() == wire.Reclaim_STATE_FAILED && r.GetNack().GetAttempt() <= g.attempts(r.GetOffset()) {
		return // the nack is in the journal, and so are the confirms before it
	}
	run, before := g.lanes.Claim(g.lane(r.GetKey(), r.GetSubKey()), offsets...)
	if run == nil {
		return
	}
	p.confirm(g, before)
	switch r.GetState() {
	case wire.Reclaim_STATE_RUNNING:
		m.runs[r.GetToken()] = lease{run: run, since: p.now, started: r.GetSuspect()}
	case wire.Reclaim_STATE_FAILED:
		p.fail(g, run, r.GetNack(), false)
	case wire.Reclaim_STATE_HANDLED:
		p.confirm(g, run.Offsets())
		g.lanes.Confirm(run, 1)
		g.lanes.Release(run)
	default:
		g.lanes.Release(run)
	}
}
