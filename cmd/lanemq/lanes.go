package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/lanemq/lanemq"
)

func lanesCommand() *cobra.Command {
	var broker clientFlags
	var group string
	var asJSON bool
	var query lanemq.LanesQuery
	cmd := &cobra.Command{
		Use:   "lanes TOPIC",
		Short: "Show why lanes are blocked, and which keys are hot",
		Long: "Show each group's blocked lanes, with the reason and the command that frees them, and its top keys by backlog\n" +
			"and by rate. To act on a lane, see lanemq group retry, skip and resume.",
		Example: "  lanemq lanes orders --group billing --key seller-7",
		Args:    oneTopic,
		RunE: func(cmd *cobra.Command, args []string) error {
			return inFlagTerms(broker.withAdmin(cmd.Context(), func(admin *lanemq.Admin) error {
				return showLanes(cmd, admin, args[0], group, query, asJSON)
			}))
		},
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVar(&group, "group", "", "only this `GROUP` (default: every group)")
	flags.Var((*someText)(&query.Key), "key", "only this `KEY`")
	flags.Var(newAmount(&query.Limit, 10), "limit", "the most entries in each list, up to 1000")
	registerJSON(flags, &asJSON)
	broker.register(flags)
	return cmd
}

func showLanes(cmd *cobra.Command, admin *lanemq.Admin, name, only string, query lanemq.LanesQuery, asJSON bool) error {
	topic, err := admin.Topic(cmd.Context(), name)
	if err != nil {
		return err
	}
	groups, heading := slices.Sorted(maps.Keys(topic.Groups)), []string{topicLine(name, topic)}
	switch {
	case only != "" && !slices.Contains(groups, only):
		return errNoGroup(only)
	case only != "":
		groups = []string{only}
	case len(groups) == 0:
		heading = append(heading, noGroups)
	}
	for _, group := range groups {
		v := lanesView{target: newTarget(cmd, admin, name, group), state: topic.Groups[group], query: query, lines: heading}
		if v.report, err = v.Lanes(cmd.Context(), query); errors.Is(err, lanemq.ErrNotFound) && only == "" {
			continue // deleted meanwhile
		} else if err != nil {
			return err
		}
		if asJSON {
			err = printJSON(cmd.OutOrStdout(), toLanesJSON(group, v.state, v.report))
		} else {
			err = v.print(cmd.OutOrStdout(), time.Now())
		}
		if err != nil {
			return err
		}
		heading = nil
	}
	if asJSON {
		return nil
	}
	return new(table).print(cmd.OutOrStdout(), heading...)
}

// lanesView is one group's part of the output.
type lanesView struct {
	target
	state  lanemq.GroupStatus
	query  lanemq.LanesQuery
	report lanemq.LanesReport
	lines  []string
}

func (v *lanesView) say(format string, args ...any) {
	v.lines = append(v.lines, inert(fmt.Sprintf(format, args...)))
}

func (v *lanesView) print(w io.Writer, now time.Time) error {
	v.sayState()
	for _, lane := range v.report.Blocked {
		v.say("")
		v.say("  %s: %s, next at %s", showLane(lane.Key, lane.SubKey), messages(int64(lane.Backlog)), showLocation(lane.Location))
		v.sayWhy(lane, now)
	}
	if len(v.report.Blocked) == v.query.Limit {
		v.say("")
		v.say("  More lanes may be blocked; raise --limit, or give --key.")
	}
	if err := new(table).print(w, v.lines...); err != nil {
		return err
	}
	if v.query.Key != "" {
		// The two lists have the same key, or lack it.
		keys := slices.Concat(v.report.ByBacklog, v.report.ByRate)
		return printKeys(w, "KEY", keys[:min(len(keys), 1)])
	}
	if err := printKeys(w, "KEYS BY BACKLOG", v.report.ByBacklog); err != nil {
		return err
	}
	return printKeys(w, "KEYS BY RATE", v.report.ByRate)
}

func (v *lanesView) sayState() {
	g := v.state
	v.say("")
	v.say("Group %s: backlog %d, %d failing, %d held, %d dead, %s", v.name, g.Backlog, g.Failing, g.Held, g.Dead, counted(int64(g.Consumers), "consumer"))
	if g.Backlog > 0 {
		v.say("  The oldest has waited for %s, and %s could keep a worker busy.", roughly(g.Oldest), counted(int64(g.ReadyLanes), "lane"))
	}
	if g.Paused {
		v.say("  The group is paused: %s", v.suggest("group resume"))
	}
	if g.PausedKeys > 0 {
		v.say("  It has %s paused: %s", counted(int64(g.PausedKeys), "key"), v.suggest("group paused"))
	}
	if g.Consumers == 0 && g.Backlog > 0 {
		v.say("  No consumer is connected, so nothing is handled until one starts.")
	}
	if g.Dead > 0 {
		v.say("  To see the dead: %s", v.suggest("dead list"))
	}
	switch {
	case len(v.report.Blocked) > 0:
	case v.query.Key != "" && len(v.report.ByBacklog) == 0:
		v.say("  Nothing is waiting in %s.", showLane(v.query.Key, ""))
	case v.query.Key != "":
		v.say("  No lane of %s is blocked.", showLane(v.query.Key, ""))
	case g.Backlog == 0:
		v.say("  Nothing is waiting.")
	default:
		v.say("  No lane is blocked.")
	}
}

func (v *lanesView) sayWhy(lane lanemq.BlockedLane, now time.Time) {
	attempts, since := counted(int64(lane.Attempts), "failed attempt"), roughly(now.Sub(lane.Since))
	switch lane.Reason {
	case lanemq.BlockedHeld:
		v.say("    HELD for %s after %s, until it is retried or skipped", since, attempts)
		v.sayFailure(lane)
	case lanemq.BlockedRetry:
		switch {
		case lane.Holder != "":
			v.say("    RETRYING after %s; consumer %q has been trying it for %s", attempts, lane.Holder, since)
		case lane.RetryAt.After(now):
			v.say("    RETRYING after %s; the next is in %s", attempts, roughly(lane.RetryAt.Sub(now)))
		default:
			v.say("    RETRYING after %s; the next is due, and waits for a free consumer or the end of a pause", attempts)
		}
		v.sayFailure(lane)
	case lanemq.BlockedUndecided:
		v.say("    UNDECIDED for %s: a half message of transaction %s, from producer group %q", since, lane.Transaction, lane.ProducerGroup)
		v.say("    If it lasts, see that a producer of that group is running and can answer check-backs.")
		v.say("    to see its check-backs: %s", v.suggestHalf(lane.Transaction))
	case lanemq.BlockedPaused:
		if v.state.Paused {
			v.say("    PAUSED with the whole group")
		} else {
			v.say("    PAUSED by key")
			v.say("    to resume:  %s", v.suggest("group resume", "--key", lane.Key))
		}
	case lanemq.BlockedHolder:
		if lane.Holder == "" {
			v.say("    RUNNING in a consumer")
		} else {
			v.say("    RUNNING in consumer %q for %s", lane.Holder, since)
		}
	case lanemq.BlockedReady:
		v.say("    READY for the next consumer that has room")
	case lanemq.BlockedLoading:
		v.say("    WAITING for the group, which is reading its backlog or has yet to hear what its consumers are running")
	case lanemq.BlockedBarrier:
		if lane.Barrier == lane.Offset {
			v.say("    BARRIER: it has no sub-key, so it waits for every earlier message of its key")
		} else {
			v.say("    BEHIND THE BARRIER at %s, an earlier message of its key that has no sub-key",
				showLocation(lanemq.Location{Partition: lane.Partition, Offset: lane.Barrier}))
		}
	default:
		v.say("    BLOCKED for a reason that this version of lanemq does not know")
	}
}

// sayFailure names the message by its location, so that a command which is
// pasted later cannot act on its successor.
func (v *lanesView) sayFailure(lane lanemq.BlockedLane) {
	at := showLocation(lane.Location)
	v.say("    last error: %s", cmp.Or(lane.LastError, "none was given"))
	v.say("    to retry:   %s", v.suggest("group retry", "--at", at))
	v.say("    to skip:    %s", v.suggest("group skip", "--at", at))
}

func printKeys(w io.Writer, heading string, keys []lanemq.KeyStatus) error {
	if len(keys) == 0 {
		return nil
	}
	rows := newTable("  "+heading, "BACKLOG", "PUBLISHED/S", "LANES", "WORKERS")
	for _, k := range keys {
		rows.add("  "+cmp.Or(shorten(k.Key), "(keyless)"), k.Backlog, fmt.Sprintf("%.1f", k.Rate), k.Lanes, k.Workers)
	}
	return rows.print(w, "")
}

func showLane(key, subKey string) string {
	switch {
	case key == "":
		return "the keyless messages"
	case subKey == "":
		return fmt.Sprintf("key %q", key)
	}
	return fmt.Sprintf("key %q, sub-key %q", key, subKey)
}

// roughly is never negative, though the broker's clock may be ahead of ours.
func roughly(d time.Duration) time.Duration {
	if d < time.Second {
		return max(d, 0).Round(time.Millisecond)
	}
	return d.Round(time.Second)
}
