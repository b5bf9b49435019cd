package lanemq

import (
	"testing"

	"github.com/google/uuid"
	"github.com/stretchr/testify/require"
)

func TestIDsOfACallRiseAndStayVersion7WhenTheirCountRunsOut(t *testing.T) {
	var ids idSeries
	last := ids.next()
	copy(ids.last[12:], []byte{0xff, 0xff, 0xff, 0xfd})
	for range 5 {
		id := ids.next()
		require.Greater(t, id.String(), last.String())
		require.Equal(t, uuid.Version(7), id.Version())
		require.Equal(t, uuid.RFC4122, id.Variant())
		last = id
	}
}
