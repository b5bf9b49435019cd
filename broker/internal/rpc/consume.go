package rpc

import (
	"context"
	"errors"
	"io"

	"github.com/lanemq/lanemq/broker/internal/primary"
	"github.com/lanemq/lanemq/internal/link"
	"github.com/lanemq/lanemq/internal/wire"
)

// Consume implements [wire.BrokerServiceServer]. A stream that ends well tells
// the consumer that its confirms are durable, so no other end may look like one.
func (s *Server) Consume(stream wire.BrokerService_ConsumeServer) error {
	return s.serve(stream, func(ctx context.Context, t *turn) error {
		first, err := stream.Recv()
		if err != nil {
			return err
		}
		if first.GetAttach() == nil {
			return wire.Errorf(wire.Code_CODE_INVALID, "a stream's first request must have attach")
		}
		return t.take(ctx, func() error {
			ctx, stop := context.WithCancelCause(ctx)
			defer stop(nil)
			to, err := s.node.route(ctx, first.GetAttach().GetPartition())
			if err != nil {
				return err
			}
			listen := func(report func(*wire.ConsumeRequest) error) {
				s.readers.Go(func() {
					if err := receiveReports(stream, report); err != nil {
						stop(err)
					}
				})
			}
			if to.primary != nil {
				return consume(ctx, to.primary, first, listen, stream.Send)
			}
			return forwardConsume(to, first, listen, stream.Send)
		})
	})
}

type (
	// listener has a stream's later requests passed to report, in the background.
	listener func(report func(*wire.ConsumeRequest) error)
	sender   func(*wire.ConsumeResponse) error
)

func consume(ctx context.Context, p *primary.Primary, first *wire.ConsumeRequest, listen listener, send sender) error {
	consumer, err := p.Attach(ctx, first)
	if err != nil {
		return err
	}
	defer consumer.Detach()
	listen(consumer.Report)
	return consumer.Send(ctx, send)
}

func forwardConsume(to hop, first *wire.ConsumeRequest, listen listener, send sender) error {
	upstream, err := wire.NewBrokerServiceClient(to.conn).Consume(to.ctx)
	if err != nil {
		return err
	}
	if err := link.Send(upstream, first); err != nil {
		return err
	}
	listen(func(request *wire.ConsumeRequest) error { return link.Send(upstream, request) })
	return passOn(upstream.Recv, send)
}

// passOn sends what it receives, until either fails or the stream ends well.
func passOn[Response any](receive func() (*Response, error), send func(*Response) error) error {
	for {
		response, err := receive()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err == nil {
			err = send(response)
		}
		if err != nil {
			return err
		}
	}
}

// receiveReports returns nil after the consumer's last request.
func receiveReports(stream wire.BrokerService_ConsumeServer, report func(*wire.ConsumeRequest) error) error {
	for {
		request, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			return wire.Unavailablef("the consumer closed its stream without leaving")
		} else if err != nil {
			return err
		}
		if err := report(request); err != nil || request.GetLeave() {
			return err
		}
	}
}
