package partition_test

import (
	"fmt"
	"maps"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/lanemq/lanemq/broker/internal/journal"
	"github.com/lanemq/lanemq/broker/internal/partition"
	"github.com/lanemq/lanemq/broker/internal/window"
	"github.com/lanemq/lanemq/internal/wire"
)

// idStore is the rig's dedup store.
type idStore struct {
	mark    window.Mark
	entries map[window.ID]window.Entry
}

func (s idStore) clone() idStore { return idStore{s.mark, maps.Clone(s.entries)} }

func (r *rig) lookUp(request *wire.ProduceRequest) *partition.Lookup {
	l := partition.NewLookup(request.GetMessages(), r.cfg.Routing)
	if l != nil {
		l.Mark = r.ids.mark
		for _, id := range l.IDs {
			if e, ok := r.ids.entries[id]; ok {
				l.Found = append(l.Found, e)
			}
		}
	}
	return l
}

// indexOnce takes one step for the dedup store, and reports whether there was one.
func (r *rig) indexOnce() (bool, error) {
	step, err := r.PlanIndexing(r.ids.mark, nil)
	if step.Read != nil {
		step.Read.Chunks = r.readChunks(step.Read.Prefix)
		step, err = r.PlanIndexing(r.ids.mark, step.Read)
	}
	switch {
	case step.Clear:
		r.ids = idStore{}
	case step.Add != nil:
		require.Equal(r.t, r.ids.mark, step.Add.From)
		if r.ids.mark = step.Add.To; r.ids.entries == nil {
			r.ids.entries = map[window.ID]window.Entry{}
		}
		for _, e := range step.Add.Entries {
			r.ids.entries[e.ID] = e
		}
	case step.ExpireBefore != 0:
		maps.DeleteFunc(r.ids.entries, func(_ window.ID, e window.Entry) bool { return e.Time < step.ExpireBefore })
	}
	r.DropIndexed(r.Indexed())
	return step != partition.Indexing{}, err
}

func (r *rig) indexAll() {
	for range 10_000 {
		more, err := r.indexOnce()
		require.NoError(r.t, err)
		if !more {
			require.False(r.t, r.WantsIndexing())
			return
		}
	}
	require.Fail(r.t, "indexing never ends")
}

func withDedupIDs(sequence uint64, first, count int) *wire.ProduceRequest {
	request := &wire.ProduceRequest{Sequence: sequence}
	for n := first; n < first+count; n++ {
		request.Messages = append(request.Messages, wire.AppendDedupID(wire.AppendMessage(nil, "id", "", "", nil, nil), fmt.Sprint(n)))
	}
	return request
}

// dedupHistory compares a partition with a map, while its disk crashes and its
// dedup store lags, falls back and is swapped for another history's.
type dedupHistory struct {
	*rig
	sequence uint64
	next     uint64
	stored   map[int]original
	halves   map[int]map[int]uint64 // by transaction, each ID's offset
	earlier  []idStore
}

type original struct {
	offset uint64
	at     int64
}

func (h *dedupHistory) reserved(n int) bool {
	for _, ids := range h.halves {
		if _, ok := ids[n]; ok {
			return true
		}
	}
	return false
}

func (h *dedupHistory) original(n int) (uint64, bool) {
	o, ok := h.stored[n]
	return o.offset, ok && h.Now()-o.at < int64(h.cfg.DedupWindow)
}

func (h *dedupHistory) publish(t *rapid.T) {
	first, count := rapid.IntRange(0, 1500).Draw(t, "first"), rapid.SampledFrom([]int{1, 3, 200, 400}).Draw(t, "count")
	h.sequence++
	request := withDedupIDs(h.sequence, first, count)
	isHalf := count <= 3 && rapid.Bool().Draw(t, "half")
	if isHalf {
		request.Prepares = []*wire.Prepare{{Transaction: idBytes(int(h.sequence)), Count: uint32(count), ProducerGroup: "shop"}}
	}
	if !h.Covers(h.ids.mark) && rapid.Bool().Draw(t, "waits for the store") {
		h.indexAll()
	}
	covered := h.Covers(h.ids.mark)
	response, refusal := h.Produce(id(0), request)
	h.ok(refusal)
	if rapid.IntRange(0, 3).Draw(t, "crash") == 0 {
		h.startWrite()
		if h.inFlight == nil || rapid.Bool().Draw(t, "lost") {
			h.restart()
			return
		}
		h.reachDisk()
		h.restart()
		again, refusal := h.Produce(id(0), request)
		h.ok(refusal)
		require.Equal(t, response.String(), again.String(), "a resend gets the first answer")
	}
	h.settle()
	switch {
	case !covered:
		require.Equal(t, wire.Code_CODE_UNAVAILABLE, response.GetRefusedMessages()[0].GetError().GetCode())
		require.EqualValues(t, count, response.GetRefusedMessages()[0].GetCount())
	case isHalf:
		h.checkHalf(response, first, count)
	default:
		h.checkPlain(response, first, count)
	}
	require.Equal(t, h.next, h.Status().GetNextOffset())
}

func (h *dedupHistory) checkPlain(response *wire.ProduceResponse, first, count int) {
	var duplicates []uint32
	var originals []uint64
	refused := 0
	for i := range count {
		if offset, ok := h.original(first + i); ok {
			duplicates, originals = append(duplicates, uint32(i)), append(originals, offset)
		} else if h.reserved(first + i) {
			refused++
		} else {
			h.stored[first+i] = original{h.next, h.Now()}
			h.next++
		}
	}
	require.Equal(h.t, duplicates, response.GetDuplicates())
	require.Equal(h.t, originals, response.GetOriginals())
	for _, r := range response.GetRefusedMessages() {
		require.Equal(h.t, wire.Code_CODE_UNDECIDED, r.GetError().GetCode())
		refused -= int(r.GetCount())
	}
	require.Zero(h.t, refused)
}

func (h *dedupHistory) checkHalf(response *wire.ProduceResponse, first, count int) {
	ids := map[int]uint64{}
	for n := first; n < first+count; n++ {
		if offset, ok := h.original(n); ok {
			require.Equal(h.t, wire.Code_CODE_DUPLICATE, response.GetRefusedMessages()[0].GetError().GetCode())
			require.Equal(h.t, offset, response.GetRefusedMessages()[0].GetError().GetOriginal())
			return
		} else if h.reserved(n) {
			require.Equal(h.t, wire.Code_CODE_UNDECIDED, response.GetRefusedMessages()[0].GetError().GetCode())
			return
		}
		ids[n] = h.next + uint64(n-first)
	}
	require.Empty(h.t, response.GetRefusedMessages())
	h.halves[int(h.sequence)], h.next = ids, h.next+uint64(count)
}

func (h *dedupHistory) decide(t *rapid.T) {
	for transaction := range int(h.sequence) + 1 {
		if h.halves[transaction] == nil {
			continue
		}
		verdict := rapid.SampledFrom([]wire.Verdict{wire.Verdict_VERDICT_COMMIT, wire.Verdict_VERDICT_ROLLBACK}).Draw(t, "verdict")
		h.Answer(id(transaction), verdict)
		h.settle()
		for n, offset := range h.halves[transaction] {
			if verdict == wire.Verdict_VERDICT_COMMIT {
				h.stored[n] = original{offset, h.Now()}
			}
		}
		delete(h.halves, transaction)
		return
	}
}

func TestAnyHistoryStoresEachDedupIDOnceInItsWindow(t *testing.T) {
	other := newRig(t, nil)
	for sequence := range 3 {
		_, refusal := other.Produce(id(1), withDedupIDs(uint64(sequence+1), 1200-400*sequence, 400))
		other.ok(refusal)
		other.settle()
		other.indexAll()
	}
	rapid.Check(t, func(t *rapid.T) {
		h := &dedupHistory{stored: map[int]original{}, halves: map[int]map[int]uint64{}, earlier: []idStore{{}, other.ids}}
		h.rig = newRig(t, func(cfg *partition.Config) {
			cfg.SegmentMessages, cfg.Retention = rapid.SampledFrom([]int{100, 5000}).Draw(t, "segment"), time.Minute
		})
		h.pass(2 * time.Hour)
		t.Repeat(map[string]func(*rapid.T){
			"publish 1": h.publish, "publish 2": h.publish, "publish 3": h.publish, "decide": h.decide,
			"index": func(t *rapid.T) {
				_, err := h.indexOnce()
				require.NoError(t, err)
				h.earlier = append(h.earlier, h.ids.clone())
			},
			"lose the store": func(t *rapid.T) {
				h.ids = h.earlier[rapid.IntRange(0, len(h.earlier)-1).Draw(t, "state")].clone()
			},
			"wait": func(t *rapid.T) {
				for range rapid.SampledFrom([]int{1, 20, 59}).Draw(t, "minutes") {
					h.pass(time.Minute)
				}
				h.settle()
			},
		})
	})
}

func TestExpiredDedupIDsFreeTheirSpace(t *testing.T) {
	r := newRig(t, nil)
	r.pass(2 * time.Hour)
	for minute := range 300 {
		_, refusal := r.Produce(id(0), withDedupIDs(uint64(minute+1), 256*minute, 256))
		r.ok(refusal)
		r.pass(time.Minute)
		r.settle()
		r.indexAll()
		require.LessOrEqual(t, len(r.readChunks("d")), 70, "pages of a window, and an eighth")
		require.LessOrEqual(t, len(r.ids.entries), 70*256)
	}
	require.GreaterOrEqual(t, len(r.ids.entries), 59*256)
	for range 70 {
		r.pass(time.Minute)
		r.settle()
		r.indexAll()
	}
	require.Empty(t, r.readChunks("d"))
	require.Zero(t, r.ids)
}

func TestDamagedDedupPageIsCorruptionAndNotAGap(t *testing.T) {
	for name, damage := range map[string]func(chunks map[string][]byte, key string){
		"flipped": func(chunks map[string][]byte, key string) { chunks[key][100] ^= 1 },
		"missing": func(chunks map[string][]byte, key string) { delete(chunks, key) },
	} {
		for page := range 3 {
			r := newRig(t, nil)
			_, refusal := r.Produce(id(0), withDedupIDs(1, 0, 3*256))
			r.ok(refusal)
			r.settle()
			r.indexAll()
			damage(r.chunks, r.readChunks("d")[page].Key)
			r.ids = idStore{}
			var err error
			for more := true; more && err == nil; {
				more, err = r.indexOnce()
			}
			require.ErrorIs(t, err, journal.ErrCorrupt, "%s page %d", name, page)
		}
	}
}

func TestAStoreThatIsNearIsStillCoveredAfterAnotherFullFrame(t *testing.T) {
	r := newRig(t, func(cfg *partition.Config) { cfg.MaxBacklog, cfg.SegmentMessages = 1<<20, 1<<20 })
	for n := 0; r.Near(r.ids.mark); n++ {
		require.Less(t, n, 20, "memory has no bound")
		_, refusal := r.Produce(id(0), withDedupIDs(uint64(n+1), n*wire.MaxFrameMessages, wire.MaxFrameMessages))
		r.ok(refusal)
		r.settle()
		require.True(t, r.Covers(r.ids.mark))
	}
	r.indexAll()
	require.True(t, r.Near(r.ids.mark))
}
