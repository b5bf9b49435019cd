package jsonl_test

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"io"
	"math/big"
	"strings"
	"testing"
	"testing/iotest"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq/internal/jsonl"
)

const fuzzLimit = 40

func linesUntilError(input io.Reader) (lines []string, _ error) {
	for r := jsonl.NewReader(input, fuzzLimit); ; {
		line, err := r.Next()
		if errors.Is(err, io.EOF) {
			return lines, nil
		} else if err != nil {
			return lines, err
		}
		lines = append(lines, string(line))
	}
}

func FuzzLinesAreThoseOfAPlainSplitInEveryEncoding(f *testing.F) {
	f.Add("{\"a\":1}\r\n\n \t\n\ufeff{\"b\":\"🛒\"}")
	f.Add("short\n" + strings.Repeat("x", fuzzLimit+1) + "\n")
	f.Add("a\rb\n")
	f.Add("\xff\xfea\x00\x00\xd8")
	f.Fuzz(func(t *testing.T, text string) {
		got, err := linesUntilError(strings.NewReader(text))
		for _, line := range got {
			require.LessOrEqual(t, len(line), fuzzLimit)
		}
		if !utf8.ValidString(text) {
			return
		}
		var want []string
		for line := range strings.SplitSeq(text, "\n") {
			if line = strings.TrimSuffix(strings.TrimPrefix(line, "\ufeff"), "\r"); strings.Trim(line, " \t\r") != "" || len(line) > fuzzLimit {
				want = append(want, line)
			}
		}
		if err != nil {
			require.Less(t, len(got), len(want))
			require.True(t, len(got) == 0 || len(want[len(got)]) > fuzzLimit, "only a first line is refused for what it holds")
			want = append([]string(nil), want[:len(got)]...)
		}
		require.Equal(t, want, got)

		for _, order := range []binary.AppendByteOrder{binary.LittleEndian, binary.BigEndian} {
			var wide []byte
			for _, unit := range utf16.Encode([]rune("\ufeff" + strings.TrimPrefix(text, "\ufeff"))) {
				wide = order.AppendUint16(wide, unit)
			}
			again, againErr := linesUntilError(iotest.OneByteReader(bytes.NewReader(wide)))
			require.Equal(t, got, again)
			require.Equal(t, err, againErr)
		}
	})
}

func FuzzAFieldIsReadExactlyOrRefused(f *testing.F) {
	for _, value := range []string{`"seller"`, `"\ud83d\uded2"`, `"\ud83d"`, `"\\ud83d\ufffd"`, `6.00`, `"6"`, `-9223372036854775809`, `1e3`, `null`, `[]`} {
		f.Add(`{"k":` + value + `}`)
	}
	f.Fuzz(func(t *testing.T, line string) {
		object, err := jsonl.ParseObject([]byte(line))
		require.Equal(t, utf8.ValidString(line) && json.Valid([]byte(line)) && strings.TrimLeft(line, " \t\r")[0] == '{', err == nil)
		for name, raw := range object {
			text, err := object.Text(name)
			if err != nil {
				continue
			}
			require.NotEmpty(t, text)
			written := strings.Count(string(raw), "\ufffd") + strings.Count(strings.ToLower(string(raw)), `\ufffd`)
			require.LessOrEqual(t, strings.Count(text, "\ufffd"), written, "a character was replaced")
			if n, err := object.Int(name); err == nil {
				exact, ok := new(big.Rat).SetString(text)
				require.True(t, ok && exact.Cmp(big.NewRat(n, 1)) == 0, "%s was read as %d", raw, n)
			}
		}
	})
}
