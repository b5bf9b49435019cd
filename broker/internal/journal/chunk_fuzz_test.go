package journal

import (
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"github.com/lanemq/lanemq/broker/internal/window"
)

func FuzzAChunkAndItsDedupIDsAreCorruptOrRoundTrip(f *testing.F) {
	page := &DedupPage{Number: 3, Entries: AppendEntry(nil, window.Entry{ID: window.ID{1}, Offset: 2, Time: -3})}
	for _, chunk := range []*Chunk{{Kind: &Chunk_DedupPage{DedupPage: page}}, {Kind: &Chunk_Head{Head: &Head{Sequence: 9}}}} {
		data, _ := EncodeChunk(chunk)
		f.Add(data[envelopeBytes:], uint(70))
	}
	f.Fuzz(func(t *testing.T, body []byte, bit uint) {
		var first, second Chunk
		if _, err := DecodeChunk("k", resealed(body), &first); err != nil {
			require.ErrorIs(t, err, ErrCorrupt)
			return
		}
		data, sum := EncodeChunk(&first)
		read, err := DecodeChunk("k", data, &second)
		require.NoError(t, err)
		require.Equal(t, sum, read)
		require.True(t, proto.Equal(&first, &second))

		stored, again := first.GetDedupPage().GetEntries(), []byte(nil)
		for e := range Entries(stored) {
			again = AppendEntry(again, e)
		}
		require.Equal(t, string(stored[:len(stored)/EntryBytes*EntryBytes]), string(again))

		data[bit/8%uint(len(data))] ^= 1 << (bit % 8)
		_, err = DecodeChunk("k", data, &second)
		require.ErrorIs(t, err, ErrCorrupt)
	})
}
