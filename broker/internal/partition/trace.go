package partition

import (
	"cmp"
	"slices"
	"sort"

	"github.com/lanemq/lanemq/broker/internal/filter"
	"github.com/lanemq/lanemq/broker/internal/journal"
	"github.com/lanemq/lanemq/internal/wire"
)

// A trace reads no more of the journal than it must, and none of it here.
//
// It finds messages in the segments' indexes, newest first, and reads only the
// batches that have them. Stand tells how each is now. What happened to it is in
// the indexes' trails, and each segment remembers which others its trail mentions,
// so that is usually one or two more reads however long ago it was.
const (
	// maxMentions is for each segment. Past it, the segment may mention any.
	maxMentions = 256
	// maxTracedGroups is for each message.
	maxTracedGroups = 64
)

// mentions has the earlier segments whose messages a segment's records tell of.
type mentions struct {
	segments []uint64 // in order
	any      bool
}

// mention notes that a record of the open segment tells of a message in s.
func (p *Partition) mention(s *segment) {
	open := p.openSegment()
	if s == open || s == nil || open.mentions.any {
		return
	}
	m := &open.mentions
	if i, found := slices.BinarySearch(m.segments, s.id); !found && len(m.segments) < maxMentions {
		m.segments = slices.Insert(m.segments, i, s.id)
	} else if !found {
		*m = mentions{any: true}
	}
}

// Span is a segment, as a trace may read it while the partition goes on.
type Span struct {
	ID, First, End      uint64
	FirstTime, LastTime int64
	// Index is nil if it is in the store.
	Index   *journal.Index
	deleted bitset
}

// Deleted reports whether retention has taken the segment's nth batch.
func (s *Span) Deleted(n int) bool { return s.deleted.has(n) }

func (p *Partition) span(s *segment) Span {
	span := Span{
		ID: s.id, First: s.first, End: min(s.end(), p.writes.durable.nextOffset),
		FirstTime: s.firstTime, LastTime: s.lastTime, deleted: slices.Clone(s.deleted),
	}
	if s.index != nil {
		span.Index = s.index.Snapshot()
	}
	return span
}

// SpansBefore returns, newest first, up to n segments that have durable messages
// before a place, which may be nil.
func (p *Partition) SpansBefore(before *wire.Place, n int) (spans []Span) {
	for _, s := range slices.Backward(p.segments) {
		if len(spans) == n {
			break
		}
		start := wire.Place{Time: s.firstTime, Offset: s.first}
		if s.count > 0 && s.first < p.writes.durable.nextOffset && (before == nil || start.Compare(before) < 0) {
			spans = append(spans, p.span(s))
		}
	}
	return spans
}

// SpansAbout returns, newest first, the segments whose trails may tell of the
// messages in some segments, which must be in order.
func (p *Partition) SpansAbout(ids []uint64) (spans []Span) {
	from := sort.Search(len(p.segments), func(i int) bool { return p.segments[i].id >= ids[0] })
	isWanted := func(id uint64) bool {
		_, found := slices.BinarySearch(ids, id)
		return found
	}
	for _, s := range slices.Backward(p.segments[from:]) {
		if s.mentions.any || isWanted(s.id) || slices.ContainsFunc(s.mentions.segments, isWanted) {
			spans = append(spans, p.span(s))
		}
	}
	return spans
}

// Deleted tells what retention has taken: messages up to a time, and whole
// segments, with their trails, before a sequence. Each is 0 if there is none.
func (p *Partition) Deleted() (until int64, before uint64) {
	nextID, nextOffset := uint64(1), uint64(0)
	for _, s := range p.segments {
		if s.id != nextID {
			before = s.id
		}
		if len(s.deleted) > 0 {
			until = s.lastTime
		} else if s.first != nextOffset {
			until = cmp.Or(s.firstTime, p.now)
		}
		nextID, nextOffset = s.lastSequence+1, s.end()
	}
	return until, before
}

// standing is how a message is at one moment.
type standing struct {
	// sequence is the last batch of that moment.
	sequence uint64
	state    wire.TracedMessage_State
	groups   []groupStanding
	omitted  int
}

// groupStanding has a state only if the group owes the message, or has it dead.
type groupStanding struct {
	*wire.TracedGroup
	filter *filter.Filter
}

// Stand tells l how its message is now, in all groups or the one that is named.
// It must come before Note. It reports false if retention has taken the message.
func (p *Partition) Stand(l *Life, group string) bool {
	offset := l.Offset()
	s := p.segmentOf(offset)
	if s == nil {
		return false
	}
	i, h := int(offset-s.first), p.undecided[offset]
	if s.gone.has(i) && s.deleted.has(int(l.sequence-s.id)) {
		return false
	}
	p.seal() // so that the trail up to here has all that led to this state, and no more
	l.standing = standing{sequence: p.last.sequence, state: wire.TracedMessage_STATE_STORED}
	switch {
	case s.gone.has(i):
		l.standing.state = wire.TracedMessage_STATE_ROLLED_BACK
	case h != nil && p.halves[storedID(h.GetTransaction())] != nil:
		l.standing.state = wire.TracedMessage_STATE_UNDECIDED
	case s.owedBy(p.delays.group).has(i):
		l.standing.state = wire.TracedMessage_STATE_DELAYED
	case s.hidden.has(i) && l.only == 0:
		l.standing.state = wire.TracedMessage_STATE_FELL_DUE
	default:
		groups, all := p.tracedGroups(s, i, group, l.only)
		for _, g := range groups {
			traced := p.standIn(g, s, offset, g.lane(string(l.view.Key), string(l.view.SubKey)))
			l.standing.groups, l.names[g.GetId()] = append(l.standing.groups, groupStanding{traced, g.filter}), g.GetName()
		}
		l.standing.omitted = all - len(groups)
	}
	return true
}

// tracedGroups returns those to report on for the ith message of s, and how many there could be.
func (p *Partition) tracedGroups(s *segment, i int, name string, only uint32) (groups []*group, all int) {
	if name != "" || only != 0 {
		g := cmp.Or(p.groups.byID(only), p.groups.byName[name])
		if g == nil || name != "" && g.GetName() != name || only != 0 && g.GetId() != only {
			return nil, 0
		}
		return []*group{g}, 1
	}
	for g, u := range s.owed {
		if len(groups) == maxTracedGroups {
			break
		}
		if u.bits.has(i) {
			groups = append(groups, g)
		}
	}
	slices.SortFunc(groups, func(a, b *group) int { return cmp.Compare(a.GetId(), b.GetId()) })
	for _, g := range p.groups.all {
		if len(groups) == maxTracedGroups {
			break
		}
		if !s.owedBy(g).has(i) {
			groups = append(groups, g)
		}
	}
	return groups, len(p.groups.all)
}
