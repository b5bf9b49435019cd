package windowtest

import (
	"flag"
	"strconv"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/lanemq/lanemq/broker/internal/window"
)

// Seed is seeded.Main for a TestMain that leaves the running to package testenv.
func Seed(checks, steps int) {
	for name, value := range map[string]int{"rapid.seed": 1, "rapid.checks": checks, "rapid.steps": steps} {
		if err := flag.Set(name, strconv.Itoa(value)); err != nil {
			panic(err)
		}
	}
}

// modelIDs is small, so that IDs come again.
const modelIDs = 40

// model is what a store should know of one partition.
type model struct {
	window.Partition
	mark    window.Mark
	now     int64
	entries map[window.ID]held
}

type held struct {
	window.Entry
	window   time.Duration
	optional bool // It has expired, and the store may have it still.
}

// modelID has every other ID begin alike, as a store may group IDs by that.
func modelID(n int) window.ID {
	id := ID(uint64(n))
	if n%2 == 0 {
		clear(id[:8])
	}
	return id
}

func (s *suite) model() {
	ctx := s.t.Context()
	var ids []window.ID
	for n := range modelIDs {
		ids = append(ids, modelID(n))
	}
	var brokers uint64
	rapid.Check(s.t, func(t *rapid.T) {
		brokers += 2
		var models []*model
		for i := range uint64(3) {
			p := window.Partition{Broker: uuid.UUID(ID(brokers + i/2)), ID: i % 2}
			models = append(models, &model{Partition: p, now: Epoch, entries: map[window.ID]held{}})
		}
		pick := func(t *rapid.T) (*model, window.Store) {
			return models[rapid.IntRange(0, len(models)-1).Draw(t, "partition")], s.node(rapid.IntRange(0, 1).Draw(t, "node"))
		}
		add := func(t *rapid.T) {
			m, store := pick(t)
			a := m.draw(t)
			if a.From == m.mark {
				m.mark = a.To
				for _, e := range a.Entries {
					m.entries[e.ID] = held{Entry: e, window: a.Window}
				}
			}
			for range rapid.IntRange(1, 2).Draw(t, "tries") {
				mark, err := store.Add(ctx, m.Partition, a)
				require.NoError(t, err)
				require.Equal(t, m.mark, mark)
			}
		}
		expire := func(t *rapid.T) {
			m, store := pick(t)
			before := m.now + 250*rapid.Int64Range(-24, 8).Draw(t, "quarters") + rapid.Int64Range(-1, 1).Draw(t, "milliseconds")
			require.NoError(t, store.Expire(ctx, m.Partition, before))
			m.expire(before)
		}
		t.Repeat(map[string]func(*rapid.T){
			"add": add, "add again": add, "add more": add, "expire": expire, "expire again": expire,
			"clear": func(t *rapid.T) {
				if m, store := pick(t); rapid.IntRange(0, 3).Draw(t, "really") == 3 {
					require.NoError(t, store.Clear(ctx, m.Partition))
					m.mark, m.now, m.entries = window.Mark{}, Epoch, map[window.ID]held{}
				}
			},
			"": func(t *rapid.T) {
				for _, m := range models {
					mark, found, err := s.Peer.Lookup(ctx, m.Partition, ids)
					require.NoError(t, err)
					m.check(t, ids, mark, found)
				}
			},
		})
	})
}

func (m *model) draw(t *rapid.T) window.Addition {
	a := window.Addition{
		From:   m.mark,
		To:     window.Mark{Count: m.mark.Count + 1, Checksum: rapid.Uint64().Draw(t, "checksum")},
		Window: rapid.SampledFrom([]time.Duration{time.Second, 2 * time.Second, 8 * time.Second, month}).Draw(t, "window"),
	}
	if rapid.IntRange(0, 9).Draw(t, "stale") == 9 {
		a.From.Checksum++
	}
	for range rapid.IntRange(0, 12).Draw(t, "entries") {
		m.now += 250 * rapid.Int64Range(0, 3).Draw(t, "quarters")
		a.Entries = append(a.Entries, window.Entry{
			ID: modelID(rapid.IntRange(0, modelIDs-1).Draw(t, "id")), Offset: rapid.Uint64().Draw(t, "offset"), Time: m.now,
		})
	}
	return a
}

func (m *model) expire(before int64) {
	for id, e := range m.entries {
		if e.Time+e.window.Milliseconds()/2 <= before {
			delete(m.entries, id)
		} else if e.Time < before {
			e.optional = true
			m.entries[id] = e
		}
	}
}

func (m *model) check(t *rapid.T, ids []window.ID, mark window.Mark, found []window.Entry) {
	require.Equal(t, m.mark, mark)
	for _, id := range ids {
		want, ok := m.entries[id]
		if len(found) > 0 && found[0].ID == id {
			require.True(t, ok, "%v should have gone", found[0])
			require.Equal(t, want.Entry, found[0])
			found = found[1:]
		} else {
			require.True(t, !ok || want.optional, "%v is missing", want.Entry)
			delete(m.entries, id)
		}
	}
	require.Empty(t, found)
}
