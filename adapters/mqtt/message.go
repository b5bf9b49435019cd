package mqtt

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	v5 "github.com/eclipse/paho.golang/packets"

	"github.com/lanemq/lanemq"
)

// The metadata that carries MQTT's fields, both ways. All other metadata is user
// properties. The retain flag is [lanemq.Message.Retain].
const (
	// MetadataTopic repeats the key, for handlers that see only metadata. A publisher need not set it.
	MetadataTopic = "mqtt_topic"
	// MetadataQoS is "0", "1" or "2". Default: 1.
	MetadataQoS = "mqtt_qos"
	// MetadataClientID is that of the device that published the message.
	MetadataClientID = "mqtt_client_id"
	// MetadataUser is that device's user, if the broker authenticates. Two users may have the same client ID.
	MetadataUser          = "mqtt_user"
	MetadataContentType   = "mqtt_content_type"
	MetadataResponseTopic = "mqtt_response_topic"
	// MetadataCorrelationData may have any bytes.
	MetadataCorrelationData = "mqtt_correlation_data"
	// MetadataPayloadFormat is "1" for UTF-8, and "0" for bytes.
	MetadataPayloadFormat = "mqtt_payload_format"
	// MetadataExpiresAt is a time in RFC 3339, after which no device is sent the message.
	MetadataExpiresAt = "mqtt_expires_at"
	// MetadataUserProperties lists them as [["name","value"],...] if the other
	// metadata cannot tell them: they repeat, are not sorted, or have a reserved name.
	MetadataUserProperties = "mqtt_user_properties"
)

const (
	defaultQoS = 1
	// base64Suffix marks a user property whose value was no MQTT string.
	base64Suffix = ":base64"
	maxMetadata  = 1024
)

// reserved names would let a device speak for the adapter, or for the Watermill one.
func reserved(name string) bool {
	return name == "" || strings.HasPrefix(name, "mqtt_") || strings.HasPrefix(name, "lanemq_")
}

// toMessage converts what a device has published.
func (routes routes) toMessage(p *v5.Publish, userName, clientID string) lanemq.Message {
	metadata := map[string]string{MetadataTopic: p.Topic, MetadataQoS: "012"[p.QoS : p.QoS+1], MetadataClientID: clientID}
	if userName != "" {
		metadata[MetadataUser] = userName
	}
	if props := p.Properties; props != nil {
		set := func(name, value string) {
			if value != "" {
				metadata[name] = value
			}
		}
		set(MetadataContentType, props.ContentType)
		set(MetadataResponseTopic, props.ResponseTopic)
		set(MetadataCorrelationData, string(props.CorrelationData))
		set(MetadataUserProperties, addUserProperties(metadata, props.User))
		if props.PayloadFormat != nil {
			set(MetadataPayloadFormat, fmt.Sprint(*props.PayloadFormat))
		}
		if props.MessageExpiry != nil {
			set(MetadataExpiresAt, time.Now().Add(seconds(*props.MessageExpiry)).UTC().Format(time.RFC3339Nano))
		}
	}
	return lanemq.Message{Topic: routes.topicOf(p.Topic), Key: p.Topic, Retain: p.Retain, Metadata: metadata, Payload: p.Payload}
}

// addUserProperties returns MetadataUserProperties, if that is needed.
func addUserProperties(metadata map[string]string, properties []v5.User) string {
	plain := true
	for i, p := range properties {
		if !reserved(p.Key) {
			metadata[p.Key] = p.Value
		}
		plain = plain && !reserved(p.Key) && (i == 0 || properties[i-1].Key < p.Key)
	}
	if plain {
		return ""
	}
	pairs := make([][2]string, len(properties))
	for i, p := range properties {
		pairs[i] = [2]string{p.Key, p.Value}
	}
	list, _ := json.Marshal(pairs) // strings cannot fail
	return string(list)
}

// checkSize keeps from the producer what it would refuse, which would pause the
// key for other devices too.
func checkSize(m *lanemq.Message) error {
	size := 0
	for name, value := range m.Metadata {
		size += len(name) + len(value)
	}
	if len(m.Key) <= lanemq.MaxKeyBytes && len(m.Payload) <= lanemq.MaxPayloadBytes && size <= lanemq.MaxMetadataBytes && len(m.Metadata) <= maxMetadata {
		return nil
	}
	return m.Validate()
}

func qosOf(m *lanemq.Message) byte {
	switch m.Metadata[MetadataQoS] {
	case "0":
		return 0
	case "2":
		return 2
	}
	return defaultQoS
}

// secondsLeft is nil for a message that does not expire.
func secondsLeft(m *lanemq.Message) *uint32 {
	text, ok := m.Metadata[MetadataExpiresAt]
	if !ok {
		return nil
	}
	at, err := time.Parse(time.RFC3339, text)
	if err != nil {
		return nil
	}
	return new(uint32(min(max(math.Ceil(time.Until(at).Seconds()), 0), math.MaxUint32)))
}

// propertiesOf leaves out what MQTT cannot carry.
func propertiesOf(m *lanemq.Message) *v5.Properties {
	props := &v5.Properties{MessageExpiry: secondsLeft(m), User: userProperties(m.Metadata)}
	if text := m.Metadata[MetadataContentType]; validText(text) {
		props.ContentType = text
	}
	if topic := m.Metadata[MetadataResponseTopic]; validTopic(topic) {
		props.ResponseTopic = topic
	}
	if data := m.Metadata[MetadataCorrelationData]; len(data) <= 0xFFFF {
		props.CorrelationData = []byte(data)
	}
	if format := m.Metadata[MetadataPayloadFormat]; format == "0" || format == "1" {
		props.PayloadFormat = new(format[0] - '0')
	}
	return props
}

func userProperties(metadata map[string]string) (properties []v5.User) {
	for name, value := range metadata {
		if reserved(name) {
			continue
		}
		if !validText(value) {
			name, value = name+base64Suffix, base64.StdEncoding.EncodeToString([]byte(value))
		}
		if validText(name) && validText(value) {
			properties = append(properties, v5.User{Key: name, Value: value})
		}
	}
	slices.SortFunc(properties, func(a, b v5.User) int { return cmp.Compare(a.Key, b.Key) })
	if list, ok := metadata[MetadataUserProperties]; ok {
		return listedOr(list, properties)
	}
	return properties
}

// listedOr returns the listed properties, unless a handler has changed the
// metadata since and published the message again.
func listedOr(list string, plain []v5.User) (listed []v5.User) {
	var pairs [][2]string
	if json.Unmarshal([]byte(list), &pairs) != nil {
		return plain
	}
	for _, pair := range pairs {
		if !validText(pair[0]) || !validText(pair[1]) {
			return plain
		}
		listed = append(listed, v5.User{Key: pair[0], Value: pair[1]})
	}
	then, now := map[string]string{}, map[string]string{}
	addUserProperties(then, listed)
	if addUserProperties(now, plain); !maps.Equal(then, now) {
		return plain
	}
	return listed
}

func seconds(n uint32) time.Duration { return time.Duration(n) * time.Second }
