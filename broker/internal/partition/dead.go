package partition

import (
	"slices"

	"github.com/lanemq/lanemq/broker/internal/journal"
	"github.com/lanemq/lanemq/internal/wire"
)

// deadPage is the most dead messages that are listed at once.
const deadPage = 1000

// ErrBeingTried refuses a retry or a skip of which every message is in a handler's hands.
var ErrBeingTried = wire.Unavailablef("a handler is trying the message just now")

// selectFailures returns the offsets of those that pass a test, in no order. If
// any are named, it looks at no others.
func (g *group) selectFailures(named []uint64, test func(*failure) bool) (offsets []uint64) {
	for _, offset := range named {
		if f := g.failed[offset]; f != nil && test(f) {
			offsets = append(offsets, offset)
		}
	}
	if len(named) > 0 {
		return offsets
	}
	for offset, f := range g.failed {
		if test(f) {
			offsets = append(offsets, offset)
		}
	}
	return offsets
}

// ListDead returns a page without the messages themselves.
func (p *Partition) ListDead(request *wire.ListDeadRequest) (page []*wire.DeadMessage, _ *wire.Error) {
	g, err := p.findGroup(request.GetGroup())
	if err != nil {
		return nil, err
	}
	offsets := g.selectFailures(nil, func(f *failure) bool {
		return f.GetState() == journal.Failure_STATE_DEAD && f.GetOffset() >= request.GetFromOffset()
	})
	slices.Sort(offsets)
	for _, offset := range offsets[:min(len(offsets), deadPage)] {
		f := g.failed[offset]
		page = append(page, &wire.DeadMessage{Offset: offset, Attempts: f.GetAttempt(), LastError: f.GetReason(), Time: f.GetTime()})
	}
	return page, nil
}

// Selected returns the offsets that a command would resolve, in no order, so
// that the caller can have Manage take a long list in steps.
func (p *Partition) Selected(group string, command *wire.Resolve) ([]uint64, *wire.Error) {
	g, err := p.findGroup(group)
	if err != nil {
		return nil, err
	}
	return g.selected(command)
}

func (g *group) selected(command *wire.Resolve) ([]uint64, *wire.Error) {
	if command.GetSubKey() != "" && g.GetConfig().GetStrict() {
		return nil, invalidf("group %s is strict, so its lanes have no sub-keys to select by", g.GetName())
	}
	action := command.GetAction()
	if action < wire.Resolve_ACTION_RETRY || action > wire.Resolve_ACTION_DROP {
		return nil, invalidf("%d is no action that this broker knows", action)
	}
	onDead := action == wire.Resolve_ACTION_REDRIVE || action == wire.Resolve_ACTION_DROP
	// Whoever skips all means what is stuck, not what has just failed once and may yet succeed.
	onlyHeld := action == wire.Resolve_ACTION_SKIP && command.Key == nil && command.SubKey == nil && len(command.GetOffsets()) == 0
	return g.selectFailures(command.GetOffsets(), func(f *failure) bool {
		return f.isDead() == onDead && f.GetState() != journal.Failure_STATE_REDRIVEN &&
			(!onlyHeld || f.GetState() == journal.Failure_STATE_HELD) &&
			(command.Key == nil || command.GetKey() == f.GetLane().GetKey()) &&
			(command.SubKey == nil || command.GetSubKey() == f.GetLane().GetSubKey())
	}), nil
}

// resolve acts on failed messages for an operator, and counts them.
func (p *Partition) resolve(g *group, command *wire.Resolve) (uint64, *wire.Error) {
	offsets, err := g.selected(command)
	if err != nil {
		return 0, err
	}
	slices.Sort(offsets)
	offsets = slices.Compact(offsets)
	switch action := command.GetAction(); action {
	case wire.Resolve_ACTION_RETRY, wire.Resolve_ACTION_SKIP:
		return p.unblock(g, offsets, action == wire.Resolve_ACTION_SKIP)
	case wire.Resolve_ACTION_REDRIVE:
		for _, offset := range offsets {
			p.changeFailure(g, g.failed[offset], func(f *journal.Failure) { f.State = journal.Failure_STATE_REDRIVEN })
		}
	case wire.Resolve_ACTION_DROP:
		p.confirmAs(journal.Confirm_CAUSE_DROPPED, g, offsets)
		p.changeGroup(g, func(record *journal.Group) { record.Dropped += uint64(len(offsets)) })
	}
	return uint64(len(offsets)), nil
}

// unblock retries or skips the messages that no handler has.
func (p *Partition) unblock(g *group, offsets []uint64, skip bool) (n uint64, _ *wire.Error) {
	if skip && g.dead+len(offsets) > maxDead {
		return 0, fullf("group %s would pass its limit of %d dead messages; redrive or drop some", g.GetName(), maxDead)
	}
	if g.awaited > 0 && len(offsets) > 0 {
		return 0, wire.Unavailablef("group %s is waiting to hear what its consumers are running", g.GetName())
	}
	for _, offset := range offsets {
		f := g.failed[offset]
		if !g.lanes.Block(g.laneOf(f.GetLane()), offset) {
			continue
		}
		n++
		p.changeFailure(g, f, func(f *journal.Failure) {
			if skip {
				f.State, f.RetryAt, f.Time, f.Skipped = journal.Failure_STATE_DEAD, 0, p.now, true
			} else {
				f.State, f.RetryAt, f.Forgiven = journal.Failure_STATE_UNSPECIFIED, p.now, f.GetAttempt()
			}
		})
	}
	if n == 0 && len(offsets) > 0 {
		return 0, ErrBeingTried
	}
	return n, nil
}

// fetchRedriven has dead messages join their lanes again, as copies for g alone.
func (p *Partition) fetchRedriven(g *group) *Fetch {
	waits := func(offset uint64) bool { return g.failureOf(offset).GetState() == journal.Failure_STATE_REDRIVEN }
	for len(g.redriven) > 0 && !waits(g.redriven[0]) {
		g.redriven = g.redriven[1:]
	}
	if len(g.redriven) == 0 {
		g.redriven = nil
		return nil
	}
	f := &Fetch{Offsets: slices.Clone(g.redriven[:min(len(g.redriven), maxFetched)])}
	f.use = func(messages [][]byte) {
		for i, offset := range f.Offsets[:len(messages)] {
			// A seek or a deletion may have come between.
			if waits(offset) {
				p.confirmAs(journal.Confirm_CAUSE_REJOINED, g, f.Offsets[i:i+1])
				p.rejoin(messages[i:i+1], f.Offsets[i:], g.GetId())
			}
		}
	}
	return f
}
