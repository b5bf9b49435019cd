package partition_test

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq/broker/internal/journal"
	"github.com/lanemq/lanemq/broker/internal/partition"
	"github.com/lanemq/lanemq/broker/internal/store"
	"github.com/lanemq/lanemq/internal/seeded"
	"github.com/lanemq/lanemq/internal/wire"
)

func TestMain(m *testing.M) { seeded.Main(m, 400, 150) }

const lease = time.Minute

// rig plays the primary and the disk for one partition, a step at a time.
type rig struct {
	*partition.Partition
	t     require.TestingT
	cfg   partition.Config
	epoch uint64

	batches  []store.Batch
	chunks   map[string][]byte
	inFlight *store.Write
	// stored, if set, hears of each batch that reaches the disk.
	stored   func(*journal.Batch)
	fetching *partition.Fetch
	// ids is the dedup store.
	ids idStore
}

func newRig(t require.TestingT, change func(*partition.Config)) *rig {
	r := &rig{t: t, chunks: map[string][]byte{}, cfg: partition.Config{
		Settings:   partition.Settings{DedupWindow: time.Hour, Retention: 72 * time.Hour, RetentionBytes: 1 << 30, MaxGroups: 100, MaxUndecided: 1 << 20},
		MaxBacklog: 1 << 20, SegmentMessages: 1 << 14,
		CheckAfter: time.Second, MaxCheckInterval: time.Minute, Jitter: func() float64 { return 0 },
		NodeIsFull: func() bool { return false }, NodeIsPressed: func() bool { return false },
	}}
	if change != nil {
		change(&r.cfg)
	}
	r.restart()
	return r
}

func comparePositions(a, b store.Position) int {
	return cmp.Or(cmp.Compare(a.NextOffset, b.NextOffset), cmp.Compare(a.Sequence, b.Sequence))
}

func (r *rig) from(position store.Position) []store.Batch {
	i, _ := slices.BinarySearchFunc(r.batches, position, func(b store.Batch, p store.Position) int {
		return comparePositions(b.Position, p)
	})
	return r.batches[i:]
}

func (r *rig) readChunks(prefix string) (chunks []store.Chunk) {
	for _, key := range slices.Sorted(maps.Keys(r.chunks)) {
		if strings.HasPrefix(key, prefix) {
			chunks = append(chunks, store.Chunk{Key: key, Data: r.chunks[key]})
		}
	}
	return chunks
}

// Produce asks the dedup store first.
func (r *rig) Produce(producer uuid.UUID, request *wire.ProduceRequest) (*wire.ProduceResponse, *wire.Error) {
	return r.Partition.Produce(partition.Sender{Producer: producer}, request, r.lookUp(request))
}

// Attach makes a new group at the earliest message.
func (r *rig) Attach(a *wire.Attach, wake func()) (*partition.Consumer, *wire.Error) {
	return r.Partition.Attach(a, 0, wake)
}

// load reads the disk as a new primary would.
func (r *rig) load() (*partition.Partition, error) {
	p, err := partition.Restore(7, r.epoch+1, r.cfg, r.readChunks(partition.StatePrefix))
	if err != nil {
		return nil, err
	}
	for _, stored := range r.from(p.ReplayFrom()) {
		batch, err := journal.DecodeBatch(stored.Data)
		if err == nil {
			err = p.Replay(batch)
		}
		if err != nil {
			return nil, err
		}
	}
	return p, nil
}

// restart loses all that is not on the disk.
func (r *rig) restart() {
	var now int64
	if r.Partition != nil {
		now = r.Now()
	}
	p, err := r.load()
	require.NoError(r.t, err)
	r.Partition, r.inFlight, r.fetching = p, nil, nil
	r.epoch++
	p.Start(now)
	r.provideIndexes()
	p.CatchUp(now)
	r.configure(func(*partition.Settings) {})
}

func (r *rig) configure(change func(*partition.Settings)) {
	change(&r.cfg.Settings)
	require.NoError(r.t, r.Configure(r.cfg.Settings))
}

func (r *rig) provideIndex() bool {
	segment, wanted := r.WantedIndex(false)
	if !wanted {
		return false
	}
	var index *journal.Index
	if data := r.chunks[partition.IndexKey(segment)]; data != nil {
		var err error
		index, err = journal.DecodeIndex(segment, data)
		require.NoError(r.t, err)
	}
	require.NoError(r.t, r.ProvideIndex(segment, index))
	return true
}

func (r *rig) provideIndexes() {
	for provided := true; provided; {
		provided = r.provideIndex()
	}
}

func (r *rig) startWrite() {
	if r.inFlight == nil && r.WantsWrite() {
		write, _ := r.Take()
		r.inFlight = &write
	}
}

// reachDisk applies the write in flight without telling the partition.
func (r *rig) reachDisk() {
	r.batches = append(r.batches, r.inFlight.Batches...)
	for i := 0; i < len(r.inFlight.Batches) && r.stored != nil; i++ {
		batch, err := journal.DecodeBatch(r.inFlight.Batches[i].Data)
		require.NoError(r.t, err)
		r.stored(batch)
	}
	for _, chunk := range r.inFlight.Chunks {
		if r.chunks[chunk.Key] = chunk.Data; chunk.Data == nil {
			delete(r.chunks, chunk.Key)
		}
	}
	for _, deleted := range r.inFlight.Deletes {
		r.batches = slices.DeleteFunc(r.batches, func(b store.Batch) bool {
			return comparePositions(deleted.From, b.Position) <= 0 && comparePositions(b.Position, deleted.To) < 0
		})
	}
}

func (r *rig) finishWrite() {
	if r.inFlight != nil {
		r.reachDisk()
		r.inFlight = nil
		r.Durable()
	}
}

// settle makes everything durable, and feeds the lanes.
func (r *rig) settle() {
	r.finishWrite()
	r.provideIndexes()
	r.Sync()
	r.startWrite()
	r.finishWrite()
	r.provideIndexes()
}

func (r *rig) pass(d time.Duration) { r.Advance(r.Now() + int64(d)) }

func (r *rig) storedBytes() (n uint64) {
	for _, b := range r.batches {
		n += uint64(len(b.Data))
	}
	return n
}

// read returns the ID of the message on the disk at offset.
func (r *rig) read(offset uint64) string {
	view, _ := wire.ViewMessage(r.readMessage(offset))
	return string(view.ID)
}

// fetch starts a fetch, or answers the one under way with up to limit messages.
func (r *rig) fetch(limit int) {
	if r.fetching == nil {
		r.fetching = r.NextFetch()
		return
	}
	var messages [][]byte
	for _, offset := range r.fetching.Offsets[:min(limit, len(r.fetching.Offsets))] {
		if !r.Retains(offset) {
			break
		}
		messages = append(messages, r.readMessage(offset))
	}
	r.Fetched(r.fetching, messages)
	r.fetching = nil
}

func (r *rig) readMessage(offset uint64) []byte {
	found := r.from(store.Position{NextOffset: offset + 1})
	require.NotEmpty(r.t, found, "message %d is not on the disk", offset)
	batch, err := journal.DecodeBatch(found[0].Data)
	require.NoError(r.t, err)
	require.LessOrEqual(r.t, batch.FirstOffset, offset, "message %d is not on the disk", offset)
	return batch.Message(offset)
}

func id(n int) uuid.UUID { return uuid.UUID{byte(n), byte(n >> 8), byte(n >> 16), 1} }

func idBytes(n int) []byte {
	b := id(n)
	return b[:]
}

func attachment(group string, consumer int, generation uint64) *wire.Attach {
	return &wire.Attach{
		Group: group, Consumer: idBytes(consumer), Generation: generation,
		LeaseMs: uint32(lease.Milliseconds()),
		Config:  &wire.GroupConfig{FailurePolicy: &wire.FailurePolicy{MinBackoffMs: 100, MaxBackoffMs: 1000}},
	}
}

// ok fails on a refusal, which as a typed nil would pass for an error.
func (r *rig) ok(refusal *wire.Error) { require.Nil(r.t, refusal, "%v", refusal.GetReason()) }
