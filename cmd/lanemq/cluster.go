package main

import (
	"cmp"
	"fmt"
	"io"
	"strings"

	"github.com/google/uuid"
	"github.com/spf13/cobra"

	"github.com/lanemq/lanemq"
)

// maxUnowned is how many partitions without a primary are listed unasked.
const maxUnowned = 20

func clusterCommand() *cobra.Command {
	return commandGroup("cluster", "Look at a cluster", clusterStatusCommand())
}

func clusterStatusCommand() *cobra.Command {
	var broker clientFlags
	var all, asJSON bool
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show the nodes, the stores and the partitions that have no primary",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return broker.withAdmin(cmd.Context(), func(admin *lanemq.Admin) error {
				status, err := admin.Cluster(cmd.Context())
				if err != nil {
					return err
				}
				if asJSON {
					topics, err := admin.Topics(cmd.Context())
					if err != nil {
						return fmt.Errorf("listing the partitions: %w", err)
					}
					return printJSON(cmd.OutOrStdout(), toClusterJSON(status, topics, all))
				}
				// Before the next request, which a store's problem may hold up.
				if err := printCluster(cmd.OutOrStdout(), status); err != nil {
					return err
				}
				topics, err := admin.Topics(cmd.Context())
				if err != nil {
					return fmt.Errorf("listing the partitions: %w", err)
				}
				return printPartitions(cmd.OutOrStdout(), status, topics, all)
			})
		},
	}
	cmd.Flags().SortFlags = false
	cmd.Flags().BoolVar(&all, "all", false, "list every partition, with its primary and store")
	registerJSON(cmd.Flags(), &asJSON)
	broker.register(cmd.Flags())
	return cmd
}

func printCluster(w io.Writer, status lanemq.ClusterStatus) error {
	nodes := newTable("NODE", "ADDRESS", "PARTITIONS", "STATE")
	for _, node := range status.Nodes {
		state := "up"
		if node.Draining {
			state = "draining"
		}
		if node.Leader {
			state += ", leader"
		}
		nodes.add(shortID(node.ID), node.Addr, node.Partitions, state)
	}
	if err := nodes.print(w, "Cluster "+status.ID.String(), ""); err != nil {
		return err
	}

	stores := newTable("STORE", "NAME", "PARTITIONS", "COPIES", "STATE")
	for i, store := range status.Stores {
		var copies any = store.Copies
		state := "up"
		if store.Problem != "" {
			copies, state = "-", "down: "+strings.Join(strings.Fields(store.Problem), " ")
		} else if i == 0 {
			state += ", catalog"
		}
		stores.add(shortID(store.ID), cmp.Or(store.Name, "-"), store.Partitions, copies, state)
	}
	return stores.print(w, "")
}

// printPartitions counts the partitions, and lists all or those with no primary.
func printPartitions(w io.Writer, status lanemq.ClusterStatus, topics []lanemq.TopicInfo, all bool) error {
	names := map[uuid.UUID]string{}
	for _, node := range status.Nodes {
		names[node.ID] = node.Addr
	}
	rows := newTable("TOPIC", "PARTITION", "PRIMARY", "STORE")
	var total, unowned int
	for _, topic := range topics {
		for i, partition := range topic.Partitions {
			total++
			// A node may have joined since the status was taken.
			primary := cmp.Or(names[partition.Node], shortID(partition.Node))
			if partition.Node == uuid.Nil {
				primary = "none"
				unowned++
			}
			if all || partition.Node == uuid.Nil && unowned <= maxUnowned {
				rows.add(topic.Name, i, primary, shortID(partition.Store))
			}
		}
	}
	summary := fmt.Sprintf("%s, %d without a primary", partitions(total), unowned)
	if !all && unowned > maxUnowned {
		summary += fmt.Sprintf("; these are the first %d, and --all lists every one", maxUnowned)
	}
	if total == 0 || !all && unowned == 0 {
		_, err := fmt.Fprintf(w, "\n%s\n", summary)
		return err
	}
	return rows.print(w, "", summary, "")
}

// shortID tells a cluster's nodes or stores apart. It is the end of the ID,
// because a node's begins with the time at which it joined.
func shortID(id uuid.UUID) string {
	if id == uuid.Nil {
		return "-"
	}
	return fmt.Sprintf("%x", id[12:])
}
