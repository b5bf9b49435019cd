package main

import (
	"context"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/lanemq/lanemq"
)

// The table of dead messages is aligned and printed a page at a time. A page
// ends with the row that reaches either limit.
const (
	deadPageRows  = 1000
	deadPageBytes = 1 << 20
)

func deadCommand() *cobra.Command {
	redrive := resolving(&cobra.Command{
		Use:     "redrive",
		Short:   "Put dead messages back at the tail of their lanes",
		Long:    "Put dead messages at the tail of their lanes, for this group alone, in their first order and with their attempts at zero.",
		Example: "  lanemq dead redrive orders --group billing --all",
	}, deadMessages, "redriven", (*lanemq.Group).Redrive)
	drop := resolving(&cobra.Command{
		Use:     "drop",
		Short:   "Give dead messages up for good",
		Example: "  lanemq dead drop orders --group billing --at 0:1204,0:1210",
	}, deadMessages, "dropped", (*lanemq.Group).Drop)
	return commandGroup("dead", "List, redrive and drop a group's dead messages", deadListCommand(), redrive, drop)
}

func deadListCommand() *cobra.Command {
	var s selection
	cmd := &cobra.Command{
		Use:     "list TOPIC --group GROUP",
		Short:   "List a group's dead messages",
		Example: "  lanemq dead list orders --group billing --json > dead.jsonl",
		PreRunE: func(*cobra.Command, []string) error { return s.check() },
	}
	s.register(cmd.Flags())
	payloads := cmd.Flags().Bool("payloads", false, "add each payload to the table")
	asJSON := cmd.Flags().Bool("json", false, "print each whole message as one line of JSON")
	// What it lists is what a drop with the same flags would take.
	for _, name := range []string{"key", "sub-key", "at"} {
		refuseVariable(cmd.Flag(name))
	}
	return onGroup(cmd, func(ctx context.Context, t target) error {
		rows := newDeadTable(cmd.OutOrStdout(), *payloads)
		show := rows.add
		if *asJSON {
			show = func(m lanemq.DeadMessage) error { return printDeadJSON(cmd.OutOrStdout(), m) }
		}
		var dead, shown int64
		for m, err := range t.Dead(ctx) {
			if dead++; err == nil && s.matches(m) {
				shown++
				err = show(m)
			}
			if err != nil {
				_ = rows.flush() // the first error matters more
				return err
			}
		}
		if dead == 0 {
			fmt.Fprintf(cmd.ErrOrStderr(), "group %s has no dead messages\n", t.name)
		} else if shown == 0 {
			fmt.Fprintf(cmd.ErrOrStderr(), "group %s has %s, and none matches\n", t.name, counted(dead, "dead message"))
		}
		return rows.flush()
	})
}

type deadTable struct {
	w        io.Writer
	payloads bool
	page     *table
	bytes    int
	pending  bool
}

func newDeadTable(w io.Writer, payloads bool) *deadTable {
	heading := []any{"AT", "KEY", "SUB-KEY", "ATTEMPTS", "DEAD FOR", "LAST ERROR"}
	if payloads {
		heading = append(heading, "PAYLOAD")
	}
	return &deadTable{w: w, payloads: payloads, page: newTable(heading...)}
}

func (t *deadTable) add(m lanemq.DeadMessage) error {
	cells := []any{showLocation(m.Location), shorten(m.Key), shorten(m.SubKey), m.Attempts, roughly(time.Since(m.Since))}
	if t.payloads {
		t.page.add(append(cells, shorten(m.LastError), string(m.Payload))...)
		t.bytes += len(m.Payload)
	} else {
		t.page.add(append(cells, m.LastError)...)
	}
	if t.pending = true; len(t.page.rows) < deadPageRows && t.bytes < deadPageBytes {
		return nil
	}
	return t.flush()
}

func (t *deadTable) flush() error {
	if !t.pending {
		return nil
	}
	page := t.page
	t.page, t.bytes, t.pending = new(table), 0, false
	return page.print(t.w)
}

type deadJSON struct {
	At        string    `json:"at"`
	ID        string    `json:"id"`
	Key       string    `json:"key"`
	SubKey    string    `json:"sub_key"`
	Attempts  int       `json:"attempts"`
	LastError string    `json:"last_error"`
	Since     time.Time `json:"since"`
	contentJSON
}

func printDeadJSON(w io.Writer, m lanemq.DeadMessage) error {
	return printJSON(w, deadJSON{showLocation(m.Location), m.ID, m.Key, m.SubKey, m.Attempts, m.LastError, m.Since.UTC(), toContentJSON(m.Message)})
}
