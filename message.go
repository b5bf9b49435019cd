package lanemq

import (
	"fmt"
	"strings"
	"time"

	"github.com/lanemq/lanemq/internal/wire"
)

// Limits on a [Message]. Past one, a publish fails with [ErrTooLarge].
const (
	// MaxPayloadBytes is 4 MiB.
	MaxPayloadBytes = wire.MaxPayloadBytes
	// MaxMetadataBytes is 64 KiB, for names and values together.
	MaxMetadataBytes = wire.MaxMetadataBytes
	// MaxKeyBytes is 1 KiB, for each of ID, key, sub-key and dedup ID.
	MaxKeyBytes = wire.MaxKeyBytes
)

// Message is what a producer publishes and a consumer receives. ID, Key,
// SubKey and DedupID are UTF-8 without NUL. Metadata and Payload may hold any bytes.
type Message struct {
	// Topic is "orders", or "lane://domain/orders" outside the default domain.
	// Names have up to 255 ASCII letters, digits and . _ - : and a topic is
	// made on first use, unless its domain forbids that.
	Topic string
	// ID identifies the message to an inbox. The producer fills an empty one
	// with a UUIDv7.
	ID string
	// Key is what the message is ordered by. Messages without one are a work
	// queue, handled in any order.
	Key string
	// SubKey is a finer part of Key. A key's sub-keys are handled in parallel,
	// each in order. A message with a key and no sub-key is a barrier: it waits
	// for all before it in that key, and all after it wait for it.
	SubKey string
	// DedupID, if set, has the broker store the message only once for this topic
	// and key within the topic's window. A copy gets an [Ack] with Duplicate.
	// Consumers do not see it, so a message that they publish again is stored.
	DedupID string
	// Delay or DueAt, for up to 366 days, keeps the message back until then. It
	// blocks nothing meanwhile, and joins the tail of its lane, with a new offset,
	// when it falls due. Delay counts from when the broker stores the message, and
	// DueAt is by the broker's clock. Consumers see neither.
	Delay time.Duration
	DueAt time.Time
	// Retain makes this its key's retained message, which outlives retention and
	// is the first that a new subscriber gets, or a new group that starts at
	// [Latest]. With an empty payload it clears that. It needs a key.
	Retain bool
	// Metadata has at most 1,024 entries.
	Metadata map[string]string
	Payload  []byte
}

// Validate reports why a producer would refuse m, if it would.
func (m *Message) Validate() error {
	_, err := m.encode(make([]byte, 0, m.size()), new(idSeries))
	return err
}

// encoded is a message that has passed every check, and shares no memory
// that its caller could change.
type encoded struct {
	topic, id, key string
	data           []byte
	// anywhere means that it has neither a key nor a dedup ID to be routed by.
	anywhere bool
}

func (m *Message) size() int {
	size := wire.MessageSize(max(len(m.ID), idBytes), m.Key, m.SubKey, m.Metadata, m.Payload) + wire.DedupIDSize(m.DedupID)
	if m.isDelayed() {
		size += wire.DueSize
	}
	if m.Retain {
		size += wire.RetainSize
	}
	return size
}

func (m *Message) isDelayed() bool { return m.Delay > 0 || !m.DueAt.IsZero() }

// due rounds up, so that no message comes early.
func (m *Message) due() *wire.Due {
	if !m.isDelayed() {
		return nil
	}
	due := &wire.Due{AfterMs: ceilMillis(m.Delay)}
	if !m.DueAt.IsZero() {
		due.AtMs = uint64(max(m.DueAt.Add(time.Millisecond-1).UnixMilli(), 1))
	}
	return due
}

// ceilMillis is 0 for a duration that is not positive.
func ceilMillis(d time.Duration) uint64 {
	if d <= 0 {
		return 0
	}
	return uint64((d-1)/time.Millisecond) + 1
}

func sizeOf(messages []Message) (size int) {
	for i := range messages {
		size += messages[i].size()
	}
	return size
}

// encode appends to buffer, which has room for m's size.
func (m *Message) encode(buffer []byte, ids *idSeries) (encoded, error) {
	topic, err := topicName(m.Topic)
	if err != nil {
		return encoded{}, err
	}
	e := encoded{topic: topic, id: m.ID, key: m.Key, anywhere: m.Key == "" && m.DedupID == ""}
	if e.id == "" {
		e.id = ids.next().String()
	}
	e.data = wire.AppendMessage(buffer, e.id, m.Key, m.SubKey, m.Metadata, m.Payload)
	e.data = wire.AppendRetain(wire.AppendDue(wire.AppendDedupID(e.data, m.DedupID), m.due()), m.Retain)
	if _, refusal := wire.CheckMessage(e.data); refusal != nil {
		return e, fromWire(refusal)
	}
	return e, nil
}

// encodeAll serializes messages into buffer, which has room for their size, and
// passes each to keep.
func encodeAll(messages []Message, buffer []byte, keep func(int, encoded)) error {
	var ids idSeries
	for i := range messages {
		e, err := messages[i].encode(buffer[:0], &ids)
		if err != nil && len(messages) > 1 {
			return fmt.Errorf("message %d of %d: %w", i+1, len(messages), err)
		} else if err != nil {
			return err
		}
		buffer = e.data[len(e.data):]
		keep(i, e)
	}
	return nil
}

// decodeMessage returns a message that shares its payload with data.
func decodeMessage(topic string, data []byte) (Message, error) {
	view, refusal := wire.ViewMessage(data)
	if refusal != nil {
		return Message{}, fromWire(refusal)
	}
	var all strings.Builder // one allocation
	all.Grow(len(view.ID) + len(view.Key) + len(view.SubKey))
	all.Write(view.ID)
	all.Write(view.Key)
	all.Write(view.SubKey)
	text := all.String()
	id, key, subKey := text[:len(view.ID)], text[len(view.ID):len(text)-len(view.SubKey)], text[len(text)-len(view.SubKey):]
	return Message{Topic: topic, ID: id, Key: key, SubKey: subKey, Retain: view.Retain, Metadata: view.Metadata(), Payload: view.Payload}, nil
}

// topicName checks a topic's name and returns its shortest spelling, so that
// two spellings are one topic in every map and table.
func topicName(name string) (string, error) {
	if wire.CheckName("topic", name) == nil {
		return name, nil
	}
	full, refusal := wire.FullTopic(name)
	if refusal != nil {
		return "", fromWire(refusal)
	}
	return wire.ShortTopic(full), nil
}
