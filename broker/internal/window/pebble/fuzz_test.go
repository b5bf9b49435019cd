package pebble

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func FuzzARecordIsMalformedOrRoundTrips(f *testing.F) {
	f.Add(record{offset: 1 << 40, time: -1, grace: 30_000}.append(nil))
	f.Add([]byte{1, 2, 0x80})
	f.Fuzz(func(t *testing.T, value []byte) {
		r, err := parseRecord(value)
		if err != nil {
			require.ErrorIs(t, err, errMalformed)
			return
		}
		stored := r.append(nil)
		again, err := parseRecord(stored)
		require.NoError(t, err)
		require.Equal(t, r, again)
		_, err = parseRecord(stored[:len(stored)-1])
		require.ErrorIs(t, err, errMalformed)
	})
}
