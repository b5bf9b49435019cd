package partition

import (
	"cmp"
	"maps"
	"slices"
	"sort"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/lanemq/lanemq/broker/internal/journal"
	"github.com/lanemq/lanemq/internal/wire"
	"github.com/lanemq/lanemq/ordering"
)

// expirySteps is how finely the TTL works: a message may outlive it by such a
// part, and at most by a second.
const expirySteps = 16

// expiry applies the TTL.
//
// Offsets are in time order, so it needs no timer for each message: a cut moves
// along the journal, and no run starts with a message below it. A sweep follows,
// and confirms what the groups still owe there. It cannot take a message from a
// lane that has a run, nor an undecided half, so it comes back for those.
type expiry struct {
	cut, swept uint64
	timer      *timer
	// again goes back to left, the first offset where the sweep left something.
	again *timer
	left  uint64
	// needs is the segment, if not 0, whose index the sweep waits for.
	needs uint64
	// index is that of the closed segment that the sweep is in.
	index   *journal.Index
	segment uint64
}

// restartExpiry is for new settings.
func (p *Partition) restartExpiry() {
	p.timers.cancel(p.expiry.timer)
	p.timers.cancel(p.expiry.again)
	p.expiry = expiry{}
	p.expire()
}

// sweepFrom is for when messages are owed that the sweep may have passed, or
// that it put off because nobody owed any in their segment.
func (p *Partition) sweepFrom(offset uint64) {
	p.expiry.swept = min(p.expiry.swept, offset)
	p.expire()
}

// resumeExpiry is for when there may be new messages.
func (p *Partition) resumeExpiry() {
	if e := &p.expiry; e.timer == nil && e.needs == 0 {
		p.expire()
	}
}

// expire goes as far as the time and the indexes at hand allow.
func (p *Partition) expire() {
	e := &p.expiry
	p.timers.cancel(e.timer)
	if e.timer, e.needs = nil, 0; p.cfg.TTL == 0 {
		return
	}
	storedBy := p.now - int64(p.cfg.TTL)
	if n := sort.Search(len(p.segments)-1, func(i int) bool { return p.segments[i].lastTime > storedBy }); n > 0 {
		e.cut = max(e.cut, p.segments[n-1].end())
	}
	durable := p.writes.durable.nextOffset
	for s := p.segmentFrom(e.swept); s != nil && max(s.first, e.swept) < durable; s = p.segmentFrom(e.swept) {
		if s.id != e.segment {
			e.index, e.segment = nil, 0
		}
		end, nextTime := s.end(), s.lastTime
		switch index := cmp.Or(s.index, e.index); {
		case index != nil:
			end, nextTime = s.storedBy(index, storedBy, durable)
			p.sweep(s, index, end)
		case len(s.owed) > 0 || p.waitsForGroup(s):
			e.needs = s.id
			return
		case s.lastTime > storedBy:
			end = s.first
		}
		e.swept = max(e.swept, end)
		if e.cut = max(e.cut, end); end < s.end() {
			soonest := p.now + int64(min(p.cfg.TTL/expirySteps, time.Second))
			e.timer = p.timers.add(max(nextTime+int64(p.cfg.TTL), soonest), p.expire)
			return
		}
	}
}

// storedBy returns where the segment's durable messages up to a time end, and
// when the next one was stored.
func (s *segment) storedBy(index *journal.Index, at int64, durable uint64) (end uint64, nextTime int64) {
	end = s.first
	for _, batch := range index.Batches {
		if batch.Count > 0 && (batch.Time > at || end >= durable) {
			return end, batch.Time
		}
		end += uint64(batch.Count)
	}
	return end, at
}

// sweep expires what it can of s, from where it had got up to end.
func (p *Partition) sweep(s *segment, index *journal.Index, end uint64) {
	from := max(p.expiry.swept, s.first)
	if from >= end {
		return
	}
	if p.waitsForGroup(s) && end > p.tally.GetUnclaimed() {
		waiting := p.unclaimedIn(s)
		before := waiting.count()
		waiting.clearBelow(int(end - s.first))
		p.changeTally(func(t *journal.Tally) { t.Unclaimed, t.Expired = end, t.GetExpired()+uint64(before-waiting.count()) })
		p.markStale(s)
	}
	for _, g := range slices.SortedFunc(maps.Keys(s.owed), func(a, b *group) int { return cmp.Compare(a.GetId(), b.GetId()) }) {
		var expired []uint64
		for i := range s.owedBy(g).all() {
			offset := s.first + uint64(i)
			if offset >= end || g == p.delays.group {
				break
			}
			if offset < max(from, g.GetRetainedBefore()) || g.failed[offset] != nil && g.failed[offset].isDead() {
				continue
			}
			if p.withdraw(g, g.lane(index.Lane(i)), offset) {
				expired = append(expired, offset)
			} else {
				p.sweepAgain(offset)
			}
		}
		p.confirmExpired(g, expired)
	}
}

// withdraw takes a message out of its lane, unless a handler may have it or it
// is not known yet whether the group owes it.
func (p *Partition) withdraw(g *group, lane ordering.Lane, offset uint64) bool {
	if p.isUndecided(offset) || g.awaited > 0 || g.isSifting() {
		return false
	}
	if offset >= g.fed {
		return true
	}
	blocked := g.lanes.Block(lane, offset)
	if blocked {
		g.lanes.Remove(lane, offset)
	}
	return blocked
}

func (p *Partition) sweepAgain(offset uint64) {
	e := &p.expiry
	if e.again != nil {
		e.left = min(e.left, offset)
		return
	}
	e.left, e.again = offset, p.after(min(max(p.cfg.TTL/4, time.Second), maxUpkeepInterval), func() {
		e.again = nil
		p.sweepFrom(e.left)
	})
}

// dropExpired confirms the expired messages at the front of a new run. It
// reports false, and ends the run, if that leaves none.
func (p *Partition) dropExpired(g *group, run *ordering.Run) bool {
	offsets := run.Offsets()
	if offsets[0] >= p.expiry.cut {
		return true
	}
	if kept, _ := slices.BinarySearch(offsets, g.GetRetainedBefore()); kept > 0 {
		g.lanes.Shorten(run, kept)
		return true
	}
	n, _ := slices.BinarySearch(offsets, p.expiry.cut)
	p.confirmExpired(g, offsets[:n])
	if g.lanes.Confirm(run, n); n < len(offsets) {
		return true
	}
	g.lanes.Release(run)
	return false
}

func (p *Partition) confirmExpired(g *group, offsets []uint64) {
	if len(offsets) > 0 {
		p.confirmAs(journal.Confirm_CAUSE_EXPIRED, g, offsets)
		p.changeGroup(g, func(record *journal.Group) { record.Expired += uint64(len(offsets)) })
		g.expiredIn = p.nextSequence()
		g.wakeOne()
	}
}

// withhold keeps back a response whose runs may have passed an expiry that is not
// durable. After a crash, their reclaim would confirm that message as handled, and
// nothing would count it. The runs are chosen first and sent later, because a lane
// that waited instead would starve while its messages go on expiring.
func (p *Partition) withhold(c *Consumer, response *wire.ConsumeResponse) bool {
	if len(response.GetRuns()) == 0 || c.group.expiredIn <= p.writes.durable.sequence {
		return false
	}
	c.withheld, c.withheldFor = response, c.group.expiredIn
	p.whenDurable(c.wake)
	return true
}

// release returns c's withheld response. While that must wait, it answers
// heartbeats without the runs, so that a slow write ends no lease.
func (p *Partition) release(c *Consumer) *wire.ConsumeResponse {
	response := c.withheld
	switch {
	case c.withheldFor <= p.writes.durable.sequence:
		c.withheld = nil
	case c.answered:
		return nil
	default:
		c.answered, response = true, proto.CloneOf(response)
		response.Runs = nil
	}
	p.Acknowledge(c, response)
	return response
}
