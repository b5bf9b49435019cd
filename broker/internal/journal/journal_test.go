package journal

import (
	"bytes"
	"slices"
	"testing"

	"github.com/cespare/xxhash/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func sampleBatch() *Batch {
	var b Builder
	b.AddMessages([][]byte{[]byte("first"), {}, []byte("third")})
	b.AddRecord(&Record{Kind: &Record_Append{Append: &Append{Count: 3}}})
	return b.Seal(Header{Partition: 1, Epoch: 2, Sequence: 3, Previous: 4, FirstOffset: 5, Time: 6})
}

func sampleIndex() *Index {
	x := &Index{Batches: []BatchSize{{Count: 2, Bytes: 70}, {Count: 0, Bytes: 9}}}
	x.Add([]byte("id"), bytes.Repeat([]byte("k"), 1024), []byte("order"), 4<<20)
	x.Add(nil, nil, nil, 3)
	return x
}

func TestABatchReadsBackAsItWasSealed(t *testing.T) {
	sealed := sampleBatch()
	read, err := DecodeBatch(sealed.Data)
	require.NoError(t, err)
	assert.Equal(t, sealed, read)
	assert.Equal(t, "third", string(read.Message(7)))
	records, err := read.Records()
	require.NoError(t, err)
	assert.Equal(t, uint32(3), records[0].GetAppend().GetCount())
}

func TestAReaderSkipsABatchsFilter(t *testing.T) {
	data := slices.Concat(sampleBatch().Data, []byte("filter"))
	le.PutUint32(data[headerBytes-4:], uint32(len("filter")))
	sealEnvelope(data)
	read, err := DecodeBatch(data)
	require.NoError(t, err)
	assert.Equal(t, sampleBatch().records, read.records)
}

func TestAnIndexReadsBackOnlyForItsSegment(t *testing.T) {
	data := sampleIndex().Encode(7)
	read, err := DecodeIndex(7, data)
	require.NoError(t, err)
	assert.Equal(t, sampleIndex().Batches, read.Batches)
	key, subKey := read.Lane(0)
	assert.Equal(t, []int{1024, 5, 2}, []int{len(key), len(subKey), read.Count()})
	_, err = DecodeIndex(8, data)
	assert.ErrorIs(t, err, ErrCorrupt)
}

func eachFormat(t *testing.T, test func(t *testing.T, data []byte, decode func([]byte) error)) {
	t.Run("batch", func(t *testing.T) {
		test(t, sampleBatch().Data, func(data []byte) error { _, err := DecodeBatch(data); return err })
	})
	t.Run("index", func(t *testing.T) {
		test(t, sampleIndex().Encode(7), func(data []byte) error { _, err := DecodeIndex(7, data); return err })
	})
	t.Run("chunk", func(t *testing.T) {
		chunk, _ := EncodeChunk(&Chunk{Kind: &Chunk_Head{Head: &Head{Sequence: 1}}})
		test(t, chunk, func(data []byte) error { _, err := DecodeChunk("head", data, &Chunk{}); return err })
	})
}

func TestEveryFlippedBitAndEveryCutIsCorruption(t *testing.T) {
	eachFormat(t, func(t *testing.T, data []byte, decode func([]byte) error) {
		for bit := range 8 * len(data) {
			data[bit/8] ^= 1 << (bit % 8)
			require.ErrorIs(t, decode(data), ErrCorrupt, "bit %d", bit)
			data[bit/8] ^= 1 << (bit % 8)
			require.ErrorIs(t, decode(data[:bit/8]), ErrCorrupt)
		}
		require.NoError(t, decode(data))
	})
}

func TestANewerFormatIsNotTakenForCorruption(t *testing.T) {
	eachFormat(t, func(t *testing.T, data []byte, decode func([]byte) error) {
		data[checksumBytes] = version + 1
		le.PutUint64(data, xxhash.Sum64(data[checksumBytes:]))
		assert.ErrorIs(t, decode(data), ErrNewerFormat)
	})
}
