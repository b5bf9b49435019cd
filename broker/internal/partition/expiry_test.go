package partition_test

import (
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/lanemq/lanemq/broker/internal/partition"
	"github.com/lanemq/lanemq/internal/wire"
)

const ttl = 16 * time.Second

// ledger follows each message of a partition with two declared groups, a TTL,
// retained messages and a subscriber, through crashes and retention.
type ledger struct {
	*rig
	messages   []*entry // by offset
	retained   map[string]uint64
	subscriber *partition.Subscriber
	// since is the first offset that the subscriber must get, and heard those that it has.
	since uint64
	heard []uint64
}

type entry struct {
	key           string
	size          int
	at            int64
	retain, empty bool
	// transaction is nil once it is decided.
	transaction []byte
	rolledBack  bool
	handled     map[string]bool
}

func (l *ledger) produce(t *rapid.T) {
	offset := uint64(len(l.messages))
	e := &entry{key: rapid.SampledFrom([]string{"A", "B", "C"}).Draw(t, "key"), at: l.Now(), retain: rapid.Bool().Draw(t, "retain"), handled: map[string]bool{}}
	payload := make([]byte, rapid.SampledFrom([]int{0, 1, 50, 3000}).Draw(t, "size"))
	data := wire.AppendRetain(wire.AppendMessage(nil, fmt.Sprint(offset), e.key, "", nil, payload), e.retain)
	e.size, e.empty, l.messages = len(data), len(payload) == 0, append(l.messages, e)
	request := &wire.ProduceRequest{Sequence: offset + 1, Messages: [][]byte{data}}
	if rapid.IntRange(0, 3).Draw(t, "half") == 0 {
		e.transaction = idBytes(int(offset))
		request.Prepares = []*wire.Prepare{{Transaction: e.transaction, Count: 1, ProducerGroup: "shop"}}
	}
	require.Equal(t, []wire.Code{stored}, l.codes(request))
	if e.transaction == nil {
		l.noteVisible(offset)
	}
}

func (l *ledger) noteVisible(offset uint64) {
	e := l.messages[offset]
	replaces := func(later *entry) bool {
		return later.key == e.key && later.retain && later.transaction == nil && !later.rolledBack
	}
	if !e.retain || slices.ContainsFunc(l.messages[offset+1:], replaces) {
		return
	}
	if l.retained[e.key] = offset; e.empty {
		delete(l.retained, e.key)
	}
}

func (l *ledger) decide(commit bool) bool {
	offset := slices.IndexFunc(l.messages, func(e *entry) bool { return e.transaction != nil })
	if offset < 0 {
		return false
	}
	e := l.messages[offset]
	l.codes(&wire.ProduceRequest{Decisions: []*wire.Decision{{Transaction: e.transaction, Verdict: verdict(&sent{commit: commit})}}})
	if e.transaction, e.rolledBack = nil, !commit; commit {
		l.noteVisible(uint64(offset))
	}
	return true
}

func (l *ledger) consumeAs(group string) {
	for _, offset := range l.consume(group) {
		e := l.messages[offset]
		require.LessOrEqual(l.t, l.Now()-e.at, int64(ttl+time.Second), "message %d is delivered after its TTL", offset)
		require.False(l.t, e.handled[group] || e.rolledBack || e.transaction != nil, "message %d", offset)
		e.handled[group] = true
	}
}

func (l *ledger) subscribe() {
	var retained []uint64
	var refusal *wire.Error
	l.subscriber, retained, refusal = l.Subscribe(&wire.SubscribeRequest{}, nil, func() {})
	l.ok(refusal)
	require.ElementsMatch(l.t, slices.Collect(maps.Values(l.retained)), retained)
	for _, offset := range retained {
		require.Equal(l.t, fmt.Sprint(offset), l.read(offset))
	}
	l.since, l.heard = uint64(len(l.messages)), nil
}

func (l *ledger) checkBroadcast(*rapid.T) {
	response, refusal := l.NextBroadcast(l.subscriber, 1<<30)
	l.ok(refusal)
	l.heard = append(l.heard, response.GetOffsets()...)
	got, want, waits := map[string][]uint64{}, map[string][]uint64{}, map[string]bool{}
	for _, offset := range l.heard {
		got[l.messages[offset].key] = append(got[l.messages[offset].key], offset)
	}
	for offset := l.since; offset < uint64(len(l.messages)); offset++ {
		e := l.messages[offset]
		if waits[e.key] = waits[e.key] || e.transaction != nil; !waits[e.key] && !e.rolledBack {
			want[e.key] = append(want[e.key], offset)
		}
	}
	require.Equal(l.t, want, got)
}

// checkCounts holds between the steps of the TTL, when no message is in doubt of it.
func (l *ledger) checkCounts(t *rapid.T) {
	var usage partition.Usage
	backlog := map[string]uint64{}
	for _, e := range l.messages {
		owed := false
		for _, group := range []string{"a", "b"} {
			if !e.handled[group] && !e.rolledBack && (e.transaction != nil || l.Now()-e.at < int64(ttl)) {
				backlog[group], owed = backlog[group]+1, true
			}
		}
		if owed {
			usage = usage.Plus(partition.Usage{Messages: 1, Bytes: int64(e.size)})
		}
	}
	status := l.Status()
	require.Equal(t, usage, l.Usage())
	for _, g := range status.GetGroups() {
		require.Equal(t, backlog[g.GetName()], g.GetBacklog())
		accounted := g.GetBacklog() + g.GetExpired()
		for _, e := range l.messages {
			if e.handled[g.GetName()] || e.rolledBack {
				accounted++
			}
		}
		require.EqualValues(t, len(l.messages), accounted, "group %s", g.GetName())
	}
}

func TestEachMessageIsHandledOrCountedAsExpired(t *testing.T) {
	var expired, deleted int
	rapid.Check(t, func(t *rapid.T) {
		l := &ledger{retained: map[string]uint64{}, rig: newRig(t, func(cfg *partition.Config) {
			cfg.SegmentMessages, cfg.TTL, cfg.Retention = rapid.IntRange(1, 6).Draw(t, "segment"), ttl, 20*time.Second
			cfg.Groups = []*wire.DeclaredGroup{{Name: "a"}, {Name: "b"}}
		})}
		l.settle()
		l.subscribe()
		// Longer than a sweep's return, and no multiple is within a step of the TTL.
		wait := func(t *rapid.T) {
			for range 7 {
				l.pass(time.Second)
				l.settle()
			}
			l.checkCounts(t)
		}
		t.Repeat(map[string]func(*rapid.T){
			"produce 1": l.produce, "produce 2": l.produce, "wait": wait, "": l.checkBroadcast,
			"decide":  func(t *rapid.T) { l.decide(rapid.Bool().Draw(t, "commit")) },
			"consume": func(t *rapid.T) { l.consumeAs(rapid.SampledFrom([]string{"a", "b"}).Draw(t, "group")) },
			"crash": func(*rapid.T) {
				l.restart()
				l.settle()
				l.subscribe()
			},
		})
		for l.decide(true) {
			l.checkBroadcast(t)
		}
		for range 5 {
			wait(t)
		}
		l.subscribe()
		require.Zero(t, l.Usage())
		expired += int(l.Status().GetGroups()[0].GetExpired())
		if len(l.messages) > 0 && !l.Retains(0) {
			deleted++
		}
	})
	assert.Positive(t, min(expired, deleted))
}

func TestExpiryLeavesARunningMessageAndTakesThoseBehindIt(t *testing.T) {
	r := newRig(t, func(cfg *partition.Config) { cfg.TTL = ttl })
	c := r.join("g", 1)
	r.publish("A")
	running := r.runs(c)
	r.publish("A", "A")
	r.age(ttl + 2*time.Second)
	r.publish("A")
	require.Empty(t, r.runs(c))

	r.send(c, &wire.Report{Token: running[0].GetToken(), Confirmed: 1, End: true})
	require.Empty(t, r.runs(c), "the expiries are not durable")
	r.settle()
	assert.Equal(t, []uint64{3}, r.runs(c)[0].GetOffsets())
	assert.EqualValues(t, 2, r.Status().GetGroups()[0].GetExpired())
}

func TestMessagesExpireWhileTheyWaitForAGroup(t *testing.T) {
	r := newRig(t, func(cfg *partition.Config) { cfg.SegmentMessages, cfg.MaxBacklog = 2, 5 })
	for range 5 {
		r.publish("A")
	}
	r.age(2 * ttl)
	require.Equal(t, []wire.Code{wire.Code_CODE_FULL}, r.codes(request(99, "A")))
	r.configure(func(s *partition.Settings) { s.TTL = ttl })
	r.settle()
	r.restart()
	assert.EqualValues(t, 5, r.Status().GetExpired())
	assert.Zero(t, r.Usage())
	require.Equal(t, []wire.Code{stored}, r.codes(request(100, "A")))
	assert.Equal(t, []uint64{5}, r.consume("late"))
}

func TestGroupPastALimitIsEndedAndCounted(t *testing.T) {
	r := newRig(t, nil)
	for name, limits := range map[string]*wire.GroupLimits{
		"idle": {IdleMs: 60_000}, "messages": {Messages: 2}, "bytes": {Bytes: 450}, "kept": {IdleMs: 600_000, Messages: 5, Bytes: 600},
	} {
		_, refusal := r.Manage(&wire.ManageGroupRequest{Group: name, Command: &wire.ManageGroupRequest_Create{Create: &wire.GroupConfig{Limits: limits}}}, 0)
		r.ok(refusal)
	}
	groups := func() (names []string) {
		for _, g := range r.Status().GetGroups() {
			names = append(names, g.GetName())
		}
		return names
	}
	r.publish("A", "B")
	assert.Len(t, groups(), 4)
	r.publish("C")
	r.settle()
	r.restart()
	assert.ElementsMatch(t, []string{"idle", "bytes", "kept"}, groups())
	r.publish("D", "E")
	r.age(50 * time.Second)
	assert.ElementsMatch(t, []string{"idle", "kept"}, groups())
	r.restart()
	r.age(11 * time.Second)
	assert.Equal(t, []string{"kept"}, groups())
	assert.Equal(t, []uint64{3, 3 + 5 + 5}, []uint64{r.Status().GetEndedGroups(), r.Status().GetEndedMessages()})

	// What it confirms makes room, and a consumer keeps it from being idle.
	r.age(8 * time.Minute)
	assert.Len(t, r.consume("kept"), 5)
	r.publish("A", "B", "C", "D", "E")
	r.age(9 * time.Minute)
	assert.Equal(t, []string{"kept"}, groups())
}

func TestRecordsSwapExpireAndSurviveARestart(t *testing.T) {
	r := newRig(t, nil)
	swap := func(key, value string, version, ttl, nonce uint64) (uint64, wire.Code) {
		next, refusal := r.SwapRecord(&wire.SwapRecordRequest{Record: &wire.Record{Key: key, Value: []byte(value), Version: version}, TtlMs: ttl, Nonce: nonce})
		r.settle()
		return next, refusal.GetCode()
	}
	list := func(request *wire.ListRecordsRequest) (values []string) {
		for _, record := range r.ListRecords(request) {
			values = append(values, string(record.GetValue()))
		}
		return values
	}
	first, _ := swap("a", "1", 0, 0, 7)
	resent, _ := swap("a", "1", 0, 0, 7)
	assert.Equal(t, first, resent)
	_, code := swap("a", "other", 0, 0, 8)
	assert.Equal(t, wire.Code_CODE_CONFLICT, code)
	swap("ab", "2", 0, 60_000, 9)
	last, _ := swap("b", "3", 0, 0, 10)
	swap("b", "", last, 0, 11)
	for range 2 {
		r.restart()
		assert.Equal(t, []string{"1", "2"}, list(&wire.ListRecordsRequest{}))
		assert.Equal(t, []string{"2"}, list(&wire.ListRecordsRequest{Prefix: "a", After: "a"}))
		assert.Equal(t, []string{"1"}, list(&wire.ListRecordsRequest{Prefix: "a", Exact: true}))
		r.Checkpoint()
		r.settle()
	}
	again, _ := swap("b", "4", 0, 0, 12)
	assert.Greater(t, again, last)
	r.age(61 * time.Second)
	r.restart()
	assert.Equal(t, []string{"1", "4"}, list(&wire.ListRecordsRequest{}))
}
