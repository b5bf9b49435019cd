package rpc

import (
	"context"
	"sync"

	"github.com/google/uuid"

	"github.com/lanemq/lanemq/broker/internal/primary"
	"github.com/lanemq/lanemq/internal/wire"
)

// Produce implements [wire.BrokerServiceServer].
func (s *Server) Produce(stream wire.BrokerService_ProduceServer) error {
	return s.serve(stream, func(ctx context.Context, busy *sync.Mutex) error {
		var target *primary.Primary
		var producer uuid.UUID
		for {
			request, err := stream.Recv()
			if err != nil {
				return err
			}
			err = whileBusy(ctx, busy, func() (err error) {
				response := &wire.ProduceResponse{}
				if target == nil {
					target, producer, err = s.open(ctx, request)
				} else {
					response, err = target.Produce(ctx, producer, request)
				}
				if err != nil {
					return err
				}
				return stream.Send(response)
			})
			if err != nil {
				return err
			}
		}
	})
}

func (s *Server) open(ctx context.Context, request *wire.ProduceRequest) (*primary.Primary, uuid.UUID, error) {
	producer, err := uuid.FromBytes(request.GetOpen().GetProducer())
	if err != nil || len(request.GetMessages())+len(request.GetDecisions()) > 0 {
		return nil, producer, wire.Errorf(wire.Code_CODE_INVALID, "a stream's first request must have only open, with a producer ID of 16 bytes")
	}
	target, err := s.primary(ctx, request.GetOpen().GetPartition())
	return target, producer, err
}
