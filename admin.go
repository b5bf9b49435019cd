package lanemq

import (
	"context"
	"errors"
	"fmt"

	"github.com/google/uuid"

	"github.com/lanemq/lanemq/internal/wire"
)

// Admin tells what the broker holds.
type Admin struct {
	client  *Client
	service wire.AdminServiceClient
}

// Admin returns the client's view of the broker's state.
func (c *Client) Admin() *Admin {
	return &Admin{client: c, service: wire.NewAdminServiceClient(c.conn)}
}

// TopicStatus is a topic's state at one moment.
type TopicStatus struct {
	// Stored counts the messages ever stored, rolled-back halves included.
	Stored uint64
	// JournalBytes is the size of the batches that are retained.
	JournalBytes uint64
	// Undecided counts halves that wait for a commit or a rollback.
	Undecided uint64
	// InDoubt counts those of them that are overdue, and are being asked about.
	InDoubt uint64
	// Groups has each group by its name.
	Groups map[string]GroupStatus
}

// GroupStatus is a group's state at one moment.
type GroupStatus struct {
	// Backlog counts unconfirmed messages, undecided halves included.
	Backlog uint64
	// Failing counts those of them that have failed at least once.
	Failing uint64
	// Consumers counts the members whose lease has not ended.
	Consumers int
}

// Topic describes a topic, or fails with [ErrNotFound].
func (a *Admin) Topic(ctx context.Context, name string) (TopicStatus, error) {
	name, err := topicName(name)
	if err != nil {
		return TopicStatus{}, err
	}
	var response *wire.DescribeTopicResponse
	err = a.call(ctx, func(ctx context.Context) (err error) {
		response, err = a.service.DescribeTopic(ctx, &wire.DescribeTopicRequest{Topic: name})
		return err
	})
	if err != nil {
		return TopicStatus{}, err
	}
	status := TopicStatus{Groups: map[string]GroupStatus{}}
	for _, partition := range response.GetPartitions() {
		status.Stored += partition.GetNextOffset()
		status.JournalBytes += partition.GetJournalBytes()
		status.Undecided += partition.GetUndecided()
		status.InDoubt += partition.GetInDoubt()
		for _, group := range partition.GetGroups() {
			sum := status.Groups[group.GetName()]
			sum.Backlog += group.GetBacklog()
			sum.Failing += group.GetFailing()
			sum.Consumers = max(sum.Consumers, int(group.GetConsumers()))
			status.Groups[group.GetName()] = sum
		}
	}
	return status, nil
}

// BrokerID asks for the ID that the broker's store was given when it was
// made. It tells one broker from another that has taken its address.
func (a *Admin) BrokerID(ctx context.Context) (uuid.UUID, error) {
	var response *wire.DescribeBrokerResponse
	err := a.call(ctx, func(ctx context.Context) (err error) {
		response, err = a.service.DescribeBroker(ctx, &wire.DescribeBrokerRequest{})
		return err
	})
	if err != nil {
		return uuid.Nil, err
	}
	return uuid.FromBytes(response.GetId())
}

// call repeats a request, which must be safe to repeat, until the broker answers.
func (a *Admin) call(ctx context.Context, request func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, a.client.timeout)
	defer cancel()
	for failures := 1; ; failures++ {
		if !a.client.whileOpen(func() {}) {
			return ErrClosed
		}
		err := request(ctx)
		if err == nil {
			return nil
		}
		if err = fromRPC(err); !errors.Is(err, ErrUnavailable) {
			return err
		}
		if !waitToRedial(ctx, failures) {
			return fmt.Errorf("%w (%w)", err, ctx.Err())
		}
	}
}
