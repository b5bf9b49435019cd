package console

import (
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// piece is a stretch of a user's text. An escaped one spells out what would be
// invisible or would reorder its neighbours, and is styled so that no text can pass for it.
type piece struct {
	Text    string
	Escaped bool
}

// pieces splits text for the template "text". Markup is left to html/template.
func pieces(text string) []piece { return split(text, "") }

// blockPieces is for text that may have lines, such as a payload.
func blockPieces(text string) []piece { return split(text, "\n\t") }

func split(text, kept string) (all []piece) {
	var run strings.Builder
	escaping := false
	flush := func() {
		if run.Len() > 0 {
			all = append(all, piece{run.String(), escaping})
			run.Reset()
		}
	}
	for text != "" {
		r, size := utf8.DecodeRuneInString(text)
		next := text[:size]
		hidden := r == utf8.RuneError && size == 1 || !unicode.IsGraphic(r) && !strings.ContainsRune(kept, r)
		if hidden != escaping {
			flush()
			escaping = hidden
		}
		if hidden {
			next = strings.Trim(strconv.QuoteToASCII(next), `"`)
		}
		run.WriteString(next)
		text = text[size:]
	}
	flush()
	return all
}

// plain is for where no element can be, such as an attribute.
func plain(text string) string {
	var shown strings.Builder
	for _, p := range pieces(text) {
		shown.WriteString(p.Text)
	}
	return shown.String()
}

// payloadText leaves out a last character that the cut has halved, which would look like bad data.
func payloadText(payload []byte, size int) string {
	for i := len(payload) - 1; len(payload) < size && i >= max(len(payload)-utf8.UTFMax, 0); i-- {
		if utf8.RuneStart(payload[i]) && !utf8.FullRune(payload[i:]) {
			return string(payload[:i])
		}
	}
	return string(payload)
}
