package main

import (
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/lanemq/lanemq"
)

// inheritable is a period that can also be left to the level above.
type inheritable struct{ *period }

func (v inheritable) Set(text string) error {
	if text == "inherit" {
		*v.period = 0
		return nil
	}
	return v.period.Set(text)
}

func registerSettings(flags *pflag.FlagSet, s *lanemq.Settings) {
	flags.SortFlags = false
	flags.Var(inheritable{newPeriod(&s.DedupWindow, 0)}, "dedup-window", `how long a dedup ID is remembered, from 1s to 30d, or "inherit"`)
}

// setCommand replaces the settings of the topic or domain that it is given.
func setCommand(what string, args cobra.PositionalArgs, configure func(*cobra.Command, *lanemq.Admin, string, lanemq.Settings) error) *cobra.Command {
	var broker clientFlags
	var settings lanemq.Settings
	cmd := &cobra.Command{
		Use:   "set NAME --dedup-window DURATION",
		Short: "Change a " + what + "'s settings",
		Args:  args,
		RunE: func(cmd *cobra.Command, args []string) error {
			if !cmd.Flags().Changed("dedup-window") {
				return errors.New("nothing to set; give --dedup-window")
			}
			return broker.withAdmin(cmd.Context(), func(admin *lanemq.Admin) error { return configure(cmd, admin, args[0], settings) })
		},
	}
	registerSettings(cmd.Flags(), &settings)
	broker.register(cmd.Flags())
	return cmd
}

func topicSetCommand() *cobra.Command {
	return setCommand("topic", oneTopic, func(cmd *cobra.Command, admin *lanemq.Admin, name string, s lanemq.Settings) error {
		err := admin.ConfigureTopic(cmd.Context(), name, s)
		if err == nil {
			fmt.Fprintf(cmd.ErrOrStderr(), "topic %s changed\n", name)
		}
		return err
	})
}

func domainCommand() *cobra.Command {
	set := setCommand("domain", cobra.ExactArgs(1), func(cmd *cobra.Command, admin *lanemq.Admin, name string, s lanemq.Settings) error {
		err := admin.ConfigureDomain(cmd.Context(), name, s)
		if err == nil {
			fmt.Fprintf(cmd.ErrOrStderr(), "domain %s changed\n", name)
		}
		return err
	})
	var broker clientFlags
	show := &cobra.Command{
		Use:   "show NAME",
		Short: `Show the settings of a domain, such as "default", or of a tier`,
		Args:  cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			return broker.withAdmin(cmd.Context(), func(admin *lanemq.Admin) error {
				info, err := admin.Domain(cmd.Context(), args[0])
				if err != nil {
					return err
				}
				return printDomain(cmd.OutOrStdout(), args[0], info)
			})
		},
	}
	broker.register(show.Flags())
	return commandGroup("domain", "Show and change the settings that a domain's topics inherit", show, set)
}

func printDomain(w io.Writer, name string, info lanemq.DomainInfo) error {
	rows := newTable("DOMAIN", "DEDUP WINDOW")
	rows.add(name, showSetting(info.Settings.DedupWindow, info.Effective.DedupWindow))
	return rows.print(w)
}

func showSetting(own, effective time.Duration) string {
	if own == 0 {
		return effective.String() + " (inherited)"
	}
	return own.String()
}
