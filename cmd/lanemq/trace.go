package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/internal/wire"
)

func traceCommand() *cobra.Command {
	var query lanemq.TraceQuery
	var limit int
	cmd := &cobra.Command{
		Use:   "trace [TERM]",
		Short: "Find messages, and show what has become of them and why they wait",
		Long: "Find the messages whose ID, key or sub-key is TERM, newest first. Show each one's life, its state in each group,\n" +
			"and what it waits for. A message must match TERM and each of --id, --key and --sub-key that is given.",
		Example: "  lanemq trace 536365\n  lanemq trace --topic orders --key seller-7 --sub-key 536365 --json",
		Args:    cobra.MaximumNArgs(1),
	}
	flags := cmd.Flags()
	flags.Var((*someText)(&query.Topic), "topic", "only this `TOPIC` (default: every topic)")
	flags.Var((*someText)(&query.ID), "id", "the message's `ID`")
	flags.Var((*someText)(&query.Key), "key", "its `KEY`")
	flags.Var((*someText)(&query.SubKey), "sub-key", "its `SUB-KEY`")
	flags.Var((*someText)(&query.Group), "group", "show only this `GROUP` (default: every group)")
	flags.Var(newAmount(&limit, 20), "limit", "the most messages to show")
	flags.IntVar(&query.PayloadBytes, "payload-bytes", 1024, "how much of each payload to show, from 0 to 65536")
	// A search that was narrowed unseen would say that a message does not exist.
	for _, name := range []string{"topic", "id", "key", "sub-key", "group"} {
		ignoreVariable(cmd.Flag(name))
	}
	cmd.PreRunE = func(_ *cobra.Command, args []string) error {
		if len(args) > 0 {
			query.Term = args[0]
		}
		switch size := query.PayloadBytes; {
		case query.Term+query.ID+query.Key+query.SubKey == "":
			return errors.New("say what to look for: an ID, a key or a sub-key, as in lanemq trace 536365")
		case size < 0 || size > wire.MaxTracedPayloadSize:
			return fmt.Errorf("--payload-bytes is %d; it must be from 0 to %d", size, wire.MaxTracedPayloadSize)
		case size == 0:
			query.PayloadBytes = -1
		}
		return nil
	}
	return showing(cmd, func(cmd *cobra.Command, admin *lanemq.Admin, _ []string, asJSON bool) error {
		return trace(cmd.Context(), admin, query, limit, cmd.ErrOrStderr(), func(m lanemq.TracedMessage) error {
			if asJSON {
				return printJSON(cmd.OutOrStdout(), toTracedJSON(m))
			}
			return printTraced(cmd, admin, m, query.Group, time.Now())
		})
	})
}

// trace fails if it finds nothing, so that a script can tell.
func trace(ctx context.Context, admin *lanemq.Admin, query lanemq.TraceQuery, limit int, notes io.Writer, show func(lanemq.TracedMessage) error) error {
	var page lanemq.TracePage
	var missed gaps
	shown := 0
	for more := true; more && shown < limit; more = page.Next != "" {
		var err error
		query.Limit, query.Cursor = min(limit-shown, wire.MaxTraced), page.Next
		if page, err = admin.Trace(ctx, query); err != nil {
			return err
		}
		missed.add(page.Unsearched)
		for _, m := range page.Messages {
			if err := show(m); err != nil {
				return err
			}
			shown++
		}
	}
	deleted := ""
	if !page.DeletedUntil.IsZero() {
		deleted = "retention has deleted messages from before " + showMoment(page.DeletedUntil) + ", and nothing is known of those"
	}
	switch err := missed.report(notes); {
	case err != nil:
		return err
	case shown == 0 && deleted != "":
		return errors.New("no message matches; " + deleted)
	case shown == 0:
		return errors.New("no message matches; an ID, a key or a sub-key must match in full")
	case page.Next != "":
		fmt.Fprintln(notes, "older messages may match too; raise --limit to see them")
	case deleted != "":
		fmt.Fprintln(notes, deleted)
	}
	return nil
}

// gaps are the partitions that a listing has left out.
type gaps struct {
	failed map[lanemq.Partition]bool
	first  error
	denied bool
}

func (g *gaps) add(unsearched []lanemq.Unsearched) {
	for _, u := range unsearched {
		if errors.Is(u.Err, lanemq.ErrDenied) {
			g.denied = true
			continue
		}
		if g.failed == nil {
			g.failed, g.first = map[lanemq.Partition]bool{}, fmt.Errorf("topic %s, partition %d: %s", u.Topic, u.Index, u.Err.Error())
		}
		g.failed[u.Partition] = true
	}
}

// report fails if the answer may be wrong for another reason than the user's rights.
func (g *gaps) report(notes io.Writer) error {
	if g.denied {
		fmt.Fprintln(notes, "this leaves out the topics that you have no right to search")
	}
	if g.first != nil {
		return fmt.Errorf("this leaves out %s that could not be asked; %w", partitions(len(g.failed)), g.first)
	}
	return nil
}

func showMoment(t time.Time) string { return t.UTC().Format("2006-01-02 15:04:05.000Z") }
