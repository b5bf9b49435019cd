package partition

import (
	"slices"
	"time"

	"github.com/lanemq/lanemq/broker/internal/journal"
	"github.com/lanemq/lanemq/broker/internal/store"
)

const (
	// retentionSteps is how finely retention works: a message may outstay its
	// time, or the journal its size, by a few such parts of the limit.
	retentionSteps = 8
	// deleteBytes is where one write stops deleting, since publishes wait behind it.
	deleteBytes = 32 << 20
	// Bounds on the time between two rounds of upkeep.
	minUpkeepInterval = 10 * time.Millisecond
	maxUpkeepInterval = time.Minute
)

func (p *Partition) scheduleUpkeep() {
	p.timers.cancel(p.upkeep)
	p.upkeep = p.after(min(max(p.cfg.Retention/retentionSteps, minUpkeepInterval), maxUpkeepInterval), p.keepUp)
}

// keepUp frees what time has made needless.
func (p *Partition) keepUp() {
	p.scheduleUpkeep()
	p.forgetProducers()
	p.forgetDecisions()
	p.traffic.advance(p.now)
	// A quiet partition closes its segment too, or retention would never reach it.
	if s := p.openSegment(); len(s.index.Batches) > 0 && p.now-s.firstTime >= int64(p.cfg.Retention/retentionSteps) {
		p.Checkpoint()
	}
	p.untrimmed = p.trim()
}

// trim deletes the closed segments that are past retention and that no group
// owes anything in. It returns those past retention in which some batches may
// be free.
func (p *Partition) trim() (owed []*segment) {
	open, deleted := p.openSegment(), map[*segment]bool{}
	for _, s := range p.segments {
		expired := p.now-s.lastTime >= int64(p.cfg.Retention)
		if s == open || p.waitsForGroup(s) || p.writes.deleting >= deleteBytes || !expired && p.bytes <= uint64(p.cfg.RetentionBytes) {
			break
		}
		if len(s.owed) == 0 && s.undecided == 0 && s.pinned.count() == 0 {
			p.recountSegment(s)
			// Were the topic to stop being transient, they must not count as waiting.
			if s.end() > p.tally.GetUnclaimed() {
				p.tally = p.changedTally(func(t *journal.Tally) { t.Unclaimed = s.end() })
			}
			p.deleteBatches(s.bytes, store.Position{NextOffset: s.first, Sequence: s.id},
				store.Position{NextOffset: s.end(), Sequence: s.lastSequence + 1})
			p.checkpoint.drop(segmentKey(s.id))
			p.checkpoint.deadIndexes = append(p.checkpoint.deadIndexes, s.id)
			deleted[s] = true
		} else if !s.trimmed && s.index == nil { // or its index is not in the store yet
			owed = append(owed, s)
		}
	}
	if len(deleted) > 0 {
		p.segments = slices.DeleteFunc(p.segments, func(s *segment) bool { return deleted[s] })
	}
	return owed
}

// trimAround deletes the batches of s that have no unconfirmed message, so
// that a stuck message keeps only its own batch.
func (p *Partition) trimAround(s *segment) {
	s.trimmed = true
	next := 0
	for i, batch := range s.index.Batches {
		first := next
		next += int(batch.Count)
		if s.deleted.has(i) || p.needsAny(s, first, next) {
			continue
		}
		s.deleted.set(i)
		for message := first; message < next; message++ {
			s.gone.set(message)
		}
		s.bytes -= uint64(batch.Bytes)
		sequence := s.id + uint64(i)
		p.deleteBatches(uint64(batch.Bytes), store.Position{NextOffset: s.first + uint64(first), Sequence: sequence},
			store.Position{NextOffset: s.first + uint64(next), Sequence: sequence + 1})
		p.saveSegment(s)
	}
}

// needsAny reports whether any of some messages of s is unconfirmed, undecided or retained.
func (p *Partition) needsAny(s *segment, from, to int) bool {
	for i := from; i < to && s.undecided > 0; i++ {
		if p.isUndecided(s.first + uint64(i)) {
			return true
		}
	}
	for _, u := range s.owed {
		if u.bits.anyIn(from, to) {
			return true
		}
	}
	return s.pinned.anyIn(from, to)
}

// deleteBatches has the batches deleted together with the next checkpoint. That
// is why retention needs no record: no replay ever crosses a deletion.
func (p *Partition) deleteBatches(bytes uint64, from, to store.Position) {
	p.bytes -= bytes
	w := &p.writes
	w.deleting += bytes
	if n := len(w.deletes); n > 0 && w.deletes[n-1].To == from {
		w.deletes[n-1].To = to
	} else {
		w.deletes = append(w.deletes, store.Range{From: from, To: to})
	}
	p.checkpoint.wanted, w.wanted = true, true
}
