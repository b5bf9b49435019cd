package lanemq_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq"
)

func traceAll(t *testing.T, client *lanemq.Client, query lanemq.TraceQuery) (all []lanemq.TracedMessage) {
	t.Helper()
	for range 1000 {
		page, err := client.Admin().Trace(t.Context(), query)
		require.NoError(t, err)
		require.Empty(t, page.Unsearched)
		if all, query.Cursor = append(all, page.Messages...), page.Next; page.Next == "" {
			return all
		}
	}
	require.FailNow(t, "the pages do not end")
	return nil
}

// lives tells each match on a line: its events, then its state in each group.
func lives(t *testing.T, client *lanemq.Client, term string) (told []string) {
	t.Helper()
	for _, m := range traceAll(t, client, lanemq.TraceQuery{Term: term}) {
		var events, groups []string
		for _, e := range m.Events {
			events = append(events, strings.Join(strings.Fields(fmt.Sprint(e.Group, " ", e.Kind, " ", e.Error, e.DecidedBy)), " "))
		}
		for _, g := range m.Groups {
			groups = append(groups, g.Name+" "+string(g.State))
			for _, lane := range g.Waits {
				groups[len(groups)-1] += fmt.Sprintf(" %s@%d", lane.Reason, lane.Offset)
			}
		}
		told = append(told, strings.Join(events, ", ")+" => "+strings.Join(append([]string{string(m.State)}, groups...), ", "))
	}
	return told
}

func awaitLives(t *testing.T, client *lanemq.Client, term string, want ...string) {
	t.Helper()
	got := lives(t, client, term)
	for deadline := time.Now().Add(patience); !slices.Equal(got, want) && time.Now().Before(deadline); got = lives(t, client, term) {
		time.Sleep(poll)
	}
	require.Equal(t, want, got)
}

func named(id, key, subKey string) lanemq.Message {
	return lanemq.Message{Topic: topic, ID: id, Key: key, SubKey: subKey, Payload: []byte(id)}
}

func makeGroup(t *testing.T, client *lanemq.Client, name string, cfg lanemq.GroupConfig) *lanemq.Group {
	g := client.Admin().Group(topic, name)
	require.NoError(t, g.Create(t.Context(), cfg))
	return g
}

func declined(context.Context, *lanemq.Delivery) error { return errors.New("declined") }

func TestATraceFollowsAFailureToItsEndAcrossRestarts(t *testing.T) {
	b := startBroker(t)
	client := b.Client()
	g := makeGroup(t, client, "g", lanemq.GroupConfig{FailurePolicy: lanemq.FailurePolicy{MaxAttempts: 1}})
	publish(t, client, named("first", "A", "x"), named("second", "A", "x"), named("barrier", "A", ""), named("last", "A", "y"))
	require.Equal(t, []string{"stored => stored, g owed ready@0"}, lives(t, client, "second"))
	require.EqualValues(t, 1, status(t, client).Groups["g"].ReadyLanes)

	failing := consume(t, client, lanemq.ConsumerConfig{}, declined)
	const held = "stored, g failed declined, g held"
	awaitLives(t, client, "first", held+" => stored, g owed held@0")
	require.Equal(t, []string{"stored => stored, g owed barrier@3 barrier@2 held@0"}, lives(t, client, "last"))
	require.Equal(t, 1, traceAll(t, client, lanemq.TraceQuery{ID: "second"})[0].Groups[0].Ahead)
	counts(t, 1)(g.Retry(t.Context(), everything))
	const twice = held + ", g retried, g failed declined, g held"
	awaitLives(t, client, "first", twice+" => stored, g owed held@0")
	require.NoError(t, failing.Close())
	state := status(t, client).Groups["g"]
	require.Equal(t, []uint64{2, 0, 0}, []uint64{state.FailedAttempts, state.ReadyLanes, state.Confirmed})

	b.Restart()
	counts(t, 1)(g.Skip(t.Context(), everything))
	require.Equal(t, []string{twice + ", g skipped => stored, g dead"}, lives(t, client, "first"))
	counts(t, 1)(g.Redrive(t.Context(), everything))
	eventually(t, "the redrive", func() bool { return status(t, client).Groups["g"].Dead == 0 })
	require.Len(t, drain(t, client, "g"), 4)
	require.EqualValues(t, 4, status(t, client).Groups["g"].Confirmed)
	b.Restart()
	require.Equal(t, []string{"g redriven, g confirmed => stored, g confirmed", twice + ", g skipped, g redriven => stored, g redriven"}, lives(t, client, "first"))
	born := traceAll(t, client, lanemq.TraceQuery{ID: "first"})[0].Events[0]
	require.Equal(t, []uint64{0, 4}, []uint64{born.From, born.To})
}

func TestATraceTellsWhyEachGroupIsDone(t *testing.T) {
	client := startBroker(t).Client()
	others := lanemq.GroupConfig{Filter: lanemq.Filter{KeyPattern: "B*"}}
	makeGroup(t, client, "choosy", others)
	seeking := makeGroup(t, client, "seeking", lanemq.GroupConfig{})
	dropping := makeGroup(t, client, "dropping", lanemq.GroupConfig{FailurePolicy: lanemq.FailurePolicy{MaxAttempts: 1, OnLimit: lanemq.Dead}})
	publish(t, client, named("m", "A", ""))
	consume(t, client, lanemq.ConsumerConfig{Group: "dropping"}, declined)
	eventually(t, "a death", func() bool { return status(t, client).Groups["dropping"].Dead == 1 })
	counts(t, 1)(dropping.Drop(t.Context(), everything))
	counts(t, 1)(seeking.Seek(t.Context(), lanemq.Latest()))
	counts(t, 0)(seeking.Seek(t.Context(), lanemq.Latest()))
	makeGroup(t, client, "late", lanemq.GroupConfig{Start: lanemq.Latest()})
	makeGroup(t, client, "sifting", others)
	const events = "stored, dropping failed declined, dropping dead, dropping dropped, seeking passed, sifting filtered"
	awaitLives(t, client, "m", events+" => stored, choosy filtered, seeking passed, dropping dropped, late passed, sifting filtered")

	counts(t, 0)(seeking.Seek(t.Context(), lanemq.Earliest()))
	require.NoError(t, seeking.PauseKey(t.Context(), "A"))
	const rest = "dropping dropped, late passed, sifting filtered"
	awaitLives(t, client, "m", events+", seeking replayed => stored, seeking owed paused@0, choosy filtered, "+rest)
	require.NoError(t, client.Admin().ConfigureTopic(t.Context(), topic, lanemq.Settings{TTL: time.Second}))
	awaitLives(t, client, "m", events+", seeking replayed, seeking expired => stored, choosy filtered, seeking expired, "+rest)
	require.Len(t, traceAll(t, client, lanemq.TraceQuery{ID: "m", Group: "late"})[0].Groups, 1)
}

func TestATraceShowsHalvesDelaysAndHolders(t *testing.T) {
	client := startImpatientBroker(t).Client()
	makeGroup(t, client, "g", lanemq.GroupConfig{})
	producer := newProducer(t, client, shop)
	undone, asked := prepare(t, producer, named("undone", "A", "")), prepare(t, producer, named("asked", "B", ""))
	later, soon := named("later", "C", ""), named("soon", "D", "")
	later.Delay, soon.Delay = time.Hour, time.Millisecond
	publish(t, client, named("behind", "B", ""), later, soon)
	require.NoError(t, producer.Rollback(t.Context(), undone))
	require.Equal(t, []string{"prepared, rolled back producer => rolled back"}, lives(t, client, "undone"))
	require.Equal(t, []string{"stored => stored, g owed undecided@1", "prepared => undecided"}, lives(t, client, "B"))
	found := traceAll(t, client, lanemq.TraceQuery{Key: "B"})
	require.Equal(t, asked.ID, found[0].Groups[0].Waits[0].Transaction)
	require.WithinDuration(t, found[1].StoredAt, found[0].Groups[0].Waits[0].Since, patience)
	require.Equal(t, []string{"stored => delayed"}, lives(t, client, "later"))
	awaitLives(t, client, "soon", "fell due => stored, g owed ready@5", "stored, fell due => fell due")

	addChecker(t, client, always(lanemq.VerdictCommit))
	consume(t, client, lanemq.ConsumerConfig{Name: "worker-1", Lease: time.Minute}, func(context.Context, *lanemq.Delivery) error {
		<-t.Context().Done()
		return lanemq.ErrNotHandled
	})
	awaitLives(t, client, "asked", "prepared, committed check-back => stored, g owed holder@1")
	eventually(t, "the holder's name", func() bool {
		return traceAll(t, client, lanemq.TraceQuery{ID: "behind"})[0].Groups[0].Waits[0].Holder == "worker-1"
	})
}

func TestTracePagesHaveEachMatchOnceNewestFirst(t *testing.T) {
	b := startBroker(t)
	client := b.Client()
	require.NoError(t, client.Admin().CreateTopic(t.Context(), topic, lanemq.TopicConfig{Partitions: 3}))
	var want []string
	for round := range 3 {
		var messages []lanemq.Message
		for i := range 10 {
			m := named(fmt.Sprint(round, "-", i), fmt.Sprint("seller-", i), "536365")
			if i%3 == 0 {
				m.Topic = "lane://shop/refunds"
			}
			messages, want = append(messages, m, named("other", m.Key, "5363650")), append(want, m.ID)
		}
		publish(t, client, messages...)
		b.Restart()
	}
	big := named("536365", "", "")
	big.Payload = make([]byte, 1<<20)
	publish(t, client, big, named("as key", "536365", ""))
	for _, limit := range []int{1, 7, 100} {
		found := traceAll(t, client, lanemq.TraceQuery{Term: "536365", Limit: limit})
		require.True(t, slices.IsSortedFunc(found, func(a, b lanemq.TracedMessage) int { return b.StoredAt.Compare(a.StoredAt) }))
		var ids []string
		for _, m := range found {
			ids = append(ids, m.ID)
		}
		require.ElementsMatch(t, append(want, "536365", "as key"), ids)
	}
	require.Len(t, traceAll(t, client, lanemq.TraceQuery{Topic: topic, SubKey: "536365"}), 18)
	require.Len(t, traceAll(t, client, lanemq.TraceQuery{Key: "seller-1", SubKey: "536365"}), 3)
	byID := traceAll(t, client, lanemq.TraceQuery{ID: "536365"})
	require.Equal(t, []int{1, 1024, 1 << 20}, []int{len(byID), len(byID[0].Payload), byID[0].PayloadSize})

	for _, bad := range []lanemq.TraceQuery{{}, {Term: "a", Limit: 101}, {Term: "a", PayloadBytes: 1 << 20}, {Term: "a", Cursor: "x"}, {Term: "\xff"}} {
		_, err := client.Admin().Trace(t.Context(), bad)
		require.ErrorIs(t, err, lanemq.ErrInvalid, "%+v", bad)
	}
	_, err := client.Admin().Trace(t.Context(), lanemq.TraceQuery{Topic: "missing", Term: "a"})
	require.ErrorIs(t, err, lanemq.ErrNotFound)
}

func TestATraceBoundsItsEventsAndGroups(t *testing.T) {
	client := startBroker(t).Client()
	for i := range 70 {
		makeGroup(t, client, fmt.Sprint("choosy", i), lanemq.GroupConfig{Filter: lanemq.Filter{KeyPattern: "B"}})
	}
	makeGroup(t, client, "g", lanemq.GroupConfig{FailurePolicy: lanemq.FailurePolicy{MaxAttempts: 140, MinBackoff: time.Millisecond, MaxBackoff: time.Millisecond}})
	publish(t, client, named("m", "A", ""))
	consume(t, client, lanemq.ConsumerConfig{}, declined)
	eventually(t, "the hold", func() bool { return status(t, client).Groups["g"].Held == 1 })
	m := traceAll(t, client, lanemq.TraceQuery{ID: "m"})[0]
	require.Equal(t, []int{129, 13, 64, 7}, []int{len(m.Events), m.OmittedEvents, len(m.Groups), m.OmittedGroups})
	require.Equal(t, []any{"g", 140, lanemq.EventHeld}, []any{m.Groups[0].Name, m.Groups[0].Attempts, m.Events[128].Kind})
}
