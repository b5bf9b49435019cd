package main

import (
	"errors"
	"fmt"

	"github.com/lanemq/lanemq"
)

// tally is what became of the lines that were sent.
type tally struct {
	deduplicated                bool
	stored, duplicates, unknown int64
	// through is the last line with no failure before it. stragglers were
	// stored after a failure, in its batch.
	through    int
	stragglers int64
	failed     bool
}

func (t *tally) add(line int, ack lanemq.Ack) {
	switch {
	case errors.Is(ack.Err, lanemq.ErrUnknownOutcome):
		t.unknown++
	case ack.Duplicate:
		t.duplicates++
	case ack.Err == nil:
		if t.stored++; t.failed {
			t.stragglers++
		}
	}
	if t.failed = t.failed || ack.Err != nil; !t.failed {
		t.through = line
	}
}

func (t tally) counts() string {
	text := messages(t.stored) + " stored"
	if t.deduplicated {
		text += ", " + counted(t.duplicates, "duplicate")
	}
	return text
}

func (t tally) String() string {
	text := t.counts()
	switch {
	case t.stragglers > 0:
		text += fmt.Sprintf(" (%d of them from after the line that failed)", t.stragglers)
	case t.through > 0:
		text += fmt.Sprintf(" (through line %d)", t.through)
	}
	if t.unknown > 0 {
		text += fmt.Sprintf(", and %d more may have been", t.unknown)
	}
	return text
}

func messages(n int64) string { return counted(n, "message") }

func counted(n int64, thing string) string {
	if n == 1 {
		return "1 " + thing
	}
	return fmt.Sprintf("%d %ss", n, thing)
}
