package primary

import (
	"container/list"
	"slices"
	"sort"
	"sync"

	"github.com/lanemq/lanemq/broker/internal/journal"
)

// cachedOverheadBytes is roughly what a cached batch costs beside its data.
const cachedOverheadBytes = 320

// cache keeps the batches that were last written or read, for all of a node's
// partitions, within one limit. One that has been used since eviction last
// passed it gets another round, which spares every hit a move in the list.
type cache struct {
	limit int

	mu    sync.Mutex // guards every batchCache too
	bytes int
	order list.List // of *cached, the next to go first
}

// batchCache is one primary's part of the cache.
type batchCache struct {
	byOffset []*cached
	dropped  bool
}

type cached struct {
	batch   *journal.Batch
	end     uint64 // the batch's next offset
	owner   *batchCache
	element *list.Element
	used    bool
}

func (c *cached) size() int { return len(c.batch.Data) + 4*c.batch.Count() + cachedOverheadBytes }

// search returns the place of the first batch that ends after offset.
func (b *batchCache) search(offset uint64) int {
	return sort.Search(len(b.byOffset), func(i int) bool { return b.byOffset[i].end > offset })
}

// find returns the batch that has offset, or nil.
func (c *cache) find(b *batchCache, offset uint64) *journal.Batch {
	c.mu.Lock()
	defer c.mu.Unlock()
	if i := b.search(offset); i < len(b.byOffset) && b.byOffset[i].batch.FirstOffset <= offset {
		b.byOffset[i].used = true
		return b.byOffset[i].batch
	}
	return nil
}

func (c *cache) add(b *batchCache, batches ...*journal.Batch) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, batch := range batches {
		i := b.search(batch.FirstOffset)
		if b.dropped || batch.Count() == 0 || i < len(b.byOffset) && b.byOffset[i].end == batch.NextOffset() {
			continue
		}
		entry := &cached{batch: batch, end: batch.NextOffset(), owner: b}
		entry.element = c.order.PushBack(entry)
		b.byOffset = slices.Insert(b.byOffset, i, entry)
		c.bytes += entry.size()
	}
	for c.bytes > c.limit {
		if oldest := c.order.Front().Value.(*cached); oldest.used {
			oldest.used = false
			c.order.MoveToBack(oldest.element)
		} else {
			c.evict(oldest)
		}
	}
}

func (c *cache) evict(entry *cached) {
	c.order.Remove(entry.element)
	c.bytes -= entry.size()
	b := entry.owner
	// It is nearly always near the front, so that is the side to shift.
	i := b.search(entry.batch.FirstOffset)
	copy(b.byOffset[1:], b.byOffset[:i])
	b.byOffset[0], b.byOffset = nil, b.byOffset[1:]
}

// drop frees an ended primary's batches.
func (c *cache) drop(b *batchCache) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for b.dropped = true; len(b.byOffset) > 0; {
		c.evict(b.byOffset[0])
	}
}
