package partition

import (
	"time"

	"github.com/lanemq/lanemq/broker/internal/journal"
	"github.com/lanemq/lanemq/internal/wire"
)

// How long Usage may stay too high, with and without a quota to serve.
const (
	quotaRecount = 20 * time.Millisecond
	idleRecount  = 5 * time.Second
)

// Usage is an amount of unconfirmed messages.
type Usage struct {
	Messages, Bytes int64
}

// Plus returns the sum.
func (u Usage) Plus(more Usage) Usage { return Usage{u.Messages + more.Messages, u.Bytes + more.Bytes} }

// Minus returns the difference.
func (u Usage) Minus(less Usage) Usage {
	return Usage{u.Messages - less.Messages, u.Bytes - less.Bytes}
}

// Quota is a limit that partitions share. A part of it that is not positive is none.
type Quota struct {
	// Of names it in a refusal: "domain shop".
	Of          string
	Limit, Used Usage
}

// check refuses more, on top of what the request has taken already.
func (q *Quota) check(taken, more Usage) *wire.Error {
	check := func(limit, used, more int64, unit string) *wire.Error {
		switch {
		case limit <= 0 || used+more <= limit:
			return nil
		case more > limit:
			return wire.Errorf(wire.Code_CODE_TOO_LARGE, "%d %s are more than the whole quota of %s, which is %d", more, unit, q.Of, limit)
		}
		return fullf("%s would pass its quota of %d unconfirmed %s", q.Of, limit, unit)
	}
	used := q.Used.Plus(taken)
	if err := check(q.Limit.Messages, used.Messages, more.Messages, "messages"); err != nil {
		return err
	}
	return check(q.Limit.Bytes, used.Bytes, more.Bytes, "bytes")
}

// usage is what the partition has unconfirmed, each message once however many
// groups owe it.
//
// To know that at each confirm would take a look at every other group. So a new
// message is added at once, a confirm only marks its segment, and marked
// segments are counted again a moment later, or before anything is refused.
type usage struct {
	total Usage
	stale []*segment
	timer *timer
}

// sizes has those of a segment's messages, while any is unconfirmed.
type sizes struct {
	all []uint32
	// few takes the place of all, so that a stuck message pins little.
	few map[int]uint32
}

// Usage is never below what is unconfirmed now.
func (p *Partition) Usage() Usage { return p.usage.total }

// size falls back on the average until the segment's index has been read.
func (s *segment) size(i int) int64 {
	if i < len(s.sizes.all) {
		return int64(s.sizes.all[i])
	}
	if size, ok := s.sizes.few[i]; ok {
		return int64(size)
	}
	return int64((s.messageBytes + uint64(s.count) - 1) / uint64(s.count))
}

func (s *segment) measure(messages bitset) (u Usage) {
	for i := range messages.all() {
		u = u.Plus(Usage{1, s.size(i)})
	}
	return u
}

// addUsage is for the open segment's new messages.
func (p *Partition) addUsage(s *segment, messages [][]byte) {
	added := Usage{Messages: int64(len(messages))}
	for _, message := range messages {
		s.sizes.all, added.Bytes = append(s.sizes.all, uint32(len(message))), added.Bytes+int64(len(message))
	}
	s.messageBytes += uint64(added.Bytes)
	s.usage, p.usage.total = s.usage.Plus(added), p.usage.total.Plus(added)
	p.markStale(s)
}

func (p *Partition) learnSizes(s *segment, index *journal.Index) {
	s.sizes = sizes{all: make([]uint32, s.count)}
	for i := range s.sizes.all {
		s.sizes.all[i] = index.Size(i)
	}
	p.recountSegment(s)
}

func (p *Partition) markStale(s *segment) {
	u := &p.usage
	if s.stale {
		return
	}
	if s.stale, u.stale = true, append(u.stale, s); len(u.stale) == 1 {
		delay := idleRecount
		if p.cfg.HasQuota {
			delay = quotaRecount
		}
		u.timer = p.after(delay, p.recount)
	}
}

func (p *Partition) recountAll() {
	for _, s := range p.segments {
		p.markStale(s)
	}
	p.recount()
}

// recount makes Usage exact.
func (p *Partition) recount() {
	u := &p.usage
	for _, s := range u.stale {
		s.stale = false
		p.recountSegment(s)
	}
	u.stale = nil
	p.timers.cancel(u.timer)
}

func (p *Partition) recountSegment(s *segment) {
	needed := p.unclaimedIn(s)
	for _, u := range s.owed {
		needed.add(u.bits)
	}
	counted := s.measure(needed)
	s.usage, p.usage.total = counted, p.usage.total.Minus(s.usage).Plus(counted)
	if counted.Messages == 0 && s != p.openSegment() {
		s.times = nil
	}
	const fewOf = 16
	if s != p.openSegment() && counted.Messages*fewOf < int64(max(len(s.sizes.all), len(s.sizes.few))) {
		var few map[int]uint32
		for i := range needed.all() {
			if few == nil {
				few = map[int]uint32{}
			}
			few[i] = uint32(s.size(i))
		}
		s.sizes = sizes{few: few}
	}
}

// waitsForGroup reports whether s has messages that the topic's first group must get.
func (p *Partition) waitsForGroup(s *segment) bool {
	return len(p.groups.all) == 0 && !p.cfg.Transient && s.end() > p.tally.GetUnclaimed()
}

// unclaimedIn returns a new set of those messages.
func (p *Partition) unclaimedIn(s *segment) bitset {
	if !p.waitsForGroup(s) {
		return nil
	}
	bits := s.gone.union(s.hidden).inverse(s.count)
	bits.clearBelow(int(max(p.tally.GetUnclaimed(), s.first) - s.first))
	return bits
}
