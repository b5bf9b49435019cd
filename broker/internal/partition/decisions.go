package partition

import (
	"time"

	"github.com/google/uuid"

	"github.com/lanemq/lanemq/broker/internal/journal"
)

// A decision is remembered for so long, unless so many later ones push it out.
const (
	decisionMemory = 24 * time.Hour
	maxDecisions   = 250_000
)

// decisions remembers how transactions ended, so that a repeated decision gets
// the same answer. They are stored, and forgotten, a segment's worth at a time.
type decisions struct {
	committed map[uuid.UUID]bool
	open      []*journal.Decision
	closed    []decidedSegment // oldest first
}

type decidedSegment struct {
	id           uint64
	time         int64
	transactions []uuid.UUID
}

func (d *decisions) add(decision *journal.Decision) {
	d.committed[storedID(decision.GetTransaction())] = decision.GetCommit()
	d.open = append(d.open, decision)
}

func (d *decisions) restore(chunk *journal.Decisions) {
	closed := decidedSegment{id: chunk.GetSegment(), time: chunk.GetTime()}
	for _, decision := range chunk.GetDecisions() {
		id := storedID(decision.GetTransaction())
		d.committed[id] = decision.GetCommit()
		closed.transactions = append(closed.transactions, id)
	}
	d.closed = append(d.closed, closed)
}

// saveDecisions puts those of a closing segment in the checkpoint.
func (p *Partition) saveDecisions(s *segment) {
	d := &p.decisions
	if len(d.open) == 0 {
		return
	}
	chunk := &journal.Decisions{Segment: s.id, Time: s.lastTime, Decisions: d.open}
	d.open = nil
	d.restore(chunk)
	p.checkpoint.put(decisionsKey(s.id), func() *journal.Chunk {
		return &journal.Chunk{Kind: &journal.Chunk_Decisions{Decisions: chunk}}
	})
	p.forgetDecisions()
}

func (p *Partition) forgetDecisions() {
	for d := &p.decisions; len(d.closed) > 0; d.closed = d.closed[1:] {
		oldest := d.closed[0]
		if p.now-oldest.time < int64(decisionMemory) && len(d.committed)-len(oldest.transactions) < maxDecisions {
			return
		}
		for _, id := range oldest.transactions {
			delete(d.committed, id)
		}
		d.closed[0] = decidedSegment{}
		p.checkpoint.drop(decisionsKey(oldest.id))
	}
}
