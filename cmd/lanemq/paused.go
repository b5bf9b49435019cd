package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"
)

func groupPausedCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{Use: "paused TOPIC --group GROUP", Short: "List a group's paused keys"}
	registerJSON(cmd.Flags(), &asJSON)
	return onGroup(cmd, func(ctx context.Context, t target) error {
		status, err := t.status(ctx)
		if err != nil {
			return err
		}
		keys, err := t.PausedKeys(ctx)
		if err != nil {
			return err
		}
		if status.Paused {
			fmt.Fprintln(cmd.ErrOrStderr(), "the whole group is paused:", t.suggest("group resume"))
		} else if len(keys) == 0 {
			fmt.Fprintln(cmd.ErrOrStderr(), "nothing is paused")
		}
		type pausedJSON struct {
			Key string `json:"key"`
		}
		var objects []pausedJSON
		rows := newTable("KEY", "TO RESUME")
		for _, key := range keys {
			objects = append(objects, pausedJSON{key})
			rows.add(fmt.Sprintf("%q", shorten(key)), t.suggest("group resume", "--key", key))
		}
		if asJSON || len(keys) == 0 {
			return printJSON(cmd.OutOrStdout(), objects...)
		}
		return rows.print(cmd.OutOrStdout())
	})
}
