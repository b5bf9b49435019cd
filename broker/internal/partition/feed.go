package partition

import (
	"slices"

	"github.com/lanemq/lanemq/broker/internal/journal"
	"github.com/lanemq/lanemq/ordering"
)

// feed adds the durable messages that g owes to its lanes, as far as it has indexes.
func (p *Partition) feed(g *group) {
	defer g.wakeOne()
	defer p.claimLoans(g)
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
			if s.bytes >= segmentBytes/8 {
				g.lanes.SetRegion(min(int(uint64(s.count)*segmentBytes/s.bytes), p.cfg.SegmentMessages))
			}
			for offset := max(g.fed, s.first); offset < end; offset++ {
				if i := int(offset - s.first); u.bits.has(i) {
					p.feedOne(g, offset, s.index, i)
				}
			}
		}
		g.fed = end
	}
}

func (p *Partition) feedOne(g *group, offset uint64, index *journal.Index, i int) {
	undecided := p.isUndecided(offset)
	if g == p.delays.group {
		p.delays.add(delayed{due: index.Due(i), offset: offset}, undecided)
		return
	}
	hold := ordering.NoHold
	switch f := g.failed[offset]; {
	case undecided:
		hold = ordering.Undecided
	case f == nil:
	case f.isDead():
		return
	case f.timer != nil || f.GetState() == journal.Failure_STATE_HELD:
		hold = ordering.Failed
	}
	g.lanes.Add(g.lane(index.Lane(i)), offset, hold)
}

// feedLimit is where the durable state ends for g. A rollback clears its bits at
// once, and so does the filter, so feeding waits at one that a crash could still undo.
func (p *Partition) feedLimit(g *group) uint64 {
	w := &p.writes
	limit := w.durable.nextOffset
	if g.isSifting() {
		limit = min(limit, g.sifted)
	}
	for _, decided := range [...][]decidedHalf{w.inFlight.decided, w.decided} {
		for _, h := range decided {
			if !h.commit && h.GetFirstOffset()+uint64(len(h.GetLanes())) > g.fed {
				limit = min(limit, h.GetFirstOffset())
			}
		}
	}
	return limit
}

func (p *Partition) forgetBehind(g *group) {
	p.behind = slices.DeleteFunc(p.behind, func(other *group) bool { return other == g })
}

// touch has g looked at when the next write is durable.
func (p *Partition) touch(g *group) {
	if !g.touched {
		g.touched, p.groups.touched = true, append(p.groups.touched, g)
	}
}

// feedTouched also ends the groups that are past a limit, and brings the
// estimate of memory up to date.
func (p *Partition) feedTouched() {
	s := &p.groups
	kept := 0
	// The list can grow meanwhile.
	for i := 0; i < len(s.touched); i++ {
		g := s.touched[i]
		if p.enforceLimits(g); !g.deleted {
			p.feed(g)
		}
		p.estimateMemory(g)
		if g.touched = !g.deleted && g.fed < g.owesTo; g.touched {
			s.touched[kept] = g
			kept++
		}
	}
	clear(s.touched[kept:])
	s.touched = s.touched[:kept]
}

// Memory estimates what the partition's lanes, delays, halves, failures,
// retained messages and records take.
func (p *Partition) Memory() int {
	const delayedBytes, undecidedBytes = 24, 256
	return p.groups.memory + p.delays.group.owed*delayedBytes + len(p.undecided)*undecidedBytes + p.retained.bytes + p.records.bytes
}

func (p *Partition) estimateMemory(g *group) {
	p.groups.memory -= g.memory
	if g.memory = 0; !g.deleted {
		g.memory = g.lanes.Bytes() + g.bytes + g.loans.bytes
	}
	p.groups.memory += g.memory
}
