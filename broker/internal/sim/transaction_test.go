package sim

import (
	"slices"
	"time"

	"github.com/google/uuid"

	"github.com/lanemq/lanemq/internal/wire"
)

const producerGroup = "shop"

var (
	txnUntold      = newEvent("a transaction ends and no decision is sent")
	txnAbandoned   = newEvent("a transaction gives up on its prepare")
	txnWaited      = newEvent("a transaction waits for a row lock")
	txnStaysOpen   = newEvent("a transaction stays open")
	checkUnknown   = newEvent("a checker cannot tell yet")
	checkCommitted = newEvent("a checker answers commit")
	checkRolled    = newEvent("a checker answers rollback")
)

// database is the service's: row locks, and the marker table.
type database struct {
	// locks has each row's holder, and then those that wait.
	locks map[string][]*transaction
	// markers has no verdict for a row that is not committed yet.
	markers map[uuid.UUID]wire.Verdict
	// committed has each row's last transaction to commit.
	committed map[string]*transaction
}

// transaction follows the recipe of txn.Run.
type transaction struct {
	by       *producer
	id       uuid.UUID
	row      string // that it locks, if any
	orders   []*order
	messages []*message
	// outcome is the database's, and decided is the journal's.
	outcome, decided wire.Verdict
}

func (pr *producer) begin(row string, orders []*order) {
	w := pr.w
	t := &transaction{by: pr, id: w.newID(), row: row, orders: orders}
	pr.open, w.ledger.transactions[t.id] = append(pr.open, t), t
	if row == "" {
		t.prepare()
		return
	}
	w.pending++
	if w.db.locks[row] = append(w.db.locks[row], t); len(w.db.locks[row]) == 1 {
		t.prepare()
	} else {
		w.saw(txnWaited)
	}
}

// prepare runs while the row lock is held.
func (t *transaction) prepare() {
	pr, w := t.by, t.by.w
	if pr.dead {
		return
	}
	w.db.markers[t.id] = wire.Verdict_VERDICT_UNSPECIFIED
	for _, o := range t.orders {
		t.messages = append(t.messages, pr.enqueue(o, t))
	}
	pr.flush()
	if t.orders[0].trouble != staysOpen {
		w.after(50*ms+w.upTo(time.Second), &pr.process, func() {
			if t.outcome == 0 {
				w.saw(txnAbandoned)
				t.end(wire.Verdict_VERDICT_ROLLBACK, true)
			}
		})
	}
}

func (t *transaction) prepared(stored bool) {
	w, outcome := t.by.w, wire.Verdict_VERDICT_ROLLBACK
	if stored && w.chance(0.8) {
		outcome = wire.Verdict_VERDICT_COMMIT
	}
	end := func() { w.after(w.upTo(40*ms), &t.by.process, func() { t.end(outcome, stored) }) }
	if stored && w.stuck && t.orders[0].trouble == staysOpen {
		w.saw(txnStaysOpen)
		w.unstick = append(w.unstick, end)
	} else {
		end()
	}
}

// end commits or rolls back in the database, unless that has happened.
func (t *transaction) end(outcome wire.Verdict, tell bool) {
	if t.outcome != 0 {
		return
	}
	pr, w, db := t.by, t.by.w, &t.by.w.db
	is := func(other *transaction) bool { return other == t }
	t.outcome, pr.open = outcome, slices.DeleteFunc(pr.open, is)
	w.logf("transaction %.4x ends: %v", t.id[:], outcome)
	if delete(db.markers, t.id); outcome == wire.Verdict_VERDICT_COMMIT {
		db.markers[t.id] = outcome
		w.checkCommit(t, db.committed[t.row])
	}
	if t.row != "" {
		w.pending--
		if outcome == wire.Verdict_VERDICT_COMMIT {
			db.committed[t.row] = t
		}
		held := db.locks[t.row][0] == t
		if db.locks[t.row] = slices.DeleteFunc(db.locks[t.row], is); held && len(db.locks[t.row]) > 0 {
			db.locks[t.row][0].prepare()
		}
	}
	if tell && !w.inject(txnUntold, 10) {
		pr.decisions = append(pr.decisions, t)
		pr.flush()
	}
}

// forget deletes a marker as early as the recipe allows: once its decision is acked.
func (db *database) forget(t *transaction) { delete(db.markers, t.id) }

// check is a checker's insert of the marker as rolled back.
func (w *world) check(id uuid.UUID) wire.Verdict {
	verdict, exists := w.db.markers[id]
	if !exists {
		verdict = wire.Verdict_VERDICT_ROLLBACK
		w.db.markers[id] = verdict
	}
	w.saw([...]event{checkUnknown, checkCommitted, checkRolled}[verdict])
	return verdict
}

// checkBack asks about every half that is due. A question that times out counts as unknown.
func (p *primary) checkBack() {
	w := p.w
	p.do(func() {
		p.polling = false
		for q := p.state.NextCheck(producerGroup); q != nil; q = p.state.NextCheck(producerGroup) {
			id, answered := uuid.UUID(q.GetTransaction()), false
			answer := func(verdict wire.Verdict) {
				answered = true
				p.do(func() { p.state.Answer(id, verdict) })
			}
			w.send(nil, func() {
				verdict := w.check(id)
				w.send(&p.process, func() { answer(verdict) })
			})
			w.after(200*ms, &p.process, func() {
				if !answered {
					answer(wire.Verdict_VERDICT_UNSPECIFIED)
				}
			})
		}
	})
}
