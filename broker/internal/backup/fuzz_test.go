package backup

import (
	"bytes"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq/broker/internal/catalog"
	"github.com/lanemq/lanemq/broker/internal/journal"
)

// outline spells frames without sums, which no random change would get past: a
// kind, two lengths of one byte, the key and the data.
func outline(frames ...frame) (text []byte) {
	for _, f := range frames {
		text = slices.Concat(text, []byte{byte(f.kind), byte(len(f.key)), byte(len(f.data))}, f.key, f.data)
	}
	return text
}

func fromOutline(t *testing.T, text []byte) []byte {
	var file bytes.Buffer
	w := newWriter(&file)
	for len(text) >= 3 && len(text) >= 3+int(text[1])+int(text[2]) {
		body, key, data := text[3:], int(text[1]), int(text[2])
		require.NoError(t, w.write(frame{kind(text[0]), body[:key], body[key:][:data]}))
		text = body[key+data:]
	}
	require.NoError(t, w.out.Flush())
	return file.Bytes()
}

func FuzzAnExportThatPassesItsCheckImportsAndHasNoSpareBit(f *testing.F) {
	topic := catalog.Topic{Name: "lane://default/t", Partitions: []catalog.Placement{{ID: 1}}}.Entry()
	value, _ := journal.EncodeChunk(&journal.Chunk{})
	header, end := frame{kindHeader, bytes.Repeat([]byte{7}, 16), make([]byte, 8)}, frame{kind: kindEnd}
	f.Add(outline(header, end), uint(100))
	f.Add(outline(header, frame{kindEntry, []byte(topic.Key), topic.Value}, frame{kindPartition, be.AppendUint64(nil, 1), nil},
		frame{kindBatch, make([]byte, 16), value}, frame{kindChunk, []byte("s0"), value}, end), uint(900))
	f.Fuzz(func(t *testing.T, text []byte, bit uint) {
		file := fromOutline(t, text)
		checked, err := Check(t.Context(), bytes.NewReader(file))
		if err != nil {
			return
		}
		imported, err := Import(t.Context(), bytes.NewReader(file), false, into(newStore(t)))
		require.NoError(t, err)
		require.Equal(t, checked, imported)

		at := bit / 8 % uint(len(file))
		_, err = Check(t.Context(), bytes.NewReader(file[:at]))
		require.Error(t, err, "cut short")
		file[at] ^= 1 << (bit % 8)
		_, err = Check(t.Context(), bytes.NewReader(file))
		require.Error(t, err, "with a flipped bit")
	})
}
