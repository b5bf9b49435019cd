package jsonl_test

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"
	"testing/iotest"
	"unicode/utf16"

	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq/internal/jsonl"
)

// readAll returns "number:line" for each line, and the error that is not io.EOF.
func readAll(input io.Reader, maxBytes int) (lines []string, err error) {
	r := jsonl.NewReader(input, maxBytes)
	for {
		line, err := r.Next()
		if errors.Is(err, io.EOF) {
			return lines, nil
		} else if err != nil {
			return lines, fmt.Errorf("%d: %w", r.Line(), err)
		}
		lines = append(lines, fmt.Sprintf("%d:%s", r.Line(), line))
	}
}

func inUTF16(order binary.AppendByteOrder, text string) string {
	var b []byte
	for _, unit := range utf16.Encode([]rune(text)) {
		b = order.AppendUint16(b, unit)
	}
	return string(b)
}

func TestLinesAsPeopleSaveThem(t *testing.T) {
	for name, c := range map[string]struct {
		input string
		want  []string
	}{
		"empty":             {"", nil},
		"only a mark":       {"\ufeff", nil},
		"no final newline":  {"a\nb", []string{"1:a", "2:b"}},
		"CRLF":              {"a\r\nb\r\n", []string{"1:a", "2:b"}},
		"blank lines":       {"\na\n \t\r\n\nb\n\n", []string{"2:a", "5:b"}},
		"spaces are kept":   {" a \r\n", []string{"1: a "}},
		"a CR further on":   {"a\nb\rc\n", []string{"1:a", "2:b\rc"}},
		"marks":             {"\ufeffa\n\ufeffb\n", []string{"1:a", "2:b"}},
		"bytes are kept":    {"\xff\n\xe9\n", []string{"1:\xff", "2:\xe9"}},
		"one high byte":     {"\xff", []string{"1:\xff"}},
		"UTF-16 little end": {inUTF16(binary.LittleEndian, "\ufeffé😀\r\nb"), []string{"1:é😀", "2:b"}},
		"UTF-16 big end":    {inUTF16(binary.BigEndian, "\ufeffé😀\r\nb"), []string{"1:é😀", "2:b"}},
	} {
		t.Run(name, func(t *testing.T) {
			got, err := readAll(iotest.OneByteReader(strings.NewReader(c.input)), 100)
			require.NoError(t, err)
			require.Equal(t, c.want, got)
		})
	}
}

func TestInputThatWouldBeMisreadIsRefused(t *testing.T) {
	for input, want := range map[string]string{
		"a\rb\rc\r\n":                           "CR alone",
		"\na\rb\rc\r":                           "CR alone",
		"\xff\xfea\x00b":                        "half a character",
		"\xff\xfea\x00\x3d\xd8":                 "half a character",
		"\xff\xfe\x3d\xd8a\x00\n\x00":           "half a character",
		"\xfe\xff\xde\x00\x00a\x00\n":           "half a character",
		"a\rb\r":                                "CR alone",
		strings.Repeat("a\r", 100_000):          "CR alone",
		inUTF16(binary.LittleEndian, "{}\n"):    "UTF-16",
		inUTF16(binary.BigEndian, "{}\n"):       "UTF-16",
		"\xff\xfe\x00\x00a\x00\x00\x00":         "UTF-32",
		"\x1f\x8b\x08\x00\x00\x00\x00\x00\x00x": "unpack",
	} {
		lines, err := readAll(strings.NewReader(input), 100)
		require.ErrorContains(t, err, want)
		require.Empty(t, lines)
	}
}

// endless is a line that never ends.
type endless struct{}

func (endless) Read(p []byte) (int, error) { return copy(p, strings.Repeat("x", len(p))), nil }

func TestLimit(t *testing.T) {
	const limit = 200_000
	longest := strings.Repeat("x", limit)
	lines, err := readAll(strings.NewReader("\ufeff"+longest+"\r\n"+longest+"x\n"), limit)
	require.Equal(t, []string{"1:" + longest}, lines)
	require.EqualError(t, err, "2: longer than the limit of 200000 bytes")

	_, err = readAll(endless{}, limit)
	require.ErrorContains(t, err, "limit")
}

func TestNextReadsNoFurtherThanItsLine(t *testing.T) {
	broken := errors.New("broken")
	lines, err := readAll(io.MultiReader(strings.NewReader("a\nhalf"), iotest.ErrReader(broken)), 100)
	require.Equal(t, []string{"1:a"}, lines)
	require.ErrorIs(t, err, broken)
}

func TestParseObjectRefuses(t *testing.T) {
	for _, line := range []string{`{"a":1`, `[{"a":1}]`, `null`, `a,b`, `{"a":1},`, `{"a":1}{"a":2}`} {
		_, err := jsonl.ParseObject([]byte(line))
		require.ErrorContains(t, err, "one JSON object a line", line)
	}
	_, err := jsonl.ParseObject([]byte("{\"a\":\"\xe9\"}"))
	require.ErrorContains(t, err, "not UTF-8")
}

func field(t *testing.T, value string) jsonl.Object {
	t.Helper()
	object, err := jsonl.ParseObject([]byte(` { "f" : ` + value + ` } `))
	require.NoError(t, err)
	return object
}

func TestText(t *testing.T) {
	for value, want := range map[string]string{
		`"a\u00e9"`: "aé", `12345678901234567890123`: "12345678901234567890123", `-1.50`: "-1.50", `1e3`: "1e3",
		`"\ufffd\uD83D\ude00\\ud800"`: "\ufffd\U0001F600\\ud800",
	} {
		got, err := field(t, value).Text("f")
		require.NoError(t, err)
		require.Equal(t, want, got)
	}
	for value, want := range map[string]string{
		`null`: "is null", `""`: "is empty", `true`: "a string or a number", `{"g":1}`: "a string or a number",
		`"a\ud800"`: "surrogate", `"\ude00\ud83d"`: "surrogate",
	} {
		_, err := field(t, value).Text("f")
		require.ErrorContains(t, err, want)
	}
	_, err := field(t, "1").Text("F")
	require.EqualError(t, err, `field "F" is missing (the line has ["f"])`)
}

func TestInt(t *testing.T) {
	for value, want := range map[string]int64{`6`: 6, `-6`: -6, `"6"`: 6, `60.00`: 60} {
		got, err := field(t, value).Int("f")
		require.NoError(t, err)
		require.Equal(t, want, got)
	}
	for _, value := range []string{`2.55`, `"6.000"`, `"1,000"`, `"six"`, `1.0e3`, `99999999999999999999`} {
		_, err := field(t, value).Int("f")
		require.ErrorContains(t, err, "whole number", value)
	}
}
