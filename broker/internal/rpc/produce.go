package rpc

import (
	"context"

	"github.com/google/uuid"

	"github.com/lanemq/lanemq/broker/internal/auth"
	"github.com/lanemq/lanemq/broker/internal/partition"
	"github.com/lanemq/lanemq/internal/link"
	"github.com/lanemq/lanemq/internal/wire"
)

// exchange answers one request of an open stream.
type exchange func(*wire.ProduceRequest) (*wire.ProduceResponse, error)

// Produce implements [wire.BrokerServiceServer].
func (s *Server) Produce(stream wire.BrokerService_ProduceServer) error {
	return s.serve(stream, func(ctx context.Context, t *turn) error {
		var answer exchange
		for {
			request, err := stream.Recv()
			if err != nil {
				return err
			}
			err = t.take(ctx, func() (err error) {
				response := &wire.ProduceResponse{}
				if answer == nil {
					answer, err = s.open(ctx, t, request)
				} else {
					response, err = answer(request)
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

func (s *Server) open(ctx context.Context, t *turn, first *wire.ProduceRequest) (exchange, error) {
	producer, err := uuid.FromBytes(first.GetOpen().GetProducer())
	if err != nil || len(first.GetMessages())+len(first.GetDecisions()) > 0 {
		return nil, wire.Errorf(wire.Code_CODE_INVALID, "a stream's first request must have only open, with a producer ID of 16 bytes")
	}
	to, err := s.node.route(ctx, first.GetOpen().GetPartition())
	if err != nil {
		return nil, err
	}
	if to.primary != nil {
		// A producer that knows in time has no frame of unknown outcome.
		s.readers.Go(func() { t.stop(wire.Untouched(to.primary.Wait(ctx))) })
		caller := auth.CallerOf(ctx)
		topic, _ := wire.FullTopic(first.GetOpen().GetPartition().GetTopic()) // it has been found
		from := partition.Sender{
			Producer: producer, User: caller.GetName(), Admin: caller.HasSome(auth.Admin, topic), MayPublish: caller.PublishableKeys(topic),
		}
		return func(request *wire.ProduceRequest) (*wire.ProduceResponse, error) {
			return to.primary.Produce(ctx, from, caller.GetRate(), request)
		}, nil
	}
	upstream, err := wire.NewBrokerServiceClient(to.conn).Produce(to.ctx)
	if err != nil {
		return nil, err
	}
	forward := func(request *wire.ProduceRequest) (*wire.ProduceResponse, error) {
		return link.RoundTrip(upstream, request)
	}
	_, err = forward(first)
	return forward, err
}
