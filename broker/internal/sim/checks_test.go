package sim

import (
	"bytes"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/lanemq/lanemq/internal/wire"
)

var (
	answeredAgain   = newEvent("a request that was stored is answered again")
	duplicate       = newEvent("a message is a duplicate")
	duplicateHalf   = newEvent("a half is a duplicate")
	copyOfUndecided = newEvent("a copy of an undecided half is refused")
	refusedFull     = newEvent("a full quota or backlog refuses a message")
	refusedBehind   = newEvent("a message is refused behind another")
	refusedNoIDs    = newEvent("a message is refused for want of the dedup store")
	unknownOutcome  = newEvent("a forgotten producer is told that the outcome is unknown")
	replayed        = newEvent("a handled message is delivered again")
	halfDelivered   = newEvent("a committed half is delivered")
	barrierPassed   = newEvent("a barrier starts after a sub-key of its key")
	subKeysParallel = newEvent("two sub-keys of a key run at once")
	staleOverlap    = newEvent("a handler without a lease overlaps another")
)

var refusalEvents = map[wire.Code]event{
	wire.Code_CODE_DUPLICATE: duplicateHalf, wire.Code_CODE_UNDECIDED: copyOfUndecided, wire.Code_CODE_FULL: refusedFull,
	wire.Code_CODE_BEHIND_REFUSED: refusedBehind, wire.Code_CODE_UNAVAILABLE: refusedNoIDs, wire.Code_CODE_UNKNOWN_OUTCOME: unknownOutcome,
}

// checkAnswer runs as an answer leaves a primary, and returns each message's refusal.
func (w *world) checkAnswer(f *frame, request *wire.ProduceRequest, response *wire.ProduceResponse) (codes []wire.Code) {
	offset, refusedKeys := response.GetFirstOffset(), map[string]bool{}
	for i, m := range f.messages {
		code := refusalOf(response.GetRefusedMessages(), i)
		codes = append(codes, code)
		if e, expected := refusalEvents[code]; expected {
			w.saw(e)
		} else if code != 0 {
			w.violate(durable, "message %d is refused with %v", m.number, code)
		}
		switch copyOf := slices.Index(response.GetDuplicates(), uint32(i)); {
		case code == wire.Code_CODE_UNKNOWN_OUTCOME:
			if time.Duration(request.GetAgeMs())*ms < maxTransit {
				w.violate(invisible, "the outcome of message %d is unknown after %d ms", m.number, request.GetAgeMs())
			}
		case code != 0:
			w.checkRejected(m)
			refusedKeys[m.key] = m.key != ""
		case copyOf >= 0:
			w.checkRejected(m)
			w.checkDuplicate(m, response.GetOriginals()[copyOf])
		case m.entry == nil || m.entry.offset != offset:
			w.violate(durable, "message %d is acked at offset %d, and the store has it at %v", m.number, offset, m.entry)
		case refusedKeys[m.key]:
			w.violate(invisible, "%v overtakes a refused message", m.entry)
		default:
			m.promised = m.promised || m.txn == nil
			offset++
		}
	}
	for i, t := range f.decisions {
		if code := refusalOf(response.GetRefusedDecisions(), i); code == 0 && t.decided != t.outcome || code != 0 && code != wire.Code_CODE_NOT_FOUND {
			w.violate(atomic, "transaction %.4x's %v is answered with %v, and the journal has %v", t.id[:], t.outcome, code, t.decided)
		}
	}
	if len(codes) > 0 && codes[0] != wire.Code_CODE_UNKNOWN_OUTCOME {
		w.checkSameAnswer(f, response)
	}
	return codes
}

func (w *world) checkSameAnswer(f *frame, response *wire.ProduceResponse) {
	if first := f.answer; first != nil {
		w.saw(answeredAgain)
		same := func(a, b *wire.Refusal) bool { return proto.Equal(a, b) }
		if !slices.EqualFunc(first.GetRefusedMessages(), response.GetRefusedMessages(), same) || !slices.Equal(first.GetOriginals(), response.GetOriginals()) {
			w.violate(invisible, "the request with message %d has had two answers", f.messages[0].number)
		}
	}
	f.answer = response
}

func (w *world) checkRejected(m *message) {
	if m.rejected = true; m.entry != nil {
		w.violate(durable, "%v is stored, and its producer is told otherwise", m.entry)
	}
}

func (w *world) checkDuplicate(m *message, original uint64) {
	entries := w.ledger.entries
	if m.dedupID == "" || original >= uint64(len(entries)) || entries[original].order != m.order || !entries[original].committed() {
		w.violate(deduplicated, "message %d is dropped as a copy of offset %d, which is no such message", m.number, original)
	}
	m.promised = true
	w.saw(duplicate)
}

// checkIndexed runs as the dedup store takes an ID.
func (w *world) checkIndexed(offset uint64) {
	if entries := w.ledger.entries; offset >= uint64(len(entries)) || entries[offset].dedupID == "" || !entries[offset].committed() {
		w.violate(deduplicated, "the ID at offset %d is indexed before it is stored and committed", offset)
	}
}

// checkCommit runs as the database commits t. Lanes follow offsets, so these must follow commits.
func (w *world) checkCommit(t, earlier *transaction) {
	for _, m := range t.messages {
		if m.promised = true; earlier != nil && m.entry.offset < earlier.messages[0].entry.offset {
			w.violate(ordered, "%v commits after %v", m.entry, earlier.messages[0].entry)
		}
	}
}

// checkQuota runs after a write, with its new entries.
func (w *world) checkQuota(added []*entry) {
	if w.quota == 0 || !slices.ContainsFunc(added, func(e *entry) bool { return e.entry == e }) {
		return
	}
	g, n := w.groups[0], 0
	for _, e := range w.ledger.entries {
		// A copy is exempt, and a confirm frees its room before it is durable.
		if e.entry == e && g.open(e) && !g.debts[e.offset].handled {
			n++
		}
	}
	if n > w.quota {
		w.violate(accounted, "%d messages are unconfirmed, and the quota is %d", n, w.quota)
	}
}

// checkRun runs as a run leaves a primary. Only one with a lease knows all that is durable.
func (w *world) checkRun(g *group, run *wire.Run, leased bool) {
	for i, offset := range run.GetOffsets() {
		if i >= len(run.GetMessages()) {
			w.violate(durable, "offset %d is delivered, and the store does not have it", offset)
		}
		switch e, d := w.ledger.entries[offset], g.debts[offset]; {
		case !bytes.Equal(run.GetMessages()[i], e.data):
			w.violate(durable, "%v is delivered with other bytes", e)
		case !e.committed():
			w.violate(atomic, "%v is delivered; the database has %v, and the journal %v", e, e.txn.outcome, e.txn.decided)
		case !d.owed || leased && (d.confirmed || d.dead):
			w.violate(exactlyOnce, "%v is delivered to %s, where it is %+v", e, g.name, d)
		case d.handled:
			w.saw(replayed)
		case e.txn != nil:
			w.saw(halfDelivered)
		}
	}
	w.checkFair(g, w.ledger.entries[run.GetOffsets()[0]])
}

// orders reports whether the group must handle two messages one after the other.
func (g *group) orders(a, b *entry) bool {
	return a.key == b.key && a.key != "" && (a.subKey == b.subKey || a.subKey == "" || b.subKey == "" || g.config.GetStrict())
}

// checkStart runs as a handler starts on e.
func (w *world) checkStart(c *consumer, r *run, e *entry) {
	g := c.group
	passable := func(e *entry) bool {
		d := g.debts[e.offset]
		return d.handled || d.dead || e.rolledBack() || w.mayExpire(e)
	}
	before := g.keys[e.key]
	for len(before) > 0 && passable(before[0]) {
		if e.subKey == "" && before[0].subKey != "" && before[0].offset < e.offset {
			w.saw(barrierPassed)
		}
		before = before[1:]
	}
	g.keys[e.key] = before
	for i := 0; i < len(before) && before[i].offset < e.offset; i++ {
		if g.orders(before[i], e) && !passable(before[i]) {
			w.violate(ordered, "%v starts %v before %v has succeeded", c, e, before[i])
		}
	}
	for _, other := range g.consumers {
		for i := 0; i < len(other.active) && !other.dead; i++ {
			beside := other.active[i]
			if beside == r {
				continue
			}
			switch running := w.ledger.entries[beside.GetOffsets()[beside.next]]; {
			case running != e && !g.orders(running, e):
				if running.key == e.key && e.key != "" {
					w.saw(subKeysParallel)
				}
			case r.outlived || beside.outlived || w.now >= other.leaseEnds || e.key == "" && g.contested:
				w.saw(staleOverlap)
			default:
				w.violate(ordered, "%v starts %v while %v has %v, and both have leases", c, e, other, running)
			}
		}
	}
}

// checkFair counts the runs that the probe's hot key gets while its cold key waits.
// The hot key may have had its turn just before, and one run may be under way.
func (w *world) checkFair(g *group, first *entry) {
	cold := w.cold
	if cold == nil || cold.latest == nil || !g.open(cold.latest) || g.passed < 0 {
		return
	}
	if first.order == cold {
		g.passed = -1
	} else if first.key == hotKey && first.offset >= w.coldFrame() {
		if g.passed++; g.passed > 2 {
			w.violate(unblocked, "%s gives a hot key %d runs while a cold key waits", g.name, g.passed)
		}
	}
}

// coldFrame is the first offset that was stored in one write with the cold key's.
func (w *world) coldFrame() uint64 {
	first := w.cold.latest
	for first.offset > 0 && w.ledger.entries[first.offset-1].since == first.since {
		first = w.ledger.entries[first.offset-1]
	}
	return first.offset
}

// unfinished returns something that the world has yet to do, or nil. While it is
// stuck, that leaves out the troubled messages and those ordered after them.
func (w *world) unfinished() func() string {
	if w.pending > 0 || slices.ContainsFunc(w.producers, func(pr *producer) bool { return !pr.idle() }) {
		return func() string { return "a publish has no answer" }
	}
	stuck := func(e *entry) bool { return w.stuck && e.trouble != 0 && !e.rolledBack() }
	for _, e := range w.ledger.entries {
		if !stuck(e) && !e.rolledBack() && (!e.committed() || e.waits && !e.rejoined) {
			return func() string { return e.String() + " is undecided or delayed" }
		}
	}
	for _, g := range w.groups {
		if !g.exists {
			return func() string { return "there is no group " + g.name }
		}
		blocked := g.hung()
		for _, e := range w.ledger.entries {
			switch {
			case !g.open(e):
			case stuck(e) || slices.ContainsFunc(blocked, func(b *entry) bool { return g.orders(b, e) }):
				blocked = append(blocked, e)
			default:
				return func() string { return g.name + " has not confirmed " + e.String() }
			}
		}
	}
	return nil
}

// hung returns a barrier for each hung handler whose reclaim may have been void,
// since the partition then keeps its whole key waiting.
func (g *group) hung() (barriers []*entry) {
	for _, c := range g.consumers {
		for _, r := range c.active {
			if r.hung && !c.dead && c.w.stuck && g.contested {
				key := c.w.ledger.entries[r.GetOffsets()[r.next]].key
				barriers = append(barriers, &entry{message: &message{order: &order{key: key}}})
			}
		}
	}
	return barriers
}

// checkEffects runs once all has drained.
func (w *world) checkEffects() {
	for i, o := range w.orders {
		if o.promised && o.stored == 0 {
			w.violate(durable, "order %d was acked or committed, and is not stored", i)
		}
	}
	for _, g := range w.groups {
		// A message that expired or was dropped may have had its effect first.
		must, may := map[*order]int{}, map[*order]int{}
		seen := map[*message]bool{}
		for _, e := range slices.Backward(w.ledger.entries) {
			if d := g.debts[e.offset]; d.owed && e.committed() && !seen[e.message] {
				if seen[e.message], may[e.order] = true, may[e.order]+1; !d.gone {
					must[e.order]++
				}
			}
		}
		for i, o := range w.orders {
			if n := g.effects[o]; n < must[o] || n > may[o] || !g.late && g.config.GetFilter() == nil && may[o] != o.stored {
				w.violate(exactlyOnce, "order %d is stored %d times and has %d effects in %s, not %d to %d", i, o.stored, n, g.name, must[o], may[o])
			}
		}
	}
}

// checkStatus holds a drained partition's counts against the ledger's.
func (w *world) checkStatus(status *wire.PartitionStatus) {
	if left := status.GetUndecided() + status.GetDelayed() + status.GetUnconfirmed(); left > 0 || len(status.GetGroups()) != len(w.groups) {
		w.violate(drains, "the partition reports %v", status)
	}
	for _, reported := range status.GetGroups() {
		g := w.groups[slices.IndexFunc(w.groups, func(g *group) bool { return g.name == reported.GetName() })]
		if reported.GetBacklog()+reported.GetFailing()+reported.GetDead() > 0 || reported.GetExpired() != g.expired || reported.GetDropped() != g.dropped {
			w.violate(accounted, "%d messages expired and %d were dropped, and the partition reports %v", g.expired, g.dropped, reported)
		}
	}
}
