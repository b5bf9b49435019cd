package outbox

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/lanemq/lanemq"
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

// topicList knows how many partitions the broker's topics have. It is asked
// only about topics that fail, and one answer serves them all.
type topicList struct {
	admin *lanemq.Admin

	mu         sync.Mutex
	asked      time.Time
	partitions map[string]int
}

// partitionsOf returns 0 if the broker does not say.
func (l *topicList) partitionsOf(ctx context.Context, topic string) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	if time.Since(l.asked) > topicListAge {
		ctx, cancel := context.WithTimeout(ctx, firstTimeout)
		defer cancel()
		topics, _ := l.admin.Topics(ctx) // The topic's next failure asks again.
		l.asked, l.partitions = time.Now(), make(map[string]int, len(topics))
		for _, t := range topics {
			l.partitions[t.Name] = len(t.Partitions)
		}
	}
	return l.partitions[topic]
}
