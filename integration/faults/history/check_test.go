package history

import (
	"bytes"
	"encoding/json"
	"go/build"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

var plan = Plan{Senders: []string{"shop"}, Consumers: []string{"worker"}, Groups: []string{"billing"}, Partitions: 1}

// script builds a history of one key.
type script []Event

// send adds a message and its answer.
func (s *script) send(id, subKey string, way Way, number int64, dedupID string, outcome Outcome, told *Place) {
	*s = append(*s,
		Event{Kind: Sent, ID: id, Client: "shop", Content: Content{"seller", subKey, 7}, Way: way, Series: string(way), Number: number, DedupID: dedupID},
		Event{Kind: Answered, ID: id, Outcome: outcome, Place: told})
}

// deliver adds all that follows from a message's being stored.
func (s *script) deliver(id string, offset uint64) {
	for _, kind := range []Kind{Started, Handled, Stored} {
		*s = append(*s, Event{Kind: kind, ID: id, Client: "worker", Group: "billing", Content: s.find(Sent, id).Content, Place: &Place{0, offset}})
	}
	s.add(Effect, id)
}

func (s *script) add(kind Kind, id string) { *s = append(*s, Event{Kind: kind, ID: id}) }

func (s *script) index(kind Kind, id string) int {
	return slices.IndexFunc(*s, func(e Event) bool { return e.Kind == kind && e.ID == id })
}

func (s *script) find(kind Kind, id string) *Event { return &(*s)[s.index(kind, id)] }

func (s *script) drop(id string, kinds ...Kind) {
	*s = slices.DeleteFunc(*s, func(e Event) bool { return e.ID == id && slices.Contains(kinds, e.Kind) })
}

func (s *script) undeliver(id string) { s.drop(id, Started, Handled, Stored, Effect) }

// startDuring has one message start just before another has succeeded.
func (s *script) startDuring(id, running string) {
	*s = slices.Insert(*s, s.index(Handled, running), *s.find(Started, id))
}

func sound() *script {
	s := &script{}
	s.add(Healed, "")
	s.send("a1", "a", Half, 1, "", Acked, nil)
	s.send("a2", "a", Half, 2, "", Unknown, nil)
	s.send("b1", "b", Half, 3, "", Acked, nil)
	s.send("barrier", "", Half, 4, "", Acked, nil)
	s.send("c1", "c", Outbox, 1, "", Acked, nil)
	for offset, id := range []string{"a1", "a2", "b1", "barrier", "c1"} {
		s.add(Committed, id)
		s.deliver(id, uint64(offset))
	}
	s.send("rolled back", "a", Half, 5, "", Refused, nil)
	s.send("in doubt", "a", Outbox, 2, "", Unknown, nil)
	s.add(Broken, "")
	s.add(Healed, "")
	s.send("original", "d", Publish, 1, "paid", Acked, &Place{0, 5})
	s.deliver("original", 5)
	s.send("copy", "d", Publish, 1, "paid", Duplicate, &Place{0, 5})
	s.send("e1", "e", Async, 1, "", Acked, &Place{0, 6})
	s.send("e2", "e", Async, 2, "", Acked, &Place{0, 7})
	s.deliver("e1", 6)
	s.deliver("e2", 7)
	s.send("refused", "e", Async, 3, "", Refused, nil)
	return s
}

func TestWhatTheGuaranteesAllowPasses(t *testing.T) {
	for name, change := range map[string]func(*script){
		"a plain run":         func(*script) {},
		"sub-keys in overlap": func(s *script) { s.startDuring("b1", "a1") },
		"a replay":            func(s *script) { *s = append(*s, *s.find(Started, "a2"), *s.find(Handled, "a2")) },
		"a late message of unknown outcome": func(s *script) {
			s.send("e0", "e", Async, 0, "", Unknown, nil)
			s.deliver("e0", 8)
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := sound()
			change(s)
			require.Empty(t, Check(plan, *s))
		})
	}
}

func TestEachViolationIsCaught(t *testing.T) {
	for _, c := range []struct {
		rule   Rule
		detail string
		change func(*script)
	}{
		{Atomic, "a2: committed is true", func(s *script) { s.undeliver("a2") }},
		{Atomic, "c1: committed is true", func(s *script) { s.undeliver("c1") }},
		{Atomic, "rolled back: committed is false", func(s *script) { s.deliver("rolled back", 8) }},
		{Atomic, "in doubt: committed is false", func(s *script) { s.deliver("in doubt", 8) }},
		{Atomic, "reported as rolled back", func(s *script) { s.find(Answered, "a1").Outcome = Refused }},

		{StoredOnce, "e2 is at {0 7} and at {0 8}", func(s *script) { s.deliver("e2", 8) }},
		{StoredOnce, "both have the dedup ID", func(s *script) {
			s.send("second", "d", Publish, 1, "paid", Acked, &Place{0, 8})
			s.deliver("second", 8)
		}},
		{StoredOnce, "told of an original at {0 6}", func(s *script) { s.find(Answered, "copy").Place = &Place{0, 6} }},

		{LaneOrder, "a2 is stored after a1", func(s *script) { s.find(Sent, "a2").Number = 0 }},
		{LaneOrder, "barrier is stored after b1", func(s *script) { s.find(Sent, "b1").Number = 9 }},
		{LaneOrder, "e2 is stored after e1", func(s *script) { s.find(Sent, "e1").Number = 9 }},
		{LaneOrder, "before a1 had succeeded", func(s *script) { s.startDuring("a2", "a1") }},
		{LaneOrder, "before b1 had succeeded", func(s *script) { s.startDuring("barrier", "b1") }},
		{LaneOrder, "before barrier had succeeded", func(s *script) { s.startDuring("c1", "barrier") }},
		{LaneOrder, "before e1 had succeeded", func(s *script) { s.drop("e1", Handled) }},
		{LaneOrder, "more than one partition", func(s *script) { s.find(Answered, "e2").Place = &Place{1, 7} }},

		{OneEffect, "a1 has 2 effects", func(s *script) { s.add(Effect, "a1") }},
		{OneEffect, "a1 has 0 effects", func(s *script) { s.drop("a1", Effect) }},
		{OneEffect, "refused has 1 effects", func(s *script) { s.add(Effect, "refused") }},

		{NothingLost, "e2 was acked, and never delivered", func(s *script) { s.undeliver("e2") }},
		{NothingLost, "not in the store", func(s *script) { s.drop("e2", Stored) }},
		{NothingLost, "never handled in billing", func(s *script) { s.drop("e2", Started, Handled) }},
		{NothingLost, "its row is gone", func(s *script) { s.drop("a1", Committed) }},
		{NothingLost, "duplicate of nothing", func(s *script) { s.find(Sent, "copy").DedupID = "shipped" }},
		{NothingLost, "has taken the place", func(s *script) {
			s.send("usurper", "f", Async, 4, "", Acked, &Place{0, 7})
			s.deliver("usurper", 7)
		}},

		{OnlyWhatSent, "never sent", func(s *script) { s.add(Started, "stranger") }},
		{OnlyWhatSent, "arrived as", func(s *script) { s.find(Stored, "a1").Checksum++ }},
		{OnlyWhatSent, "answered as refused", func(s *script) { s.deliver("refused", 8) }},

		{Progressed, "never answered", func(s *script) { s.drop("refused", Answered) }},
		{Progressed, "does not end in a calm", func(s *script) { s.add(Broken, "") }},
		{Progressed, `["partition 0 to billing" "shop to billing" "worker"]`, func(s *script) {
			s.add(Broken, "")
			s.add(Healed, "")
			*s = append(*s, *s.find(Handled, "e2")) // an old message proves nothing
		}},
		{Progressed, "calm that ends on line 2", func(s *script) { *s = slices.Insert(*s, 0, Event{Kind: Healed}, Event{Kind: Broken}) }},
	} {
		t.Run(c.detail, func(t *testing.T) {
			s := sound()
			c.change(s)
			found := Check(plan, *s)
			require.True(t, slices.ContainsFunc(found, func(v Violation) bool {
				return v.Rule == c.rule && strings.Contains(v.Detail, c.detail)
			}), "found only %q", found)
		})
	}
}

func TestAHistoryIsReadBackWhole(t *testing.T) {
	var file bytes.Buffer
	for _, e := range *sound() {
		require.NoError(t, json.NewEncoder(&file).Encode(e))
	}
	events, err := Read(bytes.NewReader(file.Bytes()))
	require.NoError(t, err)
	require.Equal(t, []Event(*sound()), events)

	_, err = Read(bytes.NewReader(file.Bytes()[:file.Len()-5]))
	require.Error(t, err)
}

func TestTheCheckerImportsOnlyTheStandardLibrary(t *testing.T) {
	pkg, err := build.ImportDir(".", 0)
	require.NoError(t, err)
	require.NotEmpty(t, pkg.Imports)
	for _, path := range pkg.Imports {
		require.NotContains(t, path, ".")
	}
}
