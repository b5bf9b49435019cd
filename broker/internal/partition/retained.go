package partition

import (
	"strings"

	"github.com/google/btree"

	"github.com/lanemq/lanemq/broker/internal/filter"
	"github.com/lanemq/lanemq/broker/internal/journal"
	"github.com/lanemq/lanemq/internal/wire"
)

const (
	// maxRetained refuses a retained message for a further key.
	maxRetained = 100_000
	treeDegree  = 16
)

// retained has each key's retained message, which stays where it was stored:
// retention keeps its batch.
type retained struct {
	byKey *btree.BTreeG[*journal.Retained] // nil until there is one
	bytes int
	// undecided has, by key, what halves will retain if they commit.
	undecided map[string]map[*journal.Retained]*half
}

func (r *retained) addHalf(h *half) {
	for _, m := range h.GetRetained() {
		if m.GetClear() {
			continue
		}
		if r.undecided == nil {
			r.undecided = map[string]map[*journal.Retained]*half{}
		}
		if r.undecided[m.GetKey()] == nil {
			r.undecided[m.GetKey()] = map[*journal.Retained]*half{}
		}
		r.undecided[m.GetKey()][m] = h
	}
}

func (r *retained) forgetUndecided(messages ...*journal.Retained) {
	for _, m := range messages {
		if delete(r.undecided[m.GetKey()], m); len(r.undecided[m.GetKey()]) == 0 {
			delete(r.undecided, m.GetKey())
		}
	}
}

func (r *retained) len() int {
	if r.byKey == nil {
		return 0
	}
	return r.byKey.Len()
}

func (r *retained) find(key string) (*journal.Retained, bool) {
	if r.byKey == nil {
		return nil, false
	}
	return r.byKey.Get(&journal.Retained{Key: key})
}

// matching returns the offsets of those whose keys a filter could select.
func (r *retained) matching(f *filter.Filter) (offsets []uint64) {
	if r.byKey == nil {
		return nil
	}
	prefix := f.Prefix()
	r.byKey.AscendGreaterOrEqual(&journal.Retained{Key: prefix}, func(m *journal.Retained) bool {
		if f.MatchKey([]byte(m.GetKey())) {
			offsets = append(offsets, m.GetOffset())
		}
		return strings.HasPrefix(m.GetKey(), prefix)
	})
	return offsets
}

func retainedAt(view *wire.View, offset uint64) *journal.Retained {
	return &journal.Retained{Key: string(view.Key), Offset: offset, Clear: len(view.Payload) == 0}
}

// checkRetained takes how many more the request has made so far.
func (p *Partition) checkRetained(view *wire.View, more int) *wire.Error {
	if !view.Retain || len(view.Payload) == 0 || p.retained.len()+more < maxRetained {
		return nil
	}
	if _, replaces := p.retained.find(string(view.Key)); replaces {
		return nil
	}
	return fullf("the partition has its limit of %d retained messages; clear some", maxRetained)
}

// retain journals that messages, which have been appended and are visible, are retained.
func (p *Partition) retain(messages []*journal.Retained) {
	for _, m := range messages {
		p.record(&journal.Record{Kind: &journal.Record_Retain{Retain: m}})
	}
}

func (p *Partition) putRetained(m *journal.Retained) error {
	r, key := &p.retained, retainedKey(m.GetKey())
	if old, ok := r.find(m.GetKey()); ok {
		if old.GetOffset() > m.GetOffset() {
			return nil // a half that has committed late
		}
		r.byKey.Delete(old)
		p.checkpoint.drop(key)
		if err := p.pin(old, false); err != nil {
			return err
		}
	}
	if m.GetClear() {
		p.clearUndecided(m)
		return nil
	}
	if r.byKey == nil {
		r.byKey = btree.NewG(treeDegree, func(a, b *journal.Retained) bool { return a.GetKey() < b.GetKey() })
	}
	r.byKey.ReplaceOrInsert(m)
	p.checkpoint.put(key, func() *journal.Chunk { return &journal.Chunk{Kind: &journal.Chunk_Retained{Retained: m}} })
	return p.pin(m, true)
}

// clearUndecided applies a clearing to the halves before it too. It leaves no
// offset behind, so one that committed later would bring its message back.
func (p *Partition) clearUndecided(clearing *journal.Retained) {
	for m, h := range p.retained.undecided[clearing.GetKey()] {
		if m.GetOffset() < clearing.GetOffset() {
			m.Clear = true
			p.retained.forgetUndecided(m)
			p.saveHalf(h.Half)
		}
	}
}

func (p *Partition) pin(m *journal.Retained, pinned bool) error {
	const retainedBytes = 192
	s := p.segmentOf(m.GetOffset())
	if s == nil {
		return journal.Corruptf("the retained message %d is missing", m.GetOffset())
	}
	i, size := int(m.GetOffset()-s.first), retainedBytes+2*len(m.GetKey())
	if pinned {
		s.pinned.set(i)
		p.retained.bytes += size
	} else {
		s.pinned.unset(i)
		s.trimmed, p.retained.bytes = false, p.retained.bytes-size
	}
	return nil
}
