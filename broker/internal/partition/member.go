package partition

import (
	"maps"
	"math"
	"slices"
	"time"

	"github.com/lanemq/lanemq/broker/internal/journal"
	"github.com/lanemq/lanemq/internal/wire"
	"github.com/lanemq/lanemq/ordering"
)

// member is a consumer with a lease. It outlives its streams: a broken
// connection does not show that its handlers have stopped.
//
// Runs are not journaled, which would cost each one a write. Membership is. So
// after a restart the group knows who may be running something, and waits for
// each of them to say what, or for its lease to end. So is each stream's
// generation, or the late start of one that the consumer has long given up
// could tell a new primary that nothing is running.
type member struct {
	*journal.Member
	runs      map[uint64]lease // by token
	lastToken uint64
	expires   int64
	timer     *timer

	consumer *Consumer // its stream, if it has one
	name     string
	// absent means that it has not attached since the start.
	absent bool
	// known is the offset below which it may have had runs from an earlier
	// primary. A restored store gives later offsets to other messages.
	known uint64
}

// lease is a run in a member's hands.
type lease struct {
	// run is nil if the lanes no longer have its messages. It then keeps its key
	// waiting if it has one, and otherwise the whole group: it is from before a seek.
	run   *ordering.Run
	key   string
	since int64
	// started means that a handler has a suspect. taken means that the messages
	// were confirmed before they were handled, and only keep their lane's order.
	started, taken bool
}

// endLease gives back what is left of a run.
func (g *group) endLease(l lease) {
	if l.key != "" {
		g.occupy(l.key, -1)
		return
	}
	if l.run == nil {
		g.awaited--
		return
	}
	if l.taken {
		g.lanes.Confirm(l.run, len(l.run.Offsets()))
	}
	g.lanes.Release(l.run)
}

// occupy counts n more leases that keep a key waiting, or -n fewer.
func (g *group) occupy(key string, n int) {
	if g.occupied[key] += n; g.occupied[key] == 0 {
		delete(g.occupied, key)
	}
	g.lanes.Pause(key, g.pausedKeys[key] || g.occupied[key] > 0)
}

// newToken passes over any that the consumer chose for a reclaim.
func (m *member) newToken() uint64 {
	for {
		m.lastToken++
		if _, used := m.runs[m.lastToken]; !used {
			return m.lastToken
		}
	}
}

func (m *member) lease() time.Duration { return time.Duration(m.GetLeaseMs()) * time.Millisecond }

func (p *Partition) putMember(g *group, record *journal.Member) {
	id := storedID(record.GetConsumer())
	if m := g.members[id]; m != nil {
		m.Member = record
	} else {
		g.members[id] = &member{Member: record, runs: map[uint64]lease{}}
		g.rank(record.GetPriority(), 1)
	}
	p.checkpoint.put(memberKey(g, id), func() *journal.Chunk {
		return &journal.Chunk{Kind: &journal.Chunk_Member{Member: record}}
	})
}

func (p *Partition) dropMember(g *group, record *journal.Member) {
	id := storedID(record.GetConsumer())
	delete(g.members, id)
	g.rank(record.GetPriority(), -1)
	p.checkpoint.drop(memberKey(g, id))
}

// rank counts n more members of a priority, or -n fewer.
func (g *group) rank(priority int32, n int) {
	if g.priorities[priority] += n; g.priorities[priority] == 0 {
		delete(g.priorities, priority)
	}
	g.top = math.MinInt32
	for other := range g.priorities {
		g.top = max(g.top, other)
	}
}

// awaitMember gives a member from before the start one lease to come back in.
func (p *Partition) awaitMember(g *group, m *member) {
	m.absent, m.known = true, p.nextOffset
	g.awaited++
	p.renew(m)
	p.watchLease(g, m)
}

func (p *Partition) renew(m *member) { m.expires = p.now + int64(m.lease()) }

func (p *Partition) watchLease(g *group, m *member) {
	m.timer = p.timers.add(m.expires, func() {
		if m.expires > p.now {
			p.watchLease(g, m)
			return
		}
		for _, token := range slices.Sorted(maps.Keys(m.runs)) {
			p.lose(g, m.runs[token])
		}
		clear(m.runs)
		p.removeMember(g, m, wire.Unavailablef("the consumer's lease of %v has ended", m.lease()))
	})
}

func (p *Partition) removeMember(g *group, m *member, reason *wire.Error) {
	p.timers.cancel(m.timer)
	p.resetMember(g, m, reason)
	p.record(&journal.Record{Kind: &journal.Record_Leave{Leave: m.Member}})
	p.startIdle(g)
	g.wakeOne()
}

// resetMember ends m's stream and returns its runs.
func (p *Partition) resetMember(g *group, m *member, reason *wire.Error) {
	if m.consumer != nil {
		m.consumer.end(reason)
	}
	for _, token := range slices.Sorted(maps.Keys(m.runs)) {
		g.endLease(m.runs[token])
	}
	clear(m.runs)
	if m.absent {
		m.absent = false
		g.awaited--
	}
}
