package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/lanemq/lanemq"
)

func groupCommand() *cobra.Command {
	return commandGroup("group", "Manage a topic's groups, and retry or skip their failing messages",
		groupListCommand(), groupCreateCommand(), groupSetCommand(), groupSeekCommand(), groupPauseCommand(), groupResumeCommand(),
		groupPausedCommand(), groupRetryCommand(), groupSkipCommand(), groupDeleteCommand())
}

func groupListCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "list TOPIC", Short: "List a topic's groups, with their backlogs and settings", Args: oneTopic}
	return showing(cmd, func(cmd *cobra.Command, admin *lanemq.Admin, args []string, asJSON bool) error {
		topic, err := admin.Topic(cmd.Context(), args[0])
		if err != nil {
			return err
		}
		if topic.UnlistedGroups > 0 {
			defer fmt.Fprintf(cmd.ErrOrStderr(), "the list leaves out the newest %s\n", counted(int64(topic.UnlistedGroups), "group"))
		}
		if asJSON {
			return printJSON(cmd.OutOrStdout(), groupsJSON(topic)...)
		}
		return printGroups(cmd.OutOrStdout(), args[0], topic)
	})
}

const noGroups = "It has no groups. Its first consumer makes one, and so does lanemq group create."

func topicLine(name string, t lanemq.TopicStatus) string {
	return fmt.Sprintf("Topic %s: %s, %d stored, %d delayed, %d undecided", name, partitions(t.Partitions), t.Stored, t.Delayed, t.Undecided)
}

func printGroups(w io.Writer, name string, topic lanemq.TopicStatus) error {
	if len(topic.Groups) == 0 {
		return new(table).print(w, topicLine(name, topic), noGroups)
	}
	states := newTable("GROUP", "BACKLOG", "FAILING", "HELD", "DEAD", "DROPPED", "EXPIRED", "CONSUMERS", "PAUSED")
	settings := newTable("GROUP", "ON FAILURE", "STRICT", "LIMITS", "FILTER")
	for _, group := range slices.Sorted(maps.Keys(topic.Groups)) {
		g := topic.Groups[group]
		states.add(group, g.Backlog, g.Failing, g.Held, g.Dead, g.Dropped, g.Expired, g.Consumers, showPaused(g))
		settings.add(group, showPolicy(g.FailurePolicy), g.Strict, showLimits(g), cmp.Or(filterFlags(g.Filter), none))
	}
	if err := states.print(w, topicLine(name, topic), ""); err != nil {
		return err
	}
	return settings.print(w, "")
}

func showPaused(g lanemq.GroupStatus) string {
	var paused []string
	if g.Paused {
		paused = append(paused, "group")
	}
	if g.PausedKeys > 0 {
		paused = append(paused, counted(int64(g.PausedKeys), "key"))
	}
	return cmp.Or(strings.Join(paused, " and "), "no")
}

func groupCreateCommand() *cobra.Command {
	var cfg lanemq.GroupConfig
	cmd := &cobra.Command{
		Use:   "create TOPIC --group GROUP",
		Short: "Make a group, so that it collects messages before its first consumer",
		Long: "Make a group, and its topic if need be. Its filter and --strict cannot be changed later.\n" +
			"A group that exists with the same filter stays where it is, and takes the failure and limit flags that are given.",
		Example: `  lanemq group create orders --group billing --start latest --filter 'metadata.type == "paid"' --max-attempts 10`,
	}
	registerGroup(cmd.Flags(), &cfg)
	registerPolicy(cmd.Flags(), &cfg.FailurePolicy)
	limits := registerLimits(cmd.Flags())
	return onGroup(cmd, func(ctx context.Context, t target) error {
		outcome := "exists, and stays where it is"
		status, err := t.status(ctx)
		if errors.Is(err, lanemq.ErrNotFound) {
			outcome = "created"
		} else if err != nil {
			return err
		}
		if cfg.Limits, err = limits.onto(ctx, t, status); err != nil {
			return err
		}
		if err := t.Create(ctx, cfg); err != nil {
			return explainMismatch(ctx, t, cfg, err)
		}
		fmt.Fprintf(cmd.ErrOrStderr(), "group %s %s\n", t.name, outcome)
		return nil
	})
}

func groupSetCommand() *cobra.Command {
	var policy lanemq.FailurePolicy
	var limits limitFlags
	cmd := &cobra.Command{
		Use:   "set TOPIC --group GROUP",
		Short: "Change a group's failure policy or limits",
		Long: "Change the parts of a group's failure policy and limits that are given. A policy holds from each message's next failure on.\n" +
			"A consumer that has a policy of its own sets that when it joins.",
		Example: "  lanemq group set orders --group billing --max-attempts 10 --on-limit dead",
		PreRunE: func(*cobra.Command, []string) error {
			if policy == (lanemq.FailurePolicy{}) && !limits.given() {
				return errors.New("nothing to set; give --min-backoff, --max-backoff, --max-attempts, --on-limit, --limit-idle, --limit-messages or --limit-bytes")
			}
			return nil
		},
	}
	registerPolicy(cmd.Flags(), &policy)
	limits = registerLimits(cmd.Flags())
	return changeGroup(cmd, func(ctx context.Context, t target) error {
		if limits.given() {
			// To create a group that exists is how its limits are replaced.
			has, err := t.status(ctx)
			cfg := lanemq.GroupConfig{Filter: has.Filter, Strict: has.Strict, FailurePolicy: policy}
			if err == nil {
				cfg.Limits, err = limits.onto(ctx, t, has)
			}
			if err == nil {
				err = t.Create(ctx, cfg)
			}
			if err != nil {
				return err
			}
			return tellStatus(cmd, t, "changed", func(g lanemq.GroupStatus) string { return showPolicy(g.FailurePolicy) + "; limits: " + showLimits(g) })
		}
		if err := t.SetFailurePolicy(ctx, policy); err != nil {
			return err
		}
		return tellStatus(cmd, t, "changed", func(g lanemq.GroupStatus) string { return showPolicy(g.FailurePolicy) })
	})
}

// tellStatus says what has been done to a group, and how a part of it now stands.
func tellStatus(cmd *cobra.Command, t target, done string, show func(lanemq.GroupStatus) string) error {
	status, err := t.status(cmd.Context())
	if err != nil {
		return fmt.Errorf("group %s %s, but its state is not known: %w", t.name, done, err)
	}
	fmt.Fprintf(cmd.ErrOrStderr(), "group %s %s; %s\n", t.name, done, show(status))
	return nil
}

func groupSeekCommand() *cobra.Command {
	var to lanemq.Position
	cmd := &cobra.Command{
		Use:   "seek TOPIC --group GROUP --to POSITION",
		Short: "Move a group back or forward",
		Long: "Have a group handle every stored message from a position on, confirmed or not, and give up the\n" +
			"unconfirmed ones before it. Dead messages before it stay. Consumers may keep running.",
		Example: "  lanemq group seek orders --group billing --to 2h",
		PreRunE: func(cmd *cobra.Command, _ []string) error {
			if !cmd.Flags().Changed("to") {
				return errors.New("--to is required: " + positionHelp)
			}
			return nil
		},
	}
	cmd.Flags().Var(&position{to: &to}, "to", positionHelp+" (required)")
	return changeGroup(cmd, func(ctx context.Context, t target) error {
		n, err := t.Seek(ctx, to)
		return report(cmd, n, "given up by moving group "+t.name, err)
	})
}

func groupDeleteCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "delete TOPIC --group GROUP",
		Short: "Delete a group, and give up its unconfirmed and dead messages",
		Long:  "Delete a group, and give up its unconfirmed and dead messages. Its consumers end with an error.",
	}
	return changeGroup(cmd, func(ctx context.Context, t target) error {
		n, err := t.Delete(ctx)
		return report(cmd, n, "given up by deleting group "+t.name, err)
	})
}

func groupPauseCommand() *cobra.Command {
	return pausing(&cobra.Command{
		Use:   "pause TOPIC --group GROUP [--key KEY]",
		Short: "Stop handing out a group's messages, or one key's",
		Long:  "Stop handing out a group's messages, or one key's. Publishing goes on, and so do the runs that consumers have.",
	}, "paused", (*lanemq.Group).Pause, (*lanemq.Group).PauseKey)
}

func groupResumeCommand() *cobra.Command {
	return pausing(&cobra.Command{
		Use:   "resume TOPIC --group GROUP [--key KEY]",
		Short: "End a pause",
		Long:  "End the pause of a group, or of one key. Each is ended on its own: a group's paused keys stay so when it resumes.",
	}, "resumed", (*lanemq.Group).Resume, (*lanemq.Group).ResumeKey)
}

func pausing(cmd *cobra.Command, done string,
	whole func(*lanemq.Group, context.Context) error, oneKey func(*lanemq.Group, context.Context, string) error,
) *cobra.Command {
	key := cmd.Flags().String("key", "", "only this `KEY`, with its sub-keys; \"\" is the keyless messages")
	return changeGroup(cmd, func(ctx context.Context, t target) (err error) {
		// An empty --key, as from a shell variable that is not set, must not mean the whole group.
		if cmd.Flags().Changed("key") {
			done, err = "has "+showLane(*key, "")+" "+done, oneKey(t.Group, ctx, *key)
		} else {
			err = whole(t.Group, ctx)
		}
		if err != nil {
			return err
		}
		return tellStatus(cmd, t, done, func(g lanemq.GroupStatus) string {
			if !g.Paused && g.PausedKeys == 0 {
				return "nothing is paused now"
			}
			return "paused now: " + showPaused(g)
		})
	})
}

func groupRetryCommand() *cobra.Command {
	return resolving(&cobra.Command{
		Use:     "retry",
		Short:   "Try held or failing messages again now",
		Long:    "Try messages that are held, or wait for their backoff, again now, with the full number of attempts.",
		Example: "  lanemq group retry orders --group billing --key seller-7",
	}, failingMessages, "to be tried again now", (*lanemq.Group).Retry)
}

func groupSkipCommand() *cobra.Command {
	return resolving(&cobra.Command{
		Use:   "skip",
		Short: "Mark held or failing messages dead, so that their lanes go on",
		Long: "Mark messages that are held, or wait for their backoff, dead. Later messages of their lanes overtake them.\n" +
			"They are kept for lanemq dead redrive or drop. --all takes only the held, since the others may yet succeed.",
		Example: "  lanemq group skip orders --group billing --at 0:1204",
	}, failingMessages, "skipped, and kept as dead", (*lanemq.Group).Skip)
}
