package outbox

import (
	"errors"
	"iter"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/internal/wire"
)

const (
	// memoryBytes stops reads while so much waits or is in flight. A failing
	// outlet's one row does not count.
	memoryBytes = 64 << 20
	// gatherTime is how long a read waits for the batches in flight, so that it
	// can delete them in the same transaction.
	gatherTime = 20 * time.Millisecond
	// stallTime is how long reads wait for an outlet before they go on without it.
	stallTime = 250 * time.Millisecond
	// rereadEvery makes a failing outlet read its row again now and then, in
	// case an operator has changed or deleted it.
	rereadEvery = 16
)

// flow decides what a term reads and publishes. It does no I/O.
//
// One cursor feeds every outlet, and waits for any that is full. That would let
// one topic's outage stop them all, so an outlet that stalls or fails falls
// behind: it gets a cursor of its own, and the shared reads pass its rows by. One
// that fails also forgets its rows, but for the first, with which it keeps trying.
// When it has room again it catches up by its own reads, and then rejoins.
type flow struct {
	shared cursor
	// more means that the shared cursor is known to have rows after it.
	more bool
	// stale means that the next shared read must move the cursor, rows or not.
	stale bool
	reads uint64

	topics map[string]*topic
	// partitioned is false for a sink whose topics fail as a whole.
	partitioned bool
	// outdated means that a spread topic is gone. Its successor may have barriers,
	// which must not go by these outlets.
	outdated bool
	// taken has the rows that have been read and not deleted or forgotten,
	// because a cursor that goes back reads them again.
	taken   map[int64]struct{}
	bytes   int
	sending int

	// published waits to be deleted, and refused to be parked.
	published []int64
	refused   []*row
}

// read is a scan, and whom it is for.
type read struct {
	scan
	// outlets is nil for those that follow the shared cursor.
	outlets []*outlet
	glance  bool
}

func newFlow(partitioned bool) *flow {
	return &flow{shared: firstCursor, more: true, partitioned: partitioned, topics: map[string]*topic{}, taken: map[int64]struct{}{}}
}

func (f *flow) outlets() iter.Seq[*outlet] {
	return func(yield func(*outlet) bool) {
		for _, t := range f.topics {
			for _, o := range t.outlets {
				if !yield(o) {
					return
				}
			}
		}
	}
}

// outletOf goes by the producer's routing. Order needs only that a lane has one outlet.
func (f *flow) outletOf(r *row) *outlet {
	m := &r.message
	t := f.topics[m.Topic]
	if t == nil {
		t = &topic{name: m.Topic}
		if !f.partitioned {
			t.routing.Partitions = 1
		}
		t.outlets = []*outlet{{topic: t}}
		f.topics[m.Topic] = t
	}
	if len(t.outlets) == 1 {
		return t.outlets[0]
	}
	// A barrier that a spread topic will refuse may go to any outlet.
	partition, _ := t.routing.Route(&wire.View{Key: []byte(m.Key), SubKey: []byte(m.SubKey), DedupID: []byte(m.DedupID)})
	return t.outlets[partition]
}

// plan returns the next read, or nil if there is none to make. due says whether
// it is time to look for new rows.
func (f *flow) plan(now time.Time, due bool) *read {
	var catchUp *read
	blocked := false
	for o := range f.outlets() {
		if o.isStalled(now) {
			f.fallBehind(o)
		}
		switch {
		case o.behind == nil:
			blocked = blocked || o.isFull()
		case o.wantsRows(now):
			if catchUp == nil {
				catchUp = &read{scan: scan{from: *o.behind, only: true}}
			}
			catchUp.from.include(*o.behind)
			catchUp.outlets, catchUp.topics = append(catchUp.outlets, o), append(catchUp.topics, o.topic.name)
		}
	}
	wanted := !blocked && (f.more || due && !f.gathering(now))
	switch {
	case f.bytes >= memoryBytes:
		return nil
	case catchUp != nil && (!wanted || f.shared.read == f.reads): // They take turns.
		return catchUp
	case !wanted:
		return nil
	}
	shared := &read{scan: scan{from: f.shared}, glance: !f.more && !f.stale && catchUp == nil}
	for _, t := range f.topics {
		if !slices.ContainsFunc(t.outlets, func(o *outlet) bool { return o.behind == nil }) {
			shared.topics = append(shared.topics, t.name)
		}
	}
	return shared
}

// gathering reports whether a batch has just left, and is worth waiting for.
func (f *flow) gathering(now time.Time) bool {
	for o := range f.outlets() {
		if o.isSending() && o.behind == nil && now.Sub(o.sentAt) < gatherTime {
			return true
		}
	}
	return false
}

// nextChange returns when time alone can next change a plan, at the latest limit.
func (f *flow) nextChange(now, limit time.Time) time.Time {
	for o := range f.outlets() {
		for _, at := range [...]time.Time{o.sentAt.Add(gatherTime), o.sentAt.Add(stallTime), o.retryAt} {
			if at.After(now) {
				limit = earlier(limit, at)
			}
		}
	}
	return limit
}

// take queues the rows of p, the answer to r, and moves r's cursors.
func (f *flow) take(r *read, p *page) {
	f.reads++
	p.next.read = f.reads
	f.cutAtInvalid(p)

	// One that is past the page's end sits it out, unless the page is all late
	// rows, which may be its own.
	takers := map[*outlet]bool{}
	for _, o := range r.outlets {
		takers[o] = !p.full || o.behind.position <= p.next.position || p.next.position <= r.from.position
	}
	for _, row := range p.rows {
		o := f.outletOf(row)
		if _, again := f.taken[row.position]; again || r.only && !takers[o] || !r.only && o.behind != nil {
			continue
		}
		f.taken[row.position] = struct{}{}
		o.queue, o.bytes = append(o.queue, row), o.bytes+row.size
		f.bytes += row.size + rowOverheadBytes
	}

	if !r.only {
		f.shared, f.more, f.stale = p.next, p.full, false
	}
	for o, takes := range takers {
		if takes && p.full {
			*o.behind = p.next
		} else if takes {
			// Its next rows are newer than the shared cursor's snapshot.
			o.behind = nil
		}
	}
}

// cutAtInvalid ends p before its first invalid row. Once those are parked, the
// database knows which of the rest must wait.
func (f *flow) cutAtInvalid(p *page) {
	first := slices.IndexFunc(p.rows, func(r *row) bool { return r.invalid != nil })
	if first < 0 {
		return
	}
	for _, r := range p.rows[first:] {
		if r.invalid != nil {
			f.refused = append(f.refused, r)
		}
	}
	p.next.position, p.full = p.rows[first].position, true
	p.rows = p.rows[:first]
}

// batches empties the queues of the outlets that can publish now.
func (f *flow) batches(now time.Time) (batches []batch) {
	for o := range f.outlets() {
		if len(o.queue) > 0 && !o.isSending() && !now.Before(o.retryAt) {
			batches = append(batches, batch{outlet: o, rows: o.queue, routed: o.topic.routing.Partitions > 0})
			o.queue, o.bytes, o.sentAt = nil, 0, now
		}
	}
	f.sending += len(batches)
	return batches
}

// settle takes in a result. It returns the error, if any, after which the outlet
// will try again, and how many times in a row it has failed.
func (f *flow) settle(res result, now time.Time) (failures int, cause error) {
	o := res.outlet
	o.sentAt = time.Time{}
	f.sending--

	var failed []*row
	refusedKeys := map[string]bool{}
	for i, r := range res.rows {
		f.release(r)
		if res.errs == nil || res.errs[i] == nil {
			f.published = append(f.published, r.position)
			o.failures = 0
			continue
		}
		failed = append(failed, r)
		f.outdated = f.outdated || o.topic.routing.Spread && errors.Is(res.errs[i], lanemq.ErrNotFound)
		switch key := r.message.Key; {
		case refusedKeys[key]:
		case isRefusal(res.errs[i]):
			r.invalid, refusedKeys[key] = res.errs[i], key != ""
			f.refused = append(f.refused, r)
		case cause == nil:
			cause = res.errs[i]
		}
	}
	if len(failed) == 0 {
		return 0, nil
	}
	if cause != nil {
		o.failures++
		o.retryAt = now.Add(publishBackoff.Delay(o.failures, rand.Float64()))
	}
	keepFirst := len(refusedKeys) == 0 && o.failures%rereadEvery != 0 && res.routing.Partitions <= 1
	f.forget(o, append(failed, o.queue...), keepFirst)
	if res.routing.Partitions > 0 {
		o.topic.split(res.routing)
	}
	return o.failures, cause
}

// release stops counting r against the memory limit.
func (f *flow) release(r *row) {
	if !r.released {
		r.released = true
		f.bytes -= r.size + rowOverheadBytes
	}
}

// forget leaves rows, which are all that o has, to be read again.
func (f *flow) forget(o *outlet, rows []*row, keepFirst bool) {
	f.fallBehind(o)
	o.queue, o.bytes = nil, 0
	for i, r := range rows {
		if f.release(r); i == 0 && keepFirst {
			o.queue = []*row{r}
		} else {
			o.behind.rewind(r.position)
			delete(f.taken, r.position)
		}
	}
}

func (f *flow) fallBehind(o *outlet) {
	if o.behind == nil {
		o.behind = new(f.shared)
	}
}

// split needs the topic's one outlet to be behind, and to have no rows if
// there is more than one partition.
func (t *topic) split(routing wire.Routing) {
	t.routing = routing
	for len(t.outlets) < routing.Partitions {
		t.outlets = append(t.outlets, &outlet{topic: t, behind: new(*t.outlets[0].behind)})
	}
}

// deleted notes that the published rows are gone from the table.
func (f *flow) deleted() {
	for _, position := range f.published {
		delete(f.taken, position)
	}
	f.published = f.published[:0]
}

// rewind has every outlet read again from position.
func (f *flow) rewind(position int64) {
	f.shared.rewind(position)
	f.more = true
	for o := range f.outlets() {
		if o.behind != nil {
			o.behind.rewind(position)
		}
	}
}

// isQuiet reports whether every outlet has read to the end.
func (f *flow) isQuiet() bool {
	quiet := !f.more
	for o := range f.outlets() {
		quiet = quiet && o.behind == nil
	}
	return quiet
}

// tidy forgets idle topics, and keeps the shared snapshot from growing old while
// only other relays' rows come.
func (f *flow) tidy() {
	f.stale = true
	for name, t := range f.topics {
		if !slices.ContainsFunc(t.outlets, func(o *outlet) bool { return !o.isIdle() }) {
			delete(f.topics, name)
		}
	}
}
