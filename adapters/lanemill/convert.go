package lanemill

import (
	"fmt"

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
)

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
	dedupID, hasDedupID := msg.Metadata[MetadataDedupID]
	key, hasKey := msg.Metadata[MetadataKey]
	subKey, hasSubKey := msg.Metadata[MetadataSubKey]
	if key == "" && subKey == "" && c.key != nil {
		var err error
		if key, subKey, err = c.key(topic, msg); err != nil {
			return lanemq.Message{}, fmt.Errorf("lanemill: the key of message %q: %w", msg.UUID, err)
		}
	}
	// A sub-key without a key stays so, for the producer to refuse.
	if key == "" && subKey == "" && !c.unordered {
		key = sharedKey
	}
	metadata := msg.Metadata
	if hasKey || hasSubKey || hasDedupID {
		metadata = withoutKeys(metadata)
	}
	return lanemq.Message{
		Topic: topic, ID: msg.UUID, Key: key, SubKey: subKey, DedupID: dedupID, Metadata: metadata, Payload: msg.Payload,
	}, nil
}

// withoutKeys copies what else the metadata holds, so that keys and the dedup ID are stored once.
func withoutKeys(metadata message.Metadata) message.Metadata {
	var rest message.Metadata
	for name, value := range metadata {
		if name == MetadataKey || name == MetadataSubKey || name == MetadataDedupID {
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
func toWatermill(d *lanemq.Delivery) *message.Message {
	if d.Key == sharedKey && d.SubKey == "" {
		d.Key = ""
	}
	msg := message.NewMessage(d.ID, d.Payload)
	if d.Metadata == nil {
		d.Metadata = msg.Metadata
	} else {
		// Other clients may have set these names, which would steer a requeue.
		delete(d.Metadata, MetadataKey)
		delete(d.Metadata, MetadataSubKey)
		delete(d.Metadata, MetadataDedupID)
		msg.Metadata = d.Metadata
	}
	if d.Key != "" {
		msg.Metadata[MetadataKey] = d.Key
	}
	if d.SubKey != "" {
		msg.Metadata[MetadataSubKey] = d.SubKey
	}
	return msg
}

func invalidf(format string, args ...any) error {
	return fmt.Errorf("%w: %s", lanemq.ErrInvalid, fmt.Sprintf(format, args...))
}
