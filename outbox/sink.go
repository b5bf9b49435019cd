package outbox

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/internal/wire"
)

// topicListAge is how long a list of the broker's topics is used.
const topicListAge = time.Second

// Sink is where a [Relay] publishes, if not to a LaneMQ broker.
type Sink interface {
	// Publish stores messages of one topic, in order, and returns an Ack for
	// each, of which only Err is read. With no acks, the error is that of every
	// message. It must store none after an earlier one of its key has failed,
	// nor change them, and must return soon after ctx ends. Calls for different
	// topics are concurrent.
	//
	// An error that matches [lanemq.ErrInvalid] or [lanemq.ErrTooLarge] parks
	// its row. After any other the message is published again.
	Publish(ctx context.Context, messages ...lanemq.Message) ([]lanemq.Ack, error)
}

// isRefusal reports whether to publish the same message again is of no use.
func isRefusal(err error) bool {
	return (errors.Is(err, lanemq.ErrInvalid) || errors.Is(err, lanemq.ErrTooLarge)) && !errors.Is(err, lanemq.ErrUnknownOutcome)
}

// publishTo returns each message's error, or perhaps nil if there is none.
//
// A producer refuses a whole call for one message, such as a barrier in a spread
// topic. That is found by halving the call, so that it parks no other key.
func publishTo(ctx context.Context, sink Sink, messages []lanemq.Message) []error {
	acks, err := sink.Publish(ctx, messages...)
	errs := errorsOf(len(messages), acks, err)
	if len(errs) < 2 || !isRefusal(errs[0]) || slices.ContainsFunc(errs, func(err error) bool { return !errors.Is(err, errs[0]) }) {
		return errs
	}
	half := len(messages) / 2
	clear(errs)
	copy(errs, publishTo(ctx, sink, messages[:half]))

	failedKeys := map[string]bool{}
	var rest []lanemq.Message
	var places []int
	for i, m := range messages {
		switch {
		case i < half:
			failedKeys[m.Key] = failedKeys[m.Key] || errs[i] != nil && m.Key != ""
		case failedKeys[m.Key]:
			errs[i] = lanemq.ErrKeyPaused
		default:
			rest, places = append(rest, m), append(places, i)
		}
	}
	if len(rest) > 0 {
		for i, err := range publishTo(ctx, sink, rest) {
			errs[places[i]] = err
		}
	}
	return errs
}

// errorsOf takes a message for stored only if the sink has clearly said so.
func errorsOf(messages int, acks []lanemq.Ack, err error) (errs []error) {
	if len(acks) == messages {
		for i, ack := range acks {
			if ack.Err != nil && errs == nil {
				errs = make([]error, messages)
			}
			if ack.Err != nil {
				errs[i] = ack.Err
			}
		}
	} else if len(acks) > 0 {
		err = fmt.Errorf("the sink gave %d acks for %d messages", len(acks), messages)
	}
	if errs != nil || err == nil {
		return errs
	}
	return slices.Repeat([]error{err}, messages)
}

// topicList knows how the broker's topics are routed. It is asked
// only about topics that fail, and one answer serves them all.
type topicList struct {
	admin *lanemq.Admin

	mu       sync.Mutex
	asked    time.Time
	routings map[string]wire.Routing
}

// routingOf returns no partitions if the broker does not say.
func (l *topicList) routingOf(ctx context.Context, topic string) wire.Routing {
	l.mu.Lock()
	defer l.mu.Unlock()
	if time.Since(l.asked) > topicListAge {
		ctx, cancel := context.WithTimeout(ctx, firstTimeout)
		defer cancel()
		topics, _ := l.admin.Topics(ctx) // The topic's next failure asks again.
		l.asked, l.routings = time.Now(), make(map[string]wire.Routing, len(topics))
		for _, t := range topics {
			l.routings[t.Name] = wire.Routing{Partitions: len(t.Partitions), Spread: t.Spread}
		}
	}
	return l.routings[topic]
}
