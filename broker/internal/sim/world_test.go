package sim

import (
	"container/heap"
	"fmt"
	"io"
	"math/rand/v2"
	"time"

	"github.com/google/uuid"
)

const (
	ms = time.Millisecond
	// maxSteps ends a run that spins without its time passing.
	maxSteps = 1_000_000
)

// world is one run. Nothing in it may read a real clock, start a goroutine or
// depend on the order of a map, or a seed would not replay.
type world struct {
	*rand.Rand
	plan
	now       time.Duration
	agenda    agenda
	scheduled int
	steps     int
	// faulty is true until the faults stop.
	faulty bool
	trace  io.Writer // or nil
	counts []int     // by event

	store     journalStore
	ids       dedupStore
	db        database
	ledger    ledger
	owner     *primary
	deposed   *primary // the last that lost its node's lease, if any
	producers []*producer
	consumers []*consumer
	groups    []*group
	orders    []*order
	// stuck is true while some messages are kept from finishing, and unstick ends that.
	stuck   bool
	unstick []func()
	// pending counts the orders and transactions that are still to be sent or ended.
	pending int
}

// process is something that can crash or freeze. Nil is one that never does.
type process struct {
	dead bool
	thaw time.Duration
}

type step struct {
	at     time.Duration
	number int
	in     *process
	do     func()
}

type agenda []*step

func (a agenda) Len() int      { return len(a) }
func (a agenda) Swap(i, j int) { a[i], a[j] = a[j], a[i] }
func (a *agenda) Push(x any)   { *a = append(*a, x.(*step)) }

func (a agenda) Less(i, j int) bool {
	return a[i].at < a[j].at || a[i].at == a[j].at && a[i].number < a[j].number
}

func (a *agenda) Pop() any {
	last := (*a)[len(*a)-1]
	*a = (*a)[:len(*a)-1]
	return last
}

func (w *world) after(delay time.Duration, in *process, do func()) {
	w.scheduled++
	heap.Push(&w.agenda, &step{at: w.now + delay, number: w.scheduled, in: in, do: do})
}

// pass runs the steps of the next so much time.
func (w *world) pass(d time.Duration) {
	end := w.now + d
	for len(w.agenda) > 0 && w.agenda[0].at <= end {
		s := heap.Pop(&w.agenda).(*step)
		w.now = max(w.now, s.at)
		if w.steps++; w.steps > maxSteps {
			w.violate(drains, "the run has taken %d steps", maxSteps)
		}
		switch {
		case s.in != nil && s.in.dead:
		case s.in != nil && s.in.thaw > w.now:
			w.after(s.in.thaw-w.now, s.in, s.do)
		default:
			s.do()
		}
	}
	w.now = max(w.now, end)
}

func (w *world) chance(p float64) bool { return p > 0 && w.Float64() < p }

// upTo favours short times, so that both close races and long waits are common.
func (w *world) upTo(limit time.Duration) time.Duration {
	f := w.Float64()
	return 1 + time.Duration(f*f*float64(limit))
}

func (w *world) newID() (id uuid.UUID) {
	for i := range id {
		id[i] = byte(w.Uint32())
	}
	return id
}

func pick[T any](w *world, among ...T) T { return among[w.IntN(len(among))] }

func (w *world) logf(format string, args ...any) {
	if w.trace != nil {
		fmt.Fprintf(w.trace, "%11.6f %s\n", w.now.Seconds(), fmt.Sprintf(format, args...))
	}
}

// event is a fault or an outcome that the fixed seeds must bring about.
type event int

var eventNames []string

func newEvent(name string) event {
	eventNames = append(eventNames, name)
	return event(len(eventNames) - 1)
}

func (w *world) saw(e event) {
	if w.counts[e]++; w.trace != nil {
		w.logf("* %s", eventNames[e])
	}
}

// inject reports whether a fault strikes now. Each run has its own rate for each
// kind, often 0, so that no kind always hides what another would show.
func (w *world) inject(fault event, weight float64) bool {
	if !w.faulty || !w.chance(weight*w.rates[fault]) {
		return false
	}
	w.saw(fault)
	return true
}

// guarantee has the names of docs/guarantees.md.
type guarantee string

const (
	durable      guarantee = "Durable"
	invisible    guarantee = "Retries are invisible"
	atomic       guarantee = "Atomic"
	ordered      guarantee = "Ordered"
	unblocked    guarantee = "No head-of-line blocking"
	deduplicated guarantee = "Deduplicated"
	exactlyOnce  guarantee = "Exactly-once effects"
	accounted    guarantee = "Nothing vanishes silently"
	drains       guarantee = "Everything drains"
)

type violation string

// violate ends the run.
func (w *world) violate(g guarantee, format string, args ...any) {
	panic(violation(fmt.Sprintf("%q is violated at %.6f: %s", g, w.now.Seconds(), fmt.Sprintf(format, args...))))
}
