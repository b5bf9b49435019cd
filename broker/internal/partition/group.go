package partition

import (
	"github.com/google/uuid"

	"github.com/lanemq/lanemq/broker/internal/journal"
	"github.com/lanemq/lanemq/ordering"
)

// group is what one group owes, and who is working on it.
//
// What it owes is journaled as a bit for each message, in the segments where
// it owes any, so a message that it has no part in costs it nothing. Its lanes
// are not journaled: they are fed from those bits and the segments' indexes,
// the same way after a write, after a restart and when the group is new.
type group struct {
	id       uint32
	name     string
	backlog  int
	failures map[uint64]*failure
	members  map[uuid.UUID]*member

	lanes *ordering.Scheduler
	// fed is the offset up to which the lanes are complete, and waitsFor the
	// segment, if not 0, whose index they need in order to go on.
	fed, waitsFor uint64
	// recent saves most confirms the search for their segment.
	recent *unconfirmed
	// confirms are for the open batch. lastConfirm is the latest of them.
	confirms    *journal.Confirm
	lastConfirm uint64

	// absent counts the members from before the start that have yet to reclaim
	// their runs. Until they do, or their leases end, no run is handed out.
	absent int
	// idle has the consumers that wait for a run and have room for one.
	idle []*Consumer
}

// unconfirmed is what one group owes in one segment.
type unconfirmed struct {
	segment *segment
	bits    bitset
	count   int
	changed bool // since the last checkpoint
}

func (p *Partition) putGroup(record *journal.Group) (*group, error) {
	if int(record.GetId()) != len(p.groups) {
		return nil, journal.Corruptf("group %d follows %d groups", record.GetId(), len(p.groups))
	}
	g := &group{
		id: record.GetId(), name: record.GetName(), lanes: ordering.New(),
		failures: map[uint64]*failure{}, members: map[uuid.UUID]*member{},
	}
	p.groups, p.groupNames[g.name] = append(p.groups, g), g
	p.checkpoint.put(groupKey(g.id), func() *journal.Chunk {
		return &journal.Chunk{Kind: &journal.Chunk_Group{Group: record}}
	})
	return g, nil
}

// unconfirmedIn makes the entry if need be. The caller sets bits and calls owe.
func (g *group) unconfirmedIn(s *segment) *unconfirmed {
	u := s.owed[g]
	if u == nil {
		if s.owed == nil {
			s.owed = map[*group]*unconfirmed{}
		}
		u = &unconfirmed{segment: s}
		s.owed[g] = u
	}
	return u
}

// owe accounts for n more set bits in u, or -n fewer.
func (p *Partition) owe(g *group, u *unconfirmed, n int) {
	g.backlog += n
	s := u.segment
	if u.count += n; u.count == 0 {
		if delete(s.owed, g); len(s.owed) == 0 {
			s.owed = nil
		}
		g.recent = nil
		p.checkpoint.drop(unconfirmedKey(g, s))
	} else if !u.changed {
		u.changed = true
		p.checkpoint.put(unconfirmedKey(g, s), func() *journal.Chunk {
			u.changed = false
			return &journal.Chunk{Kind: &journal.Chunk_Unconfirmed{
				Unconfirmed: &journal.Unconfirmed{Group: g.id, Segment: s.id, Bits: u.bits},
			}}
		})
	}
}

// settle ends g's debt for a message that was confirmed or rolled back.
func (p *Partition) settle(g *group, offset uint64) {
	u := g.recent
	if u == nil || offset < u.segment.first || offset >= u.segment.end() {
		s := p.segmentOf(offset)
		if s == nil || s.owed[g] == nil {
			return
		}
		u = s.owed[g]
		g.recent = u
	}
	if !u.bits.unset(int(offset - u.segment.first)) {
		return
	}
	u.segment.trimmed = false
	p.owe(g, u, -1)
	if len(g.failures) > 0 {
		p.dropFailure(g, offset)
	}
}

// confirm journals that g has handled messages. A batch has one record for
// all of a group's confirms, so they are applied here and not through record.
func (p *Partition) confirm(g *group, offsets []uint64) {
	if len(offsets) == 0 {
		return
	}
	if w := &p.writes; g.confirms == nil {
		g.confirms, g.lastConfirm = &journal.Confirm{Group: g.id}, 0
		if w.confirming = append(w.confirming, g); len(w.confirming) == 1 {
			w.confirmDue = p.after(confirmDelay, func() { p.Sync() })
		}
	}
	for _, offset := range offsets {
		g.confirms.OffsetDeltas = append(g.confirms.OffsetDeltas, int64(offset-g.lastConfirm))
		g.lastConfirm = offset
		p.settle(g, offset)
	}
}

// feed adds the durable messages that g owes to its lanes, as far as it has indexes.
func (p *Partition) feed(g *group) {
	defer g.wakeOne()
	for durable := p.feedLimit(g); g.fed < durable && g.waitsFor == 0; {
		s := p.segmentFrom(g.fed)
		if s == nil {
			g.fed = durable
			return
		}
		end := min(s.end(), durable)
		if u := s.owed[g]; u != nil {
			if s.index == nil {
				g.waitsFor, p.behind = s.id, append(p.behind, g)
				return
			}
			for offset := max(g.fed, s.first); offset < end; offset++ {
				if i := int(offset - s.first); u.bits.has(i) {
					key, subKey := s.index.Lane(i)
					g.lanes.Add(ordering.Lane{Key: key, SubKey: subKey}, offset, p.hold(g, offset))
				}
			}
		}
		g.fed = end
	}
}

// feedLimit is where the durable state ends for g. A rollback clears its bits at
// once, so feeding waits at one that a crash could still undo.
func (p *Partition) feedLimit(g *group) uint64 {
	w := &p.writes
	limit := w.durable.nextOffset
	for _, decided := range [...][]decidedHalf{w.inFlight.decided, w.decided} {
		for _, h := range decided {
			if !h.commit && h.GetFirstOffset() >= g.fed {
				limit = min(limit, h.GetFirstOffset())
			}
		}
	}
	return limit
}

func (p *Partition) hold(g *group, offset uint64) ordering.Hold {
	if _, undecided := p.undecided[offset]; undecided {
		return ordering.Undecided
	}
	if f := g.failures[offset]; f != nil && f.timer != nil {
		return ordering.Failed
	}
	return ordering.NoHold
}
