package partition

import (
	"slices"

	"github.com/lanemq/lanemq/broker/internal/journal"
	"github.com/lanemq/lanemq/broker/internal/store"
	"github.com/lanemq/lanemq/broker/internal/window"
)

// Indexing is the next step in bringing the dedup store level with the log. At
// most one field is set, and none if there is nothing to do.
type Indexing struct {
	// Read asks for stored pages, to be passed to the next PlanIndexing.
	Read *Pages
	// Clear means that the store's content is of no use: it is from another
	// history, such as the one before a restore, or has all expired. The other
	// history may be a successor's, so the caller must Prove itself first.
	Clear bool
	Add   *window.Addition
	// ExpireBefore is for [window.Store.Expire].
	ExpireBefore int64
}

// Pages is a request for the chunks with a prefix. The caller fills them in.
type Pages struct {
	Prefix string
	Chunks []store.Chunk

	first uint64
}

// from is the first entry that a store with the given mark needs.
func (d *dedupLog) from(mark window.Mark) uint64 {
	if mark == (window.Mark{}) {
		return d.expired
	}
	return mark.Count
}

// Covers reports whether memory has all that a store with the given mark lacks.
func (p *Partition) Covers(mark window.Mark) bool {
	d := &p.dedup
	from := d.from(mark)
	return d.base.Count <= from && from <= d.count() && (mark == window.Mark{} || mark == d.markAt(from))
}

// Near is Covers with room to spare, so that it still holds after the writes
// that may come between a lookup and its use.
func (p *Partition) Near(mark window.Mark) bool {
	d := &p.dedup
	from := d.from(mark)
	return p.Covers(mark) && (from >= d.durable || d.count()-from <= maxRecentEntries/2)
}

// WantsIndexing reports whether the caller should call PlanIndexing.
func (p *Partition) WantsIndexing() bool {
	return p.dedup.indexed < p.dedup.durable || p.dedup.expiring
}

// Indexed is how many entries the dedup store had when it was last seen.
func (p *Partition) Indexed() uint64 { return p.dedup.indexed }

// DropIndexed frees the memory of entries before count. That must not be above
// what Indexed was when any lookup began that is still under way.
func (p *Partition) DropIndexed(count uint64) { p.dedup.dropBefore(count) }

// Prove has the next write made even if nothing has changed. It is fenced, so
// once it is durable the caller knows that it was still the primary.
func (p *Partition) Prove() { p.checkpoint.wanted, p.writes.wanted = true, true }

// PlanIndexing takes the store's mark, and what the last step asked to be read.
func (p *Partition) PlanIndexing(mark window.Mark, read *Pages) (Indexing, error) {
	d := &p.dedup
	from, empty := d.from(mark), mark == window.Mark{}
	if !empty && (from <= d.expired || from > d.durable) {
		return Indexing{Clear: true}, nil
	}
	var at window.Mark
	var entries []window.Entry
	switch first := from / pageEntries; {
	case from >= d.base.Count:
		at = d.markAt(from)
		for _, e := range d.recent[from-d.base.Count : min(d.durable, from+window.MaxIDs)-d.base.Count] {
			entries = append(entries, e.Entry)
		}
	case read == nil || read.first != first:
		return Indexing{Read: &Pages{Prefix: pagePrefix(first), first: first}}, nil
	default:
		var err error
		if at, entries, err = read.entriesFrom(from, d.durable); err != nil {
			return Indexing{}, err
		}
	}
	if !empty && at != mark {
		return Indexing{Clear: true}, nil
	}
	d.indexed = from
	// Under steady load there is always something to add, so this must come first.
	if d.expiring {
		d.expiring = false
		return Indexing{ExpireBefore: p.expiredTime()}, nil
	}
	if len(entries) == 0 {
		return Indexing{}, nil
	}
	for _, e := range entries {
		at = journal.After(at, e)
	}
	return Indexing{Add: &window.Addition{From: mark, To: at, Entries: entries, Window: p.cfg.DedupWindow}}, nil
}

// entriesFrom returns the mark at from, and the entries after it up to end.
func (r *Pages) entriesFrom(from, end uint64) (at window.Mark, entries []window.Entry, err error) {
	i := slices.IndexFunc(r.Chunks, func(c store.Chunk) bool { return c.Key == pageKey(r.first) })
	if i < 0 {
		return at, nil, journal.Corruptf("page %d of the dedup IDs is missing", r.first)
	}
	var mark window.Mark
	for n, stored := range r.Chunks[i:] {
		var chunk journal.Chunk
		if _, err := journal.DecodeChunk(stored.Key, stored.Data, &chunk); err != nil {
			return at, nil, err
		}
		page := chunk.GetDedupPage()
		start := window.Mark{Count: page.GetNumber() * pageEntries, Checksum: page.GetPrevious()}
		if page.GetNumber() != r.first+uint64(n) || n > 0 && start != mark || len(page.GetEntries()) != pageEntries*journal.EntryBytes {
			return at, nil, journal.Corruptf("page %d of the dedup IDs does not follow the one before", r.first+uint64(n))
		}
		mark = start
		for e := range journal.Entries(page.GetEntries()) {
			if mark.Count == from {
				at = mark
			}
			if mark.Count >= from && mark.Count < end {
				entries = append(entries, e)
			}
			mark = journal.After(mark, e)
		}
	}
	return at, entries, nil
}
