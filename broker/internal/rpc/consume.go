package rpc

import (
	"context"
	"errors"
	"io"
	"sync"

	"github.com/lanemq/lanemq/broker/internal/primary"
	"github.com/lanemq/lanemq/internal/wire"
)

// Consume implements [wire.BrokerServiceServer].
func (s *Server) Consume(stream wire.BrokerService_ConsumeServer) error {
	return s.serve(stream, func(ctx context.Context, busy *sync.Mutex) error {
		request, err := stream.Recv()
		if err != nil {
			return err
		}
		if request.GetAttach() == nil {
			return wire.Errorf(wire.Code_CODE_INVALID, "a stream's first request must have attach")
		}
		return whileBusy(ctx, busy, func() error {
			target, err := s.primary(ctx, request.GetAttach().GetPartition())
			if err != nil {
				return err
			}
			consumer, err := target.Attach(ctx, request)
			if err != nil {
				return err
			}
			defer consumer.Detach()
			ctx, stop := context.WithCancelCause(ctx)
			defer stop(nil)
			s.readers.Go(func() {
				if err := receiveReports(stream, consumer); err != nil {
					stop(err)
				}
			})
			// A stream that ends well tells the consumer that its confirms are
			// durable, so no other end may look like one.
			if err := consumer.Send(ctx, stream.Send); err != nil {
				return wire.AsError(err)
			}
			return nil
		})
	})
}

// receiveReports returns nil after the consumer's last request.
func receiveReports(stream wire.BrokerService_ConsumeServer, consumer *primary.Consumer) error {
	for {
		request, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			return wire.Errorf(wire.Code_CODE_UNAVAILABLE, "the consumer closed its stream without leaving")
		} else if err != nil {
			return err
		}
		if err := consumer.Report(request); err != nil || request.GetLeave() {
			return err
		}
	}
}
