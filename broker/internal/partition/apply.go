package partition

import (
	"github.com/lanemq/lanemq/broker/internal/journal"
)

// record journals a change and makes it.
func (p *Partition) record(r *journal.Record) {
	if err := p.apply(r); err != nil {
		panic("partition: a command made a record that it cannot replay: " + err.Error())
	}
	p.writes.open.AddRecord(r)
	p.writes.wanted = true
}

// apply is the fold. Commands and replay both change the journaled state
// through it, so the two cannot disagree.
func (p *Partition) apply(r *journal.Record) error {
	switch r := r.GetKind().(type) {
	case *journal.Record_Append:
		p.applyAppend(r.Append)
		return nil
	case *journal.Record_Decide:
		return p.applyDecision(r.Decide)
	case *journal.Record_Remember:
		p.applyRemember(r.Remember)
		return nil
	case *journal.Record_AddGroup:
		return p.applyAddGroup(r.AddGroup)
	case *journal.Record_Join:
		return p.inGroup(r.Join.GetGroup(), func(g *group) { p.putMember(g, r.Join) })
	case *journal.Record_Leave:
		return p.inGroup(r.Leave.GetGroup(), func(g *group) { p.dropMember(g, r.Leave) })
	case *journal.Record_Fail:
		return p.inGroup(r.Fail.GetGroup(), func(g *group) { p.putFailure(g, r.Fail) })
	case *journal.Record_Confirm:
		return p.inGroup(r.Confirm.GetGroup(), func(g *group) {
			var offset int64
			for _, delta := range r.Confirm.GetOffsetDeltas() {
				offset += delta
				p.settle(g, uint64(offset))
			}
		})
	default:
		return journal.Corruptf("a record is of no known kind")
	}
}

func (p *Partition) inGroup(id uint32, change func(*group)) error {
	if int(id) >= len(p.groups) {
		return journal.Corruptf("there is no group %d", id)
	}
	change(p.groups[id])
	return nil
}

func (p *Partition) applyAppend(a *journal.Append) {
	p.putProducer(a.GetProducer())
	for _, h := range a.GetHalves() {
		p.putHalf(h)
	}
	count := int(a.GetCount())
	if count == 0 {
		return
	}
	s := p.openSegment()
	for _, g := range p.groups {
		u := g.unconfirmedIn(s)
		for i := range count {
			u.bits.set(s.count + i)
		}
		p.owe(g, u, count)
	}
	s.count += count
	p.nextOffset += uint64(count)
}

func (p *Partition) applyDecision(d *journal.Decision) error {
	id := storedID(d.GetTransaction())
	h := p.halves[id]
	if h == nil {
		return journal.Corruptf("transaction %s is decided and was never prepared", id)
	}
	delete(p.halves, id)
	p.checkpoint.drop(halfKey(id))
	p.decisions.add(d)
	for e := range journal.Entries(h.GetEntries()) {
		delete(p.dedup.reserved, e.ID)
	}
	if d.GetCommit() {
		return nil
	}
	// One append never spans two segments.
	s := p.segmentOf(h.GetFirstOffset())
	if s == nil {
		return journal.Corruptf("the messages of transaction %s are missing", id)
	}
	for i := range h.GetLanes() {
		offset := h.GetFirstOffset() + uint64(i)
		s.gone.set(int(offset - s.first))
		for _, g := range p.groups {
			p.settle(g, offset)
		}
	}
	p.saveSegment(s)
	return nil
}

// applyAddGroup makes a group that owes every message still stored.
func (p *Partition) applyAddGroup(record *journal.Group) error {
	g, err := p.putGroup(record)
	if err != nil {
		return err
	}
	for _, s := range p.segments {
		if stored := s.gone.inverse(s.count); stored.count() > 0 {
			u := g.unconfirmedIn(s)
			u.bits = stored
			p.owe(g, u, stored.count())
		}
	}
	return nil
}
