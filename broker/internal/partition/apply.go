package partition

import (
	"github.com/lanemq/lanemq/broker/internal/filter"
	"github.com/lanemq/lanemq/broker/internal/journal"
	"github.com/lanemq/lanemq/internal/wire"
)

// record journals a change and makes it.
func (p *Partition) record(r *journal.Record) {
	mustReplay(p.apply(r))
	p.writes.open.AddRecord(r)
	p.writes.wanted = true
}

// apply, with applyAppend, is the fold. Commands and replay both change the journaled state
// through it, so the two cannot disagree.
func (p *Partition) apply(r *journal.Record) error {
	switch r := r.GetKind().(type) {
	case *journal.Record_Decide:
		return p.applyDecision(r.Decide)
	case *journal.Record_Remember:
		p.applyRemember(r.Remember)
		return nil
	case *journal.Record_PutGroup:
		return p.applyPutGroup(r.PutGroup)
	case *journal.Record_DeleteGroup:
		return p.inGroup(r.DeleteGroup, p.applyDeleteGroup)
	case *journal.Record_PauseKey:
		return p.inGroup(r.PauseKey.GetGroup(), func(g *group) { p.setKeyPaused(g, r.PauseKey, true) })
	case *journal.Record_ResumeKey:
		return p.inGroup(r.ResumeKey.GetGroup(), func(g *group) { p.setKeyPaused(g, r.ResumeKey, false) })
	case *journal.Record_Join:
		return p.inGroup(r.Join.GetGroup(), func(g *group) { p.putMember(g, r.Join) })
	case *journal.Record_Leave:
		return p.inGroup(r.Leave.GetGroup(), func(g *group) { p.dropMember(g, r.Leave) })
	case *journal.Record_Loan:
		return p.inGroup(r.Loan.GetGroup(), func(g *group) { p.putLoan(g, r.Loan) })
	case *journal.Record_Fail:
		p.mention(p.segmentOf(r.Fail.GetOffset()))
		return p.inGroup(r.Fail.GetGroup(), func(g *group) { p.putFailure(g, r.Fail) })
	case *journal.Record_Retain:
		return p.putRetained(r.Retain)
	case *journal.Record_Tally:
		p.tally = r.Tally
		return nil
	case *journal.Record_Swap:
		p.putRecord(r.Swap)
		return nil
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

// recordAppend is record for the latest messages of the open batch.
func (p *Partition) recordAppend(a *journal.Append) {
	w, s := &p.writes, p.openSegment()
	first, messages := s.count, w.open.Latest(int(a.GetCount()))
	mustReplay(p.applyAppend(a, messages))
	w.open.AddRecord(&journal.Record{Kind: &journal.Record_Append{Append: a}})
	w.wanted = true
	p.broadcast(s, first, messages)
}

func mustReplay(err error) {
	if err != nil {
		panic("partition: a command made a record that it cannot replay: " + err.Error())
	}
}

func (p *Partition) applyAppend(a *journal.Append, messages [][]byte) error {
	if a.GetProducer() == nil {
		p.rejoined += uint64(len(messages))
	} else {
		p.putProducer(a.GetProducer())
	}
	for _, h := range a.GetHalves() {
		p.putHalf(h)
	}
	s := p.openSegment()
	first := s.count
	s.count += len(messages)
	p.nextOffset += uint64(len(messages))
	p.addUsage(s, messages)
	if only := a.GetOnlyGroup(); only != 0 {
		return p.inGroup(only, func(g *group) {
			for i := first; i < s.count; i++ {
				s.hidden.set(i)
				p.oweOne(g, s, i)
			}
		})
	}
	if len(a.GetDelayed()) != len(a.GetDue()) {
		return journal.Corruptf("the delays of an append do not add up")
	}
	for n, place := range a.GetDelayed() {
		i := first + int(place)
		s.hidden.set(i)
		s.index.AddDelay(i, a.GetDue()[n])
		p.oweOne(p.delays.group, s, i)
	}
	p.fanOut(s, first, messages)
	return nil
}

// fanOut has the groups owe new messages. A filter's answers need no record:
// replay asks it again.
func (p *Partition) fanOut(s *segment, first int, messages [][]byte) {
	if len(messages) == 0 {
		return
	}
	for _, g := range p.groups.unfiltered {
		u, n := g.unconfirmedIn(s), 0
		for i := first; i < s.count; i++ {
			if !s.hidden.has(i) {
				u.bits.set(i)
				g.owedBytes += uint64(len(messages[i-first]))
				n++
			}
		}
		p.owe(g, u, n)
	}
	if p.groups.filtered.Len() == 0 {
		return
	}
	var m filter.Message
	for i := first; i < s.count; i++ {
		if !s.hidden.has(i) {
			view, _ := wire.ViewMessage(messages[i-first]) // it has been checked
			m = filter.Message{View: view}
			p.groups.filtered.Match(&m, func(g *group) { p.oweOne(g, s, i) })
		}
	}
}

func (p *Partition) applyDecision(d *journal.Decision) error {
	id := storedID(d.GetTransaction())
	h := p.halves[id]
	if h == nil {
		return journal.Corruptf("transaction %s is decided and was never prepared", id)
	}
	delete(p.halves, id)
	p.byAge.Delete(h)
	p.retained.forgetUndecided(h.GetRetained()...)
	p.mention(p.segmentOf(h.GetFirstOffset()))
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
		p.settle(p.delays.group, offset)
		for _, g := range p.groups.all {
			p.settle(g, offset)
		}
	}
	p.saveSegment(s)
	p.markStale(s)
	return nil
}
