package lanemq

import (
	"context"
	"time"

	"github.com/lanemq/lanemq/internal/wire"
)

// TopicStatus is a topic's state, summed over its partitions.
type TopicStatus struct {
	Partitions int
	// Stored counts the messages ever stored, rolled-back halves included.
	Stored uint64
	// JournalBytes is the size of the batches that retention has yet to delete.
	JournalBytes uint64
	// Undecided counts halves that wait for a commit or a rollback.
	Undecided uint64
	// InDoubt counts those of them that are overdue, and are being asked about.
	InDoubt uint64
	// OldestUndecided is the age of the oldest undecided half, by the broker's clock.
	OldestUndecided time.Duration
	// Duplicates counts the messages that were not stored for their dedup ID,
	// since each partition last started or moved.
	Duplicates uint64
	// Delayed counts the messages that are not due yet.
	Delayed uint64
	// Unconfirmed and UnconfirmedBytes are what a [Quota] counts.
	Unconfirmed, UnconfirmedBytes uint64
	// Expired counts the messages whose TTL ended while the topic had no group.
	// Each group counts its own.
	Expired uint64
	// Retained counts the keys that have a retained message.
	Retained uint64
	// Subscribers counts the subscriptions, and CutOff those that were too slow
	// since each partition last started or moved.
	Subscribers int
	CutOff      uint64
	// EndedGroups counts the times that a group passed one of its [GroupLimits] in
	// a partition, and EndedMessages what those groups had not confirmed.
	EndedGroups, EndedMessages uint64
	// Groups has each group by its name. Past some tens of thousands it has only
	// the oldest, and UnlistedGroups counts the rest.
	Groups         map[string]GroupStatus
	UnlistedGroups int
}

// GroupStatus is a group's state at one moment.
type GroupStatus struct {
	// Backlog counts unconfirmed messages, undecided halves included and dead ones not.
	Backlog uint64
	// Oldest is the age of the oldest of them, by the broker's clock. That of a
	// delayed or redriven message counts from when it joined its lane.
	Oldest time.Duration
	// ReadyLanes counts the lanes that are running or could be, which is how many
	// workers the group can keep busy. A keyless message counts as one.
	ReadyLanes uint64
	// Confirmed counts the messages that consumers have confirmed, and
	// FailedAttempts their failures, since each partition last started or moved.
	Confirmed, FailedAttempts uint64
	// Failing counts the messages of the backlog that have failed at least once.
	Failing uint64
	// Held counts those of the failing that wait for an operator.
	Held uint64
	// Dead counts the messages that are set aside for a redrive or a drop.
	Dead uint64
	// Dropped counts the unconfirmed messages that operators have given up, by a
	// drop or a seek.
	Dropped uint64
	// Expired counts the unconfirmed messages whose TTL ended.
	Expired uint64
	// Consumers counts the members whose lease has not ended.
	Consumers int
	// Paused is true if the group is paused in any partition.
	Paused     bool
	PausedKeys int

	// These are those of [GroupConfig].
	Filter        Filter
	Strict        bool
	FailurePolicy FailurePolicy
	Limits        *GroupLimits
}

func (s GroupStatus) plus(partition *wire.GroupStatus) GroupStatus {
	cfg := toGroupConfig(partition.GetConfig())
	return GroupStatus{
		Backlog: s.Backlog + partition.GetBacklog(), Failing: s.Failing + partition.GetFailing(), Held: s.Held + partition.GetHeld(),
		Dead: s.Dead + partition.GetDead(), Dropped: s.Dropped + partition.GetDropped(), Expired: s.Expired + partition.GetExpired(),
		Oldest: max(s.Oldest, fromMillis(partition.GetOldestMs())), ReadyLanes: s.ReadyLanes + partition.GetReadyLanes(),
		Confirmed: s.Confirmed + partition.GetConfirmed(), FailedAttempts: s.FailedAttempts + partition.GetFailedAttempts(),
		Consumers: max(s.Consumers, int(partition.GetConsumers())),
		Paused:    s.Paused || partition.GetPaused(), PausedKeys: max(s.PausedKeys, int(partition.GetPausedKeys())),
		Filter: cfg.Filter, Strict: cfg.Strict, FailurePolicy: cfg.FailurePolicy, Limits: cfg.Limits,
	}
}

func fromMillis(ms uint64) time.Duration { return time.Duration(ms) * time.Millisecond }

// Topic describes a topic, or fails with [ErrNotFound]. It needs every
// partition to be up.
func (a *Admin) Topic(ctx context.Context, name string) (TopicStatus, error) {
	name, err := topicName(name)
	if err != nil {
		return TopicStatus{}, err
	}
	response, err := ask(ctx, a.client, &wire.DescribeTopicRequest{Topic: name}, wire.AdminServiceClient.DescribeTopic)
	if err != nil {
		return TopicStatus{}, err
	}
	status := TopicStatus{Partitions: len(response.GetPartitions()), Groups: map[string]GroupStatus{}}
	for _, partition := range response.GetPartitions() {
		status.Stored += partition.GetNextOffset() - partition.GetRejoined()
		status.Delayed += partition.GetDelayed()
		status.JournalBytes += partition.GetJournalBytes()
		status.Undecided += partition.GetUndecided()
		status.InDoubt += partition.GetInDoubt()
		status.OldestUndecided = max(status.OldestUndecided, fromMillis(partition.GetOldestUndecidedMs()))
		status.Duplicates += partition.GetDuplicates()
		status.Unconfirmed += partition.GetUnconfirmed()
		status.UnconfirmedBytes += partition.GetUnconfirmedBytes()
		status.Expired += partition.GetExpired()
		status.Retained += partition.GetRetained()
		status.Subscribers = max(status.Subscribers, int(partition.GetSubscribers()))
		status.CutOff += partition.GetCutOff()
		status.EndedGroups += partition.GetEndedGroups()
		status.EndedMessages += partition.GetEndedMessages()
		status.UnlistedGroups = max(status.UnlistedGroups, int(partition.GetUnlistedGroups()))
		for _, group := range partition.GetGroups() {
			status.Groups[group.GetName()] = status.Groups[group.GetName()].plus(group)
		}
	}
	return status, nil
}
