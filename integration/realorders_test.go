//go:build unix && realorders

package integration

import (
	"bytes"
	"encoding/json"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestRealOrdersComeBackUnchangedAndInOrderAfterAKill(t *testing.T) {
	path := os.Getenv("LANEMQ_TEST_ORDERS")
	require.NotEmpty(t, path, "LANEMQ_TEST_ORDERS must name the file of real orders")
	file, err := os.ReadFile(path)
	require.NoError(t, err)

	s := serve(t)
	s.publish(bytes.NewReader(file), "--key-field", "market", "--sub-key-field", "order").succeeds()
	s.kill()
	s.restart()
	printed := slices.Collect(strings.Lines(s.consume(nil, "g", "--idle", "500ms", "--concurrency", "16").succeeds()))

	lastLine := map[string]int{}
	for _, text := range printed {
		var line struct {
			Order string
			Line  int
		}
		require.NoError(t, json.Unmarshal([]byte(text), &line))
		require.Equal(t, lastLine[line.Order]+1, line.Line, "order %s", line.Order)
		lastLine[line.Order] = line.Line
	}
	require.Len(t, printed, 42_481)
	require.Len(t, lastLine, 2_025)
	slices.Sort(printed)
	require.True(t, slices.Equal(slices.Sorted(strings.Lines(string(file))), printed), "the lines have changed")
}
