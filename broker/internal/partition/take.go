package partition

import (
	"slices"
	"time"

	"github.com/google/uuid"
	"google.golang.org/protobuf/proto"

	"github.com/lanemq/lanemq/broker/internal/journal"
	"github.com/lanemq/lanemq/internal/wire"
)

const (
	// maxTakers is how many may wait in each group. Past it, one is refused as full.
	maxTakers = 10_000
	// nudgeDelay is how long a taker that was woken has to come for its run, before the next is.
	nudgeDelay = 50 * time.Millisecond
)

// Taker is a caller that waits until it could be lent a run.
type Taker struct {
	group    *group
	priority int32
	wake     func()
}

// HasGroup reports whether a group exists.
func (p *Partition) HasGroup(name string) bool { return p.groups.byName[name] != nil }

// AdmitTaker makes the taker's group, at the offset from, if it is missing and may be made.
func (p *Partition) AdmitTaker(t *wire.Taker, from uint64) *wire.Error {
	if err := wire.CheckTaker(t); err != nil || t.GetMustExist() || p.HasGroup(t.GetGroup()) {
		return err
	}
	g, err := p.ensureGroup(t.GetGroup(), t.GetConfig(), from)
	if err == nil {
		p.setLimits(g, t.GetConfig().GetLimits())
	}
	return err
}

// groupOf finds a taker's group, and counts the call as a sign of life.
func (p *Partition) groupOf(t *wire.Taker) (*group, *wire.Error) {
	if err := wire.CheckTaker(t); err != nil {
		return nil, err
	}
	g, err := p.findGroup(t.GetGroup())
	if err != nil {
		return nil, err
	}
	if isRoute(g.GetName()) {
		return nil, invalidf("group %s belongs to a route", g.GetName())
	}
	// A taker states its config with every call, so it changes nothing, and need not repeat the filter.
	stated := &wire.GroupConfig{Strict: t.GetConfig().GetStrict(), Filter: t.GetConfig().GetFilter()}
	if proto.Size(stated.GetFilter()) == 0 {
		stated.Filter = g.GetConfig().GetFilter()
	}
	if _, err := p.ensureGroup(g.GetName(), stated, 0); err != nil {
		return nil, err
	}
	p.startIdle(g)
	return g, nil
}

func (g *group) canLend() bool { return g.awaited == 0 && !g.GetPaused() && g.lanes.Ready() }

func (g *group) outranks(priority int32) bool { return len(g.members) > 0 && priority < g.top }

// isBorrowedFrom is for a group that has no member, and yet is not idle.
func (g *group) isBorrowedFrom() bool { return len(g.loans.lent)+len(g.loans.takers) > 0 }

// AwaitRun tells whether a run could be lent now. If not, and wake is not nil, it
// also returns a Taker to pass to EndWait. wake is called, and must not block,
// when it is worth asking again.
func (p *Partition) AwaitRun(t *wire.Taker, wake func()) (*wire.AwaitRunResponse, *Taker, *wire.Error) {
	g, err := p.groupOf(t)
	switch {
	case err != nil:
		return nil, nil, err
	case g.canLend() && !g.outranks(t.GetPriority()):
		return &wire.AwaitRunResponse{Ready: true, Starved: g.lanes.Starved()}, nil, nil
	case wake == nil:
		return &wire.AwaitRunResponse{}, nil, nil
	case len(g.loans.takers) >= maxTakers:
		return nil, nil, fullf("group %s has its limit of %d calls that wait for a run", g.GetName(), maxTakers)
	}
	waiting := &Taker{group: g, priority: t.GetPriority(), wake: wake}
	g.loans.takers = append(g.loans.takers, waiting)
	return &wire.AwaitRunResponse{}, waiting, nil
}

// EndWait forgets a taker, woken or not.
func (p *Partition) EndWait(t *Taker) {
	g, s := t.group, &t.group.loans
	if s.takers = slices.DeleteFunc(s.takers, func(other *Taker) bool { return other == t }); g.deleted {
		return
	}
	p.startIdle(g)
	// It may take from another partition, or not at all.
	if len(s.takers) > 0 && g.canLend() && s.nudge == nil {
		s.nudge = p.after(nudgeDelay, func() {
			s.nudge = nil
			g.wakeTaker()
		})
	}
}

// wakeTaker wakes the one that has waited longest, if it could be lent a run.
func (g *group) wakeTaker() {
	s := &g.loans
	if len(s.takers) == 0 || !g.canLend() {
		return
	}
	if i := slices.IndexFunc(s.takers, func(t *Taker) bool { return !g.outranks(t.priority) }); i >= 0 {
		s.takers[i].wake()
		s.takers = slices.Delete(s.takers, i, i+1)
	}
}

// Lend starts loans, whose runs have offsets and no messages. The caller reads
// as many as it wants, passes all to Trim, and waits until that is durable.
// newID must not be guessable.
func (p *Partition) Lend(here *wire.Partition, t *wire.Taker, newID func() uuid.UUID) (runs []*wire.LentRun, _ *wire.Error) {
	g, err := p.groupOf(t)
	if err != nil {
		return nil, err
	}
	if len(g.loans.lent) >= maxLoans {
		return nil, fullf("group %s has its limit of %d lent runs", g.GetName(), maxLoans)
	}
	for len(runs) < int(t.GetRuns()) && len(g.loans.lent) < maxLoans && g.canLend() && !g.outranks(t.GetPriority()) {
		run := g.lanes.NextBatch(int(t.GetRunLength()))
		if !p.dropExpired(g, run) {
			continue
		}
		g.isolate(run, true)
		id, lane, offsets := newID(), run.Lane(), run.Offsets()
		p.recordLoan(g, &journal.Loan{
			Group: g.GetId(), Id: id[:], Incarnation: g.GetIncarnation(), Lane: &journal.Lane{Key: lane.Key, SubKey: lane.SubKey}, Offsets: offsets,
			Holder: wire.Reason(t.GetName()), Since: p.now, TimeoutMs: t.GetTimeoutMs(), Expires: p.now + int64(boundedMillis(t.GetTimeoutMs())),
		}).run = run
		runs = append(runs, &wire.LentRun{
			Receipt: (&wire.Receipt{Partition: here, Group: g.GetName(), Loan: id[:]}).Text(), Partition: here.GetIndex(),
			Run: &wire.Run{Attempt: g.attempts(offsets[0]) + 1, Offsets: offsets}, RetainedBefore: g.GetRetainedBefore(),
		})
	}
	g.wakeOne()
	return runs, nil
}

// Trim cuts runs from Lend down to the messages that they have been given, and
// returns those that have any and are still lent.
func (p *Partition) Trim(runs []*wire.LentRun) (kept []*wire.LentRun) {
	for _, lent := range runs {
		receipt, _ := wire.ParseReceipt(lent.GetReceipt())
		g, l := p.findLoan(receipt)
		if l == nil || l.GetEnd() != journal.Loan_END_UNSPECIFIED {
			continue
		}
		n := len(lent.GetRun().GetMessages())
		if n == 0 || l.run == nil {
			p.endLoan(g, l, journal.Loan_END_RELEASED, 0, nil)
			continue
		}
		if n < len(l.GetOffsets()) {
			g.lanes.Shorten(l.run, n)
			p.changeLoan(g, l, func(record *journal.Loan) { record.Offsets = record.GetOffsets()[:n] })
			g.wakeOne()
		}
		lent.Run.Offsets, kept = l.GetOffsets(), append(kept, lent)
	}
	return kept
}

func (p *Partition) findLoan(receipt *wire.Receipt) (*group, *loan) {
	g, id := p.groups.byName[receipt.GetGroup()], storedID(receipt.GetLoan())
	switch {
	case g == nil:
		return nil, nil
	case g.loans.lent[id] != nil:
		return g, g.loans.lent[id]
	}
	return g, g.loans.ended[id]
}

// Settle takes the answer for a loan.
func (p *Partition) Settle(receipt *wire.Receipt, request *wire.SettleRequest) *wire.Error {
	g, l := p.findLoan(receipt)
	switch {
	case l == nil:
		return lostf("group %.255s has no such run: it has ended over a minute ago, or was never lent", receipt.GetGroup())
	case l.GetEnd() != journal.Loan_END_UNSPECIFIED:
		return l.repeat(request)
	case g.loans.claimAt > 0:
		return wire.Unavailablef("the lanes of group %s are being rebuilt", g.GetName())
	}
	length, confirmed, handled := len(l.GetOffsets()), int(l.GetConfirmed()), int(request.GetHandled())
	end := endAskedFor(request)
	if handled > length || handled == length && end == journal.Loan_END_NACKED {
		return invalidf("the answer goes past the end of the run, which has %d messages", length)
	}
	_, extends := request.GetRest().(*wire.SettleRequest_ExtendMs)
	if err := wire.CheckLoan(request.GetExtendMs()); extends && err != nil {
		return err
	}
	if end == journal.Loan_END_CONFIRMED || handled == length {
		end, handled = journal.Loan_END_CONFIRMED, length
	}
	n, void := max(handled-confirmed, 0), l.run == nil
	if end != journal.Loan_END_UNSPECIFIED {
		p.endLoan(g, l, end, n, request.GetNack())
	}
	if void {
		return lostf("%s", endings[journal.Loan_END_VOID])
	}
	if end == journal.Loan_END_UNSPECIFIED && (n > 0 || extends) {
		p.confirm(g, l.left()[:n])
		g.lanes.Confirm(l.run, n)
		p.changeLoan(g, l, func(record *journal.Loan) {
			if record.Confirmed += uint32(n); extends {
				record.TimeoutMs, record.Expires = request.GetExtendMs(), p.now+int64(boundedMillis(request.GetExtendMs()))
			}
		})
	}
	return nil
}

func endAskedFor(request *wire.SettleRequest) journal.Loan_End {
	switch request.GetRest().(type) {
	case *wire.SettleRequest_Confirm:
		return journal.Loan_END_CONFIRMED
	case *wire.SettleRequest_Nack:
		return journal.Loan_END_NACKED
	case *wire.SettleRequest_Release:
		return journal.Loan_END_RELEASED
	}
	return journal.Loan_END_UNSPECIFIED
}

var endings = map[journal.Loan_End]string{
	journal.Loan_END_CONFIRMED: "the run has been confirmed",
	journal.Loan_END_NACKED:    "the run has been nacked",
	journal.Loan_END_RELEASED:  "the run has been given back",
	journal.Loan_END_TIMED_OUT: "the run has timed out, which counts as a failed attempt",
	journal.Loan_END_VOID:      "the group has been moved by a seek since the run was lent",
}

// repeat accepts an answer for an ended loan if it asks for nothing but what has happened.
func (l *loan) repeat(request *wire.SettleRequest) *wire.Error {
	asked, handled := endAskedFor(request), request.GetHandled()
	same := asked == l.GetEnd() ||
		request.GetRest() == nil && handled > 0 ||
		asked == journal.Loan_END_RELEASED && l.GetEnd() == journal.Loan_END_CONFIRMED && handled == l.GetConfirmed()
	if same && handled <= l.GetConfirmed() {
		return nil
	}
	return lostf("%s", endings[l.GetEnd()])
}

func lostf(format string, args ...any) *wire.Error {
	return wire.Errorf(wire.Code_CODE_LEASE_LOST, format, args...)
}
