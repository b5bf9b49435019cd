package sim

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/lanemq/lanemq/broker/internal/journal"
	"github.com/lanemq/lanemq/broker/internal/store"
	"github.com/lanemq/lanemq/broker/internal/window"
)

var (
	writeFenced    = newEvent("a write is fenced")
	checkpointed   = newEvent("a checkpoint is written")
	batchesDeleted = newEvent("retention deletes batches")
	idCallLost     = newEvent("a call to the dedup store is lost")
	idCallUnknown  = newEvent("a failed call to the dedup store takes effect late")
	idCallRepeated = newEvent("a call to the dedup store is repeated")
	idsExpired     = newEvent("the dedup store frees expired IDs")
)

// journalStore keeps the contract of [store.Store], for one partition.
type journalStore struct {
	epoch   uint64
	batches []storedBatch
	chunks  map[string][]byte
	// skew is how far its clock has jumped.
	skew time.Duration
}

type storedBatch struct {
	*journal.Batch
	at store.Position
}

func (w *world) storeClock() int64 {
	const year = 365 * 24 * time.Hour
	return int64(50*year + w.now + w.store.skew)
}

// from returns the index of the first batch at or after a position.
func (s *journalStore) from(at store.Position) int {
	i, _ := slices.BinarySearchFunc(s.batches, at, func(b storedBatch, at store.Position) int {
		return cmp.Or(cmp.Compare(b.at.NextOffset, at.NextOffset), cmp.Compare(b.at.Sequence, at.Sequence))
	})
	return i
}

// read returns the messages at the offsets, up to the first that is missing.
func (s *journalStore) read(offsets []uint64) (messages [][]byte) {
	for _, offset := range offsets {
		i := s.from(store.Position{NextOffset: offset + 1})
		if i == len(s.batches) || s.batches[i].FirstOffset > offset {
			break
		}
		messages = append(messages, s.batches[i].Message(offset))
	}
	return messages
}

func (s *journalStore) readChunks(prefix string) (chunks []store.Chunk) {
	for key, data := range s.chunks {
		if strings.HasPrefix(key, prefix) {
			chunks = append(chunks, store.Chunk{Key: key, Data: data})
		}
	}
	slices.SortFunc(chunks, func(a, b store.Chunk) int { return cmp.Compare(a.Key, b.Key) })
	return chunks
}

// land applies a write unless it is fenced. None of its changes was made before since.
func (w *world) land(write store.Write, since int64) bool {
	s := &w.store
	if write.Epoch != s.epoch {
		w.saw(writeFenced)
		return false
	}
	var added, deleted []storedBatch
	for _, b := range write.Batches {
		batch, err := journal.DecodeBatch(b.Data)
		if err != nil {
			w.violate(durable, "a batch cannot be read back: %v", err)
		}
		added = append(added, storedBatch{batch, b.Position})
	}
	s.batches = append(s.batches, added...)
	for _, c := range write.Chunks {
		if s.chunks[c.Key] = c.Data; c.Data == nil {
			delete(s.chunks, c.Key)
		}
		if w.trace != nil {
			w.logf("store: chunk %x is %.8x", c.Key, c.Data)
		}
	}
	for _, r := range write.Deletes {
		from, to := s.from(r.From), s.from(r.To)
		deleted = append(deleted, s.batches[from:to]...)
		s.batches = slices.Delete(s.batches, from, to)
		w.saw(batchesDeleted)
	}
	if len(write.Chunks) > 1 {
		w.saw(checkpointed)
	}
	w.audit(added, deleted, since)
	return true
}

// dedupStore keeps the contract of [window.Store], for one partition.
type dedupStore struct {
	dedupState
	// replica is an earlier state, which a failover brings back.
	replica   dedupState
	downUntil time.Duration
}

type dedupState struct {
	mark    window.Mark
	entries map[window.ID]window.Entry
}

func (s dedupState) clone() dedupState { return dedupState{s.mark, maps.Clone(s.entries)} }

func (s *dedupState) lookUp(ids []window.ID) (mark window.Mark, found []window.Entry) {
	for _, id := range ids {
		if e, ok := s.entries[id]; ok {
			found = append(found, e)
		}
	}
	return s.mark, found
}

func (w *world) addIDs(a *window.Addition) window.Mark {
	s := &w.ids
	if s.mark != a.From {
		return s.mark
	}
	if s.mark = a.To; s.entries == nil {
		s.entries = map[window.ID]window.Entry{}
	}
	for _, e := range a.Entries {
		w.checkIndexed(e.Offset)
		s.entries[e.ID] = e
	}
	return s.mark
}

func (w *world) expireIDs(before int64) {
	had := len(w.ids.entries)
	maps.DeleteFunc(w.ids.entries, func(_ window.ID, e window.Entry) bool { return e.Time < before })
	if len(w.ids.entries) < had {
		w.saw(idsExpired)
	}
}

// callIDs has the dedup store run a call, and tells the caller whether that was
// answered. The call returns what to do with its answer.
func (w *world) callIDs(caller *process, call func() (answer func()), failed func()) {
	if w.faulty && w.now < w.ids.downUntil || w.inject(idCallLost, 1) {
		w.after(w.upTo(100*ms), caller, failed)
		return
	}
	if w.inject(idCallUnknown, 1) {
		w.after(w.upTo(time.Second), nil, func() { call() })
		w.after(w.upTo(100*ms), caller, failed)
		return
	}
	if w.inject(idCallRepeated, 1) {
		w.after(w.upTo(100*ms), nil, func() { call() })
	}
	w.after(w.latency(), nil, func() { w.after(w.latency(), caller, call()) })
}
