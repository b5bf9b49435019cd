package lanemill

import (
	"context"
	"errors"
	"fmt"

	"github.com/ThreeDotsLabs/watermill/message"
)

var (
	// errNacked stands in for an error that nobody has passed on.
	errNacked        = errors.New("nacked by a Watermill handler")
	errHandlerNacked = errors.New("lanemill: the handler nacked the message")
)

// Nack is msg.Nack with a reason, which the broker treats as the error of a
// [lanemq.Handler]: operators see it, and it may be from [lanemq.RetryAfter] or
// [lanemq.Permanent]. The reason is dropped unless msg's context derives from
// the one that a [Subscriber] gave it.
func Nack(msg *message.Message, err error) bool {
	receivedWith(msg.Context()).setFailure(err)
	return msg.Nack()
}

// ReportErrors is a middleware that makes a handler's error or panic the reason
// of the router's Nack, as [Nack] does. It changes nothing else. Add it first, so
// that it sees what the other middleware return.
func ReportErrors(next message.HandlerFunc) message.HandlerFunc {
	return func(msg *message.Message) (returned []*message.Message, err error) {
		received := receivedWith(msg.Context())
		defer func() {
			if value := recover(); value != nil {
				received.setFailure(fmt.Errorf("handler panicked: %v", value))
				panic(value)
			}
		}()
		// A handler that has called Nack has given its reason.
		if returned, err = next(msg); !isNacked(msg) {
			received.setFailure(err)
		}
		return returned, err
	}
}

// callWithStandIn gives the handler a stand-in for msg, with ctx. Its Ack then
// cannot confirm the message before its effect is recorded, and a retry does not
// inherit a spent context.
func callWithStandIn(ctx context.Context, handler message.HandlerFunc, msg *message.Message) ([]*message.Message, error) {
	standIn := message.NewMessageWithContext(ctx, msg.UUID, msg.Payload)
	standIn.Metadata = msg.Metadata
	received := receivedWith(ctx)
	received.setFailure(nil) // that of an earlier try
	returned, err := handler(standIn)
	switch {
	case err != nil:
		return nil, err
	case isNacked(standIn):
		return nil, received.failureOr(errHandlerNacked)
	}
	return returned, nil
}

func isNacked(msg *message.Message) bool {
	select {
	case <-msg.Nacked():
		return true
	default:
		return false
	}
}
