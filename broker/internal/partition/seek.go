package partition

import (
	"maps"
	"slices"
	"sort"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/lanemq/lanemq/broker/internal/journal"
	"github.com/lanemq/lanemq/internal/wire"
	"github.com/lanemq/lanemq/ordering"
)

// OffsetAt finds a position. It may first need a segment's index: it then
// returns that segment, and the caller asks again with both, as for ProvideIndex.
func (p *Partition) OffsetAt(position *wire.Position, segment uint64, index *journal.Index) (offset, needs uint64, err error) {
	var at int64
	switch kind := position.GetKind().(type) {
	case *wire.Position_Time:
		at = kind.Time
	case *wire.Position_Latest:
		at = p.now - int64(min(kind.Latest, uint64(p.nowMillis())))*int64(time.Millisecond)
	default:
		return 0, 0, nil
	}
	if at >= p.now {
		return p.nextOffset, 0, nil
	}
	// The open segment ends every search.
	s := p.segments[sort.Search(len(p.segments)-1, func(i int) bool { return p.segments[i].lastTime >= at })]
	if s.index != nil {
		index = s.index
	} else if s.id != segment {
		return 0, s.id, nil
	} else if err := s.checkIndex(index); err != nil {
		return 0, 0, err
	}
	offset = s.first
	for _, batch := range index.Batches {
		if batch.Time < at {
			offset += uint64(batch.Count)
		}
	}
	return offset, 0, nil
}

// owedFrom returns what g would owe in each segment if it were moved to an offset.
//
// That is every message from there on, and two kinds from before it: the dead,
// which only an operator's drop gives up, and undecided halves, which are yet to
// happen. A new group may also ask for the retained messages.
func (p *Partition) owedFrom(g *group, from uint64, retained bool) map[*segment]bitset {
	owed := map[*segment]bitset{}
	for _, s := range p.segments {
		if s.end() > from {
			bits := s.gone.union(s.hidden).inverse(s.count).union(s.owedBy(g))
			bits.clearBelow(int(max(from, s.first) - s.first))
			owed[s] = bits
		}
	}
	keep := func(offset uint64, evenIfHidden bool) {
		if s := p.segmentOf(offset); s != nil && (evenIfHidden || !s.hidden.has(int(offset-s.first))) {
			bits := owed[s]
			bits.set(int(offset - s.first))
			owed[s] = bits
		}
	}
	for offset, f := range g.failed {
		if f.isDead() {
			keep(offset, true)
		}
	}
	if retained {
		for _, offset := range p.retained.matching(g.filter) {
			keep(offset, false)
		}
	}
	for _, h := range p.halves {
		for i := range h.GetLanes() {
			keep(h.GetFirstOffset()+uint64(i), false)
		}
	}
	return owed
}

// moveGroup changes the journaled state for a group that is new, or seeks.
func (p *Partition) moveGroup(g *group, from uint64) {
	owed := p.owedFrom(g, from, g.GetRetainedBefore() > 0)
	for _, s := range p.segments {
		p.setOwed(g, s, owed[s])
	}
	for offset, f := range g.failed {
		if !f.isDead() || offset >= from {
			p.dropFailure(g, offset)
		}
	}
}

// move journals a new incarnation of a group, and returns the group.
//
// The lanes start again. Runs from the old ones mean nothing now, but their
// handlers may be running, so no new run starts until they have ended.
func (p *Partition) move(record *journal.Group, from uint64) *group {
	record.Incarnation, record.SiftFrom, record.SiftTo = p.groups.incarnation+1, 0, 0
	if proto.Size(record.GetConfig().GetFilter()) > 0 {
		record.SiftTo = p.nextOffset
	}
	p.recordConfirms()
	put := &journal.PutGroup{Group: record, From: from}
	if p.groups.byID(record.GetId()) != nil {
		put.SeekEnd = p.nextOffset
	}
	p.record(&journal.Record{Kind: &journal.Record_PutGroup{PutGroup: put}})

	g := p.groups.byID(record.GetId())
	g.lanes, g.suspects, g.fed, g.waitsFor, g.sifted = ordering.New(), nil, 0, 0, 0
	clear(g.occupied)
	p.forgetBehind(g)
	for _, key := range slices.Sorted(maps.Keys(g.pausedKeys)) {
		g.lanes.Pause(key, true)
	}
	g.voidLoans()
	for _, m := range g.members {
		for token, l := range m.runs {
			if l.run != nil || l.key != "" {
				m.runs[token] = lease{}
				g.awaited++
			}
		}
	}
	g.awaited, g.moving = g.awaited+1, g.moving+1
	p.whenDurable(func() {
		g.awaited, g.moving = g.awaited-1, g.moving-1
		p.resumeSifting(g, record)
		p.touch(g)
		p.sweepFrom(from)
	})
	if p.measureGroup(g); len(p.groups.all) == 1 {
		p.recountAll() // nothing waits for a first group now
	} else if g.owed > 0 {
		p.recount()
	}
	return g
}

// seek returns how many unconfirmed messages it passes over.
func (p *Partition) seek(g *group, from uint64) (dropped uint64) {
	owed := p.owedFrom(g, from, false)
	for _, s := range p.segments {
		dropped += uint64(s.owedBy(g).union(owed[s]).count() - owed[s].count())
	}
	record := g.copyRecord()
	record.Dropped, record.RetainedBefore = record.GetDropped()+dropped, 0
	p.move(record, from)
	return dropped
}
