package pebble

import (
	"context"
	"math/bits"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2"
)

const (
	// maxFilterWords is 16 MiB, and there are two filters during a rebuild.
	maxFilterWords = 2 << 20
	// A filter is made with room to grow, is replaced when it is crowded, and is
	// not worth having when it would be swamped. These are bits for each ID.
	roomyBits, crowdedBits, swampedBits = 48, 12, 3
	// rebuildPace is how many keys a rebuild reads for each ID that is added.
	rebuildPace = 8
	// minEntryBytes is about the least that an entry takes, in a table or in memory.
	minEntryBytes = 32
)

// filter is a Bloom filter with all of an entry's bits in one word. It spares
// nearly every new ID the search of Pebble's memtables and levels.
type filter []atomic.Uint64

// place takes its bits from the key as they are, since prefixes and IDs are random.
func (f filter) place(key []byte) (word *atomic.Uint64, mask uint64) {
	prefix, head, tail := be.Uint64(key[1:]), be.Uint64(key[9:]), be.Uint64(key[17:])
	i, _ := bits.Mul64(prefix^head, uint64(len(f)))
	return &f[i], 1<<(tail>>58) | 1<<(tail>>52&63) | 1<<(tail>>46&63) | 1<<(tail>>40&63)
}

func (f filter) add(key []byte) {
	if f != nil {
		word, mask := f.place(key)
		word.Or(mask)
	}
}

func (f filter) mayHave(key []byte) bool {
	if f == nil {
		return true
	}
	word, mask := f.place(key)
	return word.Load()&mask == mask
}

// filters keeps a filter of all the entries in the database.
//
// A filter cannot forget or grow, so it is rebuilt now and then, a step after
// each Add. From the instant that next is set, every Add puts its keys there
// too, before it commits; the steps find the keys that are older.
type filters struct {
	// mu is held to read from before a call takes its snapshot until it has
	// committed, and to write for a change of current or next.
	mu            sync.RWMutex
	current, next filter // nil for none

	added   atomic.Int64 // since the last rebuild began
	tending atomic.Bool  // a lock on the fields below, which nobody waits for
	due     int64        // the value of added at which a rebuild begins
	read    int64
	cursor  []byte
}

// tend begins, advances or finishes a rebuild. An error only leaves it for later.
func (d *database) tend(ctx context.Context, added int) {
	f := &d.filters
	total := f.added.Add(int64(added))
	if added == 0 || !f.tending.CompareAndSwap(false, true) {
		return
	}
	defer f.tending.Store(false)
	if f.cursor == nil && total < f.due {
		return
	}
	finished := false
	err := d.use(ctx, false, func(db *pebble.DB) (err error) {
		if f.cursor != nil || f.begin(db.Metrics()) {
			finished, err = f.step(db, rebuildPace*added)
		}
		return err
	})
	if err == nil && finished {
		f.mu.Lock()
		defer f.mu.Unlock()
		// Waiting for as many as were read keeps the cost at two reads for each ID.
		f.due = max(int64(len(f.next))*64/crowdedBits-f.read, f.read)
		f.current, f.next, f.cursor = f.next, nil, nil
	}
}

func (f *filters) begin(m *pebble.Metrics) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	entries := (m.Total().TablesSize + int64(m.MemTable.Size)) / minEntryBytes
	f.added.Store(0)
	if entries > maxFilterWords*64/swampedBits {
		f.current, f.due = nil, maxFilterWords
		return false
	}
	f.next, f.cursor, f.read = make(filter, min(entries*roomyBits/64+1, maxFilterWords)), []byte{spaceEntry}, 0
	return true
}

func (f *filters) step(db *pebble.DB, keys int) (finished bool, err error) {
	it, err := db.NewIter(&pebble.IterOptions{LowerBound: f.cursor, UpperBound: []byte{spaceEntry + 1}})
	if err != nil {
		return false, err
	}
	defer it.Close() // Its error is read below.
	for it.First(); it.Valid() && keys > 0; keys-- {
		if len(it.Key()) != entryKeyBytes {
			return false, errMalformed
		}
		f.next.add(it.Key())
		f.read++
		it.Next()
	}
	if it.Valid() {
		f.cursor = slices.Clone(it.Key())
	}
	return !it.Valid(), it.Error()
}
