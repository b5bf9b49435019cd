package partition

import (
	"sort"

	"github.com/lanemq/lanemq/broker/internal/journal"
)

// A segment closes, with a checkpoint, at either of these limits or at
// Config.SegmentMessages. They bound what a restart replays.
const (
	segmentBytes   = 8 << 20
	segmentBatches = 4096
)

// segment is the batches between two checkpoints. Once closed, it keeps only
// these few numbers in memory, so that a long journal costs next to nothing.
type segment struct {
	id           uint64 // the sequence of its first batch
	first        uint64 // offset
	count        int
	bytes        uint64
	lastSequence uint64
	lastTime     int64
	gone         bitset // messages that were rolled back or deleted
	deleted      bitset // batches
	// hidden has the messages that a group does not get by starting before them:
	// those that are delayed, and copies for one group.
	hidden bitset

	// index is in memory until the segment is closed and durable, and later
	// only while ProvideIndex runs.
	index     *journal.Index
	firstTime int64
	times     times
	mentions  mentions
	// owed has the groups' unconfirmed messages in it.
	owed map[*group]*unconfirmed
	// pinned has the messages that are retained.
	pinned bitset
	// usage is its part of the partition's. stale means that it may be too high.
	usage        Usage
	stale        bool
	sizes        sizes
	messageBytes uint64
	// undecided counts its messages in Partition.undecided. They are kept even
	// if no group owes them.
	undecided int
	// trimmed means that no message has been settled since retention last
	// looked for batches to delete.
	trimmed bool
}

func (s *segment) end() uint64 { return s.first + uint64(s.count) }

func (p *Partition) openSegment() *segment { return p.segments[len(p.segments)-1] }

func (p *Partition) startSegment() {
	p.segments = append(p.segments, &segment{id: p.last.sequence + 1, first: p.nextOffset, index: &journal.Index{}})
}

func (p *Partition) segmentIsFull() bool {
	s := p.openSegment()
	// Retention deletes only from closed segments, so they must be small beside its limit.
	maxBytes := uint64(min(segmentBytes, p.cfg.RetentionBytes/retentionSteps+1))
	return s.count >= p.cfg.SegmentMessages || s.bytes >= maxBytes || len(s.index.Batches) >= segmentBatches
}

// segmentFrom returns the first segment that ends after offset, if any.
func (p *Partition) segmentFrom(offset uint64) *segment {
	i := sort.Search(len(p.segments), func(i int) bool { return p.segments[i].end() > offset })
	if i == len(p.segments) {
		return nil
	}
	return p.segments[i]
}

// segmentOf returns the segment that has offset, if any.
func (p *Partition) segmentOf(offset uint64) *segment {
	if s := p.segmentFrom(offset); s != nil && s.first <= offset {
		return s
	}
	return nil
}

func (p *Partition) segmentByID(id uint64) *segment {
	i := sort.Search(len(p.segments), func(i int) bool { return p.segments[i].id >= id })
	if i == len(p.segments) || p.segments[i].id != id {
		return nil
	}
	return p.segments[i]
}

// Retains reports whether the store should have the message at offset.
func (p *Partition) Retains(offset uint64) bool {
	s := p.segmentOf(offset)
	return s != nil && !s.gone.has(int(offset-s.first))
}

// saveSegment puts s, as it will then be, in the next checkpoint.
func (p *Partition) saveSegment(s *segment) {
	p.checkpoint.put(segmentKey(s.id), func() *journal.Chunk {
		return &journal.Chunk{Kind: &journal.Chunk_Segment{Segment: &journal.Segment{
			Id: s.id, FirstOffset: s.first, Count: uint32(s.count), Bytes: s.bytes,
			LastSequence: s.lastSequence, LastTime: s.lastTime, Gone: s.gone, Deleted: s.deleted, Hidden: s.hidden,
			MessageBytes: s.messageBytes, FirstTime: s.firstTime, Mentions: s.mentions.segments, MentionsAny: s.mentions.any,
		}}}
	})
}

// WantedIndex names a segment whose index the caller should read, from the
// chunk with the key IndexKey, and hand to ProvideIndex. A partition that is
// loading takes back what it had, whatever the node's memory.
func (p *Partition) WantedIndex(loading bool) (segment uint64, ok bool) {
	for _, g := range p.behind {
		// A group that starts far back is fed as it makes room.
		if g.lanes.Len() <= p.cfg.MaxBacklog && (loading || !g.lanes.Ready() || !p.cfg.NodeIsFull()) {
			return g.waitsFor, true
		}
	}
	if p.expiry.needs != 0 {
		return p.expiry.needs, true
	}
	if len(p.untrimmed) > 0 {
		return p.untrimmed[0].id, true
	}
	return 0, false
}

// ProvideIndex answers WantedIndex. index is nil if the store has none, which
// is no error if retention has deleted the segment meanwhile.
func (p *Partition) ProvideIndex(id uint64, index *journal.Index) error {
	s := p.segmentByID(id)
	if s != nil && s.index == nil {
		if err := s.checkIndex(index); err != nil {
			return err
		}
		s.index = index
		defer func() { s.index = nil }()
		s.times = timesOf(index)
		p.learnSizes(s, index)
	}
	behind := p.behind
	p.behind = nil
	for _, g := range behind {
		if g.waitsFor != id {
			p.behind = append(p.behind, g)
			continue
		}
		g.waitsFor = 0
		p.feed(g)
		p.estimateMemory(g)
	}
	if p.expiry.needs == id {
		p.expiry.index, p.expiry.segment = index, id
		p.expire()
	}
	if len(p.untrimmed) > 0 && p.untrimmed[0].id == id {
		p.untrimmed = p.untrimmed[1:]
		if s != nil {
			p.trimAround(s)
		}
	}
	return nil
}

func (s *segment) checkIndex(index *journal.Index) error {
	if index == nil || index.Count() != s.count || uint64(len(index.Batches)) != s.lastSequence-s.id+1 {
		return journal.Corruptf("the index of segment %d is missing or does not fit it", s.id)
	}
	return nil
}
