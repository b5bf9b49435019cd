package diagnosis

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func FuzzQuotedStandbysAreReadBack(f *testing.F) {
	f.Add(uint8(2), "east", `a "b", (c)`)
	f.Add(uint8(1), "*", "")
	f.Fuzz(func(t *testing.T, count uint8, first, second string) {
		quote := func(name string) string { return `"` + strings.ReplaceAll(name, `"`, `""`) + `"` }
		list := quote(first) + ", " + quote(second)
		for setting, want := range map[string]int{
			list: 1, fmt.Sprintf("ANY %d (%s)", count, list): int(count), fmt.Sprintf("%d(%s)", count, list): int(count),
		} {
			wanted, names := parseStandbys(setting)
			require.Equal(t, want, wanted)
			require.Equal(t, []string{first, second}, names)
		}
	})
}
