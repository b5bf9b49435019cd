package partition

import (
	"bytes"
	"container/list"
	"maps"
	"slices"

	"github.com/google/uuid"

	"github.com/lanemq/lanemq/broker/internal/journal"
	"github.com/lanemq/lanemq/broker/internal/store"
	"github.com/lanemq/lanemq/broker/internal/window"
	"github.com/lanemq/lanemq/internal/wire"
)

// Restore begins to load a partition, from the chunks whose keys have
// StatePrefix, in key order. A new partition has none. The caller then replays
// every batch from ReplayFrom on, calls Start, provides each wanted index, and
// calls CatchUp and Configure.
func Restore(id, epoch uint64, cfg Config, chunks []store.Chunk) (*Partition, error) {
	p := &Partition{
		id: id, epoch: epoch, cfg: cfg, term: epoch<<32 + uint64(cfg.Jitter()*(1<<32)),
		producers:   map[uuid.UUID]*producer{},
		producersOf: map[string]int{},
		halves:      map[uuid.UUID]*half{},
		decisions:   decisions{committed: map[uuid.UUID]bool{}},
		dedup:       dedupLog{reserved: map[window.ID]bool{}},
		groups:      groups{byName: map[string]*group{}},
		delays:      delays{group: newGroup(&journal.Group{}), undecided: map[uint64]int64{}},
		checkpoint:  checkpoint{changed: map[string]func() *journal.Chunk{}, stored: map[string]uint64{}},
		undecided:   map[uint64]*journal.Half{},
		broadcasts:  broadcasts{holding: map[*Subscriber]bool{}},
		due:         map[string]*list.List{},
	}
	var head *journal.Head
	for _, stored := range chunks {
		var chunk journal.Chunk
		sum, err := journal.DecodeChunk(stored.Key, stored.Data, &chunk)
		if err != nil {
			return nil, err
		}
		if stored.Key == headKey {
			head = chunk.GetHead()
			continue
		}
		if err := p.restore(&chunk); err != nil {
			return nil, err
		}
		p.checkpoint.stored[stored.Key] = sum
		p.checkpoint.sum ^= sum
	}
	if p.checkpoint.sum != head.GetChunkSum() {
		return nil, journal.Corruptf("a chunk of the checkpoint is missing or out of date")
	}
	clear(p.checkpoint.changed)
	p.last = position{sequence: head.GetSequence(), nextOffset: head.GetNextOffset(), checksum: head.GetChecksum()}
	p.nextOffset, p.now = head.GetNextOffset(), head.GetTime()
	p.groups.incarnation, p.records.version = head.GetIncarnation(), head.GetRecordVersion()
	p.tally, p.rejoined = head.GetTally(), head.GetRejoined()
	p.startSegment()
	return p, nil
}

func (p *Partition) restore(chunk *journal.Chunk) error {
	switch c := chunk.GetKind().(type) {
	case *journal.Chunk_Segment:
		s := c.Segment
		p.segments = append(p.segments, &segment{
			id: s.GetId(), first: s.GetFirstOffset(), count: int(s.GetCount()), bytes: s.GetBytes(),
			lastSequence: s.GetLastSequence(), lastTime: s.GetLastTime(), gone: s.GetGone(), deleted: s.GetDeleted(),
			hidden: s.GetHidden(), messageBytes: s.GetMessageBytes(),
			firstTime: s.GetFirstTime(), mentions: mentions{s.GetMentions(), s.GetMentionsAny()},
		})
		p.bytes += s.GetBytes()
	case *journal.Chunk_Group:
		_, err := p.putGroup(c.Group)
		return err
	case *journal.Chunk_Unconfirmed:
		s := p.segmentByID(c.Unconfirmed.GetSegment())
		if s == nil {
			return journal.Corruptf("the checkpoint lacks segment %d", c.Unconfirmed.GetSegment())
		}
		return p.inGroup(c.Unconfirmed.GetGroup(), func(g *group) {
			u := g.unconfirmedIn(s)
			u.bits = c.Unconfirmed.GetBits()
			p.owe(g, u, u.bits.count())
			u.changed = false
		})
	case *journal.Chunk_Member:
		return p.inGroup(c.Member.GetGroup(), func(g *group) { p.putMember(g, c.Member) })
	case *journal.Chunk_Loan:
		return p.inGroup(c.Loan.GetGroup(), func(g *group) { p.putLoan(g, c.Loan) })
	case *journal.Chunk_Failure:
		return p.inGroup(c.Failure.GetGroup(), func(g *group) { p.putFailure(g, c.Failure) })
	case *journal.Chunk_PausedKey:
		return p.inGroup(c.PausedKey.GetGroup(), func(g *group) { p.setKeyPaused(g, c.PausedKey, true) })
	case *journal.Chunk_Retained:
		return p.putRetained(c.Retained)
	case *journal.Chunk_Swap:
		p.putRecord(c.Swap)
	case *journal.Chunk_Producer:
		p.putProducer(c.Producer)
	case *journal.Chunk_Half:
		p.putHalf(c.Half)
	case *journal.Chunk_Decisions:
		p.decisions.restore(c.Decisions)
	case *journal.Chunk_DedupLog:
		p.dedup.restore(c.DedupLog)
	default:
		return journal.Corruptf("a chunk of the checkpoint is of no known kind")
	}
	return nil
}

// ReplayFrom is the position at or after which the next batch is stored.
func (p *Partition) ReplayFrom() store.Position {
	return store.Position{NextOffset: p.last.nextOffset, Sequence: p.last.sequence + 1}
}

// Replay applies the journal's next batch.
func (p *Partition) Replay(b *journal.Batch) error {
	if b.Partition != p.id || b.Sequence != p.last.sequence+1 || b.Previous != p.last.checksum || b.FirstOffset != p.nextOffset {
		return journal.Corruptf("batch %d does not follow batch %d", b.Sequence, p.last.sequence)
	}
	records, err := b.Records()
	if err != nil {
		return err
	}
	p.now = max(p.now, b.Time)
	messages := make([][]byte, 0, b.Count())
	for offset := b.FirstOffset; offset < b.NextOffset(); offset++ {
		messages = append(messages, b.Message(offset))
		view, refusal := wire.ViewMessage(b.Message(offset))
		if refusal != nil {
			return journal.Corruptf("message %d: %v", offset, refusal)
		}
		p.openSegment().index.Add(view.ID, view.Key, view.SubKey, len(b.Message(offset)))
	}
	excess := false
	for _, r := range records {
		if a := r.GetAppend(); a == nil {
			err = p.apply(r)
		} else {
			n := min(int(a.GetCount()), len(messages))
			err, messages, excess = p.applyAppend(a, messages[:n]), messages[n:], excess || n < int(a.GetCount())
		}
		if err != nil {
			return err
		}
	}
	if excess || len(messages) > 0 {
		return journal.Corruptf("the records of batch %d do not account for its messages", b.Sequence)
	}
	p.addBatch(b)
	return nil
}

// Start ends the replay. Leases, check-backs and producers get their full time
// again, since nobody could reach the partition while it was down.
func (p *Partition) Start(now int64) {
	p.now = max(p.now, now)
	p.writes.durable = p.last
	p.dedup.durable, p.dedup.taken = p.dedup.count(), p.dedup.count()
	p.scheduleExpiry()
	for _, known := range p.producers {
		known.seen = p.now
	}
	for _, id := range sortedIDs(p.halves) {
		p.watchHalf(p.halves[id])
	}
	for _, g := range p.groups.all {
		for _, id := range sortedIDs(g.members) {
			p.awaitMember(g, g.members[id])
		}
		for _, offset := range slices.Sorted(maps.Keys(g.failed)) {
			p.watchFailure(g, g.failed[offset])
		}
		p.resumeLoans(g)
		p.resumeSifting(g, g.Group)
		p.watchIdle(g)
		p.measureGroup(g)
	}
	p.recountAll()
	p.feedTouched()
	p.scheduleUpkeep()
	p.expire()
	if p.epoch == 1 {
		p.collectEarly()
	}
}

// CatchUp follows Start and the indexes that it wants, which can take seconds to
// read. It moves the time past them, and charges that to no producer, half, lease or loan.
func (p *Partition) CatchUp(now int64) {
	p.now = max(p.now, now)
	for _, known := range p.producers {
		known.seen = p.now
	}
	for _, id := range sortedIDs(p.halves) {
		p.timers.cancel(p.halves[id].timer)
		p.scheduleCheck(p.halves[id], p.cfg.CheckAfter)
	}
	for _, g := range p.groups.all {
		for _, m := range g.members {
			p.renew(m)
		}
		p.renewLoans(g)
	}
}

func sortedIDs[V any](m map[uuid.UUID]V) []uuid.UUID {
	return slices.SortedFunc(maps.Keys(m), func(a, b uuid.UUID) int { return bytes.Compare(a[:], b[:]) })
}
