package console

import (
	"strconv"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"github.com/stretchr/testify/require"
)

func FuzzShownTextHidesNothing(f *testing.F) {
	f.Add("seller \u202e\x00\xff \\x00 \"é\"")
	f.Fuzz(func(t *testing.T, text string) {
		var read strings.Builder
		for _, p := range pieces(text) {
			require.True(t, utf8.ValidString(p.Text) && !strings.ContainsFunc(p.Text, func(r rune) bool { return !unicode.IsGraphic(r) }))
			if p.Escaped {
				var err error
				p.Text, err = strconv.Unquote(`"` + p.Text + `"`)
				require.NoError(t, err)
			}
			read.WriteString(p.Text)
		}
		require.Equal(t, text, read.String())
	})
}
