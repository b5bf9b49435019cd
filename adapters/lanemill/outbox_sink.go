package lanemill

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"time"

	"github.com/ThreeDotsLabs/watermill/components/delay"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/outbox"
)

var errBehindFailure = errors.New("lanemill: not published, because an earlier message failed")

// OutboxSinkConfig configures [NewOutboxSink].
type OutboxSinkConfig struct {
	// Publisher is required. It must return only once a message is stored, and
	// be safe for concurrent use. The relay does not close it.
	Publisher message.Publisher
	// Refused reports whether an error of the publisher means that it will never
	// take that message, whose row is then parked. Default: the message is tried
	// again for ever, and its topic waits.
	Refused func(error) bool
	// HonoursDelay says that the publisher obeys Watermill's delay component.
	// Default: a message that is not due yet is parked, since most would send it early.
	HonoursDelay bool
}

// NewOutboxSink lets a relay publish to any Watermill publisher, at least once.
// A topic's messages go one at a time, each after the one before has succeeded.
// Their keys are in the metadata, as [MetadataKey] and [MetadataSubKey], and so is [MetadataRetain].
func NewOutboxSink(cfg OutboxSinkConfig) (outbox.Sink, error) {
	if cfg.Publisher == nil {
		return nil, invalidf("OutboxSinkConfig.Publisher is nil")
	}
	return outboxSink{cfg}, nil
}

type outboxSink struct{ cfg OutboxSinkConfig }

// Publish makes a call for each message, because a call that fails does not say
// which of several it has stored.
func (s outboxSink) Publish(ctx context.Context, messages ...lanemq.Message) ([]lanemq.Ack, error) {
	acks := make([]lanemq.Ack, len(messages))
	var err error
	for i, m := range messages {
		if err != nil {
			acks[i].Err = errBehindFailure
			continue
		}
		err = s.publish(ctx, m)
		acks[i].Err = err
	}
	return acks, err
}

func (s outboxSink) publish(ctx context.Context, m lanemq.Message) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	m.Metadata = maps.Clone(m.Metadata)
	msg := toWatermill(&lanemq.Delivery{Message: m}, false)
	if m.Retain {
		msg.Metadata.Set(MetadataRetain, "true")
	}
	msg.SetContext(ctx)
	if left := max(m.Delay, time.Until(m.DueAt)); left > 0 {
		if !s.cfg.HonoursDelay {
			return invalidf("the message is not due yet, and OutboxSinkConfig.HonoursDelay is not set")
		}
		delay.Message(msg, delay.For(left))
	}
	err := s.cfg.Publisher.Publish(m.Topic, msg)
	if err != nil && s.cfg.Refused != nil && s.cfg.Refused(err) {
		return fmt.Errorf("%w: the publisher refuses it: %w", lanemq.ErrInvalid, err)
	}
	return err
}
