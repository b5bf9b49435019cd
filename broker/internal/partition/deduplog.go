package partition

import (
	"slices"
	"time"

	"github.com/lanemq/lanemq/broker/internal/journal"
	"github.com/lanemq/lanemq/broker/internal/store"
	"github.com/lanemq/lanemq/broker/internal/window"
)

const (
	// pageEntries is how many entries make a page, and pagesPerRead how many
	// pages share a prefix. Both are part of the format.
	pageEntries  = 256
	pagesPerRead = 32
	// maxRecentEntries bounds the entries that stay in memory for a dedup store
	// that is behind. Past it, messages with a dedup ID wait for the store.
	maxRecentEntries = 1 << 17
	// maxPageDeletes is for one checkpoint, since publishes wait behind it.
	maxPageDeletes = 1024
	// windowSteps is how finely expired entries are freed.
	windowSteps = 8
)

// dedupLog is every dedup ID of the window, in the order that they were stored.
//
// It outlives the batches, so retention need not wait for the window. Full pages
// are written with the batch that filled them, and the last, partial page with
// each checkpoint. Memory has only that page and what the dedup store may lack,
// however long the window is.
type dedupLog struct {
	// recent has the entries after base, which ends a page, and latest finds them.
	base   window.Mark
	recent []logged
	latest map[window.ID]uint64
	// reserved has the IDs of undecided halves.
	reserved map[window.ID]bool

	// Counts of entries. Pages are written up to taken, and deleted up to oldest.
	oldest, expired, durable, taken uint64
	// steps has the times of the entries after expired.
	steps []*journal.DedupStep

	upkeep *timer
	// indexed is how far the dedup store was last seen to be, and expiring means
	// that it should be told what has expired.
	indexed  uint64
	expiring bool
}

type logged struct {
	window.Entry
	checksum uint64 // of the mark after it
}

func (d *dedupLog) count() uint64 { return d.base.Count + uint64(len(d.recent)) }

// markAt takes a count from base to the end.
func (d *dedupLog) markAt(count uint64) window.Mark {
	if count == d.base.Count {
		return d.base
	}
	return window.Mark{Count: count, Checksum: d.recent[count-d.base.Count-1].checksum}
}

func (d *dedupLog) add(e window.Entry) {
	if d.latest == nil {
		d.latest = map[window.ID]uint64{}
	}
	d.latest[e.ID] = d.count()
	d.recent = append(d.recent, logged{e, journal.After(d.markAt(d.count()), e).Checksum})
}

// find leaves out what has been freed, though its page may still be in memory.
func (d *dedupLog) find(id window.ID) (window.Entry, bool) {
	n, ok := d.latest[id]
	if !ok || n < d.expired {
		return window.Entry{}, false
	}
	return d.recent[n-d.base.Count].Entry, true
}

// dropBefore frees the memory of the stored pages before count.
func (d *dedupLog) dropBefore(count uint64) {
	count = min(count, d.durable) / pageEntries * pageEntries
	if count <= d.base.Count {
		return
	}
	n := count - d.base.Count
	for i, e := range d.recent[:n] {
		if d.latest[e.ID] == d.base.Count+uint64(i) {
			delete(d.latest, e.ID)
		}
	}
	d.base = d.markAt(count)
	d.recent = slices.Delete(d.recent, 0, int(n))
}

// page returns one that is in memory, as far as it is filled.
func (d *dedupLog) page(number uint64) *journal.DedupPage {
	first := number * pageEntries
	entries := d.recent[first-d.base.Count : min(first+pageEntries, d.count())-d.base.Count]
	page := &journal.DedupPage{Number: number, Previous: d.markAt(first).Checksum, Entries: make([]byte, 0, len(entries)*journal.EntryBytes)}
	for _, e := range entries {
		page.Entries = journal.AppendEntry(page.Entries, e.Entry)
	}
	return page
}

// takePages returns the chunks of the pages that have filled since the last write.
func (d *dedupLog) takePages() (chunks []store.Chunk) {
	for number := d.taken / pageEntries; number < d.count()/pageEntries; number++ {
		data, _ := journal.EncodeChunk(&journal.Chunk{Kind: &journal.Chunk_DedupPage{DedupPage: d.page(number)}})
		chunks = append(chunks, store.Chunk{Key: pageKey(number), Data: data})
	}
	d.taken = d.count()
	return chunks
}

func (d *dedupLog) restore(stored *journal.DedupLog) {
	tail := stored.GetTail()
	d.base = window.Mark{Count: tail.GetNumber() * pageEntries, Checksum: tail.GetPrevious()}
	d.oldest, d.expired, d.steps = stored.GetOldestPage()*pageEntries, stored.GetExpired(), stored.GetSteps()
	for e := range journal.Entries(tail.GetEntries()) {
		d.add(e)
	}
}

func (p *Partition) saveDedupLog() {
	d := &p.dedup
	p.checkpoint.put(dedupLogKey, func() *journal.Chunk {
		return &journal.Chunk{Kind: &journal.Chunk_DedupLog{DedupLog: &journal.DedupLog{
			OldestPage: d.oldest / pageEntries, Expired: d.expired, Steps: d.steps, Tail: d.page(d.count() / pageEntries),
		}}}
	})
}

func (p *Partition) nowMillis() int64 { return p.now / int64(time.Millisecond) }

// expiredTime is the latest time whose entries have outlived the window.
func (p *Partition) expiredTime() int64 { return p.nowMillis() - p.cfg.DedupWindow.Milliseconds() }

// noteEntries follows the addition of entries that all have one time.
func (p *Partition) noteEntries() {
	d := &p.dedup
	now := d.recent[len(d.recent)-1].Time
	if n := len(d.steps); n == 0 || now-d.steps[n-1].GetFirstTime() > p.cfg.DedupWindow.Milliseconds()/windowSteps {
		d.steps = append(d.steps, &journal.DedupStep{FirstTime: now})
	}
	last := d.steps[len(d.steps)-1]
	last.Count, last.LastTime = d.count(), now
	p.saveDedupLog()
	p.scheduleExpiry()
}

// scheduleExpiry keeps a timer only while there is something to expire.
func (p *Partition) scheduleExpiry() {
	if d := &p.dedup; d.upkeep == nil && len(d.steps) > 0 {
		d.upkeep = p.after(min(p.cfg.DedupWindow/windowSteps, maxUpkeepInterval), p.expireEntries)
	}
}

func (p *Partition) expireEntries() {
	d := &p.dedup
	for len(d.steps) > 0 && d.steps[0].GetLastTime() <= p.expiredTime() && d.steps[0].GetCount() <= d.durable {
		d.expired, d.steps = d.steps[0].GetCount(), d.steps[1:]
		p.saveDedupLog()
	}
	d.upkeep, d.expiring = nil, d.expired > 0
	p.scheduleExpiry()
	p.wantPagesDeleted()
}

func (p *Partition) wantPagesDeleted() {
	if p.dedup.oldest+pageEntries <= p.dedup.expired {
		p.checkpoint.wanted, p.writes.wanted = true, true
	}
}

// deletePages returns the chunks that delete expired pages, for a checkpoint.
func (p *Partition) deletePages() (chunks []store.Chunk) {
	d := &p.dedup
	for ; d.oldest+pageEntries <= d.expired && len(chunks) < maxPageDeletes; d.oldest += pageEntries {
		chunks = append(chunks, store.Chunk{Key: pageKey(d.oldest / pageEntries)})
	}
	if len(chunks) > 0 {
		d.dropBefore(d.oldest)
		p.saveDedupLog()
	}
	return chunks
}
