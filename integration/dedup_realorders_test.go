//go:build unix && realorders

package integration

import (
	"encoding/json"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestRealOrdersPublishedThriceAcrossFaultsAreStoredOnce(t *testing.T) {
	path := os.Getenv("LANEMQ_TEST_ORDERS")
	require.NotEmpty(t, path, "LANEMQ_TEST_ORDERS must name the file of real orders")
	file, err := os.ReadFile(path)
	require.NoError(t, err)

	flags := []string{"--key-field", "market", "--sub-key-field", "order", "--dedup-field", "id"}
	s := publishThrice(t, string(file), flags...)
	again := s.publish(strings.NewReader(string(file)), flags...)
	again.succeeds()
	require.Equal(t, "0 messages stored, 42481 duplicates\n", again.stderr.String())

	printed := slices.Collect(strings.Lines(s.consume(nil, "g", "--idle", "500ms", "--concurrency", "16").succeeds()))
	lastLine, pence := map[string]int{}, 0
	for _, text := range printed {
		var line struct {
			Order                 string
			Line, Quantity, Pence int
		}
		require.NoError(t, json.Unmarshal([]byte(text), &line))
		require.Equal(t, lastLine[line.Order]+1, line.Line, "order %s", line.Order)
		lastLine[line.Order], pence = line.Line, pence+line.Quantity*line.Pence
	}
	require.Len(t, printed, 42_481)
	require.Equal(t, 74_895_702, pence)
}
