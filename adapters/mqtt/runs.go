package mqtt

import (
	"slices"

	"github.com/lanemq/lanemq"
)

// run is a [lanemq.Run] that is being sent. The flights' lock guards it.
type run struct {
	*lanemq.Run
	source *source
	// handled has the messages that need not be delivered again, and left counts the others.
	handled []bool
	left    int
	flights []*flight
}

// begin notes a run, which is then confirmed or given back.
func (t *flights) begin(pulled *lanemq.Run, s *source) *run {
	t.mu.Lock()
	defer t.mu.Unlock()
	r := &run{Run: pulled, source: s, handled: make([]bool, len(pulled.Deliveries)), left: len(pulled.Deliveries)}
	if s.runs == nil {
		s.runs = map[*run]struct{}{}
	}
	s.runs[r] = struct{}{}
	return r
}

// pass is for a message that needs no answer.
func (t *flights) pass(r *run, index int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if r != nil {
		t.handle(r, index)
	}
}

func (t *flights) handle(r *run, index int) {
	if r.handled[index] {
		return
	}
	r.handled[index] = true
	if r.left--; r.left > 0 {
		return
	}
	delete(r.source.runs, r)
	// After a lost lease the messages come again, and their flights know them.
	if r.Confirm() == nil && r.source.remembers() {
		r.source.confirmed(slices.DeleteFunc(r.flights, func(f *flight) bool { return f.QoS != 2 }))
	}
}

// abandon is for a run whose lease was lost.
func (t *flights) abandon(r *run) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(r.source.runs, r)
}

// giveBack returns to a source's group what the device has not acknowledged.
func (t *flights) giveBack(s *source) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for r := range s.runs {
		_ = r.Nack(lanemq.Partial(slices.Index(r.handled, false), nil)) // with a lost lease they are back already
	}
	s.runs = nil
}
