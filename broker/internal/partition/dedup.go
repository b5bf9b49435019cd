package partition

import (
	"crypto/sha256"

	"github.com/lanemq/lanemq/broker/internal/journal"
	"github.com/lanemq/lanemq/broker/internal/window"
	"github.com/lanemq/lanemq/internal/wire"
)

// Lookup is what the dedup store knows of a request's IDs.
//
// The store is only an index of the partition's dedup log, up to the mark that
// it returns, and the partition checks every later entry itself. So an ID is
// never marked before its message is stored, and a store that is behind, or has
// lost everything, makes no answer wrong.
type Lookup struct {
	// byMessage is zero for a message with no dedup ID.
	byMessage []window.ID
	// IDs are what to ask the store for.
	IDs []window.ID

	// The caller sets Mark and Found to the store's answer, or else Err.
	Mark  window.Mark
	Found []window.Entry
	Err   *wire.Error
}

// NewLookup returns nil unless some message has a dedup ID.
func NewLookup(messages [][]byte, routing wire.Routing) *Lookup {
	var l *Lookup
	var scope []byte
	for i, message := range messages {
		view, _ := wire.ViewMessage(message) // a broken one has no ID, and is refused later
		if len(view.DedupID) == 0 {
			continue
		}
		if l == nil {
			l = &Lookup{byMessage: make([]window.ID, len(messages)), IDs: make([]window.ID, 0, len(messages)-i)}
		}
		// No part may have a zero byte.
		scope = append(append(scope[:0], view.Key...), 0)
		if routing.Spread {
			scope = append(scope, view.SubKey...)
		}
		scope = append(append(scope, 0), view.DedupID...)
		// Cryptographic, or someone could craft an ID that suppresses another's message.
		digest := sha256.Sum256(scope)
		l.byMessage[i] = window.ID(digest[:])
		l.IDs = append(l.IDs, l.byMessage[i])
	}
	return l
}

// screen judges one request's dedup IDs, and collects those that are stored.
type screen struct {
	p       *Partition
	ids     []window.ID // by message
	stored  map[window.ID]window.Entry
	err     *wire.Error // why it cannot judge
	expired int64       // the latest time whose entries are
	entries []byte
}

// newScreen takes a nil lookup for a request without dedup IDs.
func (p *Partition) newScreen(l *Lookup) screen {
	if l == nil {
		return screen{}
	}
	s := screen{p: p, ids: l.byMessage, err: l.Err, expired: p.expiredTime()}
	if s.err == nil && !p.Covers(l.Mark) {
		s.err = wire.Unavailablef("the dedup store is catching up with the journal")
	}
	if s.err == nil && len(l.Found) > 0 {
		s.stored = make(map[window.ID]window.Entry, len(l.Found))
		for _, e := range l.Found {
			s.stored[e.ID] = e
		}
	}
	return s
}

// check looks at the messages from first on, whose views are given. It returns
// the offset of an original, if one of them is a copy.
func (s *screen) check(first int, views []wire.View) (original uint64, duplicate *wire.View, _ *wire.Error) {
	var own map[window.ID]bool
	for i := 0; i < len(views) && s.ids != nil; i++ {
		id, view := s.ids[first+i], &views[i]
		if len(view.DedupID) == 0 {
			continue
		}
		if s.err != nil {
			return 0, nil, s.err
		}
		if s.p.dedup.reserved[id] {
			return 0, nil, errUndecidedOriginal
		}
		e, found := s.p.dedup.find(id)
		if !found {
			e, found = s.stored[id]
		}
		if found && e.Time > s.expired {
			return e.Offset, view, nil
		}
		if own[id] {
			return 0, nil, invalidf("the half has two messages with the dedup ID %.64q", view.DedupID)
		}
		if len(views) > 1 {
			if own == nil {
				own = map[window.ID]bool{}
			}
			own[id] = true
		}
	}
	return 0, nil, nil
}

var errUndecidedOriginal = wire.Errorf(wire.Code_CODE_UNDECIDED, "a half with the same dedup ID is not decided yet")

// admit notes the IDs of n messages that are being stored from the given offset
// on. Those of a half are only reserved until it is decided.
func (s *screen) admit(first, n int, offset uint64, h *journal.Half) {
	for i := 0; i < n && s.ids != nil; i++ {
		e := window.Entry{ID: s.ids[first+i], Offset: offset + uint64(i)}
		switch {
		case e.ID == window.ID{}:
		case h != nil:
			h.Entries = journal.AppendEntry(h.Entries, e)
			s.p.dedup.reserved[e.ID] = true
		default:
			e.Time = s.p.nowMillis()
			s.entries = journal.AppendEntry(s.entries, e)
			s.p.dedup.add(e)
		}
	}
}

// finish journals the entries. They are in the log already, so that the
// request's later messages could see them.
func (s *screen) finish() {
	if len(s.entries) > 0 {
		s.p.writes.open.AddRecord(&journal.Record{Kind: &journal.Record_Remember{Remember: &journal.Remember{Entries: s.entries}}})
		s.p.noteEntries()
	}
}

// rememberHalf starts the window of a committed half's IDs.
func (p *Partition) rememberHalf(h *journal.Half) {
	var entries []byte
	for e := range journal.Entries(h.GetEntries()) {
		e.Time = p.nowMillis()
		entries = journal.AppendEntry(entries, e)
	}
	if len(entries) > 0 {
		p.record(&journal.Record{Kind: &journal.Record_Remember{Remember: &journal.Remember{Entries: entries}}})
	}
}

func (p *Partition) applyRemember(r *journal.Remember) {
	for e := range journal.Entries(r.GetEntries()) {
		p.dedup.add(e)
	}
	p.noteEntries()
}
