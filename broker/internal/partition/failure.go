package partition

import (
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/lanemq/lanemq/broker/internal/journal"
	"github.com/lanemq/lanemq/internal/wire"
	"github.com/lanemq/lanemq/ordering"
)

// maxDead is for each group. Past it, a message at the attempt limit is held.
const maxDead = 100_000

// failures is what has gone wrong in one group.
type failures struct {
	failed map[uint64]*failure // by offset
	// held and dead count those of the failed, and bytes is roughly their memory.
	held, dead, bytes int
	// suspects may have killed a consumer; see lose.
	suspects map[uint64]bool
	// redriven has the offsets that were set to be, in that order.
	redriven []uint64
}

// failure is a message's latest failed attempt in one group.
type failure struct {
	*journal.Failure
	// timer ends the backoff. It is nil once that is over.
	timer *timer
}

func (f *failure) isDead() bool { return f.GetState() >= journal.Failure_STATE_DEAD }

// attempts is how often the message has failed in g.
func (g *group) attempts(offset uint64) uint32 { return g.failureOf(offset).GetAttempt() }

// failureOf returns nil for a message that has not failed.
func (g *group) failureOf(offset uint64) *journal.Failure {
	if f := g.failed[offset]; f != nil {
		return f.Failure
	}
	return nil
}

func (s *failures) count(f *failure, sign int) {
	const failureBytes = 640
	s.bytes += sign * (failureBytes + len(f.GetReason()) + len(f.GetLane().GetKey()) + len(f.GetLane().GetSubKey()))
	if f.isDead() {
		s.dead += sign
	} else if f.GetState() == journal.Failure_STATE_HELD {
		s.held += sign
	}
}

func (s *failures) suspect(offset uint64) {
	if s.suspects == nil {
		s.suspects = map[uint64]bool{}
	}
	s.suspects[offset] = true
}

func (p *Partition) putFailure(g *group, record *journal.Failure) {
	offset, f := record.GetOffset(), &failure{Failure: record}
	if p.dropFailure(g, offset); g.failed == nil {
		g.failed = map[uint64]*failure{}
	}
	g.failed[offset] = f
	g.count(f, 1)
	p.touch(g)
	if record.GetLost() && !f.isDead() {
		g.suspect(offset)
	}
	p.checkpoint.put(failureKey(g, offset), func() *journal.Chunk {
		return &journal.Chunk{Kind: &journal.Chunk_Failure{Failure: record}}
	})
}

func (p *Partition) dropFailure(g *group, offset uint64) {
	delete(g.suspects, offset)
	if f := g.failed[offset]; f != nil {
		p.timers.cancel(f.timer)
		g.count(f, -1)
		if delete(g.failed, offset); len(g.failed) == 0 {
			g.failed = nil
		}
		p.checkpoint.drop(failureKey(g, offset))
	}
}

// fail ends a run whose first unconfirmed message was nacked, or lost with its
// consumer. Its lane waits; no other does.
func (p *Partition) fail(g *group, run *ordering.Run, nack *wire.Nack, lost bool) {
	lane, offset, policy := run.Lane(), run.Offsets()[0], g.policy()
	record := &journal.Failure{
		Group: g.GetId(), Offset: offset, Lane: &journal.Lane{Key: lane.Key, SubKey: lane.SubKey}, Time: p.now, Lost: lost,
		Attempt: g.attempts(offset) + 1, Forgiven: g.failureOf(offset).GetForgiven(), Reason: wire.Reason(nack.GetReason()),
	}
	counted := int(record.GetAttempt() - record.GetForgiven())
	switch limit := int(policy.GetMaxAttempts()); {
	case nack.GetPermanent() || limit > 0 && counted >= limit:
		record.State = journal.Failure_STATE_HELD
		if policy.GetOnLimit() == wire.FailurePolicy_ON_LIMIT_DEAD && g.dead < maxDead {
			record.State = journal.Failure_STATE_DEAD
		}
	case nack.GetRetryAfterMs() > 0:
		record.RetryAt = p.now + int64(min(nack.GetRetryAfterMs(), uint64(wire.MaxDelay.Milliseconds())))*int64(time.Millisecond)
	default:
		record.RetryAt = p.now + int64(g.backoff().Delay(counted, p.cfg.Jitter()))
	}
	g.failedAttempts++
	g.lanes.Fail(run)
	p.recordFailure(g, record)
}

// recordFailure journals a failure's new state. Unless the message was dead
// already, the lanes must hold it.
func (p *Partition) recordFailure(g *group, record *journal.Failure) {
	p.record(&journal.Record{Kind: &journal.Record_Fail{Fail: record}})
	if lanes := g.lanes; record.GetState() == journal.Failure_STATE_DEAD {
		// Not before: after a crash, the reclaim of a later message would confirm this one.
		p.whenDurable(func() {
			lanes.Remove(g.laneOf(record.GetLane()), record.GetOffset())
			p.touch(g)
		})
	}
	f := g.failed[record.GetOffset()]
	if record.GetState() != journal.Failure_STATE_UNSPECIFIED || record.GetForgiven() < record.GetAttempt() {
		p.watchFailure(g, f)
		return
	}
	// An operator's retry. Were a crash to undo it, the message would be held while it runs.
	p.whenDurable(func() {
		if g.failed[record.GetOffset()] == f {
			g.lanes.Unblock(g.laneOf(record.GetLane()), record.GetOffset())
			p.touch(g)
		}
	})
}

// changeFailure journals a change to a copy of f.
func (p *Partition) changeFailure(g *group, f *failure, change func(*journal.Failure)) {
	record := proto.CloneOf(f.Failure)
	change(record)
	p.recordFailure(g, record)
}

// watchFailure starts what comes next for a message, if anything does.
func (p *Partition) watchFailure(g *group, f *failure) {
	switch f.GetState() {
	case journal.Failure_STATE_UNSPECIFIED:
		f.timer = p.timers.add(f.GetRetryAt(), func() {
			f.timer = nil
			g.lanes.Unblock(g.laneOf(f.GetLane()), f.GetOffset())
			g.wakeOne()
		})
	case journal.Failure_STATE_REDRIVEN:
		g.redriven = append(g.redriven, f.GetOffset())
		p.wantFetch(g)
	}
}

// lose ends a run whose consumer's lease has run out.
//
// A message may have killed the consumer, and in a group with a limit it must
// reach that limit while its neighbours do not. Nobody knows which one was
// running, so all become suspects. A suspect goes out alone, a consumer starts
// one at a time and says so, and only a loss after that counts as an attempt.
func (p *Partition) lose(g *group, l lease) {
	limited := g.policy().GetMaxAttempts() > 0 && l.run != nil && !l.taken && len(l.run.Offsets()) > 0
	if limited && l.started {
		p.fail(g, l.run, &wire.Nack{Reason: "the consumer died, or lost its lease, while it handled the message"}, true)
		return
	}
	if limited {
		for _, offset := range l.run.Offsets() {
			g.suspect(offset)
		}
	}
	g.endLease(l)
}

// isolate shortens a run so that a suspect goes alone, and reports whether it has
// one. In batches so does a message that has failed, to spare it the blame for
// another's fault.
func (g *group) isolate(run *ordering.Run, batches bool) (suspect bool) {
	if len(g.suspects) == 0 && (!batches || len(g.failed) == 0) {
		return false
	}
	for i, offset := range run.Offsets() {
		if g.suspects[offset] || batches && g.failed[offset] != nil {
			g.lanes.Shorten(run, max(i, 1))
			return i == 0 && g.suspects[offset]
		}
	}
	return false
}
