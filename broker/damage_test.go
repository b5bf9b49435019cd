package broker

import (
	"bytes"
	"math"
	"os"
	"path/filepath"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/broker/internal/catalog"
	"github.com/lanemq/lanemq/broker/internal/store"
)

// damaged is a closed store with a topic to damage and one to leave alone.
type damaged struct {
	t         *testing.T
	files     vfs.FS
	partition uint64
}

func newDamaged(t *testing.T) *damaged {
	d := &damaged{t: t, files: vfs.NewMem()}
	s := openStore(t, d.files, "data")
	f := startOn(t, s)
	f.mustDrain("orders", "g")
	f.publish("orders", 0, 3)
	f.publish("healthy", 0, 3)
	topics := catalog.New(s)
	_, _, err := topics.CatchUp(t.Context(), math.MaxUint64)
	require.NoError(t, err)
	d.partition = topics.Topic("lane://default/orders").ID()
	f.close()
	return d
}

// edit returns what the partition has stored, and then applies change to it.
func (d *damaged) edit(change func(batches [][]byte, chunks []store.Chunk) store.Write) (batches [][]byte, chunks []store.Chunk) {
	ctx, s := d.t.Context(), openStore(d.t, d.files, "data")
	defer func() { require.NoError(d.t, s.Close()) }()
	batches, err := s.ReadBatches(ctx, d.partition, store.Position{}, math.MaxInt)
	require.NoError(d.t, err)
	chunks, err = s.ReadChunks(ctx, d.partition, "")
	require.NoError(d.t, err)
	if change != nil {
		write := change(batches, chunks)
		write.Partition = d.partition
		write.Epoch, err = s.Epoch(ctx, d.partition)
		require.NoError(d.t, err)
		_, err = s.Write(ctx, []store.Write{write})
		require.NoError(d.t, err)
	}
	return batches, chunks
}

// expectStop starts a node on the damage, which must stop one partition and delete nothing.
func (d *damaged) expectStop(reason string) {
	batches, chunks := d.edit(nil)
	f := startOn(d.t, openStore(d.t, d.files, "data"))
	ids, err := f.drain("orders", "g")
	require.ErrorIs(d.t, err, lanemq.ErrCorrupt)
	assert.ErrorContains(d.t, err, "partition 0 of topic orders has stopped")
	assert.ErrorContains(d.t, err, reason)
	assert.Empty(d.t, ids)
	_, err = f.producer.Publish(d.t.Context(), lanemq.Message{Topic: "orders"})
	require.ErrorIs(d.t, err, lanemq.ErrCorrupt)
	assert.Len(d.t, f.mustDrain("healthy", "g"), 3)
	f.close()

	batchesAfter, chunksAfter := d.edit(nil)
	assert.Subset(d.t, batchesAfter, batches)
	assert.Equal(d.t, chunks, chunksAfter)
}

func flipped(data []byte) []byte {
	data = bytes.Clone(data)
	data[len(data)/2] ^= 4
	return data
}

// The journal has the group's join, its leave, and then the three messages.
var messagesAt = store.Position{NextOffset: 3, Sequence: 3}

func TestAFlippedBitInABatchStopsItsPartition(t *testing.T) {
	d := newDamaged(t)
	d.edit(func(batches [][]byte, _ []store.Chunk) store.Write {
		require.Len(t, batches, 3)
		return store.Write{Batches: []store.Batch{{Position: messagesAt, Data: flipped(batches[2])}}}
	})
	d.expectStop("a batch does not match its checksum")
}

func TestAMissingBatchStopsItsPartition(t *testing.T) {
	d := newDamaged(t)
	d.edit(func([][]byte, []store.Chunk) store.Write {
		return store.Write{Deletes: []store.Range{{From: messagesAt, To: store.Position{NextOffset: 4}}}}
	})
	d.expectStop("the batch with message 0 is missing")
}

func TestAFlippedBitInAnyChunkOfACheckpointStopsItsPartition(t *testing.T) {
	_, chunks := newDamaged(t).edit(nil)
	require.Len(t, chunks, 6, "an index, the head, a segment, a group, its unconfirmed bits and a producer")
	for i := range chunks {
		d := newDamaged(t)
		d.edit(func(_ [][]byte, chunks []store.Chunk) store.Write {
			return store.Write{Chunks: []store.Chunk{{Key: chunks[i].Key, Data: flipped(chunks[i].Data)}}}
		})
		d.expectStop("does not match its checksum")
	}
}

func TestAFlippedBitInPebblesFilesIsAnErrorAndNeverAWrongMessage(t *testing.T) {
	dir := t.TempDir()
	f := startOn(t, openStore(t, vfs.Default, dir))
	want := f.publish("orders", 0, 2000)
	f.close()

	paths, err := filepath.Glob(filepath.Join(dir, "*.blob"))
	require.NoError(t, err)
	require.NotEmpty(t, paths)
	intact, err := os.ReadFile(paths[0])
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(paths[0], flipped(intact), 0o600))

	f = startOn(t, openStore(t, vfs.Default, dir))
	_, err = f.drain("orders", "g")
	require.ErrorIs(t, err, lanemq.ErrCorrupt)
	f.close()

	require.NoError(t, os.WriteFile(paths[0], intact, 0o600))
	assert.Equal(t, want, startOn(t, openStore(t, vfs.Default, dir)).mustDrain("orders", "after-repair"))
}
