package main

import (
	"fmt"
	"io"

	"github.com/google/uuid"
	"github.com/spf13/cobra"

	"github.com/lanemq/lanemq"
)

func topicCommand() *cobra.Command {
	return commandGroup("topic", "Create, list, change and delete topics",
		topicCreateCommand(), topicListCommand(), topicSetCommand(), topicDeleteCommand())
}

func topicCreateCommand() *cobra.Command {
	var broker clientFlags
	var cfg lanemq.TopicConfig
	cmd := &cobra.Command{
		Use:   "create NAME",
		Short: "Make a topic",
		Long: "Make a topic, or do nothing if it exists with as many partitions. Their number cannot be changed later.\n" +
			"A topic of one partition needs no command: its first publish or consumer makes it.",
		Example: "  lanemq topic create orders --partitions 6",
		Args:    oneTopic,
		RunE: func(cmd *cobra.Command, args []string) error {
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
	registerSettings(cmd.Flags(), &cfg.Settings)
	broker.register(cmd.Flags())
	return cmd
}

func topicListCommand() *cobra.Command {
	var broker clientFlags
	cmd := &cobra.Command{
		Use:   "list",
		Short: "List the topics",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return broker.withAdmin(cmd.Context(), func(admin *lanemq.Admin) error {
				topics, err := admin.Topics(cmd.Context())
				if err != nil {
					return err
				}
				return printTopics(cmd.OutOrStdout(), topics)
			})
		},
	}
	broker.register(cmd.Flags())
	return cmd
}

func printTopics(w io.Writer, topics []lanemq.TopicInfo) error {
	rows := newTable("TOPIC", "PARTITIONS", "WITHOUT PRIMARY", "SPREAD", "DEDUP WINDOW")
	for _, topic := range topics {
		rows.add(topic.Name, len(topic.Partitions), withoutPrimary(topic), topic.Spread,
			showSetting(topic.Settings.DedupWindow, topic.Effective.DedupWindow))
	}
	return rows.print(w)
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
		Long:  "Delete a topic with its groups and messages, confirmed or not. It is refused while a half message is undecided.",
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
