package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/lanemq/lanemq"
)

// setCommand changes the settings of a topic or a domain. It is an apply of
// the manifest that want makes of the flags.
func setCommand(what string, args cobra.PositionalArgs, want func(context.Context, *lanemq.Admin, string, edit) (manifest, error)) *cobra.Command {
	var broker clientFlags
	var flags editFlags
	var dryRun, asJSON bool
	cmd := &cobra.Command{
		Use:     "set NAME",
		Short:   "Change a " + what + "'s settings",
		Long:    "Change the settings that are given, and leave the rest. The value \"inherit\" goes back to the level above.",
		Example: "  lanemq " + what + " set shop --ttl 7d --retention inherit --declare billing --max-attempts 10",
		Args:    args,
		RunE: func(cmd *cobra.Command, args []string) error {
			e, err := flags.edit()
			if err != nil {
				return err
			}
			if len(e.fields)+len(e.groups) == 0 {
				return fmt.Errorf("nothing to set; give a flag such as --ttl or --dedup-window, and see %s --help", cmd.CommandPath())
			}
			return broker.withAdmin(cmd.Context(), func(admin *lanemq.Admin) error {
				m, err := want(cmd.Context(), admin, args[0], e)
				if err != nil {
					return err
				}
				return applyNow(cmd, admin, m, dryRun, asJSON)
			})
		},
	}
	flags.register(cmd.Flags(), what == "topic")
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "print what would change, but change nothing")
	registerJSON(cmd.Flags(), &asJSON)
	broker.register(cmd.Flags())
	return cmd
}

func applyNow(cmd *cobra.Command, admin *lanemq.Admin, m manifest, dryRun, asJSON bool) error {
	p, err := makePlan(cmd.Context(), admin, m)
	if err == nil && !dryRun {
		err = p.carryOut(cmd.Context())
	}
	if err != nil {
		return err
	}
	return printChanges(cmd, p.changes(), dryRun, asJSON)
}

// noArguments does not show an argument, which may be a token or a part of a URL.
func noArguments(advice string) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) > 0 {
			return errors.New(cmd.Name() + " takes no arguments; " + advice)
		}
		return nil
	}
}

func oneArgument(what string) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) != 1 {
			return fmt.Errorf("expected one %s and got %d arguments; usage: %s", what, len(args), cmd.UseLine())
		}
		if args[0] == "" {
			return errors.New("the " + what + " is empty")
		}
		return nil
	}
}

// printSettings prints the table of settings, and that of the declared groups.
func printSettings(w io.Writer, own, effective lanemq.Settings, ofTopic bool, above ...string) error {
	rows, holding := newTable("SETTING", "OWN", "EFFECTIVE"), settingFields(&effective, ofTopic)
	settingFields(&own, ofTopic).VisitAll(func(field *pflag.Flag) {
		rows.add(field.Name, cmp.Or(field.Value.String(), inherit), holding.Lookup(field.Name).Value)
	})
	if err := rows.print(w, above...); err != nil || len(effective.Groups) == 0 {
		return err
	}
	groups := newTable("DECLARED GROUP", "FROM", "SETTINGS")
	for _, g := range effective.Groups {
		from := "inherited"
		if declaredIndex(own, g.Name) >= 0 {
			from = "own"
		}
		var words []string
		for _, d := range compareFields("--", groupFields(new(lanemq.GroupConfig)), groupFields(&g.GroupConfig), "") {
			words = append(words, d.Field+"="+shellWord(d.To))
		}
		groups.add(g.Name, from, cmp.Or(strings.Join(words, " "), "the defaults"))
	}
	return groups.print(w, "")
}

// showSetting is one setting as a cell of a list.
func showSetting(name string, own, effective lanemq.Settings) string {
	if text := settingFields(&own, false).Lookup(name).Value.String(); text != "" {
		return text
	}
	return settingFields(&effective, false).Lookup(name).Value.String() + " (inherited)"
}

// usage is what a quota counts.
type usage struct {
	Messages uint64 `json:"messages"`
	Bytes    uint64 `json:"bytes"`
}

func printUsage(w io.Writer, used usage, quota lanemq.Quota) error {
	rows := newTable("UNCONFIRMED", "NOW", "QUOTA", "USED")
	add := func(what string, now uint64, limit int64) {
		if limit > 0 {
			rows.add(what, now, limit, fmt.Sprintf("%d%%", int(100*float64(now)/float64(limit))))
		} else {
			rows.add(what, now, none, "-")
		}
	}
	add("messages", used.Messages, quota.Messages)
	add("bytes", used.Bytes, quota.Bytes)
	return rows.print(w, "")
}
