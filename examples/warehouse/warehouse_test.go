package main

import (
	"context"
	"io"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestPackersShareTheScansAndTheAuditHasAll(t *testing.T) {
	var out strings.Builder
	require.NoError(t, run(t.Context(), &out))
	shares, packed := regexp.MustCompile(`packer-\d +(\d+) scans`).FindAllStringSubmatch(out.String(), -1), 0
	require.Greater(t, len(shares), 1, out.String())
	for _, share := range shares {
		n, err := strconv.Atoi(share[1])
		require.NoError(t, err)
		packed += n
	}
	require.Equal(t, 200, packed)
	require.Contains(t, out.String(), "auditor   200 scans")
}

func TestTallyNoticesWhatIsWrong(t *testing.T) {
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	for second, want := range map[string]string{
		`{"number":1}`: "scan 1 of a, and not 2",
		`{"number":3}`: "scan 3 of a, and not 2",
		`{"number":2}`: "only 2 of 200",
		`beep`:         "no scan",
	} {
		tally := newTally()
		tally.add("w", "a", []byte(`{"number":1}`))
		tally.add("w", "a", []byte(second))
		require.ErrorContains(t, tally.report(ended, io.Discard), want)
	}
}
