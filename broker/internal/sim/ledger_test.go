package sim

import (
	"fmt"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/lanemq/lanemq/broker/internal/journal"
	"github.com/lanemq/lanemq/internal/wire"
)

var (
	storedAgain  = newEvent("a dedup ID is stored again after its window")
	fellDue      = newEvent("a delayed message falls due")
	redriven     = newEvent("a dead message is redriven")
	died         = newEvent("a message becomes dead")
	heldAtLimit  = newEvent("a message is held at its attempt limit")
	blamedOnLoss = newEvent("a lost lease counts as an attempt")
	expired      = newEvent("a message expires")
	dropped      = newEvent("a dead message is dropped")
	sifted       = newEvent("a late group's filter skips a stored message")
)

// ledger is the checks' own account of what is durable. It reads each write as it
// lands, holds that against what the clients and their database really did, and
// asks the partition nothing. It shares only the journal's format with the broker.
type ledger struct {
	published    map[string]*message // by their bytes
	transactions map[uuid.UUID]*transaction
	entries      []*entry // by offset
	groups       map[uint32]*group
	last         journal.Header
	// horizon is the latest time that any primary has had.
	horizon int64
}

// entry is a message at an offset. A delayed or redriven one has several.
type entry struct {
	*message
	offset uint64
	// since is no later than when it was stored, or for its dedup ID, committed.
	since, windowSince int64
	// waits marks a delayed message's first entry, and rejoined one that has been copied.
	waits, rejoined bool
	only            *group // that it was redriven for
	deleted         bool
}

func (e *entry) String() string {
	return fmt.Sprintf("offset %d (message %d, lane %q %q)", e.offset, e.number, e.key, e.subKey)
}

func (m *message) committed() bool {
	return m.txn == nil || m.txn.decided == wire.Verdict_VERDICT_COMMIT
}

func (m *message) rolledBack() bool {
	return m.txn != nil && m.txn.decided == wire.Verdict_VERDICT_ROLLBACK
}

// group is a consumer group: its consumers, their database, and the ledger's account of it.
type group struct {
	name      string
	config    *wire.GroupConfig
	late      bool
	consumers []*consumer
	inbox     map[string]bool
	effects   map[*order]int
	// contested means that a consumer without a lease may have claimed what another runs.
	contested bool

	exists bool
	debts  []debt // by offset
	// keys has the entries that it owes, in order, from the first that may hold others up.
	keys             map[string][]*entry
	expired, dropped uint64
	// passed counts the runs of the probe's hot key that went ahead of its cold one.
	passed int
}

// debt is one entry in one group.
type debt struct {
	owed, handled bool
	// blames counts the nacks and announced starts, of which alone attempts are made.
	blames uint32
	// These are durable. gone means expired or dropped.
	confirmed, dead, gone, copied bool
	// An operator has asked for these.
	skip, drop bool
}

func (g *group) matches(e *entry) bool {
	pattern := g.config.GetFilter().GetKeyPattern()
	return strings.HasPrefix(e.key, strings.TrimSuffix(pattern, "*"))
}

func (g *group) add(e *entry) {
	owed := !e.waits && !e.deleted && g.matches(e) && (e.only == nil || e.only == g)
	if g.debts = append(g.debts, debt{owed: owed}); owed && e.key != "" {
		g.keys[e.key] = append(g.keys[e.key], e)
	}
}

// open reports whether the journal still owes the group the entry.
func (g *group) open(e *entry) bool {
	return g.debts[e.offset].owed && !g.debts[e.offset].confirmed && !e.rolledBack()
}

// audit reads one write, none of whose changes was made before since.
func (w *world) audit(added, deleted []storedBatch, since int64) {
	l := &w.ledger
	var confirms []*journal.Confirm
	first := len(l.entries)
	for _, b := range added {
		w.logf("store: batch %d of epoch %d, offsets from %d to before %d, checksum %x", b.Sequence, b.Epoch, b.FirstOffset, b.NextOffset(), b.Checksum)
		if b.Sequence != l.last.Sequence+1 || b.FirstOffset != uint64(len(l.entries)) || b.Time < l.last.Time {
			w.violate(durable, "the batch %+v does not follow %+v", b.Header, l.last)
		}
		l.last = b.Header
		records, err := b.Records()
		if err != nil {
			w.violate(durable, "batch %d: %v", b.Sequence, err)
		}
		for _, r := range records {
			switch r := r.GetKind().(type) {
			case *journal.Record_Append:
				w.auditAppend(b, r.Append, since)
			case *journal.Record_Decide:
				w.auditDecision(r.Decide, since)
			case *journal.Record_Fail:
				w.auditFailure(r.Fail)
			case *journal.Record_Confirm:
				confirms = append(confirms, r.Confirm)
			case *journal.Record_PutGroup:
				for _, g := range w.groups {
					if g.name == r.PutGroup.GetGroup().GetName() {
						l.groups[r.PutGroup.GetGroup().GetId()] = g
					}
				}
			}
		}
	}
	for _, b := range deleted {
		for _, e := range l.entries[b.FirstOffset:b.NextOffset()] {
			e.deleted = true
		}
	}
	// A new group starts with what the write has left.
	for _, g := range l.groups {
		for _, e := range l.entries[len(g.debts):] {
			g.add(e)
		}
		g.exists = true
	}
	for _, c := range confirms {
		w.auditConfirm(c)
	}
	for _, b := range deleted {
		for _, e := range l.entries[b.FirstOffset:b.NextOffset()] {
			w.auditDeletion(e)
		}
	}
	w.checkQuota(l.entries[first:])
}

func (w *world) auditAppend(b storedBatch, a *journal.Append, since int64) {
	l := &w.ledger
	for i := range int(a.GetCount()) {
		e := &entry{offset: uint64(len(l.entries)), since: since}
		if e.message = l.published[string(b.Message(e.offset))]; e.message == nil {
			w.violate(durable, "nobody published what is stored at offset %d", e.offset)
		}
		l.entries = append(l.entries, e)
		if a.GetProducer() == nil {
			w.auditCopy(e, l.entries[a.GetOrigins()[i]], l.groups[a.GetOnlyGroup()])
			continue
		}
		switch {
		case e.entry != nil:
			w.violate(invisible, "%v is stored already, at offset %d", e, e.entry.offset)
		case e.rejected:
			w.violate(durable, "%v is stored, and its producer was told otherwise", e)
		case e.number < e.from.latest[e.key]:
			w.violate(invisible, "%v is stored after its producer's message %d", e, e.from.latest[e.key])
		}
		e.entry, e.from.latest[e.key], e.waits = e, e.number, e.delay > 0
		if e.txn == nil {
			w.auditStored(e, since)
		}
	}
}

// auditStored is for a plain message, or a half's when it commits.
func (w *world) auditStored(e *entry, since int64) {
	if earlier := e.latest; earlier != nil {
		// The window is kept in whole milliseconds.
		if age := time.Duration(w.ledger.horizon - earlier.windowSince); e.dedupID == "" || age < w.config.DedupWindow-ms {
			w.violate(deduplicated, "%v repeats %v within %v", e, earlier, age)
		}
		w.saw(storedAgain)
	}
	e.windowSince, e.latest = since, e
	e.stored++
}

func (w *world) auditCopy(e, origin *entry, only *group) {
	if origin.message != e.message || !e.committed() {
		w.violate(atomic, "%v is no copy of a committed %v", e, origin)
	}
	if e.only = only; only != nil {
		d := &only.debts[origin.offset]
		if !d.dead || d.copied || d.confirmed {
			w.violate(invisible, "%v is redriven for %s, where it is %+v", origin, only.name, *d)
		}
		d.copied = true
		w.saw(redriven)
		return
	}
	if waited := time.Duration(w.ledger.last.Time - origin.since); !origin.waits || origin.rejoined || waited < e.delay {
		w.violate(invisible, "%v joins its lane again or early, after %v of %v", origin, waited, e.delay)
	}
	origin.rejoined = true
	w.saw(fellDue)
}

func (w *world) auditDecision(d *journal.Decision, since int64) {
	t, verdict := w.ledger.transactions[uuid.UUID(d.GetTransaction())], wire.Verdict_VERDICT_ROLLBACK
	if d.GetCommit() {
		verdict = wire.Verdict_VERDICT_COMMIT
	}
	if verdict != t.outcome || t.decided != 0 {
		w.violate(atomic, "transaction %.4x is given %v; the database has %v, and the journal %v", t.id[:], verdict, t.outcome, t.decided)
	}
	w.logf("store: transaction %.4x is decided: %v", t.id[:], verdict)
	t.decided = verdict
	for _, m := range t.messages {
		if m.entry == nil {
			w.violate(atomic, "transaction %.4x is stored without message %d", t.id[:], m.number)
		}
		if d.GetCommit() {
			w.auditStored(m.entry, since)
		}
	}
}

func (w *world) auditFailure(f *journal.Failure) {
	g, e := w.ledger.groups[f.GetGroup()], w.ledger.entries[f.GetOffset()]
	d, policy := &g.debts[e.offset], g.config.GetFailurePolicy()
	w.logf("store: %s has failed %d, attempt %d, %v", g.name, e.offset, f.GetAttempt(), f.GetState())
	if f.GetAttempt() > d.blames {
		w.violate(accounted, "%v has %d attempts in %s, and has failed at most %d times", e, f.GetAttempt(), g.name, d.blames)
	}
	if f.GetLost() {
		w.saw(blamedOnLoss)
	}
	switch f.GetState() {
	case journal.Failure_STATE_HELD:
		w.saw(heldAtLimit)
	case journal.Failure_STATE_DEAD:
		if !d.skip && (policy.GetOnLimit() != wire.FailurePolicy_ON_LIMIT_DEAD || int32(f.GetAttempt()) < policy.GetMaxAttempts()) {
			w.violate(accounted, "%v is dead in %s after %d attempts", e, g.name, f.GetAttempt())
		}
		d.dead = true
		w.saw(died)
	}
}

func (w *world) auditConfirm(c *journal.Confirm) {
	g, offset := w.ledger.groups[c.GetGroup()], int64(0)
	for _, delta := range c.GetOffsetDeltas() {
		offset += delta
		e := w.ledger.entries[offset]
		if g == nil {
			if !e.rejoined {
				w.violate(accounted, "the delayed %v is let go and has not joined its lane", e)
			}
			continue
		}
		if w.trace != nil {
			w.logf("store: %s confirms %d, %v", g.name, offset, c.GetCause())
		}
		d := &g.debts[offset]
		allowed := d.handled
		switch c.GetCause() {
		case journal.Confirm_CAUSE_REJOINED:
			allowed = d.copied
		case journal.Confirm_CAUSE_FILTERED:
			allowed = !g.matches(e)
			w.saw(sifted)
		case journal.Confirm_CAUSE_EXPIRED:
			allowed, d.gone = w.mayExpire(e) && e.committed() && !d.confirmed, true
			g.expired++
			w.saw(expired)
		case journal.Confirm_CAUSE_DROPPED:
			allowed, d.gone = d.dead && d.drop && !d.confirmed, true
			g.dropped++
			w.saw(dropped)
		}
		if !allowed {
			w.violate(accounted, "%v leaves %s with %v, and is %+v", e, g.name, c.GetCause(), *d)
		}
		d.confirmed = true
	}
}

func (w *world) mayExpire(e *entry) bool {
	return w.config.TTL > 0 && time.Duration(w.ledger.horizon-e.since) >= w.config.TTL
}

func (w *world) auditDeletion(e *entry) {
	if !e.rolledBack() && (!e.committed() || e.waits && !e.rejoined) {
		w.violate(accounted, "%v is deleted while it is undecided or delayed", e)
	}
	for _, g := range w.groups {
		// The ledger gives no group an entry that came and went in one write.
		if g.exists && (g.open(e) || !g.late && !g.debts[e.offset].owed && !e.waits && !e.rolledBack() && e.only == nil && g.matches(e)) {
			w.violate(accounted, "%v is deleted while %s owes it", e, g.name)
		}
	}
}
