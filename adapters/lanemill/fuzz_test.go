package lanemill

import (
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"
)

func FuzzAGuardKeepsReturnedMessagesWholeOrNotAtAll(f *testing.F) {
	f.Add("id", "\xff", "\x00", []byte("paid"), uint(40))
	f.Fuzz(func(t *testing.T, id, name, value string, payload []byte, cut uint) {
		want := message.NewMessage(id, payload)
		want.Metadata.Set(name, value)
		data, err := encodeReturned([]*message.Message{want})
		require.NoError(t, err)
		got, err := decodeReturned(t.Context(), data)
		require.NoError(t, err)
		require.True(t, len(got) == 1 && want.Equals(got[0]))
		_, err = decodeReturned(t.Context(), data[:1+cut%uint(len(data)-1)])
		require.Error(t, err)
	})
}
