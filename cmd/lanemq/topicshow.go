package main

import (
	"fmt"
	"maps"
	"slices"

	"github.com/spf13/cobra"

	"github.com/lanemq/lanemq"
)

type topicJSON struct {
	Name           string       `json:"name"`
	Partitions     int          `json:"partitions"`
	WithoutPrimary int          `json:"without_primary"`
	Spread         bool         `json:"spread"`
	Own            settingsJSON `json:"own"`
	Effective      settingsJSON `json:"effective"`
}

func toTopicJSON(t lanemq.TopicInfo) topicJSON {
	return topicJSON{t.Name, len(t.Partitions), withoutPrimary(t), t.Spread, toSettingsJSON(t.Settings), toSettingsJSON(t.Effective)}
}

type topicStatusJSON struct {
	topicJSON
	Unconfirmed     usage       `json:"unconfirmed"`
	Stored          uint64      `json:"stored"`
	JournalBytes    uint64      `json:"journal_bytes"`
	Delayed         uint64      `json:"delayed"`
	Undecided       uint64      `json:"undecided"`
	InDoubt         uint64      `json:"in_doubt"`
	OldestUndecided int64       `json:"oldest_undecided_ms"`
	Duplicates      uint64      `json:"duplicates"`
	Expired         uint64      `json:"expired"`
	Retained        uint64      `json:"retained"`
	Subscribers     int         `json:"subscribers"`
	CutOff          uint64      `json:"cut_off"`
	EndedGroups     uint64      `json:"ended_groups"`
	EndedMessages   uint64      `json:"ended_messages"`
	Groups          []groupJSON `json:"groups"`
	UnlistedGroups  int         `json:"unlisted_groups"`
}

func groupsJSON(t lanemq.TopicStatus) []groupJSON {
	groups := []groupJSON{}
	for _, name := range slices.Sorted(maps.Keys(t.Groups)) {
		groups = append(groups, toGroupJSON(name, t.Groups[name]))
	}
	return groups
}

func listTopics(cmd *cobra.Command, admin *lanemq.Admin, _ []string, asJSON bool) error {
	topics, err := admin.Topics(cmd.Context())
	if err != nil {
		return err
	}
	var objects []topicJSON
	rows := newTable("TOPIC", "PARTITIONS", "WITHOUT PRIMARY", "SPREAD", "MODE", "TTL", "DEDUP WINDOW")
	for _, t := range topics {
		cell := func(name string) string { return showSetting(name, t.Settings, t.Effective) }
		rows.add(t.Name, len(t.Partitions), withoutPrimary(t), t.Spread, cell("mode"), cell("ttl"), cell("dedup-window"))
		objects = append(objects, toTopicJSON(t))
	}
	if asJSON {
		return printJSON(cmd.OutOrStdout(), objects...)
	}
	return rows.print(cmd.OutOrStdout())
}

func showTopic(cmd *cobra.Command, admin *lanemq.Admin, args []string, asJSON bool) error {
	w := cmd.OutOrStdout()
	info, err := admin.TopicInfo(cmd.Context(), args[0])
	if err != nil {
		return err
	}
	// Before the next request, which a partition that is down would hold up.
	if !asJSON {
		heading := fmt.Sprintf("Topic %s: %s, %d without a primary", info.Name, partitions(len(info.Partitions)), withoutPrimary(info))
		if info.Spread {
			heading += ", spread"
		}
		if err := printSettings(w, info.Settings, info.Effective, true, heading, ""); err != nil {
			return err
		}
	}
	t, err := admin.Topic(cmd.Context(), args[0])
	if err != nil {
		return err
	}
	used := usage{t.Unconfirmed, t.UnconfirmedBytes}
	if asJSON {
		return printJSON(w, topicStatusJSON{
			topicJSON: toTopicJSON(info), Unconfirmed: used, Stored: t.Stored, JournalBytes: t.JournalBytes, Delayed: t.Delayed,
			Undecided: t.Undecided, InDoubt: t.InDoubt, Expired: t.Expired, Retained: t.Retained, Subscribers: t.Subscribers, CutOff: t.CutOff,
			OldestUndecided: t.OldestUndecided.Milliseconds(), Duplicates: t.Duplicates,
			EndedGroups: t.EndedGroups, EndedMessages: t.EndedMessages, Groups: groupsJSON(t), UnlistedGroups: t.UnlistedGroups,
		})
	}
	if err := printUsage(w, used, info.Effective.TopicQuota); err != nil {
		return err
	}
	var expiredInGroups uint64
	for _, g := range t.Groups {
		expiredInGroups += g.Expired
	}
	rows := newTable("COUNT", "NOW")
	rows.add("stored", t.Stored)
	rows.add("journal bytes", t.JournalBytes)
	rows.add("delayed", t.Delayed)
	rows.add("undecided", t.Undecided)
	rows.add("in doubt", t.InDoubt)
	rows.add("expired with no group", t.Expired)
	rows.add("expired in groups", expiredInGroups)
	rows.add("retained keys", t.Retained)
	rows.add("subscribers", t.Subscribers)
	rows.add("subscribers cut off", t.CutOff)
	rows.add("groups", len(t.Groups)+t.UnlistedGroups)
	rows.add("groups ended by a limit", t.EndedGroups)
	rows.add("messages of ended groups", t.EndedMessages)
	return rows.print(w, "")
}
