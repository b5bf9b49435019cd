package main

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/lanemq/lanemq"
)

// selection is the flags that name failed messages.
type selection struct {
	all         bool
	key, subKey string
	at          locations
}

func (s *selection) register(flags *pflag.FlagSet) {
	s.at = locations{}
	flags.Var((*someText)(&s.key), "key", "those of this `KEY`")
	flags.Var((*someText)(&s.subKey), "sub-key", "with --key: only those of this `SUB-KEY`")
	flags.Var(s.at, "at", "the one at `PARTITION:OFFSET`; repeat it, or use commas, for more")
	flags.BoolVar(&s.all, "all", false, "all of them")
	ignoreVariable(flags.Lookup("all"))
}

func (s *selection) narrows() bool { return s.key != "" || len(s.at) > 0 }

func (s *selection) check() error {
	switch {
	case s.subKey != "" && s.key == "":
		return errors.New("--sub-key needs --key")
	case s.all && s.narrows():
		return errors.New("--all cannot be used with --key or --at")
	}
	return nil
}

func (s *selection) matches(m lanemq.DeadMessage) bool {
	return (s.key == "" || s.key == m.Key) && (s.subKey == "" || s.subKey == m.SubKey) && (len(s.at) == 0 || s.at[m.Location])
}

func (s *selection) forClient() lanemq.Selection {
	selected := lanemq.Selection{All: s.all, Key: s.key, SubKey: s.subKey}
	for at := range s.at {
		selected.At = append(selected.At, at)
	}
	return selected
}

// failedKind is what a command selects from, and the command that lists those.
type failedKind struct{ name, listedBy string }

var (
	failingMessages = failedKind{"held or failing", "lanes"}
	deadMessages    = failedKind{"dead", "dead list"}
)

// resolving makes cmd act on the messages that its flags select.
func resolving(cmd *cobra.Command, kind failedKind, done string, act func(*lanemq.Group, context.Context, lanemq.Selection) (int, error)) *cobra.Command {
	var s selection
	s.register(cmd.Flags())
	cmd.Use += " TOPIC --group GROUP (--key KEY | --at PARTITION:OFFSET | --all)"
	cmd.PreRunE = func(*cobra.Command, []string) error {
		if !s.all && !s.narrows() && s.subKey == "" {
			return errors.New("say which messages, with --key, --at or --all on the command line")
		}
		return s.check()
	}
	return changeGroup(cmd, func(ctx context.Context, t target) error {
		n, err := act(t.Group, ctx, s.forClient())
		if err == nil && n == 0 && !s.all {
			return fmt.Errorf("no %s message matches; see %s", kind.name, t.suggest(kind.listedBy))
		}
		if err == nil && n < len(s.at) {
			done += fmt.Sprintf(", of the %d that --at names", len(s.at))
		}
		return report(cmd, n, done, err)
	})
}

// someText refuses an empty value, which would select as if the flag were not there.
type someText string

func (t *someText) Type() string   { return "string" }
func (t *someText) String() string { return string(*t) }

func (t *someText) Set(text string) error {
	if text == "" {
		return errors.New("it is empty")
	}
	*t = someText(text)
	return nil
}

// locations is the repeatable --at.
type locations map[lanemq.Location]bool

func (l locations) Type() string   { return "location" }
func (l locations) String() string { return "" }

func (l locations) Set(list string) error {
	for text := range strings.SplitSeq(list, ",") {
		before, after, _ := strings.Cut(strings.TrimSpace(text), ":")
		partition, partitionErr := strconv.ParseUint(before, 10, 16)
		offset, offsetErr := strconv.ParseUint(after, 10, 64)
		if partitionErr != nil || offsetErr != nil {
			return errors.New("expected PARTITION:OFFSET, such as 0:1204")
		}
		l[lanemq.Location{Partition: int(partition), Offset: offset}] = true
	}
	return nil
}

func showLocation(at lanemq.Location) string { return fmt.Sprintf("%d:%d", at.Partition, at.Offset) }
