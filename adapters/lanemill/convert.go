package lanemill

import (
	"fmt"
	"slices"
	"strconv"

	"github.com/ThreeDotsLabs/watermill/components/delay"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/lanemq/lanemq"
)

// Names in a Watermill message's metadata.
const (
	// MetadataKey is what the message is ordered by.
	MetadataKey = "lanemq_key"
	// MetadataSubKey is a finer part of the key. See [lanemq.Message].
	MetadataSubKey = "lanemq_sub_key"
	// MetadataDedupID has the broker store a message once for its key within the
	// topic's window. Handlers never see it, so a message that is requeued is stored.
	MetadataDedupID = "lanemq_dedup_id"
	// MetadataRetain, if "true", makes the message its key's retained message; see
	// [lanemq.Message]. Handlers never see it, or an old message that is requeued would
	// replace a newer one. They have Retain and Retained in [DeliveryFromContext].
	MetadataRetain = "lanemq_retain"
	// MetadataTopic is the real topic of a message that was read by a pattern. It is never stored.
	MetadataTopic = "lanemq_topic"
)

// poisonedTopicKey is middleware.PoisonedTopicKey, whose package would bring in further modules.
const poisonedTopicKey = "topic_poisoned"

// instructions are the names that are for the adapter. They are not stored as
// metadata, so they cannot steer a message that is published again.
var instructions = [...]string{MetadataKey, MetadataSubKey, MetadataDedupID, MetadataRetain, MetadataTopic, delay.DelayedForKey, delay.DelayedUntilKey}

// sharedKey puts keyless messages in one lane. It is stored, so it cannot change.
const sharedKey = "lanemq:keyless"

// KeyFunc gives a message its key and sub-key, either of which may be empty.
// It is asked only when the metadata has neither, so a requeued message keeps
// its lane. It must be safe for concurrent use.
type KeyFunc func(topic string, msg *message.Message) (key, subKey string, err error)

// converter holds a publisher's rules for keys.
type converter struct {
	key       KeyFunc
	unordered bool
}

// toLaneMQ leaves msg as it is. The result may share its payload and metadata.
func (c converter) toLaneMQ(topic string, msg *message.Message) (lanemq.Message, error) {
	if msg == nil {
		return lanemq.Message{}, invalidf("the message is nil")
	}
	m := lanemq.Message{Topic: topic, ID: msg.UUID, Metadata: msg.Metadata, Payload: msg.Payload}
	var hasKey, hasSubKey, hasDedupID bool
	m.Key, hasKey = msg.Metadata[MetadataKey]
	m.SubKey, hasSubKey = msg.Metadata[MetadataSubKey]
	m.DedupID, hasDedupID = msg.Metadata[MetadataDedupID]
	_, hasDuration := msg.Metadata[delay.DelayedForKey]
	_, hasTime := msg.Metadata[delay.DelayedUntilKey]
	retain, hasRetain := msg.Metadata[MetadataRetain]
	source, hasSource := msg.Metadata[MetadataTopic]
	var err error
	if retain != "" {
		if m.Retain, err = strconv.ParseBool(retain); err != nil {
			return lanemq.Message{}, invalidf("the metadata %s of message %q is %.64q; it must be true or false", MetadataRetain, msg.UUID, retain)
		}
	}
	if hasDuration || hasTime {
		if m.Delay, m.DueAt, err = delayOf(msg); err != nil {
			return lanemq.Message{}, err
		}
	}
	if m.Key == "" && m.SubKey == "" && c.key != nil {
		if m.Key, m.SubKey, err = c.key(topic, msg); err != nil {
			return lanemq.Message{}, fmt.Errorf("lanemill: the key of message %q: %w", msg.UUID, err)
		}
	}
	// A sub-key without a key stays so, for the producer to refuse.
	if m.Key == "" && m.SubKey == "" && !c.unordered {
		m.Key = sharedKey
	}
	if hasKey || hasSubKey || hasDedupID || hasDuration || hasTime || hasRetain || hasSource {
		m.Metadata = withoutInstructions(msg.Metadata)
	}
	// The poison queue notes what the handler subscribed to, and nothing can be requeued to a pattern.
	if hasSource && lanemq.IsPattern(m.Metadata[poisonedTopicKey]) {
		m.Metadata[poisonedTopicKey] = source
	}
	return m, nil
}

// withoutInstructions copies what else the metadata holds.
func withoutInstructions(metadata message.Metadata) message.Metadata {
	var rest message.Metadata
	for name, value := range metadata {
		if slices.Contains(instructions[:], name) {
			continue
		}
		if rest == nil {
			rest = make(message.Metadata, len(metadata))
		}
		rest[name] = value
	}
	return rest
}

// toWatermill hides the shared key in d, and gives the message d's payload and metadata.
func toWatermill(d *lanemq.Delivery, namesTopic bool) *message.Message {
	if d.Key == sharedKey && d.SubKey == "" {
		d.Key = ""
	}
	msg := message.NewMessage(d.ID, d.Payload)
	if d.Metadata == nil {
		d.Metadata = msg.Metadata
	} else {
		// Other clients may have set these names, which would steer or delay a requeue.
		for _, name := range instructions {
			delete(d.Metadata, name)
		}
		msg.Metadata = d.Metadata
	}
	if d.Key != "" {
		msg.Metadata[MetadataKey] = d.Key
	}
	if d.SubKey != "" {
		msg.Metadata[MetadataSubKey] = d.SubKey
	}
	if namesTopic {
		msg.Metadata[MetadataTopic] = d.Topic
	}
	return msg
}

func invalidf(format string, args ...any) error {
	return fmt.Errorf("%w: %s", lanemq.ErrInvalid, fmt.Sprintf(format, args...))
}
