package partition

import (
	"bytes"
	"slices"

	"github.com/lanemq/lanemq/broker/internal/filter"
	"github.com/lanemq/lanemq/broker/internal/journal"
	"github.com/lanemq/lanemq/internal/wire"
)

// maxEvents is for each message. Past it, earlier ones are left out, except for
// its decision and for how it ended in each group.
const maxEvents = 128

// Life pieces one message's history together from the journal, newest record
// first. It shares nothing with the partition, so it needs no lock.
type Life struct {
	// Segment has the message.
	Segment uint64

	// only is the group that it was redriven for, if it was.
	only uint32
	// view is the message, with its payload cut.
	view     wire.View
	traced   *wire.TracedMessage
	sequence uint64
	birth    *wire.TraceEvent
	standing standing
	names    map[uint32]string
	events   []*wire.TraceEvent // newest first
	ended    map[string]bool
}

// NewLife starts from the message's batch and its records, and keeps none of them.
func NewLife(segment uint64, batch *journal.Batch, records []*journal.Record, offset uint64, payloadBytes int) *Life {
	v, _ := wire.ViewMessage(batch.Message(offset)) // its batch has passed its checksum
	message := wire.AppendMessage(nil, string(v.ID), string(v.Key), string(v.SubKey), v.Metadata(), v.Payload[:min(len(v.Payload), payloadBytes)])
	l := &Life{
		Segment: segment, sequence: batch.Sequence, birth: &wire.TraceEvent{Kind: wire.TraceEvent_KIND_STORED, Time: batch.Time},
		names: map[uint32]string{}, ended: map[string]bool{},
		traced: &wire.TracedMessage{
			Place: &wire.Place{Time: batch.Time, Offset: offset}, PayloadBytes: uint32(len(v.Payload)),
			Message: wire.AppendRetain(wire.AppendDedupID(message, string(v.DedupID)), v.Retain),
		},
	}
	l.view, _ = wire.ViewMessage(l.traced.GetMessage())
	first := batch.FirstOffset
	for _, r := range records {
		if a := r.GetAppend(); offset >= first && offset < first+uint64(a.GetCount()) {
			l.born(a, uint32(offset-first))
		}
		first += uint64(r.GetAppend().GetCount())
	}
	return l
}

// born takes the append of which the message is the nth.
func (l *Life) born(a *journal.Append, n uint32) {
	offset := l.Offset()
	if int(n) < len(a.GetOrigins()) {
		l.only, l.birth = a.GetOnlyGroup(), rejoinEvent(a, int(n), l.birth.GetTime())
	}
	if i := slices.Index(a.GetDelayed(), n); i >= 0 && i < len(a.GetDue()) {
		l.traced.Due = a.GetDue()[i]
	}
	for _, h := range a.GetHalves() {
		if offset >= h.GetFirstOffset() && offset < h.GetFirstOffset()+uint64(len(h.GetLanes())) {
			l.birth.Kind, l.traced.Transaction, l.traced.ProducerGroup = wire.TraceEvent_KIND_PREPARED, h.GetTransaction(), h.GetProducerGroup()
		}
	}
}

func rejoinEvent(a *journal.Append, n int, at int64) *wire.TraceEvent {
	e := &wire.TraceEvent{Kind: wire.TraceEvent_KIND_FELL_DUE, Time: at, From: a.GetOrigins()[n], To: a.GetFirstOffset() + uint64(n)}
	if a.GetOnlyGroup() != 0 {
		e.Kind = wire.TraceEvent_KIND_REDRIVEN
	}
	return e
}

// Offset is the message's.
func (l *Life) Offset() uint64 { return l.traced.GetPlace().GetOffset() }

// Lives are those of one trace, by offset.
type Lives map[uint64]*Life

var confirmKinds = map[journal.Confirm_Cause]wire.TraceEvent_Kind{
	journal.Confirm_CAUSE_UNSPECIFIED: wire.TraceEvent_KIND_CONFIRMED,
	journal.Confirm_CAUSE_EXPIRED:     wire.TraceEvent_KIND_EXPIRED,
	journal.Confirm_CAUSE_FILTERED:    wire.TraceEvent_KIND_FILTERED,
	journal.Confirm_CAUSE_DROPPED:     wire.TraceEvent_KIND_DROPPED,
}

// Note takes a segment's trail. Later segments must have come before.
func (lives Lives) Note(index *journal.Index) error {
	trail, err := index.Trail()
	for _, b := range trail {
		records, err := b.Records()
		if err != nil {
			return err
		}
		for _, r := range slices.Backward(records) {
			lives.note(b, r)
		}
	}
	return err
}

func (lives Lives) note(b *journal.Batch, r *journal.Record) {
	switch r := r.GetKind().(type) {
	case *journal.Record_Confirm:
		kind, told := confirmKinds[r.Confirm.GetCause()]
		var offset uint64
		for _, delta := range r.Confirm.GetOffsetDeltas() {
			if offset += uint64(delta); told && lives[offset] != nil {
				lives[offset].add(b, r.Confirm.GetGroup(), &wire.TraceEvent{Kind: kind})
			}
		}
	case *journal.Record_Fail:
		if l := lives[r.Fail.GetOffset()]; l != nil {
			l.addFailure(b, r.Fail)
		}
	case *journal.Record_Append:
		for n, origin := range r.Append.GetOrigins() {
			if l := lives[origin]; l != nil {
				l.add(b, r.Append.GetOnlyGroup(), rejoinEvent(r.Append, n, b.Time))
			}
		}
	case *journal.Record_Decide:
		for _, l := range lives {
			if bytes.Equal(l.traced.GetTransaction(), r.Decide.GetTransaction()) {
				l.addDecision(b, r.Decide)
			}
		}
	case *journal.Record_PutGroup:
		for offset, l := range lives {
			if offset < r.PutGroup.GetSeekEnd() {
				l.addSeek(b, r.PutGroup)
			}
		}
	}
}

func (l *Life) addDecision(b *journal.Batch, d *journal.Decision) {
	e := &wire.TraceEvent{Kind: wire.TraceEvent_KIND_ROLLED_BACK, Decider: d.GetDecider()}
	if d.GetCommit() {
		e.Kind = wire.TraceEvent_KIND_COMMITTED
	}
	l.add(b, 0, e)
}

func (l *Life) addSeek(b *journal.Batch, put *journal.PutGroup) {
	if put.GetFrom() > l.Offset() {
		l.add(b, put.GetGroup().GetId(), &wire.TraceEvent{Kind: wire.TraceEvent_KIND_PASSED})
	} else if l.only == 0 {
		l.add(b, put.GetGroup().GetId(), &wire.TraceEvent{Kind: wire.TraceEvent_KIND_REPLAYED})
	}
}

func (l *Life) addFailure(b *journal.Batch, f *journal.Failure) {
	add := func(kind wire.TraceEvent_Kind, reason string) {
		l.add(b, f.GetGroup(), &wire.TraceEvent{Kind: kind, Attempt: f.GetAttempt(), Error: reason})
	}
	switch {
	case f.GetState() == journal.Failure_STATE_REDRIVEN: // its append tells more
	case f.GetSkipped():
		add(wire.TraceEvent_KIND_SKIPPED, "")
	case f.GetForgiven() == f.GetAttempt():
		add(wire.TraceEvent_KIND_RETRIED, "")
	default:
		if f.GetState() == journal.Failure_STATE_HELD {
			add(wire.TraceEvent_KIND_HELD, "")
		} else if f.GetState() == journal.Failure_STATE_DEAD {
			add(wire.TraceEvent_KIND_DEAD, "")
		}
		add(wire.TraceEvent_KIND_FAILED, f.GetReason())
	}
}

// outcomes has the events after which a group no longer owes a message.
var outcomes = map[wire.TraceEvent_Kind]wire.TracedGroup_State{
	wire.TraceEvent_KIND_CONFIRMED: wire.TracedGroup_STATE_CONFIRMED,
	wire.TraceEvent_KIND_EXPIRED:   wire.TracedGroup_STATE_EXPIRED,
	wire.TraceEvent_KIND_FILTERED:  wire.TracedGroup_STATE_FILTERED,
	wire.TraceEvent_KIND_DROPPED:   wire.TracedGroup_STATE_DROPPED,
	wire.TraceEvent_KIND_REDRIVEN:  wire.TracedGroup_STATE_REDRIVEN,
	wire.TraceEvent_KIND_DEAD:      wire.TracedGroup_STATE_DEAD,
	wire.TraceEvent_KIND_SKIPPED:   wire.TracedGroup_STATE_DEAD,
	wire.TraceEvent_KIND_PASSED:    wire.TracedGroup_STATE_PASSED,
}

// add takes an event of a group, or with 0 one of all.
func (l *Life) add(b *journal.Batch, group uint32, e *wire.TraceEvent) {
	e.Time, e.Group = b.Time, l.names[group]
	if b.Sequence < l.sequence || b.Sequence > l.standing.sequence || group != 0 && e.GetGroup() == "" {
		return
	}
	_, ends := outcomes[e.GetKind()]
	ends = ends && e.GetKind() != wire.TraceEvent_KIND_PASSED && !l.ended[e.GetGroup()]
	if ends {
		l.ended[e.GetGroup()] = true
	}
	if len(l.events) < maxEvents || group == 0 || ends {
		l.events = append(l.events, e)
	} else {
		l.traced.OmittedEvents++
	}
}

// Told returns the whole story. incomplete means that Note may have missed a trail.
func (l *Life) Told(incomplete bool) *wire.TracedMessage {
	t := l.traced
	t.State, t.OmittedGroups, t.Incomplete = l.standing.state, uint32(l.standing.omitted), incomplete
	l.birth.Group = l.names[l.only]
	groups, owed := map[string]*wire.TracedGroup{}, map[string]bool{}
	for _, g := range l.standing.groups {
		t.Groups = append(t.Groups, g.TracedGroup)
		if g.GetState() != wire.TracedGroup_STATE_UNSPECIFIED {
			owed[g.GetName()], groups[g.GetName()] = true, &wire.TracedGroup{} // the events change nothing that is known
			continue
		}
		// A filter's answer leaves no record, but is the same each time.
		if groups[g.GetName()] = g.TracedGroup; !g.filter.Match(&filter.Message{View: l.view}) {
			g.State = wire.TracedGroup_STATE_FILTERED
		}
	}
	t.Events = []*wire.TraceEvent{l.birth}
	undecided := len(t.GetTransaction()) > 0
	for _, e := range slices.Backward(l.events) {
		undecided = undecided && e.GetKind() != wire.TraceEvent_KIND_COMMITTED
		if g := groups[e.GetGroup()]; g == nil || follow(g, e, undecided) {
			t.Events = append(t.Events, e)
		}
	}
	for _, g := range t.GetGroups() {
		switch state := g.GetState(); {
		case owed[g.GetName()]:
		case state == wire.TracedGroup_STATE_DEAD || incomplete && state == wire.TracedGroup_STATE_PASSED:
			g.State, g.Time = wire.TracedGroup_STATE_UNSPECIFIED, 0 // the record of its end is missing
		case state == wire.TracedGroup_STATE_UNSPECIFIED && !incomplete:
			g.State = wire.TracedGroup_STATE_PASSED
		}
	}
	return t
}

// follow moves g on by an event, and reports whether that made a difference. A
// seek is noted for every message, and leaves many as they were.
func follow(g *wire.TracedGroup, e *wire.TraceEvent, undecided bool) bool {
	state := g.GetState()
	switch e.GetKind() {
	case wire.TraceEvent_KIND_PASSED:
		if undecided || state != wire.TracedGroup_STATE_UNSPECIFIED {
			return false
		}
	case wire.TraceEvent_KIND_REPLAYED:
		if undecided || state == wire.TracedGroup_STATE_FILTERED {
			return false
		}
		g.Attempts, g.LastError = 0, ""
	case wire.TraceEvent_KIND_FAILED:
		g.Attempts, g.LastError = e.GetAttempt(), e.GetError()
	}
	if g.State, g.Time = outcomes[e.GetKind()], 0; g.GetState() != wire.TracedGroup_STATE_UNSPECIFIED {
		g.Time = e.GetTime()
	}
	return true
}
