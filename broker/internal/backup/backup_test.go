package backup

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"testing"

	"github.com/cespare/xxhash/v2"
	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq/broker/internal/catalog"
	"github.com/lanemq/lanemq/broker/internal/journal"
	"github.com/lanemq/lanemq/broker/internal/store"
	"github.com/lanemq/lanemq/broker/internal/store/pebble"
)

func newStore(t *testing.T) Store {
	opened, err := pebble.Open(vfs.NewMem(), "data", slog.New(slog.DiscardHandler))
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, opened.Close()) })
	return Store{Store: opened, Name: "data"}
}

func into(stores ...Store) func() ([]Store, error) {
	return func() ([]Store, error) { return stores, nil }
}

// sample exports a store that has kinds of entries and chunks that no node knows.
func sample(t *testing.T) (file []byte, chunk store.Chunk) {
	s, id, node := newStore(t), uuid.New(), uuid.New()
	topic := catalog.Topic{
		Name: "t", Deleting: uuid.New(), Garbage: []catalog.Placement{{ID: 9, Store: id}},
		Partitions: []catalog.Placement{{ID: 1, Store: id, Owner: node, Next: node}, {ID: 2, Store: id}},
	}
	for _, e := range []catalog.Entry{
		catalog.Identity{Cluster: id, Store: id}.Entry(0), catalog.Node{ID: node}.Entry(), topic.Entry(),
		{Key: "deleted"}, {Key: "future/\xff", Value: []byte("not JSON")},
	} {
		_, err := s.put(t.Context(), e)
		require.NoError(t, err)
	}
	chunk.Key = "?\x00"
	chunk.Data, _ = journal.EncodeChunk(&journal.Chunk{})
	require.NoError(t, s.Claim(t.Context(), 1, 0))
	_, err := s.Write(t.Context(), []store.Write{{Partition: 1, Epoch: 1, Chunks: []store.Chunk{chunk}, Batches: []store.Batch{{Data: chunk.Data}}}})
	require.NoError(t, err)
	var out bytes.Buffer
	_, err = Export(t.Context(), []Store{s}, &out)
	require.NoError(t, err)
	return out.Bytes(), chunk
}

func TestUnknownKindsAreCarriedAndNodesAreNot(t *testing.T) {
	file, chunk := sample(t)
	s := newStore(t)
	summary, err := Import(t.Context(), bytes.NewReader(file), false, into(s))
	require.NoError(t, err)
	assert.Equal(t, Summary{Broker: summary.Broker, Time: summary.Time, Topics: 1, Partitions: 2, Bytes: int64(len(file))}, summary)

	entries, err := s.Changes(t.Context(), 0)
	require.NoError(t, err)
	require.Len(t, entries, 4, "with the history and the identity")
	topic, _, err := entries[1].AsTopic()
	require.NoError(t, err)
	assert.Equal(t, catalog.Topic{Name: "t", Partitions: []catalog.Placement{{ID: 1, Store: summary.Broker}, {ID: 2, Store: summary.Broker}}}, topic)
	assert.Equal(t, catalog.Entry{Key: "future/\xff", Version: entries[2].Version, Value: []byte("not JSON")}, entries[2])
	chunks, err := s.ReadChunks(t.Context(), 1, "")
	require.NoError(t, err)
	assert.Equal(t, []store.Chunk{chunk}, chunks)
}

func TestEveryCutAndEveryFlippedByteIsNamed(t *testing.T) {
	file, _ := sample(t)
	check := func(file []byte) error {
		_, err := Check(t.Context(), bytes.NewReader(file))
		return err
	}
	require.NoError(t, check(file))
	require.ErrorContains(t, check(nil), "empty")
	require.ErrorContains(t, check(slices.Concat(file, file)), "more after its end")
	for i := range file {
		flipped, want := slices.Clone(file), "corrupt"
		if flipped[i] ^= 0x10; i < len(signature) {
			want = "not a LaneMQ export"
		}
		require.ErrorContains(t, check(flipped), want, i)
		if i > 0 {
			require.ErrorContains(t, check(file[:i]), fmt.Sprintf("truncated: it stops after %d bytes", i))
		}
	}
	newer := be.AppendUint32([]byte(signature), format+1)
	require.ErrorContains(t, check(be.AppendUint64(newer, xxhash.Sum64(newer))), "newer version")
}

func TestFramesThatDoNotAddUpAreRefused(t *testing.T) {
	header := frame{kindHeader, uuid.Max[:], make([]byte, 8)}
	entry := catalog.Topic{Name: "t", Partitions: []catalog.Placement{{ID: 1}}}.Entry()
	topic, partition := frame{kindEntry, []byte(entry.Key), entry.Value}, frame{kind: kindPartition, key: be.AppendUint64(nil, 1)}
	newer := append(be.AppendUint64(nil, 0), 2)
	copy(newer, be.AppendUint64(nil, xxhash.Sum64(newer[8:])))
	slices.Reverse(newer[:8])
	for _, c := range []struct {
		want   string
		frames []frame
	}{
		{"no header", []frame{topic}},
		{"lacks 1 of", []frame{header, topic}},
		{"out of place", []frame{header, partition}},
		{"out of place", []frame{header, topic, partition, partition}},
		{"out of place", []frame{header, topic, {kind: kindChunk}}},
		{"out of place", []frame{header, topic, partition, {kind: kindBatch}}},
		{"out of place", []frame{header, {kindEntry, []byte(catalog.IdentityKey), entry.Value}}},
		{"newer version", []frame{header, topic, partition, {kind: kindChunk, data: newer}}},
		{"newer version", []frame{header, {kindEntry, topic.key, []byte(`{"format":2}`)}}},
	} {
		var file bytes.Buffer
		w := newWriter(&file)
		for _, f := range append(c.frames, frame{kind: kindEnd}) {
			require.NoError(t, w.write(f))
		}
		_, err := Check(t.Context(), &file)
		assert.ErrorContains(t, err, c.want)
	}
}

// dying fails every change once the stores have made so many between them.
type dying struct {
	store.Store
	left *int
}

var errDied = errors.New("died")

func (d dying) Swap(ctx context.Context, e catalog.Entry) (uint64, error) {
	if *d.left--; *d.left < 0 {
		return 0, errDied
	}
	return d.Store.Swap(ctx, e)
}

func (d dying) Write(ctx context.Context, writes []store.Write) ([]bool, error) {
	if *d.left--; *d.left < 0 {
		return nil, errDied
	}
	return d.Store.Write(ctx, writes)
}

func TestAnImportThatDiesAtAnyWriteLeavesItsFirstStoreMarked(t *testing.T) {
	file, _ := sample(t)
	for writes := 1; ; writes++ {
		require.Less(t, writes, 20)
		left, first, second := writes, newStore(t), newStore(t)
		_, err := Import(t.Context(), bytes.NewReader(file), false, into(Store{Store: dying{first, &left}}, Store{Store: dying{second, &left}}))
		_, refusal := identify(t.Context(), []Store{first})
		if err == nil {
			require.Greater(t, writes, 6)
			require.NoError(t, refusal)
			return
		}
		require.ErrorIs(t, err, errDied)
		require.ErrorIs(t, refusal, catalog.ErrImporting)
	}
}
