package sim

import (
	"slices"
	"time"

	"github.com/lanemq/lanemq/internal/wire"
)

var (
	handlerFails   = newEvent("a handler fails")
	handlerUnsure  = newEvent("a handler fails after its commit")
	handlerSlow    = newEvent("a handler is slow")
	suspectKills   = newEvent("a suspect kills its consumer")
	inboxSkipped   = newEvent("the inbox skips a message that it has seen")
	poisonRejected = newEvent("a message fails every time")
	handlerHung    = newEvent("a handler hangs")
)

// handle starts an active run's next message, or ends the run.
func (c *consumer) handle(r *run) {
	w := c.w
	if r.next == len(r.GetOffsets()) || r.nack != nil || r.cut || c.leaving || w.now >= c.leaseEnds {
		c.active = slices.DeleteFunc(c.active, func(other *run) bool { return other == r })
		c.ended = append(c.ended, r)
		return
	}
	e := w.ledger.entries[r.GetOffsets()[r.next]]
	if w.trace != nil {
		w.logf("%v starts %v", c, e)
	}
	w.checkStart(c, r, e)
	finish := func() {
		r.hung = false
		c.finish(r, e)
		c.handle(r)
		c.work()
	}
	if r.GetSuspect() && w.inject(suspectKills, 10) {
		w.after(0, &c.process, c.replace)
	}
	if r.hung = w.stuck && e.trouble == hangs; r.hung {
		w.saw(handlerHung)
		w.unstick = append(w.unstick, func() { w.after(0, &c.process, finish) })
		return
	}
	delay := w.upTo(w.handling)
	if w.inject(handlerSlow, 1) {
		delay += w.upTo(1500 * ms)
	}
	w.after(delay, &c.process, finish)
}

func (c *consumer) finish(r *run, e *entry) {
	w, g := c.w, c.group
	if r.outlived = r.outlived || w.now >= c.leaseEnds; r.outlived {
		w.saw(leaseOutlived)
		r.cut = true
	}
	poison := w.stuck && e.trouble == fails
	if poison {
		w.saw(poisonRejected)
	}
	if !poison && !w.inject(handlerFails, 3) {
		c.commit(r.GetMessages()[r.next], e.order)
		if !w.inject(handlerUnsure, 1) {
			if w.trace != nil {
				w.logf("%v has handled %d", c, e.offset)
			}
			g.debts[e.offset].handled = true
			r.next++
			return
		}
	}
	w.logf("%v fails %d", c, e.offset)
	if r.outlived {
		return // a handler that was cancelled has not failed
	}
	g.debts[e.offset].blames++
	r.nack = &wire.Nack{Attempt: 1, Reason: "declined", RetryAfterMs: uint64(pick(w, 0, 0, 0, 100*ms) / time.Millisecond)}
	if r.next == 0 {
		r.nack.Attempt = r.GetAttempt()
	}
}

// commit is the handler's transaction: the inbox's row and the effect, or neither.
func (c *consumer) commit(delivered []byte, o *order) {
	view, _ := wire.ViewMessage(delivered) // checkRun has compared its bytes
	if c.group.inbox[string(view.ID)] {
		c.w.saw(inboxSkipped)
		return
	}
	c.group.inbox[string(view.ID)] = true
	c.group.effects[o]++
}
