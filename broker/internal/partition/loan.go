package partition

import (
	"cmp"
	"time"

	"github.com/google/uuid"
	"google.golang.org/protobuf/proto"

	"github.com/lanemq/lanemq/broker/internal/journal"
	"github.com/lanemq/lanemq/internal/wire"
	"github.com/lanemq/lanemq/ordering"
)

const (
	// maxLoans is for each group. Past it, a take is refused as full.
	maxLoans = 100_000
	// An ended loan is remembered for rememberLoans, so that an answer which is sent
	// again is not called stale, unless the group remembers maxLoans already.
	rememberLoans = time.Minute
	// loanGrace is the most that a loan is made to last after a start, since its
	// holder could not answer while the partition was down.
	loanGrace = 10 * time.Second
)

// loan is a run in the hands of a caller that has no stream, only a receipt.
//
// Nobody can ask that caller what it is running, as a new primary asks members.
// So a loan is journaled before it is handed out, and claims its lane again as
// soon as the lanes are rebuilt. For the same reason its lane goes on only once
// its end is durable: a crash would otherwise bring the loan back, to a lane in
// which a member is running.
type loan struct {
	// Loan is replaced whole, and never changed.
	*journal.Loan
	// run is nil until it is claimed, and after a seek, when only its key waits.
	run   *ordering.Run
	timer *timer
}

// loans are one group's.
type loans struct {
	lent, ended map[uuid.UUID]*loan
	// bytes is roughly their memory.
	bytes int
	// claimAt, if not 0, is how far the lanes must be fed for those from before the start.
	claimAt uint64
	// takers wait for a run, longest first, and nudge wakes the next of them.
	takers []*Taker
	nudge  *timer
}

func (l *loan) left() []uint64 { return l.GetOffsets()[l.GetConfirmed():] }

func (l *loan) size() int {
	const loanBytes = 512
	return loanBytes + 8*len(l.GetOffsets()) + len(l.GetHolder()) + len(l.GetLane().GetKey()) + len(l.GetLane().GetSubKey())
}

func (p *Partition) putLoan(g *group, record *journal.Loan) {
	id, s := storedID(record.GetId()), &g.loans
	l := cmp.Or(s.lent[id], &loan{})
	p.dropLoan(g, id)
	into := &s.lent
	if l.Loan = record; record.GetEnd() != journal.Loan_END_UNSPECIFIED {
		if into = &s.ended; len(s.ended) >= maxLoans {
			return
		}
	}
	if *into == nil {
		*into = map[uuid.UUID]*loan{}
	}
	(*into)[id] = l
	s.bytes += l.size()
	p.checkpoint.put(loanKey(g, id), func() *journal.Chunk {
		return &journal.Chunk{Kind: &journal.Chunk_Loan{Loan: record}}
	})
}

func (p *Partition) dropLoan(g *group, id uuid.UUID) {
	s := &g.loans
	p.touch(g)
	if l := cmp.Or(s.lent[id], s.ended[id]); l != nil {
		p.timers.cancel(l.timer)
		s.bytes -= l.size()
		delete(s.lent, id)
		if delete(s.ended, id); len(s.ended) == 0 {
			s.ended = nil
		}
		p.checkpoint.drop(loanKey(g, id))
	}
}

// dropLoans is for a group that is being deleted.
func (p *Partition) dropLoans(g *group) {
	for _, id := range append(sortedIDs(g.loans.lent), sortedIDs(g.loans.ended)...) {
		p.dropLoan(g, id)
	}
	for _, t := range g.loans.takers {
		t.wake()
	}
}

// recordLoan journals a loan's new state, and returns the loan.
func (p *Partition) recordLoan(g *group, record *journal.Loan) *loan {
	p.record(&journal.Record{Kind: &journal.Record_Loan{Loan: record}})
	id := storedID(record.GetId())
	l := cmp.Or(g.loans.lent[id], g.loans.ended[id])
	if l != nil {
		p.watchLoan(g, l, record.GetExpires())
	}
	return l
}

// changeLoan journals a change to a copy of l.
func (p *Partition) changeLoan(g *group, l *loan, change func(*journal.Loan)) {
	record := proto.CloneOf(l.Loan)
	record.Expires = l.timer.at // which may have had grace
	change(record)
	p.recordLoan(g, record)
}

// renewLoans gives g's loans their time after a start.
func (p *Partition) renewLoans(g *group) {
	renew := func(l *loan, until int64) {
		p.timers.cancel(l.timer)
		p.watchLoan(g, l, until)
	}
	for _, id := range sortedIDs(g.loans.ended) {
		renew(g.loans.ended[id], p.now+int64(rememberLoans))
	}
	for _, id := range sortedIDs(g.loans.lent) {
		l := g.loans.lent[id]
		renew(l, max(l.GetExpires(), p.now+int64(min(boundedMillis(l.GetTimeoutMs()), loanGrace))))
	}
}

func (p *Partition) watchLoan(g *group, l *loan, until int64) {
	l.timer = p.timers.add(until, func() {
		switch {
		case l.GetEnd() != journal.Loan_END_UNSPECIFIED:
			p.dropLoan(g, storedID(l.GetId())) // with no record: after a replay it is dropped again
			p.estimateMemory(g)                // no write need follow
		case g.loans.claimAt > 0:
			p.watchLoan(g, l, p.now+int64(wire.MinLease))
		default:
			p.endLoan(g, l, journal.Loan_END_TIMED_OUT, 0, &wire.Nack{Reason: "the run was not answered within its timeout"})
		}
	})
}

// endLoan confirms n more of l's messages, fails the next if there is a nack,
// and gives back the rest.
func (p *Partition) endLoan(g *group, l *loan, end journal.Loan_End, n int, nack *wire.Nack) {
	run, lanes, key := l.run, g.lanes, l.GetLane().GetKey()
	if l.run = nil; run == nil {
		end, n = journal.Loan_END_VOID, 0
	}
	p.confirm(g, l.left()[:n])
	p.recordLoan(g, &journal.Loan{
		Group: g.GetId(), Id: l.GetId(), End: end, Confirmed: l.GetConfirmed() + uint32(n), Expires: p.now + int64(rememberLoans),
	})
	p.startIdle(g)
	if run != nil && nack != nil {
		lanes.Confirm(run, n)
		p.failLent(g, run, nack)
		return
	}
	p.whenDurable(func() {
		switch {
		case lanes != g.lanes: // a seek has come between
		case run != nil:
			lanes.Confirm(run, n)
			lanes.Release(run)
		case key != "":
			g.occupy(key, -1)
		}
		p.touch(g)
		g.wakeOne()
	})
}

// failLent is fail, with a backoff that cannot end before the failure is durable.
func (p *Partition) failLent(g *group, run *ordering.Run, nack *wire.Nack) {
	offset := run.Offsets()[0]
	p.fail(g, run, nack, false)
	if f := g.failed[offset]; f.timer != nil {
		p.timers.cancel(f.timer)
		p.whenDurable(func() {
			if g.failed[offset] == f {
				p.watchFailure(g, f)
			}
		})
	}
	g.wakeOne()
}

// resumeLoans is for a start. The group waits only until its lanes are rebuilt.
func (p *Partition) resumeLoans(g *group) {
	s := &g.loans
	p.renewLoans(g)
	for _, id := range sortedIDs(s.lent) {
		l := s.lent[id]
		if l.GetIncarnation() != g.GetIncarnation() {
			g.voidLoan(l)
		} else {
			s.claimAt = max(s.claimAt, l.GetOffsets()[len(l.GetOffsets())-1]+1)
		}
	}
	if s.claimAt > 0 {
		g.awaited++
	}
}

// claimLoans gives the loans from before the start their runs, once it can.
func (p *Partition) claimLoans(g *group) {
	s := &g.loans
	if s.claimAt == 0 || g.fed < s.claimAt {
		return
	}
	s.claimAt = 0
	g.awaited--
	for _, id := range sortedIDs(s.lent) {
		if l := s.lent[id]; l.GetIncarnation() == g.GetIncarnation() {
			var before []uint64
			if l.run, before = g.lanes.Claim(g.laneOf(l.GetLane()), l.left()...); l.run == nil {
				g.voidLoan(l)
			}
			p.confirm(g, before)
		}
	}
}

// voidLoans is for a group whose lanes have started again. A loan may last for
// hours, so unlike a member's run it keeps only its own key waiting.
func (g *group) voidLoans() {
	if g.loans.claimAt > 0 {
		g.loans.claimAt = 0
		g.awaited--
	}
	for _, id := range sortedIDs(g.loans.lent) {
		g.voidLoan(g.loans.lent[id])
	}
}

func (g *group) voidLoan(l *loan) {
	if l.run = nil; l.GetLane().GetKey() != "" {
		g.occupy(l.GetLane().GetKey(), 1)
	}
}

// findLent adds the lanes that loans have.
func (r *laneReport) findLent() {
	for _, l := range r.g.loans.lent {
		if r.left == 0 {
			return
		}
		if l.run == nil {
			continue
		}
		if b := r.add(l.run.Lane(), l.left()[0], wire.BlockedLane_REASON_HOLDER); b != nil {
			if b.Holder, b.Since = cmp.Or(l.GetHolder(), "a receipt"), l.GetSince(); b.GetAttempts() > 0 {
				b.Reason = wire.BlockedLane_REASON_RETRY
			}
		}
	}
}
