package ordering_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/lanemq/lanemq/ordering"
)

// model is the scheduler's rules, written to be obviously right: one list of
// messages, searched in full for every question.
type model struct {
	scheduler *ordering.Scheduler
	messages  []*entry
	runs      []*ordering.Run
	next      uint64
	// passedOver counts, for each ready key, the turns that each other key has
	// had since it last had one or its number of runs changed.
	passedOver map[string]map[string]int
	paused     map[string]bool
	// gaps are between offsets. Wide ones make a backlog deep, and turns less plain.
	gaps []uint64
}

type entry struct {
	lane   ordering.Lane
	offset uint64
	hold   ordering.Hold
	run    *ordering.Run
}

// precedes tells whether a must be confirmed before b starts.
func precedes(a, b *entry) bool {
	return a.offset < b.offset && a.lane.Key != "" && a.lane.Key == b.lane.Key &&
		(a.lane.SubKey == b.lane.SubKey || a.lane.SubKey == "" || b.lane.SubKey == "")
}

func (m *model) where(test func(*entry) bool) []*entry {
	return slices.DeleteFunc(slices.Clone(m.messages), func(e *entry) bool { return !test(e) })
}

func (m *model) leased(lane ordering.Lane) bool {
	return lane.Key != "" && slices.ContainsFunc(m.runs, func(r *ordering.Run) bool { return r.Lane() == lane })
}

// free tells whether e may start once the given messages are confirmed.
func (m *model) free(e *entry, confirmed []*entry) bool {
	return e.hold == ordering.NoHold && e.run == nil && !m.leased(e.lane) &&
		!slices.ContainsFunc(m.messages, func(a *entry) bool { return precedes(a, e) && !slices.Contains(confirmed, a) })
}

func (m *model) ready() []*entry {
	return m.where(func(e *entry) bool { return m.free(e, nil) && !m.paused[e.lane.Key] })
}

func (m *model) runsOf(key string) (n int) {
	for _, run := range m.runs {
		if run.Lane().Key == key {
			n++
		}
	}
	return n
}

func (m *model) drop(entries ...*entry) {
	m.messages = m.where(func(e *entry) bool { return !slices.Contains(entries, e) })
}

func (m *model) start(run *ordering.Run, entries []*entry) {
	for _, e := range entries {
		e.run, e.hold = run, ordering.NoHold
	}
	m.runs = append(m.runs, run)
	delete(m.passedOver, run.Lane().Key)
}

func offsets(entries []*entry) []uint64 {
	var all []uint64
	for _, e := range entries {
		all = append(all, e.offset)
	}
	return all
}

// pick draws one of items, or reports that there are none.
func pick[T any](t *rapid.T, items []T) (item T, ok bool) {
	if len(items) == 0 {
		return item, false
	}
	return items[rapid.IntRange(0, len(items)-1).Draw(t, "which")], true
}

func (m *model) add(t *rapid.T) {
	e := &entry{
		lane:   ordering.Lane{Key: rapid.SampledFrom([]string{"A", "A", "A", "B", "C", ""}).Draw(t, "key")},
		offset: m.next + rapid.SampledFrom(m.gaps).Draw(t, "gap"),
		hold:   rapid.SampledFrom([]ordering.Hold{0, 0, 0, 0, 0, ordering.Undecided, ordering.Failed}).Draw(t, "hold"),
	}
	if e.lane.Key != "" {
		e.lane.SubKey = rapid.SampledFrom([]string{"x", "y", "z", ""}).Draw(t, "sub-key")
	}
	m.scheduler.Add(e.lane, e.offset, e.hold)
	m.messages, m.next = append(m.messages, e), e.offset+1
}

func (m *model) take(t *rapid.T) {
	limit, ready := rapid.IntRange(1, 4).Draw(t, "limit"), m.ready()
	next, batch := m.scheduler.Next, rapid.Bool().Draw(t, "batch")
	if batch {
		next = m.scheduler.NextBatch
	}
	run, deep := next(limit), m.next >= 5<<14
	if len(ready) == 0 {
		require.Nil(t, run)
		return
	}
	require.NotNil(t, run, "a free message must not wait")
	lane := run.Lane()
	var want []*entry
	for _, e := range m.messages {
		if e.lane == lane && len(want) < limit && (lane.Key != "" || batch || len(want) == 0) && m.free(e, want) {
			want = append(want, e)
		}
	}
	require.NotEmpty(t, want)
	if deep {
		want = want[:len(run.Offsets())]
	}
	require.Equal(t, offsets(want), run.Offsets())
	want = want[:max(len(want)-rapid.IntRange(0, 2).Draw(t, "given back"), 1)]
	m.scheduler.Shorten(run, len(want))

	seen := map[string]bool{lane.Key: true}
	for _, e := range ready {
		key := e.lane.Key
		require.LessOrEqual(t, m.runsOf(lane.Key), m.runsOf(key), "the key with the fewest runs goes first")
		if !deep && !seen[key] && m.runsOf(key) == m.runsOf(lane.Key) {
			if m.passedOver[key] == nil {
				m.passedOver[key] = map[string]int{}
			}
			m.passedOver[key][lane.Key]++
			require.Equal(t, 1, m.passedOver[key][lane.Key], "equal keys take turns")
		}
		seen[key] = true
	}
	m.start(run, want)
}

func (m *model) confirm(t *rapid.T) {
	if run, ok := pick(t, m.runs); ok {
		held := m.where(func(e *entry) bool { return e.run == run })
		n := rapid.IntRange(0, len(held)).Draw(t, "confirmed")
		m.scheduler.Confirm(run, n)
		m.drop(held[:n]...)
		require.ElementsMatch(t, offsets(held[n:]), run.Offsets())
	}
}

func (m *model) end(t *rapid.T) {
	run, ok := pick(t, m.runs)
	if !ok {
		return
	}
	delete(m.passedOver, run.Lane().Key)
	held := m.where(func(e *entry) bool { return e.run == run })
	for _, e := range held {
		e.run = nil
	}
	m.runs = slices.DeleteFunc(m.runs, func(r *ordering.Run) bool { return r == run })
	if len(held) > 0 && rapid.Bool().Draw(t, "fail") {
		held[0].hold = ordering.Failed
		m.scheduler.Fail(run)
	} else {
		m.scheduler.Release(run)
	}
}

func (m *model) decide(t *rapid.T) {
	e, ok := pick(t, m.messages)
	switch {
	case !ok:
	case rapid.Bool().Draw(t, "remove"):
		m.scheduler.Remove(e.lane, e.offset)
		if e.hold != ordering.NoHold {
			m.drop(e)
		}
	default:
		m.scheduler.Unblock(e.lane, e.offset)
		e.hold = ordering.NoHold
	}
}

func (m *model) claim(t *rapid.T) {
	target, ok := pick(t, m.messages)
	if !ok {
		return
	}
	// All that precedes it, directly or through a barrier.
	closure := []*entry{target}
	for _, e := range slices.Backward(m.messages) {
		if slices.ContainsFunc(closure, func(later *entry) bool { return precedes(e, later) }) {
			closure = slices.Insert(closure, 0, e)
		}
	}
	run, confirmed := m.scheduler.Claim(target.lane, target.offset)
	if slices.ContainsFunc(closure, func(e *entry) bool { return e.hold == ordering.Undecided || e.run != nil || m.leased(e.lane) }) {
		require.Nil(t, run)
		return
	}
	require.NotNil(t, run)
	before := closure[:len(closure)-1]
	require.Equal(t, offsets(before), confirmed)
	require.Equal(t, []uint64{target.offset}, run.Offsets())
	m.drop(before...)
	m.start(run, []*entry{target})
}

// claimBatch names messages that are next in their lane, which must be one run.
func (m *model) claimBatch(t *rapid.T) {
	first, ok := pick(t, m.where(func(e *entry) bool { return m.free(e, nil) }))
	if !ok {
		return
	}
	second, ok := pick(t, m.where(func(e *entry) bool { return e.lane == first.lane && e.hold != ordering.Failed }))
	if !ok {
		return
	}
	run, confirmed := m.scheduler.Claim(first.lane, first.offset, second.offset)
	require.Empty(t, confirmed)
	require.Equal(t, second.offset > first.offset && m.free(second, []*entry{first}), run != nil)
	if run != nil {
		m.start(run, []*entry{first, second})
	}
}

func (m *model) pause(t *rapid.T) {
	key := rapid.SampledFrom([]string{"A", "B", ""}).Draw(t, "key")
	m.paused[key] = rapid.IntRange(0, 3).Draw(t, "paused") == 2
	m.scheduler.Pause(key, m.paused[key])
}

func (m *model) block(t *rapid.T) {
	if e, ok := pick(t, m.messages); ok {
		can := e.hold != ordering.Undecided && e.run == nil && !m.leased(e.lane)
		require.Equal(t, can, m.scheduler.Block(e.lane, e.offset))
		if can {
			e.hold = ordering.Failed
		}
	}
}

// misname asks for a message in a lane that it is not in, which must do nothing.
func (m *model) misname(t *rapid.T) {
	e, ok := pick(t, m.messages)
	wrong := ordering.Lane{Key: rapid.SampledFrom([]string{"A", "B", ""}).Draw(t, "key")}
	if ok && wrong != e.lane {
		m.scheduler.Unblock(wrong, e.offset)
		m.scheduler.Remove(wrong, e.offset)
		run, _ := m.scheduler.Claim(wrong, e.offset)
		require.Nil(t, run)
	}
}

func (m *model) check(t *rapid.T) {
	ready := m.ready()
	require.Equal(t, len(m.messages), m.scheduler.Len())
	require.Equal(t, len(ready) > 0, m.scheduler.Ready())
	require.Equal(t, slices.ContainsFunc(ready, func(e *entry) bool { return m.runsOf(e.lane.Key) == 0 }), m.scheduler.Starved())
	lanes, running := m.scheduler.ReadyLanes()
	require.Equal(t, []int{len(ready), len(m.runs)}, []int{lanes, running})
	for _, e := range m.where(func(e *entry) bool { return e.lane.Key != "" }) {
		ahead, found := m.scheduler.Ahead(e.lane, e.offset)
		require.True(t, found)
		require.Len(t, m.where(func(a *entry) bool { return a.lane == e.lane && a.offset < e.offset }), ahead)
	}
	require.True(t, m.scheduler.Unwritten())
	total := 0
	for _, k := range m.scheduler.Largest(10) {
		require.Len(t, m.where(func(e *entry) bool { return e.lane.Key == k.Key }), k.Backlog)
		require.Equal(t, m.runsOf(k.Key), k.Runs)
		total += k.Backlog
		for l := range m.scheduler.Lanes(k.Key) {
			first := m.where(func(e *entry) bool { return e.lane == l.Lane })[0]
			require.Equal(t, first.offset, l.First)
			require.Equal(t, slices.ContainsFunc(m.messages, func(a *entry) bool { return precedes(a, first) }), l.Waits)
		}
	}
	require.Equal(t, len(m.messages), total)
	for key := range m.passedOver {
		if !slices.ContainsFunc(ready, func(e *entry) bool { return e.lane.Key == key }) {
			delete(m.passedOver, key)
		}
	}
}

func TestTheSchedulerAgreesWithANaiveModel(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		m := &model{scheduler: ordering.New(), passedOver: map[string]map[string]int{}, paused: map[string]bool{}}
		m.gaps = rapid.SampledFrom([][]uint64{{0, 1, 2}, {0, 5000, 40000}}).Draw(t, "gaps")
		t.Repeat(map[string]func(*rapid.T){
			"": m.check, "add": m.add, "add again": m.add, "add more": m.add, "take": m.take, "take again": m.take,
			"confirm": m.confirm, "end": m.end, "decide": m.decide, "claim": m.claim, "misname": m.misname,
			"claim a batch": m.claimBatch, "pause": m.pause, "block": m.block,
		})

		// Whatever happened, everything drains and leaves nothing behind.
		for _, run := range m.runs {
			m.scheduler.Release(run)
		}
		for _, e := range m.messages {
			m.scheduler.Unblock(e.lane, e.offset)
			m.scheduler.Pause(e.lane.Key, false)
		}
		for range m.messages {
			run := m.scheduler.Next(1)
			require.NotNil(t, run)
			m.scheduler.Confirm(run, 1)
			m.scheduler.Release(run)
		}
		require.Zero(t, m.scheduler.Len())
		require.Zero(t, m.scheduler.Footprint())
	})
}
