package sim

import "time"

var (
	packetLost     = newEvent("a request or answer is lost")
	packetLate     = newEvent("a request or answer is late")
	packetRepeated = newEvent("a request or answer is repeated")
	streamSilent   = newEvent("a stream goes silent one way")
	streamStalled  = newEvent("a stream stalls")
)

// maxTransit is the longest that anything is on its way. A partition remembers a
// producer for an hour, and could not know an older copy of its request.
const maxTransit = 10 * time.Minute

func (w *world) latency() time.Duration { return w.upTo(w.slowness) }

// send may lose, delay or repeat what it carries. On real streams that comes about
// through reconnects and forwarding nodes.
func (w *world) send(to *process, arrive func()) {
	if w.inject(packetLost, 1) {
		return
	}
	delay := w.latency()
	if w.inject(packetLate, 1) {
		delay += w.upTo(time.Second)
	}
	w.after(delay, to, arrive)
	if w.inject(packetRepeated, 1) {
		w.after(delay+w.upTo(time.Second), to, arrive)
	}
}

// pipe is one direction of a stream. It keeps order, so after a loss nothing arrives.
type pipe struct {
	queue  []func()
	last   time.Duration
	silent bool
}

func (w *world) push(p *pipe, to *process, arrive func()) {
	if p.silent = p.silent || w.inject(streamSilent, 0.1); p.silent {
		return
	}
	delay := w.latency()
	if w.inject(streamStalled, 0.2) {
		delay += w.upTo(time.Second)
	}
	p.last, p.queue = max(p.last, w.now+delay), append(p.queue, arrive)
	w.after(p.last-w.now, to, func() {
		next := p.queue[0]
		p.queue = p.queue[1:]
		next()
	})
}

// route returns the primary that a request reaches now, or nil.
func (w *world) route() *primary {
	p := w.owner
	if old := w.deposed; old != nil && !old.dead && w.chance(0.5) {
		p = old
	}
	if p.dead || p.state == nil {
		return nil
	}
	return p
}
