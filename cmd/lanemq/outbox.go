package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/lanemq/lanemq/outbox"
)

func outboxCommand() *cobra.Command {
	return commandGroup("outbox", "Show an outbox's backlog, and retry or drop its parked rows",
		outboxStatusCommand(), outboxParkedCommand(), outboxRetryCommand(), outboxDropCommand())
}

// onOutbox gives cmd the database's flags, and has it run use.
func onOutbox(cmd *cobra.Command, use func(ctx context.Context, box anyOutbox) error) *cobra.Command {
	var db databaseFlags
	db.register(cmd.Flags())
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		return db.withOutbox(cmd.Context(), nil, func(box anyOutbox) error { return use(cmd.Context(), box) })
	}
	return cmd
}

func outboxStatusCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "status", Short: "Show the backlog and its age", Args: noArguments(databaseAdvice)}
	var asJSON bool
	registerJSON(cmd.Flags(), &asJSON)
	return onOutbox(cmd, func(ctx context.Context, box anyOutbox) error {
		s, err := box.Status(ctx)
		if err != nil {
			return err
		}
		if asJSON {
			return printJSON(cmd.OutOrStdout(), map[string]int64{
				"backlog": s.Backlog, "oldest_ms": s.OldestAge.Milliseconds(), "parked": s.Parked, "relays": int64(s.Relays),
			})
		}
		rows := newTable("BACKLOG", "OLDEST", "PARKED", "RELAYS")
		rows.add(s.Backlog, s.OldestAge.Round(time.Millisecond), s.Parked, s.Relays)
		return rows.print(cmd.OutOrStdout())
	})
}

type parkedJSON struct {
	Position int64  `json:"position"`
	Topic    string `json:"topic"`
	Key      string `json:"key"`
	Age      int64  `json:"parked_for_ms"`
	Reason   string `json:"reason"`
}

func outboxParkedCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "parked", Short: "List the rows that wait for an operator", Args: noArguments(databaseAdvice)}
	var asJSON bool
	registerJSON(cmd.Flags(), &asJSON)
	return onOutbox(cmd, func(ctx context.Context, box anyOutbox) error {
		if asJSON {
			return eachParkedPage(ctx, box, func(page []outbox.ParkedRow) error {
				objects := make([]parkedJSON, len(page))
				for i, r := range page {
					objects[i] = parkedJSON{r.Position, r.Topic, r.Key, r.Age.Milliseconds(), r.Reason}
				}
				return printJSON(cmd.OutOrStdout(), objects...)
			})
		}
		rows := newTable("POSITION", "TOPIC", "KEY", "PARKED FOR", "REASON")
		// A page at a time, so that memory does not grow with their number.
		err := eachParkedPage(ctx, box, func(page []outbox.ParkedRow) error {
			for _, r := range page {
				rows.add(r.Position, shorten(r.Topic), shorten(r.Key), r.Age.Round(time.Second), r.Reason)
			}
			defer func() { rows.rows = nil }()
			return rows.print(cmd.OutOrStdout())
		})
		if err != nil {
			return err
		}
		return rows.print(cmd.OutOrStdout()) // the heading, if there was no page
	})
}

// shorten keeps one long cell from widening every line.
func shorten(text string) string {
	if short := fmt.Sprintf("%.64s", text); short != text {
		return short + "..."
	}
	return text
}

func eachParkedPage(ctx context.Context, box anyOutbox, use func([]outbox.ParkedRow) error) error {
	for after := int64(0); ; {
		page, err := box.Parked(ctx, after)
		if err != nil || len(page) == 0 {
			return err
		}
		if err := use(page); err != nil {
			return err
		}
		after = page[len(page)-1].Position
	}
}

func outboxRetryCommand() *cobra.Command {
	var all bool
	var positions []int64
	cmd := &cobra.Command{
		Use: "retry POSITION... | --all", Short: "Have the relay read parked rows again",
		PreRunE: func(_ *cobra.Command, args []string) (err error) {
			if all && len(args) > 0 {
				return errors.New("give positions or --all, not both")
			} else if !all {
				positions, err = parsePositions(args)
			}
			return err
		},
	}
	cmd.Flags().BoolVar(&all, "all", false, "every row that is parked")
	ignoreVariable(cmd.Flags().Lookup("all"))
	return onOutbox(cmd, func(ctx context.Context, box anyOutbox) error {
		retry := func(positions []int64) error {
			return tell(cmd, "released", positions, box.Retry(ctx, positions...))
		}
		if !all {
			return retry(positions)
		}
		return eachParkedPage(ctx, box, func(page []outbox.ParkedRow) error {
			positions := make([]int64, len(page))
			for i, r := range page {
				positions[i] = r.Position
			}
			return retry(positions)
		})
	})
}

func outboxDropCommand() *cobra.Command {
	var positions []int64
	cmd := &cobra.Command{
		Use: "drop POSITION...", Short: "Delete parked rows for good, and let their keys go on",
		PreRunE: func(_ *cobra.Command, args []string) (err error) {
			positions, err = parsePositions(args)
			return err
		},
	}
	return onOutbox(cmd, func(ctx context.Context, box anyOutbox) error {
		return tell(cmd, "dropped", positions, box.Drop(ctx, positions...))
	})
}

func parsePositions(args []string) (positions []int64, err error) {
	if len(args) == 0 {
		return nil, errors.New("expected positions, as lanemq outbox parked lists them")
	}
	positions = make([]int64, len(args))
	for i, arg := range args {
		if positions[i], err = strconv.ParseInt(arg, 10, 64); err != nil {
			return nil, fmt.Errorf("argument %d is not a position, as lanemq outbox parked lists them", i+1)
		}
	}
	slices.Sort(positions)
	return slices.Compact(positions), nil
}

// tell says what has been done to rows, unless it has failed with err.
func tell(cmd *cobra.Command, done string, positions []int64, err error) error {
	if err == nil {
		fmt.Fprintf(cmd.ErrOrStderr(), "rows %s: %d\n", done, len(positions))
	}
	return err
}
