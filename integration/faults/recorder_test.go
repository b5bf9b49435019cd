//go:build faults && linux

package faults

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/lanemq/lanemq/integration/faults/history"
)

// maxUnhandled is how far the senders may be ahead of billing. Then they wait.
const maxUnhandled = 300

// recorder writes a history. Its lock gives the events their order.
type recorder struct {
	plan history.Plan // complete before the first call of awaitProgress

	mu   sync.Mutex // guards the fields below
	out  *json.Encoder
	err  error
	calm *history.Progress // nil during a fault
	// unhandled has each message until billing has handled it or its sender is left without an ack.
	unhandled map[string]bool
	handled   int
}

func newRecorder(w io.Writer) *recorder {
	return &recorder{out: json.NewEncoder(w), unhandled: map[string]bool{}}
}

func (r *recorder) record(e history.Event) {
	r.mu.Lock()
	defer r.mu.Unlock()
	e.Millis = time.Now().UnixMilli()
	r.err = cmp.Or(r.err, r.out.Encode(e))
	switch {
	case e.Kind == history.Healed:
		r.calm = history.NewProgress(r.plan)
	case e.Kind == history.Broken:
		r.calm = nil
	case e.Kind == history.Sent:
		r.unhandled[e.ID] = true
	case e.Kind == history.Answered && e.Outcome != history.Acked:
		delete(r.unhandled, e.ID)
	case e.Kind == history.Handled && e.Group == billing:
		delete(r.unhandled, e.ID)
		r.handled++
	}
	if r.calm != nil {
		r.calm.Note(e)
	}
}

func (r *recorder) hasRoom() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.unhandled) < maxUnhandled
}

// billed counts the successes of billing's handlers.
func (r *recorder) billed() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.handled
}

// awaitProgress begins a calm, and waits until every part of the shop has moved in it.
func (r *recorder) awaitProgress(s *site) {
	s.t.Helper()
	r.record(history.Event{Kind: history.Healed})
	s.await("work goes on", func(context.Context) error {
		r.mu.Lock()
		defer r.mu.Unlock()
		if missing := r.calm.Missing(); len(missing) > 0 {
			return fmt.Errorf("nothing moves for %q, with %d unhandled", missing, len(r.unhandled))
		}
		return r.err
	})
}
