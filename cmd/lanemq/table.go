package main

import (
	"fmt"
	"io"
	"strconv"
	"strings"
	"text/tabwriter"
	"unicode"
	"unicode/utf8"
)

// table aligns rows under a heading. Its cells may hold any text.
type table struct {
	rows [][]any
}

func newTable(heading ...any) *table { return &table{rows: [][]any{heading}} }

func (t *table) add(cells ...any) { t.rows = append(t.rows, cells) }

// print writes the table, after a line of its own for each of above.
func (t *table) print(w io.Writer, above ...string) error {
	var text strings.Builder
	for _, line := range above {
		text.WriteString(line + "\n")
	}
	for _, row := range t.rows {
		cells := make([]string, len(row))
		for i, cell := range row {
			cells[i] = inert(fmt.Sprint(cell))
		}
		text.WriteString(strings.Join(cells, "\t") + "\n")
	}
	aligned := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	if _, err := io.WriteString(aligned, text.String()); err != nil {
		return err
	}
	return aligned.Flush()
}

// inert escapes whatever a terminal would act on rather than show, and bytes
// that are not UTF-8.
func inert(text string) string {
	var shown strings.Builder
	for text != "" {
		r, size := utf8.DecodeRuneInString(text)
		if unicode.IsGraphic(r) && (r != utf8.RuneError || size > 1) {
			shown.WriteRune(r)
		} else {
			shown.WriteString(strings.Trim(strconv.QuoteToASCII(text[:size]), `"`))
		}
		text = text[size:]
	}
	return shown.String()
}

func partitions(n int) string { return counted(int64(n), "partition") }
