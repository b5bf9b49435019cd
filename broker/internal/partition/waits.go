package partition

import (
	"cmp"
	"slices"

	"github.com/lanemq/lanemq/broker/internal/journal"
	"github.com/lanemq/lanemq/internal/wire"
	"github.com/lanemq/lanemq/ordering"
)

// maxSearched bounds the runs and lanes that are looked at to say why one
// message waits in one group.
const maxSearched = 2000

// standIn tells whether g owes a message, and what it then waits for.
func (p *Partition) standIn(g *group, s *segment, offset uint64, lane ordering.Lane) *wire.TracedGroup {
	f := g.failed[offset]
	traced := &wire.TracedGroup{
		Name: g.GetName(), Consumers: uint32(len(g.members)), Attempts: g.attempts(offset), LastError: g.failureOf(offset).GetReason(),
	}
	if !s.owedBy(g).has(int(offset - s.first)) {
		return traced
	}
	if f != nil && f.isDead() {
		traced.State, traced.Time = wire.TracedGroup_STATE_DEAD, f.GetTime()
		return traced
	}
	traced.State = wire.TracedGroup_STATE_OWED
	ahead, queued := g.lanes.Ahead(lane, offset)
	status, _ := g.lanes.Lane(lane)
	switch {
	case offset >= g.fed || !queued && lane.Key != "":
		traced.Waits = []*wire.BlockedLane{{Key: lane.Key, SubKey: lane.SubKey, Offset: offset, Reason: wire.BlockedLane_REASON_LOADING}}
		return traced
	case lane.Key == "":
		// It waits for no other, but the older ones go first.
		status = ordering.LaneStatus{Backlog: g.lanes.Key("").Backlog, First: offset, Leased: !queued}
	}
	traced.Ahead = uint64(ahead)
	// A sub-key waits for a barrier, and that for sub-keys which wait for no lane.
	for more := true; more; {
		blocked := p.explain(g, status)
		traced.Waits = append(traced.Waits, blocked)
		if blocked.GetReason() != wire.BlockedLane_REASON_BARRIER {
			break
		}
		status, more = g.awaitedLane(status)
	}
	return traced
}

// awaitedLane returns the lane that one waits for. Of the many that a barrier
// may, it takes one that is held, and the oldest.
func (g *group) awaitedLane(waiting ordering.LaneStatus) (awaited ordering.LaneStatus, found bool) {
	if waiting.SubKey != "" {
		return g.lanes.Lane(ordering.Lane{Key: waiting.Key})
	}
	seen := 0
	for lane := range g.lanes.Lanes(waiting.Key) {
		if !lane.Waits && (!found || cmp.Or(cmp.Compare(awaited.Hold, lane.Hold), cmp.Compare(lane.First, awaited.First)) < 0) {
			awaited, found = lane, true
		}
		if seen++; seen == maxSearched {
			break
		}
	}
	return awaited, found
}

// explain says why a lane's next message has not been confirmed.
func (p *Partition) explain(g *group, lane ordering.LaneStatus) *wire.BlockedLane {
	f, h := g.failureOf(lane.First), p.undecided[lane.First]
	b := &wire.BlockedLane{
		Key: lane.Key, SubKey: lane.SubKey, Backlog: uint64(lane.Backlog), Offset: lane.First,
		Attempts: f.GetAttempt(), LastError: f.GetReason(), Since: f.GetTime(),
	}
	switch {
	case lane.Leased:
		b.Reason = wire.BlockedLane_REASON_HOLDER
		if b.Holder, b.Since = g.holderOf(lane); f != nil && b.GetHolder() != "" {
			b.Reason = wire.BlockedLane_REASON_RETRY
		}
	case f.GetState() == journal.Failure_STATE_HELD:
		b.Reason = wire.BlockedLane_REASON_HELD
	case h != nil:
		b.Reason, b.Transaction, b.ProducerGroup, b.Since = wire.BlockedLane_REASON_UNDECIDED, h.GetTransaction(), h.GetProducerGroup(), h.GetTime()
	case g.GetPaused() || g.pausedKeys[lane.Key]:
		b.Reason = wire.BlockedLane_REASON_PAUSED
	case f != nil:
		b.Reason, b.RetryAt = wire.BlockedLane_REASON_RETRY, f.GetRetryAt()
	case lane.Waits:
		b.Reason, b.Barrier = wire.BlockedLane_REASON_BARRIER, lane.Barrier
	case g.awaited > 0:
		b.Reason = wire.BlockedLane_REASON_LOADING
	case g.occupied[lane.Key] > 0:
		b.Reason = wire.BlockedLane_REASON_HOLDER
	default:
		b.Reason = wire.BlockedLane_REASON_READY
	}
	return b
}

// holderOf names who has a lane, unless there are too many runs to tell.
func (g *group) holderOf(lane ordering.LaneStatus) (name string, since int64) {
	left := maxSearched
	has := func(run *ordering.Run) bool {
		left--
		return run != nil && run.Lane() == lane.Lane && (lane.Key != "" || slices.Contains(run.Offsets(), lane.First))
	}
	for _, m := range g.members {
		for _, l := range m.runs {
			if has(l.run) {
				return cmp.Or(m.name, storedID(m.GetConsumer()).String()), l.since
			} else if left <= 0 {
				return "", 0
			}
		}
	}
	for _, l := range g.loans.lent {
		if has(l.run) {
			return cmp.Or(l.GetHolder(), "a receipt"), l.GetSince()
		} else if left <= 0 {
			break
		}
	}
	return "", 0
}
