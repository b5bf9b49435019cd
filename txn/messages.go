package txn

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"sync"

	"github.com/lanemq/lanemq"
)

// Limits on one transaction's messages, over all its topics.
const (
	maxMessages = 65536
	maxBytes    = 64 << 20
)

// Messages collects what one transaction sends. It is safe for concurrent use.
type Messages struct {
	mu     sync.Mutex
	list   []lanemq.Message
	bytes  int
	err    error // the first refusal
	sealed bool
}

type messagesKey struct{}

// MessagesFromContext returns the [Messages] of the transaction that ctx
// belongs to: [Run] and [Join] put them in the context of their function.
func MessagesFromContext(ctx context.Context) (*Messages, bool) {
	out, ok := ctx.Value(messagesKey{}).(*Messages)
	return out, ok
}

// Add checks and copies messages, to be sent in this order if the transaction
// commits. After an error the transaction rolls back even if its function
// returns nil, so that no row is committed without its message.
//
// A transaction takes 65,536 messages and 64 MiB, of which at most 16,384
// messages and 8 MiB may go to one partition.
func (m *Messages) Add(messages ...lanemq.Message) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.sealed {
		return fmt.Errorf("%w: the transaction's function has returned", lanemq.ErrClosed)
	}
	for i := 0; i < len(messages) && m.err == nil; i++ {
		if m.err = m.add(messages[i]); m.err != nil && len(messages) > 1 {
			m.err = fmt.Errorf("message %d of %d: %w", i+1, len(messages), m.err)
		}
	}
	return m.err
}

func (m *Messages) add(message lanemq.Message) error {
	if err := message.Validate(); err != nil {
		return err
	}
	m.bytes += len(message.ID) + len(message.Key) + len(message.SubKey) + len(message.DedupID) + len(message.Payload)
	for name, value := range message.Metadata {
		m.bytes += len(name) + len(value)
	}
	if len(m.list) == maxMessages || m.bytes > maxBytes {
		return fmt.Errorf("%w: a transaction may send at most %d messages and %d bytes", lanemq.ErrTooLarge, maxMessages, maxBytes)
	}
	message.Payload, message.Metadata = bytes.Clone(message.Payload), maps.Clone(message.Metadata)
	m.list = append(m.list, message)
	return nil
}

// Fail makes the transaction roll back with err, as a refused Add does. It is
// for code that could not make the message that it was asked to add.
func (m *Messages) Fail(err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.err == nil {
		m.err = err
	}
}

// seal refuses further messages, and returns those that were added.
func (m *Messages) seal() ([]lanemq.Message, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.sealed = true
	return m.list, m.err
}
