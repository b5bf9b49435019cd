package primary

import (
	"context"
	"errors"

	"github.com/lanemq/lanemq/broker/internal/filter"
	"github.com/lanemq/lanemq/broker/internal/partition"
	"github.com/lanemq/lanemq/internal/wire"
)

// Subscribe passes a broadcast to send until the stream must end.
func (p *Primary) Subscribe(ctx context.Context, request *wire.SubscribeRequest, send func(*wire.SubscribeResponse) error) error {
	selects, refusal := filter.Compile(request.GetFilter())
	if refusal != nil {
		return refusal
	}
	var s *partition.Subscriber
	var retained []uint64
	wake, accepted := make(chan struct{}, 1), &wire.SubscribeResponse{}
	err := p.doDurably(ctx, func() (refusal *wire.Error) {
		s, retained, refusal = p.state.Subscribe(request, selects, func() { signal(wake) })
		accepted.NextOffset = p.state.NextOffset()
		return refusal
	})
	if s != nil {
		defer p.tell(func() { p.state.Unsubscribe(s) })
	}
	if err == nil {
		err = send(accepted)
	}
	if err == nil {
		err = p.sendRetained(ctx, s, retained, send)
	}
	for err == nil && !request.GetOnlyRetained() {
		var response *wire.SubscribeResponse
		err = p.do(func() (refusal *wire.Error) {
			response, refusal = p.state.NextBroadcast(s, responseBytes)
			return refusal
		})
		switch {
		case ctx.Err() != nil:
			err = context.Cause(ctx)
		case response != nil:
			err = send(response)
		case err == nil:
			select {
			case <-wake:
			case <-p.done:
			case <-ctx.Done():
				err = context.Cause(ctx)
			}
		}
	}
	return err
}

func (p *Primary) sendRetained(ctx context.Context, s *partition.Subscriber, offsets []uint64, send func(*wire.SubscribeResponse) error) error {
	for r := (reader{primary: p}); len(offsets) > 0; {
		messages, _, err := r.read(ctx, offsets[:min(len(offsets), wire.MaxRunLength)], responseBytes)
		response := &wire.SubscribeResponse{Retained: true}
		for i, message := range messages {
			if s.Selects(message) {
				response.Offsets, response.Messages = append(response.Offsets, offsets[i]), append(response.Messages, message)
			}
		}
		if offsets = offsets[len(messages):]; errors.Is(err, errGone) {
			offsets, err = offsets[1:], nil // it has been replaced, and its successor is in the queue
		}
		if err == nil && len(response.GetMessages()) > 0 {
			err = send(response)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
