package partition

import (
	"github.com/lanemq/lanemq/broker/internal/journal"
	"github.com/lanemq/lanemq/internal/wire"
	"github.com/lanemq/lanemq/ordering"
)

// failure is a message's latest failed attempt in one group.
type failure struct {
	*journal.Failure
	// timer ends the backoff. It is nil once that is over.
	timer *timer
}

// attempts is how often the message has failed in g.
func (g *group) attempts(offset uint64) uint32 {
	if f := g.failures[offset]; f != nil {
		return f.GetAttempt()
	}
	return 0
}

func (p *Partition) putFailure(g *group, record *journal.Failure) {
	p.dropFailure(g, record.GetOffset())
	g.failures[record.GetOffset()] = &failure{Failure: record}
	p.checkpoint.put(failureKey(g, record.GetOffset()), func() *journal.Chunk {
		return &journal.Chunk{Kind: &journal.Chunk_Failure{Failure: record}}
	})
}

func (p *Partition) dropFailure(g *group, offset uint64) {
	if f := g.failures[offset]; f != nil {
		p.timers.cancel(f.timer)
		delete(g.failures, offset)
		p.checkpoint.drop(failureKey(g, offset))
	}
}

// fail ends a run whose first unconfirmed message was nacked. Its lane waits
// for the backoff; no other does.
func (p *Partition) fail(c *Consumer, run *ordering.Run, nack *wire.Nack) {
	g, lane, offset := c.group, run.Lane(), run.Offsets()[0]
	attempt := g.attempts(offset) + 1
	p.record(&journal.Record{Kind: &journal.Record_Fail{Fail: &journal.Failure{
		Group: g.id, Offset: offset, Lane: &journal.Lane{Key: lane.Key, SubKey: lane.SubKey}, Attempt: attempt,
		RetryAt: p.now + int64(c.backoff.Delay(int(attempt), p.cfg.Jitter())), Reason: wire.Reason(nack.GetReason()),
	}}})
	g.lanes.Fail(run)
	p.scheduleRetry(g, g.failures[offset])
}

func (p *Partition) scheduleRetry(g *group, f *failure) {
	f.timer = p.timers.add(f.GetRetryAt(), func() {
		f.timer = nil
		g.lanes.Unblock(laneOf(f.GetLane()), f.GetOffset())
		g.wakeOne()
	})
}
