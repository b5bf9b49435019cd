package rpc

import (
	"context"

	"github.com/lanemq/lanemq/internal/wire"
)

// DescribeBroker implements [wire.AdminServiceServer].
func (s *Server) DescribeBroker(context.Context, *wire.DescribeBrokerRequest) (*wire.DescribeBrokerResponse, error) {
	id := s.catalog.ID()
	return &wire.DescribeBrokerResponse{Id: id[:]}, nil
}

// DescribeTopic implements [wire.AdminServiceServer].
func (s *Server) DescribeTopic(ctx context.Context, request *wire.DescribeTopicRequest) (*wire.DescribeTopicResponse, error) {
	name, refusal := wire.FullTopic(request.GetTopic())
	if refusal != nil {
		return nil, refusal
	}
	partitions := s.catalog.Topic(name)
	if partitions == nil {
		return nil, wire.Errorf(wire.Code_CODE_NOT_FOUND, "there is no topic %s", request.GetTopic())
	}
	response := &wire.DescribeTopicResponse{}
	for _, partition := range partitions {
		primary, err := s.primaries.Primary(ctx, partition)
		if err != nil {
			return nil, wire.AsError(err)
		}
		status, err := primary.Status(ctx)
		if err != nil {
			return nil, wire.AsError(err)
		}
		response.Partitions = append(response.Partitions, status)
	}
	return response, nil
}
