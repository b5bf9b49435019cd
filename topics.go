package lanemq

import (
	"cmp"
	"context"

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

// locate finds a topic's ID and partitions. With create, it makes a missing topic.
func (c *Client) locate(ctx context.Context, name string, create bool) (*wire.Topic, error) {
	response, err := ask(ctx, c, &wire.LocateTopicRequest{Topic: name, Create: create}, wire.AdminServiceClient.LocateTopic)
	if count := len(response.GetTopic().GetPartitions()); err == nil && (count < 1 || count > wire.MaxPartitions) {
		return nil, invalidf("the broker gives topic %s %d partitions", name, count)
	}
	return response.GetTopic(), err
}
