package partition

import (
	"github.com/lanemq/lanemq/broker/internal/journal"
)

// unconfirmed is what one group owes in one segment.
type unconfirmed struct {
	segment *segment
	bits    bitset
	count   int
	changed bool // since the last checkpoint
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
	g.owed += n
	s := u.segment
	if n > 0 {
		g.owesTo, p.groups.mostOwed = max(g.owesTo, s.end()), max(p.groups.mostOwed, g.owed)
	}
	p.touch(g)
	p.markStale(s)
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
				Unconfirmed: &journal.Unconfirmed{Group: g.GetId(), Segment: s.id, Bits: u.bits},
			}}
		})
	}
}

// oweOne has g owe the ith message of s, which is new.
func (p *Partition) oweOne(g *group, s *segment, i int) {
	u := g.unconfirmedIn(s)
	u.bits.set(i)
	g.owedBytes += uint64(s.size(i))
	p.owe(g, u, 1)
}

// setOwed replaces all that g owes in s.
func (p *Partition) setOwed(g *group, s *segment, bits bitset) {
	if count := bits.count(); count > 0 || s.owed[g] != nil {
		u := g.unconfirmedIn(s)
		u.bits, s.trimmed = bits, false
		p.owe(g, u, count-u.count)
	}
}

func (s *segment) owedBy(g *group) bitset {
	if u := s.owed[g]; u != nil {
		return u.bits
	}
	return nil
}

func (p *Partition) owes(g *group, offset uint64) bool {
	s := p.segmentOf(offset)
	return s != nil && s.owedBy(g).has(int(offset-s.first))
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
	p.mention(u.segment)
	p.owe(g, u, -1)
	if len(g.failed)+len(g.suspects) > 0 {
		p.dropFailure(g, offset)
	}
}

// confirm journals that g's consumers have handled messages.
func (p *Partition) confirm(g *group, offsets []uint64) {
	g.handled += uint64(len(offsets))
	p.confirmAs(journal.Confirm_CAUSE_UNSPECIFIED, g, offsets)
}

// confirmAs journals that g is done with messages. A group's confirms share a record
// while they have one cause, so they are applied here and not through record.
func (p *Partition) confirmAs(cause journal.Confirm_Cause, g *group, offsets []uint64) {
	if len(offsets) == 0 {
		return
	}
	if g.confirms != nil && g.confirms.GetCause() != cause {
		p.writes.open.AddRecord(&journal.Record{Kind: &journal.Record_Confirm{Confirm: g.confirms}})
		g.confirms, g.lastConfirm = &journal.Confirm{Group: g.GetId(), Cause: cause}, 0
	}
	if w := &p.writes; g.confirms == nil {
		g.confirms, g.lastConfirm = &journal.Confirm{Group: g.GetId(), Cause: cause}, 0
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

// recordConfirms ends the open batch's records of confirms. Call it before any
// record that they must not be replayed after.
func (p *Partition) recordConfirms() {
	w := &p.writes
	for _, g := range w.confirming {
		w.open.AddRecord(&journal.Record{Kind: &journal.Record_Confirm{Confirm: g.confirms}})
		g.confirms, w.wanted = nil, true
	}
	clear(w.confirming)
	w.confirming = w.confirming[:0]
	p.timers.cancel(w.confirmDue)
}
