package partition_test

import (
	"bytes"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"github.com/lanemq/lanemq/broker/internal/journal"
	"github.com/lanemq/lanemq/broker/internal/partition"
	"github.com/lanemq/lanemq/broker/internal/store"
)

// The chunk has a right checksum of its own, as one from another time or partition would.
func FuzzACheckpointWithAForeignChunkIsCorrupt(f *testing.F) {
	r := newRig(f, nil)
	r.join("g", 1)
	r.publish("A", "B")
	r.Checkpoint()
	r.settle()
	chunks := r.readChunks(partition.StatePrefix)
	head, others := chunks[:1], chunks[1:]
	for i, stored := range others {
		var chunk journal.Chunk
		_, err := journal.DecodeChunk(stored.Key, stored.Data, &chunk)
		require.NoError(f, err)
		body, err := proto.Marshal(&chunk)
		require.NoError(f, err)
		f.Add(uint(i), body)
		f.Add(uint(i+1), body)
	}
	short, err := proto.Marshal(&journal.Chunk{Kind: &journal.Chunk_Producer{Producer: &journal.Producer{Id: []byte{1}}}})
	require.NoError(f, err)
	f.Add(uint(0), short)
	f.Fuzz(func(t *testing.T, which uint, body []byte) {
		var chunk journal.Chunk
		if proto.Unmarshal(body, &chunk) != nil {
			return
		}
		changed, i := slices.Clone(others), which%uint(len(others))
		data, _ := journal.EncodeChunk(&chunk)
		changed[i] = store.Chunk{Key: others[i].Key, Data: data}
		_, err := partition.Restore(7, r.epoch+1, r.cfg, slices.Concat(head, changed))
		if bytes.Equal(data, others[i].Data) {
			require.NoError(t, err)
		} else {
			require.ErrorIs(t, err, journal.ErrCorrupt)
		}
	})
}
