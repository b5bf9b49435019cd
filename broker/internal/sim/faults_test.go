package sim

import (
	"time"

	"github.com/lanemq/lanemq/internal/wire"
)

// mishap is a fault that strikes at a time of its own, not at a message or a write.
type mishap struct {
	event
	strike func(*world)
}

var mishaps = []mishap{
	{newEvent("a primary crashes"), func(w *world) { w.owner.end() }},
	{newEvent("a primary freezes"), func(w *world) { w.owner.thaw = w.now + w.upTo(time.Second) }},
	{newEvent("a rival takes over from a live primary"), func(w *world) { w.depose(false) }},
	{newEvent("a rival takes over from a primary whose clock is slow"), func(w *world) { w.depose(true) }},
	{newEvent("a checkpoint is asked for"), func(w *world) {
		w.command(func(p *primary) { p.state.Checkpoint() })
	}},
	{newEvent("the store's clock jumps forward"), func(w *world) { w.store.skew += pick(w, 300*ms, time.Minute, 100*time.Hour) }},
	{newEvent("the store's clock jumps back"), func(w *world) { w.store.skew -= pick(w, 300*ms, time.Minute, 100*time.Hour) }},
	{newEvent("every process stops for two hours"), func(w *world) {
		const pause = 2 * time.Hour
		for _, s := range w.agenda {
			s.at += pause
		}
		w.now += pause
	}},
	{newEvent("the dedup store is emptied"), func(w *world) { w.ids.dedupState = dedupState{} }},
	{newEvent("the dedup store falls back to an earlier state"), func(w *world) {
		w.ids.replica = w.ids.clone()
		w.after(w.upTo(time.Second), nil, func() { w.ids.dedupState = w.ids.replica.clone() })
	}},
	{newEvent("the dedup store is down"), func(w *world) { w.ids.downUntil = w.now + w.upTo(time.Second) }},
	{newEvent("a producer crashes"), func(w *world) { pick(w, w.producers...).crash() }},
	{newEvent("a consumer crashes"), onConsumer((*consumer).replace)},
	{newEvent("a consumer freezes"), onConsumer(func(c *consumer) { c.thaw = c.w.now + c.w.upTo(2*time.Second) })},
	{newEvent("a consumer leaves"), onConsumer(func(c *consumer) {
		// One whose handler hangs would never be gone.
		if c.leaving = true; c.w.stuck {
			c.w.after(500*ms, &c.process, c.replace)
		}
	})},
	{newEvent("a consumer's stream breaks"), onConsumer(func(c *consumer) {
		if c.session != nil {
			c.disconnect()
		}
	})},
	{newEvent("an operator resolves failed messages"), func(w *world) {
		w.resolve(pick(w, w.groups...), pick(w, wire.Resolve_ACTION_RETRY, wire.Resolve_ACTION_SKIP, wire.Resolve_ACTION_REDRIVE, wire.Resolve_ACTION_DROP))
	}},
}

func onConsumer(strike func(*consumer)) func(*world) {
	return func(w *world) {
		if len(w.consumers) > 0 {
			strike(pick(w, w.consumers...))
		}
	}
}

func (w *world) scheduleMishaps() {
	for _, m := range mishaps {
		for range int(w.rates[m.event] * 100 * (w.Float64() + 0.5)) {
			w.after(time.Duration(w.Int64N(int64(w.duration))), nil, func() {
				if w.faulty {
					w.saw(m.event)
					m.strike(w)
				}
			})
		}
	}
}

// depose ends the lease of the owner's node, and leaves its primary running for a while.
func (w *world) depose(rogue bool) {
	p := w.owner
	if p.unleased, p.rogue, w.deposed = true, rogue, p; !rogue {
		p.closeSessions()
	}
	w.after(w.upTo(time.Second), nil, p.end)
	w.elect()
}

// command runs an operator's on the owner, if that can take it.
func (w *world) command(do func(*primary)) {
	if p := w.owner; p.state != nil && p.thaw <= w.now {
		p.do(func() { do(p) })
	}
}

// resolve acts on those of a group's messages that have ever failed.
func (w *world) resolve(g *group, action wire.Resolve_Action) {
	command := &wire.Resolve{Action: action}
	for offset := range g.debts {
		if d := &g.debts[offset]; d.blames > 0 && !d.confirmed {
			command.Offsets = append(command.Offsets, uint64(offset))
			d.skip, d.drop = d.skip || action == wire.Resolve_ACTION_SKIP, d.drop || action == wire.Resolve_ACTION_DROP
		}
	}
	if len(command.GetOffsets()) == 0 {
		return
	}
	w.command(func(p *primary) {
		n, refusal := p.state.Manage(&wire.ManageGroupRequest{Group: g.name, Command: &wire.ManageGroupRequest_Resolve{Resolve: command}}, 0)
		w.logf("primary %d: %v in %s resolves %d: %s", p.epoch, action, g.name, n, refusal.GetReason())
	})
}
