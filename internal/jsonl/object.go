package jsonl

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"
)

// maxListedFields bounds the names that an error about a missing field offers.
const maxListedFields = 12

// Object is the top-level fields of one line.
type Object map[string]json.RawMessage

// ParseObject reads a line that holds one JSON object.
func ParseObject(line []byte) (Object, error) {
	// encoding/json would replace the bad bytes, and so merge different keys.
	if !utf8.Valid(line) {
		return nil, errors.New("not UTF-8; save the input as UTF-8")
	}
	switch start := bytes.TrimLeft(line, " \t\r"); {
	case bytes.HasPrefix(start, []byte("[")):
		return nil, errors.New("expected one JSON object a line, found an array; jq -c '.[]' converts it")
	case !bytes.HasPrefix(start, []byte("{")):
		return nil, fmt.Errorf("expected one JSON object a line, found %.40q", line)
	}
	var object Object
	if err := json.Unmarshal(line, &object); err != nil {
		return nil, fmt.Errorf("expected one JSON object a line: %w", err)
	}
	return object, nil
}

// Text returns a field that is a string other than "", or a number. A number
// is kept as written, so that a long one loses no digits.
func (o Object) Text(name string) (string, error) {
	raw, ok := o[name]
	switch {
	case !ok:
		names := slices.Sorted(maps.Keys(o))
		return "", fmt.Errorf("field %q is missing (the line has %.40q)", name, names[:min(len(names), maxListedFields)])
	case string(raw) == "null":
		return "", fmt.Errorf("field %q is null", name)
	case string(raw) == `""`:
		return "", fmt.Errorf("field %q is empty", name)
	case raw[0] == '"':
		var text string
		err := json.Unmarshal(raw, &text)
		// encoding/json would give U+FFFD for each, and so merge different keys.
		if err == nil && strings.ContainsRune(text, utf8.RuneError) && HasLoneSurrogate(raw) {
			return "", fmt.Errorf("field %q is %.40s, which has half of a surrogate pair", name, raw)
		}
		return text, err
	case raw[0] == '-' || '0' <= raw[0] && raw[0] <= '9':
		return string(raw), nil
	}
	return "", fmt.Errorf("field %q is %.40s; it must be a string or a number", name, raw)
}

// escapes matches a whole surrogate pair, half of one as a group, or any other escape.
var escapes = regexp.MustCompile(`(?i)\\ud[89ab]..\\ud[c-f]..|(\\ud[89a-f]..)|\\.`)

// HasLoneSurrogate reports whether valid JSON has an escape that encoding/json would read as U+FFFD.
func HasLoneSurrogate(raw []byte) bool {
	return slices.ContainsFunc(escapes.FindAllSubmatch(raw, -1), func(match [][]byte) bool { return match[1] != nil })
}

// Int returns a field that is a whole number, also when a spreadsheet has
// written it as "6" or 6.0.
func (o Object) Int(name string) (int64, error) {
	text, err := o.Text(name)
	if err != nil {
		return 0, err
	}
	digits := text
	// In a string, "6.000" may mean six thousand.
	if whole, fraction, ok := bytes.Cut(o[name], []byte(".")); ok && len(bytes.Trim(fraction, "0")) == 0 {
		digits = string(whole)
	}
	n, err := strconv.ParseInt(digits, 10, 64)
	if err != nil {
		return 0, fmt.Errorf("field %q is %.40s; it must be a whole number", name, o[name])
	}
	return n, nil
}
