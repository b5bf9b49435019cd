package rpc

import (
	"context"
	"sort"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	"github.com/lanemq/lanemq/broker/internal/auth"
	"github.com/lanemq/lanemq/broker/internal/catalog"
	"github.com/lanemq/lanemq/broker/internal/primary"
	"github.com/lanemq/lanemq/internal/wire"
)

const (
	// pageBytes ends a page of topics. The topic that passes it still goes in.
	pageBytes = 512 << 10
	// maxAsked is how many of a topic's partitions are asked for their status at once.
	maxAsked = 16
)

// reply gives every failure a code that the client knows.
func reply[Response any](response *Response, err error) (*Response, error) {
	if err != nil {
		return nil, wire.AsError(err)
	}
	return response, nil
}

func (m *member) DescribeBroker(context.Context, *wire.DescribeBrokerRequest) (*wire.DescribeBrokerResponse, error) {
	if !m.cluster.Leased() {
		return nil, wire.Unavailablef("the node has no lease, because it cannot write to the catalog's store")
	}
	return m.cluster.Describe(), nil
}

func (m *member) DescribeCluster(ctx context.Context, _ *wire.DescribeClusterRequest) (*wire.DescribeClusterResponse, error) {
	return m.cluster.Status(ctx), nil
}

func (m *member) topic(ctx context.Context, name string, create bool) (catalog.Topic, error) {
	name, refusal := wire.FullTopic(name)
	if refusal != nil {
		return catalog.Topic{}, refusal
	}
	return m.cluster.Topic(ctx, name, create)
}

func (m *member) LocateTopic(ctx context.Context, request *wire.LocateTopicRequest) (*wire.LocateTopicResponse, error) {
	t, err := m.topic(ctx, request.GetTopic(), request.GetCreate())
	return reply(&wire.LocateTopicResponse{Topic: m.cluster.DescribeTopic(t), Broker: m.cluster.Describe()}, err)
}

func (m *member) CreateTopic(ctx context.Context, request *wire.CreateTopicRequest) (*wire.CreateTopicResponse, error) {
	name, refusal := wire.FullTopic(request.GetTopic())
	if refusal != nil {
		return nil, refusal
	}
	routing := wire.Routing{Partitions: int(request.GetPartitions()), Spread: request.GetSpread()}
	return reply(&wire.CreateTopicResponse{}, m.cluster.CreateTopic(ctx, name, routing, request.GetSettings()))
}

func (m *member) ListTopics(ctx context.Context, request *wire.ListTopicsRequest) (*wire.ListTopicsResponse, error) {
	pattern, right, caller := "*", auth.Any, auth.CallerOf(ctx)
	if request.GetPattern() != "" {
		right = auth.Consume // it is for a reader
		var refusal *wire.Error
		if pattern, refusal = wire.FullPattern(request.GetPattern()); refusal != nil {
			return nil, refusal
		}
	}
	shown := func(topic string) bool { return caller.HasSome(right, topic) }
	topics, digest, err := m.cluster.Topics(ctx, pattern, shown, request.WaitForChange)
	topics = topics[sort.Search(len(topics), func(i int) bool { return topics[i].Name > request.GetAfter() }):]
	page := &wire.ListTopicsResponse{Digest: digest}
	for i, size := 0, 0; i < len(topics) && size < pageBytes; i++ {
		page.Topics = append(page.Topics, m.cluster.DescribeTopic(topics[i]))
		size += proto.Size(page.Topics[i])
	}
	return reply(page, err)
}

func (m *member) DeleteTopic(ctx context.Context, request *wire.DeleteTopicRequest) (*wire.DeleteTopicResponse, error) {
	name, refusal := wire.FullTopic(request.GetTopic())
	if refusal != nil {
		return nil, refusal
	}
	if request.GetTopicId() == 0 {
		return nil, wire.Errorf(wire.Code_CODE_INVALID, "a deletion needs the topic's ID, from LocateTopic")
	}
	undecided := func(ctx context.Context, t catalog.Topic) (count uint64, err error) {
		statuses, err := m.statuses(ctx, t)
		for _, status := range statuses {
			count += status.GetUndecided()
		}
		return count, err
	}
	return reply(&wire.DeleteTopicResponse{}, m.cluster.DeleteTopic(ctx, name, request.GetTopicId(), undecided))
}

func (m *member) DescribeTopic(ctx context.Context, request *wire.DescribeTopicRequest) (*wire.DescribeTopicResponse, error) {
	t, err := m.topic(ctx, request.GetTopic(), false)
	if err != nil {
		return nil, wire.AsError(err)
	}
	statuses, err := m.statuses(ctx, t)
	return reply(&wire.DescribeTopicResponse{Partitions: statuses}, err)
}

func (m *member) statuses(ctx context.Context, t catalog.Topic) ([]*wire.PartitionStatus, error) {
	statuses := make([]*wire.PartitionStatus, len(t.Partitions))
	asking, ctx := errgroup.WithContext(ctx)
	asking.SetLimit(maxAsked)
	for index := range statuses {
		asking.Go(func() error {
			target := &wire.Partition{Topic: t.Name, Index: uint32(index), TopicId: t.ID()}
			response, err := m.DescribePartition(ctx, &wire.DescribePartitionRequest{Partition: target})
			statuses[index] = response.GetStatus()
			return err
		})
	}
	return statuses, asking.Wait()
}

func (m *member) DescribePartition(ctx context.Context, request *wire.DescribePartitionRequest) (*wire.DescribePartitionResponse, error) {
	return atPrimary(ctx, m, request, wire.AdminServiceClient.DescribePartition, (*primary.Primary).DescribePartition)
}

func (m *member) ManageGroup(ctx context.Context, request *wire.ManageGroupRequest) (*wire.ManageGroupResponse, error) {
	return atPrimary(ctx, m, request, wire.AdminServiceClient.ManageGroup, (*primary.Primary).ManageGroup)
}

func (m *member) DescribeLanes(ctx context.Context, request *wire.DescribeLanesRequest) (*wire.DescribeLanesResponse, error) {
	return atPrimary(ctx, m, request, wire.AdminServiceClient.DescribeLanes, (*primary.Primary).DescribeLanes)
}

func (m *member) ListDead(ctx context.Context, request *wire.ListDeadRequest) (*wire.ListDeadResponse, error) {
	return atPrimary(ctx, m, request, wire.AdminServiceClient.ListDead, (*primary.Primary).ListDead)
}

func (m *member) SwapRecord(ctx context.Context, request *wire.SwapRecordRequest) (*wire.SwapRecordResponse, error) {
	return atPrimary(ctx, m, request, wire.AdminServiceClient.SwapRecord, (*primary.Primary).SwapRecord)
}

func (m *member) ListRecords(ctx context.Context, request *wire.ListRecordsRequest) (*wire.ListRecordsResponse, error) {
	return atPrimary(ctx, m, request, wire.AdminServiceClient.ListRecords, (*primary.Primary).ListRecords)
}

// atPrimary answers a request for one partition here, or forwards it.
func atPrimary[Request interface{ GetPartition() *wire.Partition }, Response any](ctx context.Context, m *member, request Request,
	forward func(wire.AdminServiceClient, context.Context, Request, ...grpc.CallOption) (*Response, error),
	answer func(*primary.Primary, context.Context, Request) (*Response, error),
) (*Response, error) {
	switch to, err := m.route(ctx, request.GetPartition()); {
	case err != nil:
		return nil, wire.AsError(err)
	case to.primary == nil:
		return reply(forward(wire.NewAdminServiceClient(to.conn), to.ctx, request))
	default:
		return reply(answer(to.primary, ctx, request))
	}
}
