package journal

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

// resealed gives a body a right checksum, or nothing behind that would be reached.
func resealed(body []byte) []byte {
	data := slices.Concat(make([]byte, envelopeBytes), body)
	sealEnvelope(data)
	return data
}

func FuzzABatchIsCorruptOrWhollyReadable(f *testing.F) {
	f.Add(sampleBatch().Data[envelopeBytes:])
	f.Fuzz(func(t *testing.T, body []byte) {
		b, err := DecodeBatch(resealed(body))
		if err != nil {
			require.ErrorIs(t, err, ErrCorrupt)
			return
		}
		size := 0
		for i := range uint64(b.Count()) {
			size += lengthBytes + len(b.Message(b.FirstOffset+i))
		}
		require.EqualValues(t, le.Uint32(b.Data[countsAt+4:]), size)
		if _, err := b.Records(); err != nil {
			require.ErrorIs(t, err, ErrCorrupt)
			return
		}
		var x Index
		x.AddTrail(b)
		_, err = x.Trail()
		require.NoError(t, err)
	})
}

func FuzzAnIndexIsCorruptOrWhollyReadable(f *testing.F) {
	const segment = 7
	x := &Index{Batches: []BatchSize{{Count: 1, Bytes: 70}}}
	x.Add([]byte("id"), []byte("seller"), []byte("order"), 30)
	x.AddDelay(0, 8)
	x.AddTrail(sampleBatch())
	f.Add(x.Encode(segment)[envelopeBytes:])
	f.Fuzz(func(t *testing.T, body []byte) {
		data := resealed(body)
		x, err := DecodeIndex(segment, data)
		if err != nil {
			require.ErrorIs(t, err, ErrCorrupt)
			return
		}
		require.Equal(t, data, x.Encode(segment))
		size := 0
		for i := range x.Count() {
			key, subKey := x.Lane(i)
			size += laneHeaderBytes + len(key) + len(subKey)
			_, _, _ = x.Size(i), x.IDHash(i), x.Due(i)
		}
		require.Equal(t, x.lanes.Len(), size)
		if _, err := x.Trail(); err != nil {
			require.ErrorIs(t, err, ErrCorrupt)
		}
	})
}
