package partition

import (
	"github.com/lanemq/lanemq/broker/internal/filter"
	"github.com/lanemq/lanemq/broker/internal/journal"
	"github.com/lanemq/lanemq/internal/wire"
)

// A filter sees each new message as it is appended. Those that were stored
// before its group was made, or moved, are all owed at first. They are then
// sifted: read back in order, and confirmed if the filter skips them. The lanes
// are fed no further than that has got.
func (g *group) isSifting() bool { return g.sifted < g.GetSiftTo() }

// resumeSifting is for when the group's record is durable.
func (p *Partition) resumeSifting(g *group, record *journal.Group) {
	if g.GetIncarnation() == record.GetIncarnation() {
		p.touch(g)
		if g.sifted = record.GetSiftFrom(); g.isSifting() {
			p.wantFetch(g)
		}
	}
}

func (p *Partition) fetchUnsifted(g *group) *Fetch {
	// Also while a step, or the move itself, is not durable: that will ask again.
	if !g.isSifting() || g.sifted != g.GetSiftFrom() || g.moving > 0 {
		return nil
	}
	f, incarnation, end := &Fetch{}, g.GetIncarnation(), g.GetSiftTo()
	offset := g.sifted
	for s := p.segmentFrom(offset); s != nil && offset < end && len(f.Offsets) < maxFetched; s = p.segmentFrom(offset) {
		owed := s.owedBy(g)
		if offset = max(offset, s.first); owed == nil {
			offset = s.end()
		}
		for ; offset < min(s.end(), end) && len(f.Offsets) < maxFetched; offset++ {
			if owed.has(int(offset - s.first)) {
				f.Offsets = append(f.Offsets, offset)
			}
		}
	}
	f.use = func(messages [][]byte) {
		if g.GetIncarnation() != incarnation || g.deleted {
			return
		}
		for i, message := range messages {
			view, _ := wire.ViewMessage(message) // its batch has passed its checksum
			if !g.filter.Match(&filter.Message{View: view}) {
				p.confirmAs(journal.Confirm_CAUSE_FILTERED, g, f.Offsets[i:i+1])
			}
		}
		if len(messages) < len(f.Offsets) {
			end = f.Offsets[len(messages)]
		} else if len(messages) == maxFetched {
			end = offset
		}
		record := p.changeGroup(g, func(record *journal.Group) { record.SiftFrom = end })
		p.whenDurable(func() { p.resumeSifting(g, record) })
	}
	return f
}
