package main

import (
	"context"
	"fmt"

	"github.com/google/uuid"
	"github.com/spf13/cobra"

	"github.com/lanemq/lanemq"
)

func topicCommand() *cobra.Command {
	list := showing(&cobra.Command{Use: "list", Short: "List the topics", Args: cobra.NoArgs}, listTopics)
	show := showing(&cobra.Command{Use: "show NAME", Short: "Show a topic's settings, quota use and counts", Args: oneTopic}, showTopic)
	set := setCommand("topic", oneTopic, func(ctx context.Context, admin *lanemq.Admin, name string, e edit) (manifest, error) {
		info, err := admin.TopicInfo(ctx, name) // a plan would make a missing one
		return manifest{topics: []wantedTopic{{name: info.Name, edit: e}}}, err
	})
	return commandGroup("topic", "Create, list, show, change and delete topics", topicCreateCommand(), list, show, set, topicDeleteCommand())
}

func topicCreateCommand() *cobra.Command {
	var broker clientFlags
	var cfg lanemq.TopicConfig
	var settings editFlags
	cmd := &cobra.Command{
		Use:   "create NAME",
		Short: "Make a topic",
		Long: "Make a topic, or do nothing if it exists as it is asked for. Its partitions and --spread cannot be changed later.\n" +
			"A topic of one partition needs no command: its first publish or consumer makes it.",
		Example: "  lanemq topic create orders --partitions 6",
		Args:    oneTopic,
		RunE: func(cmd *cobra.Command, args []string) error {
			e, err := settings.edit()
			if err == nil {
				cfg.Settings, err = e.onto(lanemq.Settings{}, true)
			}
			if err != nil {
				return err
			}
			return broker.withAdmin(cmd.Context(), func(admin *lanemq.Admin) error {
				if err := admin.CreateTopic(cmd.Context(), args[0], cfg); err != nil {
					return err
				}
				fmt.Fprintf(cmd.ErrOrStderr(), "topic %s has %s\n", args[0], partitions(cfg.Partitions))
				return nil
			})
		},
	}
	cmd.Flags().SortFlags = false
	cmd.Flags().Var(newAmount(&cfg.Partitions, 1), "partitions", "how many partitions spread its writes over nodes and stores")
	cmd.Flags().BoolVar(&cfg.Spread, "spread", false, "route by key and sub-key together, so that one key uses every partition; refuses barriers")
	settings.register(cmd.Flags(), true)
	cmd.Flag("undeclare").Hidden = true // a new topic has none
	broker.register(cmd.Flags())
	return cmd
}

func withoutPrimary(topic lanemq.TopicInfo) (n int) {
	for _, partition := range topic.Partitions {
		if partition.Node == uuid.Nil {
			n++
		}
	}
	return n
}

func topicDeleteCommand() *cobra.Command {
	var broker clientFlags
	cmd := &cobra.Command{
		Use:   "delete NAME",
		Short: "Delete a topic with its messages and groups",
		Long:  "Delete a topic with its groups and messages, confirmed or not. It is refused while a half message is undecided,\nor a route has the topic.",
		Args:  oneTopic,
		RunE: func(cmd *cobra.Command, args []string) error {
			return broker.withAdmin(cmd.Context(), func(admin *lanemq.Admin) error {
				if err := admin.DeleteTopic(cmd.Context(), args[0]); err != nil {
					return err
				}
				fmt.Fprintf(cmd.ErrOrStderr(), "topic %s deleted\n", args[0])
				return nil
			})
		},
	}
	broker.register(cmd.Flags())
	return cmd
}
