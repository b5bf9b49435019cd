package rpc

import (
	"context"

	"github.com/lanemq/lanemq/internal/wire"
)

// Subscribe implements [wire.BrokerServiceServer].
func (s *Server) Subscribe(request *wire.SubscribeRequest, stream wire.BrokerService_SubscribeServer) error {
	ctx, stop := s.streamContext(stream)
	defer stop(nil)
	if err := s.subscribe(ctx, request, stream.Send); err != nil {
		return wire.AsError(err)
	}
	return nil
}

func (s *Server) subscribe(ctx context.Context, request *wire.SubscribeRequest, send func(*wire.SubscribeResponse) error) error {
	to, err := s.node.route(ctx, request.GetPartition())
	if err != nil {
		return err
	}
	if to.primary != nil {
		return to.primary.Subscribe(ctx, request, send)
	}
	upstream, err := wire.NewBrokerServiceClient(to.conn).Subscribe(to.ctx, request)
	if err != nil {
		return err
	}
	return passOn(upstream.Recv, send)
}
