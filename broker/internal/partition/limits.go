package partition

import (
	"google.golang.org/protobuf/proto"

	"github.com/lanemq/lanemq/broker/internal/journal"
	"github.com/lanemq/lanemq/internal/wire"
)

func (g *group) limits() *wire.GroupLimits { return g.GetConfig().GetLimits() }

// setLimits replaces a group's, unless limits is nil, and starts its idle time again.
func (p *Partition) setLimits(g *group, limits *wire.GroupLimits) {
	if limits == nil {
		return
	}
	limits = &wire.GroupLimits{IdleMs: limits.GetIdleMs(), Messages: limits.GetMessages(), Bytes: limits.GetBytes()}
	if proto.Size(limits) == 0 || p.declared(g.GetName()) != nil {
		limits = nil
	}
	if !proto.Equal(limits, g.limits()) {
		p.changeGroup(g, func(record *journal.Group) { record.Config.Limits = limits })
		p.measureGroup(g)
		p.touch(g)
	}
	p.startIdle(g)
}

// startIdle is for a group that may have become idle just now.
func (p *Partition) startIdle(g *group) {
	if len(g.members) == 0 && g.limits().GetIdleMs() > 0 {
		p.changeGroup(g, func(record *journal.Group) { record.IdleSince = p.now })
	}
	p.watchIdle(g)
}

func (p *Partition) watchIdle(g *group) {
	p.timers.cancel(g.idleTimer)
	if idle := boundedMillis(g.limits().GetIdleMs()); idle > 0 && len(g.members) == 0 && !g.deleted {
		g.idleTimer = p.timers.add(g.GetIdleSince()+int64(idle), func() {
			if g.isBorrowedFrom() {
				p.startIdle(g)
			} else {
				p.endGroup(g, errGroupDeleted(g.GetName()))
			}
		})
	}
}

// measureGroup makes g.owedBytes exact, if g has a limit on them.
func (p *Partition) measureGroup(g *group) {
	g.owedBytes = 0
	for i := 0; i < len(p.segments) && g.limits().GetBytes() > 0; i++ {
		g.owedBytes += uint64(p.segments[i].measure(p.segments[i].owedBy(g)).Bytes)
	}
}

// enforceLimits ends a group that owes too much.
func (p *Partition) enforceLimits(g *group) {
	limits := g.limits()
	if limits == nil || g.deleted || g.isSifting() || g.moving > 0 {
		return
	}
	if g.owed == 0 {
		g.owedBytes = 0
	} else if g.owedBytes > limits.GetBytes() {
		p.measureGroup(g)
	}
	if limits.GetMessages() > 0 && uint64(g.owed) > limits.GetMessages() || g.owedBytes > limits.GetBytes() {
		p.endGroup(g, wire.Errorf(wire.Code_CODE_NOT_FOUND, "group %s has been deleted, because its backlog passed its limit", g.GetName()))
	}
}

// endGroup deletes a group with no operator to tell, so the tally counts it.
func (p *Partition) endGroup(g *group, reason *wire.Error) {
	dropped := p.deleteGroup(g, reason)
	p.changeTally(func(t *journal.Tally) {
		t.EndedGroups, t.EndedMessages = t.GetEndedGroups()+1, t.GetEndedMessages()+dropped
	})
}

func (p *Partition) changeTally(change func(*journal.Tally)) {
	p.record(&journal.Record{Kind: &journal.Record_Tally{Tally: p.changedTally(change)}})
}

func (p *Partition) changedTally(change func(*journal.Tally)) *journal.Tally {
	tally := &journal.Tally{}
	proto.Merge(tally, p.tally)
	change(tally)
	return tally
}
