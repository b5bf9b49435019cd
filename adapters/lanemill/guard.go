package lanemill

import (
	"bytes"
	"context"
	"encoding/gob"
	"errors"
	"fmt"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/lanemq/lanemq/dedup"
)

// GuardConfig configures a [GuardMiddleware].
type GuardConfig struct {
	// Guard is required.
	Guard *dedup.Guard
	// BusinessKey names a message's effect within its group and topic, such as
	// by an order's number. It must be safe for concurrent use. Default: the
	// message's UUID.
	BusinessKey func(msg *message.Message) (string, error)
}

// GuardMiddleware runs each handler as [dedup.Guard.Do] does: in one worker at a
// time, and not again once it has succeeded. The message's context has the
// [dedup.IdempotencyKey]. The messages must come from a [Subscriber].
//
// The router publishes a handler's returned messages after the entry is done,
// and that can fail. So they are kept with the entry, and each later delivery
// returns them again, with the same UUIDs, without running the handler.
//
// Errors reach the broker as with [ReportErrors]. A message that another worker
// has claimed comes again with no attempt counted.
//
// Add Retry, PoisonQueue and whatever else swallows errors before it, so that
// they run outside the claim.
func GuardMiddleware(cfg GuardConfig) (message.HandlerMiddleware, error) {
	if cfg.Guard == nil {
		return nil, invalidf("GuardConfig.Guard is nil")
	}
	return func(next message.HandlerFunc) message.HandlerFunc {
		return ReportErrors(guardHandler{cfg, next}.handle)
	}, nil
}

type guardHandler struct {
	GuardConfig
	next message.HandlerFunc
}

func (h guardHandler) handle(msg *message.Message) ([]*message.Message, error) {
	entry, err := h.entry(msg)
	if err != nil {
		return nil, err
	}
	ctx := effectContext(msg)
	var returned []*message.Message
	kept, err := h.Guard.Do(ctx, entry, func(ctx context.Context) (_ []byte, err error) {
		if returned, err = callWithStandIn(ctx, h.next, msg); err != nil {
			return nil, err
		}
		return encodeReturned(returned)
	})
	if errors.Is(err, dedup.ErrClaimed) || errors.Is(err, dedup.ErrClaimLost) {
		Nack(msg, err) // Now, or a poison queue would confirm what another worker has.
	}
	switch {
	case err != nil:
		return nil, err
	case len(returned) == 0:
		return decodeReturned(ctx, kept)
	}
	for _, out := range returned {
		if out.Context().Err() != nil { // It has the handler's, which ended with the claim.
			out.SetContext(ctx)
		}
	}
	return returned, nil
}

func (h guardHandler) entry(msg *message.Message) (entry dedup.Entry, err error) {
	delivery, ok := DeliveryFromContext(msg.Context())
	if !ok {
		return entry, invalidf("the guard needs message %q to keep the context that a lanemill.Subscriber gave it", msg.UUID)
	}
	entry = dedup.Entry{Group: delivery.Group, Topic: delivery.Topic, ID: delivery.ID}
	if h.BusinessKey != nil {
		if entry.ID, err = h.BusinessKey(msg); err != nil {
			return entry, fmt.Errorf("lanemill: the business key of message %q: %w", msg.UUID, err)
		}
	}
	return entry, nil
}

// keptMessage is stored, so its fields cannot be renamed. JSON would damage
// metadata that is not UTF-8.
type keptMessage struct {
	UUID     string
	Metadata map[string]string
	Payload  []byte
}

func encodeReturned(returned []*message.Message) ([]byte, error) {
	if len(returned) == 0 {
		return nil, nil
	}
	kept := make([]keptMessage, len(returned))
	for i, msg := range returned {
		if msg == nil {
			return nil, invalidf("the handler returned a nil message")
		}
		// Or each delivery would publish it under another ID, past any inbox.
		if msg.UUID == "" {
			msg.UUID = watermill.NewUUID()
		}
		kept[i] = keptMessage{UUID: msg.UUID, Metadata: msg.Metadata, Payload: msg.Payload}
	}
	var data bytes.Buffer
	err := gob.NewEncoder(&data).Encode(kept)
	return data.Bytes(), err
}

func decodeReturned(ctx context.Context, data []byte) ([]*message.Message, error) {
	if len(data) == 0 {
		return nil, nil
	}
	var kept []keptMessage
	if err := gob.NewDecoder(bytes.NewReader(data)).Decode(&kept); err != nil {
		return nil, fmt.Errorf("lanemill: the guard's entry has a result that is not a handler's messages: %w", err)
	}
	returned := make([]*message.Message, len(kept))
	for i, k := range kept {
		returned[i] = message.NewMessageWithContext(ctx, k.UUID, k.Payload)
		if k.Metadata != nil {
			returned[i].Metadata = k.Metadata
		}
	}
	return returned, nil
}
