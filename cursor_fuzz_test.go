package lanemq

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func FuzzACursorLeadsBackToItsPlaceAlone(f *testing.F) {
	f.Add(int64(-1), "lane://shop~dev/orders", uint8(3), uint64(1)<<63, "MSBhIDAgMA")
	f.Fuzz(func(t *testing.T, at int64, topic string, index uint8, offset uint64, text string) {
		if topic, err := topicName(topic); err == nil {
			want := place{at, Partition{topic, int(index)}, offset}
			got, err := parseCursor(want.cursor())
			require.NoError(t, err)
			require.Equal(t, &want, got)
		}
		if p, err := parseCursor(text); err != nil {
			require.ErrorIs(t, err, ErrInvalid)
		} else if text != "" {
			require.Equal(t, text, p.cursor())
		}
	})
}
