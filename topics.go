package lanemq

import (
	"cmp"
	"context"
	"time"

	"github.com/google/uuid"

	"github.com/lanemq/lanemq/internal/wire"
)

// TopicConfig configures a new topic. Only its Settings can be changed later.
type TopicConfig struct {
	// Partitions spread a topic's writes over nodes and stores. Handlers run in
	// parallel without them. Default: 1. At most 256.
	Partitions int
	// Spread routes messages by key and sub-key together, so that one hot key's
	// writes use every partition. The topic then refuses barriers and strict
	// groups, and a dedup ID holds within its sub-key.
	Spread   bool
	Settings Settings
}

// TopicInfo says how a topic is set up, and where it is.
type TopicInfo struct {
	Name string
	// Partitions is by index.
	Partitions []PartitionInfo
	Spread     bool
	// Settings are the topic's own, and Effective has the inherited ones filled in.
	Settings, Effective Settings
}

// PartitionInfo says where a partition is, in the terms of [ClusterStatus].
type PartitionInfo struct {
	// Node is its primary, or zero while it has none.
	Node  uuid.UUID
	Store uuid.UUID
}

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

// CreateTopic makes a topic. It succeeds if the topic exists with the same
// settings, and fails with [ErrExists] if it has others.
func (a *Admin) CreateTopic(ctx context.Context, name string, cfg TopicConfig) error {
	name, err := topicName(name)
	if err != nil {
		return err
	}
	if cfg.Partitions < 0 || cfg.Partitions > wire.MaxPartitions {
		return invalidf("a topic has from 1 to %d partitions, not %d", wire.MaxPartitions, cfg.Partitions)
	}
	request := &wire.CreateTopicRequest{Topic: name, Partitions: uint32(cmp.Or(cfg.Partitions, 1)), Spread: cfg.Spread}
	if request.Settings, err = cfg.Settings.toWire(true); err != nil {
		return err
	}
	_, err = ask(ctx, a.client, request, wire.AdminServiceClient.CreateTopic)
	return err
}

// ConfigureTopic replaces a topic's settings, as [Admin.ConfigureDomain] does a
// domain's, or fails with [ErrNotFound].
func (a *Admin) ConfigureTopic(ctx context.Context, name string, settings Settings) (err error) {
	request := &wire.ConfigureTopicRequest{}
	if request.Topic, err = topicName(name); err != nil {
		return err
	}
	if request.Settings, err = settings.toWire(true); err != nil {
		return err
	}
	_, err = ask(ctx, a.client, request, wire.AdminServiceClient.ConfigureTopic)
	return err
}

// DeleteTopic deletes a topic with its messages and groups, confirmed or not.
// It fails with [ErrUndecided] while the topic has an undecided half, with
// [ErrInvalid] while a route has it, and with [ErrNotFound] if there is no such topic.
//
// Its consumers end with ErrNotFound, and so does the next publish of each
// producer that has used it. A later one makes a new topic of that name.
func (a *Admin) DeleteTopic(ctx context.Context, name string) error {
	name, err := topicName(name)
	if err != nil {
		return err
	}
	// By ID, so that a repeat of the request cannot delete a successor.
	found, err := a.client.locate(ctx, name, false)
	if err == nil {
		_, err = ask(ctx, a.client, &wire.DeleteTopicRequest{Topic: name, TopicId: found.GetId()}, wire.AdminServiceClient.DeleteTopic)
	}
	return err
}

// Topics lists the topics on which the user has some right.
func (a *Admin) Topics(ctx context.Context) ([]TopicInfo, error) {
	var all []TopicInfo
	if err := a.eachTopic(ctx, func(t *wire.Topic) { all = append(all, toTopicInfo(t)) }); err != nil {
		return nil, err
	}
	return all, nil
}

func (a *Admin) eachTopic(ctx context.Context, use func(*wire.Topic)) error {
	for request := new(wire.ListTopicsRequest); ; {
		page, err := ask(ctx, a.client, request, wire.AdminServiceClient.ListTopics)
		if err != nil || len(page.GetTopics()) == 0 {
			return err
		}
		for _, t := range page.GetTopics() {
			use(t)
			request.After = t.GetName()
		}
	}
}

// TopicInfo says how one topic is set up, or fails with [ErrNotFound].
func (a *Admin) TopicInfo(ctx context.Context, name string) (TopicInfo, error) {
	name, err := topicName(name)
	if err != nil {
		return TopicInfo{}, err
	}
	found, err := a.client.locate(ctx, name, false)
	return toTopicInfo(found), err
}

func toTopicInfo(t *wire.Topic) TopicInfo {
	info := TopicInfo{
		Name: wire.ShortTopic(t.GetName()), Spread: t.GetSpread(), Settings: toSettings(t.GetSettings()), Effective: toSettings(t.GetEffective()),
	}
	for _, p := range t.GetPartitions() {
		info.Partitions = append(info.Partitions, PartitionInfo{Node: toID(p.GetNode()), Store: toID(p.GetStore())})
	}
	return info
}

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

// locate finds a topic's ID and partitions. With create, it makes a missing topic.
func (c *Client) locate(ctx context.Context, name string, create bool) (*wire.Topic, error) {
	response, err := ask(ctx, c, &wire.LocateTopicRequest{Topic: name, Create: create}, wire.AdminServiceClient.LocateTopic)
	if count := len(response.GetTopic().GetPartitions()); err == nil && (count < 1 || count > wire.MaxPartitions) {
		return nil, invalidf("the broker gives topic %s %d partitions", name, count)
	}
	return response.GetTopic(), err
}
