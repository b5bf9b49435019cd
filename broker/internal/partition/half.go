package partition

import (
	"container/list"
	"time"

	"github.com/google/uuid"

	"github.com/lanemq/lanemq/broker/internal/journal"
	"github.com/lanemq/lanemq/internal/backoff"
	"github.com/lanemq/lanemq/internal/wire"
)

// half is an undecided transaction. It waits on its timer, then in its
// producer group's due list, then for a checker's answer, and so round again
// for as long as it takes: it is never dropped.
type half struct {
	*journal.Half
	checks  int // how often it has fallen due
	asked   int // and been sent to a checker
	timer   *timer
	waiting *list.Element
}

// decidedHalf holds its lanes until its decision is durable.
type decidedHalf struct {
	*journal.Half
	commit bool
}

// Checkers names a producer group among one user's, so that no other is asked about its halves.
func Checkers(user, producerGroup string) string {
	if user == "" {
		return producerGroup
	}
	return user + "/" + producerGroup
}

// checkOwner lets any publisher of every key decide a half from before the broker authenticated.
func (p *Partition) checkOwner(from Sender, d *wire.Decision) *wire.Error {
	h := p.halves[storedID(d.GetTransaction())]
	if h == nil || from.Admin || h.GetOwner() == "" && from.MayPublish == nil || h.GetOwner() == from.User {
		return nil
	}
	return wire.Errorf(wire.Code_CODE_DENIED, "user %s may not decide another user's half", from.User)
}

func (p *Partition) putHalf(record *journal.Half) {
	id := storedID(record.GetTransaction())
	p.halves[id] = &half{Half: record}
	p.listByAge(p.halves[id])
	for e := range journal.Entries(record.GetEntries()) {
		p.dedup.reserved[e.ID] = true
	}
	p.retained.addHalf(p.halves[id])
	p.saveHalf(record)
}

func (p *Partition) saveHalf(record *journal.Half) {
	p.checkpoint.put(halfKey(storedID(record.GetTransaction())), func() *journal.Chunk {
		return &journal.Chunk{Kind: &journal.Chunk_Half{Half: record}}
	})
}

// watchHalf holds h's messages back, and schedules its first check-back.
func (p *Partition) watchHalf(h *half) {
	for i := range h.GetLanes() {
		p.undecided[h.GetFirstOffset()+uint64(i)] = h.Half
	}
	p.countUndecided(h.Half, 1)
	p.scheduleCheck(h, p.cfg.CheckAfter)
}

func (p *Partition) isUndecided(offset uint64) bool {
	_, undecided := p.undecided[offset]
	return undecided
}

func (p *Partition) countUndecided(h *journal.Half, sign int) {
	if s := p.segmentOf(h.GetFirstOffset()); s != nil {
		s.undecided, s.trimmed = s.undecided+sign*len(h.GetLanes()), false
	}
}

func (p *Partition) scheduleCheck(h *half, delay time.Duration) {
	h.timer = p.after(delay, func() {
		if h.checks++; h.checks == 1 {
			p.inDoubt++
		}
		name := Checkers(h.GetOwner(), h.GetProducerGroup())
		if p.due[name] == nil {
			p.due[name] = list.New()
			p.dueChanges = append(p.dueChanges, name)
		}
		h.timer, h.waiting = nil, p.due[name].PushBack(h)
	})
}

func (p *Partition) unlist(h *half) {
	if h.waiting == nil {
		return
	}
	name := Checkers(h.GetOwner(), h.GetProducerGroup())
	p.due[name].Remove(h.waiting)
	if h.waiting = nil; p.due[name].Len() == 0 {
		delete(p.due, name)
		p.dueChanges = append(p.dueChanges, name)
	}
}

// TakeDueChanges returns the producer groups for which HasDue may have changed since the last call.
func (p *Partition) TakeDueChanges() []string {
	names := p.dueChanges
	p.dueChanges = nil
	return names
}

// HasDue reports whether NextCheck has a question for the producer group.
func (p *Partition) HasDue(producerGroup string) bool { return p.due[producerGroup] != nil }

// NextCheck returns a question for a member of the producer group, or nil.
// The caller must pass an answer to Answer, if only "unknown".
func (p *Partition) NextCheck(producerGroup string) *wire.CheckBackResponse {
	due := p.due[producerGroup]
	if due == nil {
		return nil
	}
	h := due.Front().Value.(*half)
	p.unlist(h)
	h.asked++
	first := h.GetLanes()[0]
	return &wire.CheckBackResponse{
		Transaction: h.GetTransaction(), Database: h.GetDatabase(), Key: first.GetKey(), SubKey: first.GetSubKey(),
		Restored: p.isRestored(h),
	}
}

// isRestored reports whether h was prepared before its store was restored or imported.
func (p *Partition) isRestored(h *half) bool { return h.GetHistory() != p.cfg.History }

// Answer takes a checker's verdict. It is ignored if a decision came first.
func (p *Partition) Answer(transaction uuid.UUID, verdict wire.Verdict) {
	h := p.halves[transaction]
	switch {
	case h == nil:
	case verdict == wire.Verdict_VERDICT_COMMIT || verdict == wire.Verdict_VERDICT_ROLLBACK:
		p.decideHalf(h, verdict == wire.Verdict_VERDICT_COMMIT, wire.Decider_DECIDER_CHECK_BACK)
	case h.timer == nil && h.waiting == nil:
		policy := backoff.Policy{Min: p.cfg.CheckAfter, Max: p.cfg.MaxCheckInterval}
		p.scheduleCheck(h, policy.Delay(h.checks, p.cfg.Jitter()))
	}
}

// decide journals a decision once. A repeat succeeds, and the opposite fails.
func (p *Partition) decide(d *wire.Decision, by wire.Decider) *wire.Error {
	id, err := toID("transaction", d.GetTransaction())
	if err != nil {
		return err
	}
	commit := d.GetVerdict() == wire.Verdict_VERDICT_COMMIT
	if !commit && d.GetVerdict() != wire.Verdict_VERDICT_ROLLBACK {
		return invalidf("a decision must commit or roll back")
	}
	if h := p.halves[id]; h != nil {
		p.decideHalf(h, commit, by)
		return nil
	}
	switch committed, known := p.decisions.committed[id]; {
	case !known:
		return wire.Errorf(wire.Code_CODE_NOT_FOUND, "transaction %s was never prepared here, or was decided long ago", id)
	case committed == commit:
		return nil
	case committed:
		return wire.Errorf(wire.Code_CODE_DECIDED, "transaction %s has been committed", id)
	default:
		return wire.Errorf(wire.Code_CODE_DECIDED, "transaction %s has been rolled back", id)
	}
}

func (p *Partition) decideHalf(h *half, commit bool, by wire.Decider) {
	p.timers.cancel(h.timer)
	p.unlist(h)
	if h.checks > 0 {
		p.inDoubt--
	}
	p.record(&journal.Record{Kind: &journal.Record_Decide{Decide: &journal.Decision{Transaction: h.GetTransaction(), Commit: commit, Decider: by}}})
	if commit {
		p.rememberHalf(h.Half)
		p.retain(h.GetRetained())
	}
	p.writes.decided = append(p.writes.decided, decidedHalf{Half: h.Half, commit: commit})
}

// releaseHalf lets the lanes act on a decision that has become durable.
func (p *Partition) releaseHalf(h decidedHalf) {
	p.countUndecided(h.Half, -1)
	for i, lane := range h.GetLanes() {
		offset := h.GetFirstOffset() + uint64(i)
		delete(p.undecided, offset)
		p.delays.decide(offset, h.commit)
		p.releaseBroadcasts(lane.GetKey(), offset, h.commit)
		for _, g := range p.groups.all {
			if p.touch(g); h.commit {
				g.lanes.Unblock(g.laneOf(lane), offset)
			} else {
				g.lanes.Remove(g.laneOf(lane), offset)
			}
		}
	}
}
