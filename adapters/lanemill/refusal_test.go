package lanemill_test

import (
	"context"
	"net"
	"sync"
	"testing"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/adapters/lanemill"
	"github.com/lanemq/lanemq/internal/wire"
)

// failingBroker accepts a consumer, and on cue finds its partition corrupt.
type failingBroker struct {
	wire.UnimplementedBrokerServiceServer
	wire.UnimplementedAdminServiceServer
	cue chan struct{}
}

func (failingBroker) DescribeBroker(context.Context, *wire.DescribeBrokerRequest) (*wire.DescribeBrokerResponse, error) {
	return &wire.DescribeBrokerResponse{}, nil
}

func (failingBroker) LocateTopic(_ context.Context, request *wire.LocateTopicRequest) (*wire.LocateTopicResponse, error) {
	return &wire.LocateTopicResponse{Topic: &wire.Topic{Name: request.GetTopic(), Id: 1, Partitions: []*wire.Placement{{}}}}, nil
}

func (b failingBroker) Consume(stream wire.BrokerService_ConsumeServer) error {
	attach, err := stream.Recv()
	if err != nil {
		return err
	}
	if err := stream.Send(&wire.ConsumeResponse{Renewed: attach.GetSequence()}); err != nil {
		return err
	}
	select {
	case <-b.cue:
	case <-stream.Context().Done():
	}
	return wire.Errorf(wire.Code_CODE_CORRUPT, "batch 7 fails its checksum")
}

func TestRefusalForGoodIsLoggedAndClosesTheChannel(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	b, server := failingBroker{cue: make(chan struct{})}, grpc.NewServer()
	wire.RegisterBrokerServiceServer(server, b)
	wire.RegisterAdminServiceServer(server, b)
	var serving sync.WaitGroup
	serving.Go(func() { assert.NoError(t, server.Serve(listener)) })
	defer serving.Wait()
	defer server.Stop()

	logger := watermill.NewCaptureLogger()
	sub, err := lanemill.NewSubscriber(lanemill.SubscriberConfig{Addrs: []string{listener.Addr().String()}, ConsumerGroup: "g"}, logger)
	require.NoError(t, err)
	defer func() { assert.ErrorIs(t, sub.Close(), lanemq.ErrCorrupt) }()
	messages := subscribeTo(t, sub, "orders")

	close(b.cue)
	assert.Nil(t, nextFrom(t, messages))
	logged := logger.Captured()[watermill.ErrorLogLevel]
	require.Len(t, logged, 1)
	assert.ErrorIs(t, logged[0].Err, lanemq.ErrCorrupt)
	assert.Equal(t, watermill.LogFields{"topic": "orders", "group": "g"}, logged[0].Fields)
}
