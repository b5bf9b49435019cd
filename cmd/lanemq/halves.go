package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/google/uuid"
	"github.com/spf13/cobra"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/internal/wire"
)

// maxAnswerBytes bounds the line that answers a question.
const maxAnswerBytes = 64

func halvesCommand() *cobra.Command {
	return commandGroup("halves", "List undecided half messages, and decide them by hand", halvesListCommand(),
		decideCommand("commit", "Commit", "committed", "has committed", (*lanemq.Admin).CommitHalves),
		decideCommand("rollback", "Roll back", "rolled back", "did not commit, and never will", (*lanemq.Admin).RollbackHalves))
}

func halvesListCommand() *cobra.Command {
	var query lanemq.HalvesQuery
	var limit int
	var transaction string
	cmd := &cobra.Command{Use: "list", Short: "List undecided halves, oldest first", Args: cobra.NoArgs}
	cmd.Flags().Var((*someText)(&query.Topic), "topic", "only this `TOPIC` (default: every topic)")
	cmd.Flags().Var((*someText)(&transaction), "transaction", "only those of this `TRANSACTION`")
	cmd.Flags().Var(newAmount(&limit, 100), "limit", "the most halves to show")
	ignoreVariable(cmd.Flag("topic"))
	ignoreVariable(cmd.Flag("transaction"))
	cmd.PreRunE = func(*cobra.Command, []string) (err error) {
		if transaction != "" {
			query.Transaction, err = parseTransaction(transaction)
		}
		return err
	}
	return showing(cmd, func(cmd *cobra.Command, admin *lanemq.Admin, _ []string, asJSON bool) error {
		var page lanemq.HalvesPage
		var missed gaps
		shown := 0
		for more := true; more && shown < limit; more, shown = page.Next != "", shown+len(page.Halves) {
			var err error
			query.Limit, query.Cursor = min(limit-shown, wire.MaxListed), page.Next
			if page, err = admin.Halves(cmd.Context(), query); err == nil {
				err = printHalves(cmd.OutOrStdout(), page.Halves, asJSON)
			}
			if err != nil {
				return err
			}
			missed.add(page.Unsearched)
		}
		err := missed.report(cmd.ErrOrStderr())
		if err == nil && shown == 0 {
			fmt.Fprintln(cmd.ErrOrStderr(), "no half is undecided")
		} else if page.Next != "" {
			fmt.Fprintln(cmd.ErrOrStderr(), "there are newer halves too; raise --limit to see them")
		}
		return err
	})
}

func parseTransaction(text string) (uuid.UUID, error) {
	id, err := uuid.Parse(text)
	if err != nil || id == uuid.Nil {
		return id, fmt.Errorf("%.64q is not a transaction; expected a UUID, as lanemq halves list shows it", text)
	}
	return id, nil
}

type halfJSON struct {
	Transaction   uuid.UUID  `json:"transaction"`
	ProducerGroup string     `json:"producer_group"`
	Database      uuid.UUID  `json:"database,omitzero"`
	Topic         string     `json:"topic"`
	At            string     `json:"at"`
	Messages      int        `json:"messages"`
	Lanes         []laneJSON `json:"lanes"`
	PreparedAt    time.Time  `json:"prepared_at"`
	Age           int64      `json:"age_ms"`
	InDoubt       bool       `json:"in_doubt"`
	Restored      bool       `json:"restored"`
	Checks        int        `json:"checks"`
}

type laneJSON struct {
	Key    string `json:"key"`
	SubKey string `json:"sub_key"`
}

func printHalves(w io.Writer, halves []lanemq.UndecidedHalf, asJSON bool) error {
	var objects []halfJSON
	rows := newTable("TRANSACTION", "PRODUCER GROUP", "TOPIC", "AT", "MESSAGES", "AGE", "STATE", "CHECKS", "KEYS")
	for _, h := range halves {
		var lanes []laneJSON
		var keys []string
		for _, lane := range h.Lanes {
			lanes, keys = append(lanes, laneJSON(lane)), append(keys, shorten(strings.TrimSuffix(lane.Key+"/"+lane.SubKey, "/")))
		}
		state := "undecided"
		if h.InDoubt {
			state = "in doubt"
		}
		if h.Restored {
			state += ", restored"
		}
		at := showLocation(h.Location)
		rows.add(h.Transaction, h.ProducerGroup, h.Topic, at, h.Messages, roughly(h.Age), state, h.Checks, strings.Join(keys, ", "))
		objects = append(objects, halfJSON{
			h.Transaction, h.ProducerGroup, h.Database, h.Topic, at, h.Messages, lanes, h.PreparedAt.UTC(), h.Age.Milliseconds(), h.InDoubt, h.Restored, h.Checks,
		})
	}
	if asJSON || len(halves) == 0 {
		return printJSON(w, objects...)
	}
	return rows.print(w)
}

func decideCommand(name, verb, done, when string, decide func(*lanemq.Admin, context.Context, string, uuid.UUID) (int, error)) *cobra.Command {
	var broker clientFlags
	var topic string
	var yes bool
	caution := "That is right only if its database transaction " + when + ". It cannot be undone.\n" +
		"Halves in topics that you may not see are left out, which would split the transaction."
	cmd := &cobra.Command{
		Use:   name + " TRANSACTION",
		Short: verb + " a transaction's halves in its producer's stead",
		Long:  verb + " a transaction's undecided halves, in every topic, in its producer's stead.\n" + caution,
		Args:  cobra.ExactArgs(1),
	}
	cmd.Flags().SortFlags = false
	cmd.Flags().Var((*someText)(&topic), "topic", "only those in this `TOPIC`, which may split the transaction")
	cmd.Flags().BoolVar(&yes, "yes", false, "do not ask")
	refuseVariable(cmd.Flag("topic"))
	ignoreVariable(cmd.Flag("yes"))
	broker.register(cmd.Flags())
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		id, err := parseTransaction(args[0])
		if err != nil {
			return err
		}
		client, err := broker.newClient()
		if err != nil {
			return err
		}
		defer client.Close()
		if !yes {
			query := lanemq.HalvesQuery{Topic: topic, Transaction: id, Limit: wire.MaxListed}
			if err := askToDecide(cmd, client.Admin(), query, caution+"\n"+verb+" the transaction? [y/N] "); err != nil {
				return broker.explain(err)
			}
		}
		// Not withAdmin: after an interrupt too, the error says what had been done.
		n, err := decide(client.Admin(), cmd.Context(), topic, id)
		switch {
		case err != nil && n > 0:
			return fmt.Errorf("%w; it was %s in %s, so repeat the command", broker.explain(err), done, partitions(n))
		case err == nil && n == 0:
			fmt.Fprintf(cmd.ErrOrStderr(), "transaction %s had been %s already\n", id, done)
		case err == nil:
			fmt.Fprintf(cmd.ErrOrStderr(), "transaction %s %s in %s\n", id, done, partitions(n))
		}
		return broker.explain(err)
	}
	return cmd
}

// askToDecide shows what would be decided, and fails unless the answer is yes.
func askToDecide(cmd *cobra.Command, admin *lanemq.Admin, query lanemq.HalvesQuery, question string) error {
	page, err := admin.Halves(cmd.Context(), query)
	if err != nil {
		return err
	}
	if len(page.Halves) == 0 && len(page.Unsearched) == 0 {
		return fmt.Errorf("transaction %s has no undecided half; see lanemq halves list", query.Transaction)
	}
	if err := printHalves(cmd.ErrOrStderr(), page.Halves, false); err != nil {
		return err
	}
	fmt.Fprint(cmd.ErrOrStderr(), question)
	answer := make(chan string, 1)
	go func() { // a read cannot be interrupted, so after a signal this ends with the process
		line, _ := bufio.NewReader(io.LimitReader(cmd.InOrStdin(), maxAnswerBytes)).ReadString('\n')
		answer <- strings.ToLower(strings.TrimSpace(line))
	}()
	select {
	case line := <-answer:
		if line == "y" || line == "yes" {
			return nil
		}
	case <-cmd.Context().Done():
	}
	fmt.Fprintln(cmd.ErrOrStderr())
	return errors.New("nothing was decided; answer yes, or give --yes")
}

// suggestHalf spells the command that lists a transaction's halves.
func (t target) suggestHalf(transaction uuid.UUID) string {
	words := append([]string{"--transaction", transaction.String()}, t.reach...)
	return "lanemq halves list " + shellWords(words...)
}
