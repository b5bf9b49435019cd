package lanemq

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/lanemq/lanemq/internal/wire"
)

// maxAsked is how many of a topic's partitions are asked at once.
const maxAsked = 16

// Group manages one group of a topic. Its methods fail with [ErrNotFound] if
// there is no such group, and [Admin.Topic] tells its state.
//
// A command takes effect in each partition on its own. After an error it may
// have in some, and is safe to repeat.
type Group struct {
	client      *Client
	topic, name string
}

// Group returns a handle, and asks the broker nothing.
func (a *Admin) Group(topic, name string) *Group { return &Group{a.client, topic, name} }

// Create makes the group, and its topic if need be, so that it collects messages
// before its first consumer. It succeeds if the group exists and agrees with cfg.
func (g *Group) Create(ctx context.Context, cfg GroupConfig) error {
	if err := cfg.check(); err != nil {
		return err
	}
	began := time.Now()
	return g.each(ctx, true, func(partition *wire.Partition) error {
		request := &wire.ManageGroupRequest{Partition: partition, Group: g.name}
		request.Command = &wire.ManageGroupRequest_Create{Create: cfg.toWire(time.Since(began))}
		_, err := ask(ctx, g.client, request, wire.AdminServiceClient.ManageGroup)
		return err
	})
}

// SetFailurePolicy changes the fields that are not zero, from each message's next failure on.
func (g *Group) SetFailurePolicy(ctx context.Context, policy FailurePolicy) error {
	if err := policy.check(); err != nil {
		return err
	}
	_, err := g.manage(ctx, &wire.ManageGroupRequest{Command: &wire.ManageGroupRequest_SetFailurePolicy{SetFailurePolicy: policy.toWire()}})
	return err
}

// Seek has the group handle every stored message from a position on, confirmed
// or not, and give up the unconfirmed ones before it, which it counts. Dead
// messages before the position stay. Consumers may stay too: the first message
// from the new position starts once their running handlers have returned.
func (g *Group) Seek(ctx context.Context, to Position) (dropped int, err error) {
	return g.manage(ctx, &wire.ManageGroupRequest{Command: &wire.ManageGroupRequest_Seek{Seek: to.toWire(0)}})
}

// Pause hands out no further runs until Resume. Those that consumers have go on.
func (g *Group) Pause(ctx context.Context) error { return g.pause(ctx, nil, true) }

// Resume ends a Pause. Keys that are paused stay so.
func (g *Group) Resume(ctx context.Context) error { return g.pause(ctx, nil, false) }

// PauseKey is Pause for one key, with its sub-keys. A group may have 10,000 such.
func (g *Group) PauseKey(ctx context.Context, key string) error { return g.pause(ctx, &key, true) }

// ResumeKey ends a PauseKey.
func (g *Group) ResumeKey(ctx context.Context, key string) error { return g.pause(ctx, &key, false) }

func (g *Group) pause(ctx context.Context, key *string, paused bool) error {
	command := &wire.Pause{Key: key, Paused: paused}
	if refusal := wire.CheckKey(command.GetKey()); refusal != nil {
		return fromWire(refusal)
	}
	_, err := g.manage(ctx, &wire.ManageGroupRequest{Command: &wire.ManageGroupRequest_Pause{Pause: command}})
	return err
}

// Delete deletes the group, and counts the unconfirmed and dead messages that it
// gives up. Its consumers end with [ErrNotFound].
func (g *Group) Delete(ctx context.Context) (dropped int, err error) {
	return g.manage(ctx, &wire.ManageGroupRequest{Command: &wire.ManageGroupRequest_Delete{Delete: true}})
}

// manage sends a command to every partition, and sums the messages that it acted on.
func (g *Group) manage(ctx context.Context, command *wire.ManageGroupRequest) (int, error) {
	return g.manageEach(ctx, func(int) *wire.ManageGroupRequest { return command })
}

// manageEach leaves out a partition whose command is nil.
func (g *Group) manageEach(ctx context.Context, commandFor func(partition int) *wire.ManageGroupRequest) (int, error) {
	var sum atomic.Int64
	err := g.each(ctx, false, func(partition *wire.Partition) error {
		command := commandFor(int(partition.GetIndex()))
		if command == nil {
			return errLeftOut
		}
		request := &wire.ManageGroupRequest{Partition: partition, Group: g.name, Command: command.GetCommand()}
		response, err := ask(ctx, g.client, request, wire.AdminServiceClient.ManageGroup)
		sum.Add(int64(response.GetMessages()))
		return err
	})
	return int(sum.Load()), err
}

var errLeftOut = fmt.Errorf("%w: the topic has no such partition", ErrNotFound)

// each calls do for every partition, even if some fail. A group that only some
// of them have is found: it is being made, or deleted.
func (g *Group) each(ctx context.Context, create bool, do func(*wire.Partition) error) error {
	partitions, err := g.partitions(ctx, create)
	if err != nil {
		return err
	}
	errs := make([]error, len(partitions))
	var asking errgroup.Group
	asking.SetLimit(maxAsked)
	for i, partition := range partitions {
		asking.Go(func() error {
			if errs[i] = do(partition); errors.Is(errs[i], ErrNotFound) {
				return nil
			}
			return errs[i]
		})
	}
	if err := asking.Wait(); err != nil {
		return err
	}
	err = errLeftOut
	for _, missing := range errs {
		if missing == nil {
			return nil
		} else if !errors.Is(missing, errLeftOut) {
			err = missing
		}
	}
	return err
}

func (g *Group) partitions(ctx context.Context, create bool) ([]*wire.Partition, error) {
	name, err := topicName(g.topic)
	if err != nil {
		return nil, err
	}
	if refusal := wire.CheckName("group", g.name); refusal != nil {
		return nil, fromWire(refusal)
	}
	topic, err := g.client.locate(ctx, name, create)
	partitions := make([]*wire.Partition, len(topic.GetPartitions()))
	for i := range partitions {
		partitions[i] = partitionOf(topic, i)
	}
	return partitions, err
}
