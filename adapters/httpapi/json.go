package httpapi

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

// maxNesting is for a whole body, and for a payload that is shown as JSON.
const maxNesting = 64

// readJSON reads the body into a struct, and refuses a field that the struct lacks.
func readJSON[T any](r *request, into *T) error {
	body, err := r.body(maxBodyBytes)
	if err != nil {
		return err
	}
	if err = checkJSON(body); err == nil {
		decoder := strictDecoder(body)
		if err = decoder.Decode(into); err == nil && len(bytes.TrimSpace(body[decoder.InputOffset():])) > 0 {
			err = errors.New("something follows its one value")
		}
	}
	if _, known := errors.AsType[*problem](err); err == nil || known {
		return err
	}
	return problemf(invalid, "the JSON body: %s", explain(err))
}

func strictDecoder(data []byte) *json.Decoder {
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	return decoder
}

// explain leaves Go's types out of a decoder's error.
func explain(err error) string {
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		if wrong.Field == "" {
			return fmt.Sprintf("it must be an object, not of type %s", wrong.Value)
		}
		return fmt.Sprintf("%s cannot be of type %s", wrong.Field, wrong.Value)
	}
	if errors.Is(err, io.EOF) {
		return "it is empty"
	}
	return strings.TrimPrefix(err.Error(), "json: ")
}

// checkJSON refuses deep nesting, and what a decoder would silently turn into
// U+FFFD, which would change a payload or make two keys one. It leaves the
// grammar to the decoder.
func checkJSON(data []byte) error {
	if !utf8.Valid(data) {
		return errors.New("it is not UTF-8; give bytes in base64")
	}
	depth, inString := 0, false
	for i := 0; i < len(data); i++ {
		switch c := data[i]; {
		case c == '"':
			inString = !inString
		case inString && c == '\\':
			if first := escapedRune(data[i:]); utf16.IsSurrogate(first) {
				if i += len(`\u0000`); utf16.DecodeRune(first, escapedRune(data[i:])) == utf8.RuneError {
					return errors.New("it has half of a surrogate pair; give bytes in base64")
				}
			}
			i++
		case inString:
		case c == '{' || c == '[':
			if depth++; depth > maxNesting {
				return fmt.Errorf("it is nested more than %d deep", maxNesting)
			}
		case c == '}' || c == ']':
			depth--
		}
	}
	return nil
}

// escapedRune reads the \uXXXX at the start of data, or returns 0.
func escapedRune(data []byte) rune {
	digits, ok := bytes.CutPrefix(data, []byte(`\u`))
	if !ok || len(digits) < 4 {
		return 0
	}
	n, _ := strconv.ParseUint(string(digits[:4]), 16, 16)
	return rune(n)
}
