package partition

import (
	"bytes"
	"cmp"
	"slices"
	"time"

	"github.com/lanemq/lanemq/broker/internal/filter"
	"github.com/lanemq/lanemq/internal/wire"
)

const (
	maxSubscribers = 100_000
	// A subscriber that is further behind is cut off.
	maxUnsent      = 65536
	maxUnsentBytes = 32 << 20
	// While all together have more than maxBroadcastBytes, or the node is under
	// pressure, smallUnsentBytes is the limit.
	maxBroadcastBytes = 256 << 20
	smallUnsentBytes  = 1 << 20
	// unsentBytes is what a place in a queue counts for.
	unsentBytes = 16
	// earlyTime is how long a new partition keeps its first messages for pattern subscribers.
	earlyTime = 5 * time.Second
)

// broadcasts has the subscribers. Nothing about them is journaled.
//
// Each has a queue of messages in memory, which it shares with the others. The
// partition never waits for one: it cuts off one whose queue is too long.
type broadcasts struct {
	index filter.Index[*Subscriber]
	// holding has those with messages behind an undecided half.
	holding map[*Subscriber]bool
	bytes   int
	cutOff  uint64
	// early collects a new partition's first messages. A pattern's subscriber hears
	// of a topic only after the publish that made it, and would always miss that.
	early *Subscriber
	// watchers are not in the index: they hear of unattended groups.
	watchers []*Subscriber
}

// Subscriber is one broadcast stream.
type Subscriber struct {
	filter *filter.Filter
	wake   func()
	ended  *wire.Error

	queue []*broadcast
	held  map[string][]*broadcast // by key
	// count and bytes are of both.
	count, bytes int
}

// broadcast is a message that some subscribers have yet to be sent.
type broadcast struct {
	offset uint64
	key    string
	data   []byte
	queues int
}

// Selects reports whether a stored message is for s. It is safe for concurrent use.
func (s *Subscriber) Selects(message []byte) bool {
	view, _ := wire.ViewMessage(message) // it has been checked
	return s.filter.Match(&filter.Message{View: view})
}

// Subscribe starts a broadcast. It returns the offsets of the retained messages
// that s may select, which the caller sends first, once all so far is durable.
// wake is as for Attach.
func (p *Partition) Subscribe(request *wire.SubscribeRequest, f *filter.Filter, wake func()) (s *Subscriber, retained []uint64, _ *wire.Error) {
	b := &p.broadcasts
	if b.index.Len()+len(b.watchers) >= maxSubscribers {
		return nil, nil, fullf("the topic has its limit of %d subscribers", maxSubscribers)
	}
	if p.cfg.NodeIsPressed() {
		return nil, nil, wire.Unavailablef("the node is under pressure, and takes no new broadcast")
	}
	s = &Subscriber{filter: f, wake: wake}
	if request.GetUnattended() {
		p.watchUnattended(s)
		return s, nil, nil
	}
	b.index.Add(f, s)
	if early := b.early; early != nil && request.GetFromStart() {
		p.whenDurable(func() { p.copyEarly(early, s) })
	} else if !request.GetSkipRetained() {
		retained = slices.DeleteFunc(p.retained.matching(f), func(offset uint64) bool { return offset < request.GetRetainedFrom() })
		slices.Sort(retained)
	}
	return s, retained, nil
}

// NextOffset is that of the next message to be stored.
func (p *Partition) NextOffset() uint64 { return p.nextOffset }

func (p *Partition) collectEarly() {
	early := &Subscriber{wake: func() {}}
	p.broadcasts.early = early
	p.broadcasts.index.Add(nil, early)
	p.after(earlyTime, func() { p.Unsubscribe(early) })
}

func (p *Partition) copyEarly(early, to *Subscriber) {
	all := slices.Clone(early.queue)
	for _, held := range early.held {
		all = append(all, held...)
	}
	slices.SortStableFunc(all[len(early.queue):], func(a, b *broadcast) int { return cmp.Compare(a.offset, b.offset) })
	for _, m := range all {
		if to.Selects(m.data) {
			p.offer(to, m)
		}
	}
}

// Unsubscribe ends a broadcast, unless it has ended.
func (p *Partition) Unsubscribe(s *Subscriber) {
	p.endBroadcast(s, wire.Unavailablef("the stream has ended"))
}

func (p *Partition) endBroadcast(s *Subscriber, reason *wire.Error) {
	b := &p.broadcasts
	if i := slices.Index(b.watchers, s); i >= 0 {
		b.watchers = slices.Delete(b.watchers, i, i+1)
	} else if s.ended != nil {
		return
	} else {
		b.index.Remove(s.filter, s)
	}
	delete(b.holding, s)
	b.release(s, s.queue...)
	for _, held := range s.held {
		b.release(s, held...)
	}
	if s.ended, s.queue, s.held = reason, nil, nil; s == b.early {
		b.early = nil
	}
	s.wake()
}

func (b *broadcasts) release(s *Subscriber, messages ...*broadcast) {
	for _, m := range messages {
		s.count, s.bytes, b.bytes = s.count-1, s.bytes-len(m.data)-unsentBytes, b.bytes-unsentBytes
		if m.queues--; m.queues == 0 {
			b.bytes -= len(m.data)
		}
	}
}

// broadcast passes new messages on once they are durable. They are stored in s
// from its place first on, or with a nil s not at all.
func (p *Partition) broadcast(s *segment, first int, messages [][]byte) {
	if p.broadcasts.index.Len() == 0 {
		return
	}
	type match struct {
		to *Subscriber
		m  *broadcast
	}
	var matches []match
	var viewed filter.Message
	for i, message := range messages {
		offset := p.nextOffset + uint64(i)
		if s != nil {
			if offset = s.first + uint64(first+i); s.hidden.has(first + i) {
				continue
			}
		}
		view, _ := wire.ViewMessage(message) // it has been checked
		viewed = filter.Message{View: view}
		var m *broadcast
		p.broadcasts.index.Match(&viewed, func(to *Subscriber) {
			if m == nil {
				m = &broadcast{offset: offset, key: string(view.Key), data: bytes.Clone(message)}
			}
			matches = append(matches, match{to, m})
		})
	}
	if len(matches) == 0 {
		return
	}
	p.whenDurable(func() {
		for _, match := range matches {
			if s == nil || !s.gone.has(int(match.m.offset-s.first)) || p.isUndecided(match.m.offset) {
				p.offer(match.to, match.m)
			}
		}
	})
}

func (p *Partition) offer(s *Subscriber, m *broadcast) {
	b := &p.broadcasts
	switch {
	case s.ended != nil:
		return
	case s == b.early && s.bytes+len(m.data) > smallUnsentBytes:
		p.Unsubscribe(s)
		return
	case s.count >= maxUnsent || s.bytes > maxUnsentBytes || s.bytes > smallUnsentBytes && (b.bytes > maxBroadcastBytes || p.cfg.NodeIsPressed()):
		b.cutOff++
		p.endBroadcast(s, wire.Errorf(wire.Code_CODE_TOO_SLOW, "the subscriber was cut off, %d messages and %d bytes behind", s.count, s.bytes))
		return
	}
	s.count, s.bytes, b.bytes = s.count+1, s.bytes+len(m.data)+unsentBytes, b.bytes+unsentBytes
	if m.queues++; m.queues == 1 {
		b.bytes += len(m.data)
	}
	if !p.isUndecided(m.offset) && (m.key == "" || s.held[m.key] == nil) {
		s.push(m)
		return
	}
	if s.held == nil {
		s.held = map[string][]*broadcast{}
	}
	s.held[m.key], b.holding[s] = append(s.held[m.key], m), true
}

func (s *Subscriber) push(m *broadcast) {
	if s.queue = append(s.queue, m); len(s.queue) == 1 {
		s.wake()
	}
}

// releaseBroadcasts lets a key go on after the decision on one of its messages.
func (p *Partition) releaseBroadcasts(key string, offset uint64, commit bool) {
	for s := range p.broadcasts.holding {
		var kept []*broadcast
		for _, m := range s.held[key] {
			switch {
			case m.offset == offset && !commit:
				p.broadcasts.release(s, m)
			case p.isUndecided(m.offset) || key != "" && kept != nil:
				kept = append(kept, m)
			default:
				s.push(m)
			}
		}
		if s.held[key] = kept; kept == nil {
			delete(s.held, key)
		}
		if len(s.held) == 0 {
			delete(p.broadcasts.holding, s)
		}
	}
}

// NextBroadcast returns s's next response, or nil if there is none until it is
// woken. The message that passes maxBytes still goes in.
func (p *Partition) NextBroadcast(s *Subscriber, maxBytes int) (*wire.SubscribeResponse, *wire.Error) {
	if len(s.queue) == 0 {
		return nil, s.ended
	}
	response, n := &wire.SubscribeResponse{}, 0
	for ; n < len(s.queue) && maxBytes > 0; n++ {
		m := s.queue[n]
		response.Offsets, response.Messages = append(response.Offsets, m.offset), append(response.Messages, m.data)
		maxBytes -= len(m.data) + unsentBytes
	}
	p.broadcasts.release(s, s.queue[:n]...)
	if clear(s.queue[:n]); n < len(s.queue) {
		s.queue = s.queue[n:]
	} else {
		s.queue = nil
	}
	return response, nil
}
