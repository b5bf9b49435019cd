package httpapi

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/lanemq/lanemq"
)

const (
	// maxMessages is for one request.
	maxMessages = 1000
	maxDelay    = 366 * 24 * time.Hour
)

// content is a message's bytes in JSON, which has only text. It has at most one
// form of the payload.
type content struct {
	Metadata map[string]string `json:"metadata,omitempty"`
	// MetadataBase64 has the entries that are not text, with name and value encoded.
	MetadataBase64 map[string]string `json:"metadata_base64,omitempty"`
	Text           *string           `json:"text,omitempty"`
	JSON           json.RawMessage   `json:"json,omitempty"`
	Base64         *string           `json:"base64,omitempty"`
}

// toContent uses base64 for a payload that the wanted encoding cannot carry.
func toContent(m *lanemq.Message, encoding string) (c content) {
	encode := base64.StdEncoding.EncodeToString
	switch {
	case encoding == "json" && checkJSON(m.Payload) == nil && json.Valid(m.Payload):
		c.JSON = m.Payload
	case encoding != "base64" && utf8.Valid(m.Payload):
		c.Text = new(string(m.Payload))
	default:
		c.Base64 = new(encode(m.Payload))
	}
	c.Metadata, c.MetadataBase64 = map[string]string{}, map[string]string{}
	for name, value := range m.Metadata {
		if utf8.ValidString(name) && utf8.ValidString(value) {
			c.Metadata[name] = value
		} else {
			c.MetadataBase64[encode([]byte(name))] = encode([]byte(value))
		}
	}
	return c
}

func (c *content) payload() ([]byte, error) {
	switch {
	case c.Text != nil && c.JSON == nil && c.Base64 == nil:
		return []byte(*c.Text), nil
	case c.Text == nil && c.JSON != nil && c.Base64 == nil:
		return c.JSON, nil
	case c.Text == nil && c.JSON == nil && c.Base64 != nil:
		return base64.StdEncoding.DecodeString(*c.Base64)
	}
	return nil, errors.New("it must have exactly one of text, json and base64")
}

func (c *content) metadata() (map[string]string, error) {
	all := c.Metadata
	if all == nil {
		all = map[string]string{}
	}
	for encodedName, encodedValue := range c.MetadataBase64 {
		name, nameErr := base64.StdEncoding.DecodeString(encodedName)
		value, valueErr := base64.StdEncoding.DecodeString(encodedValue)
		if nameErr != nil || valueErr != nil {
			return nil, fmt.Errorf("the entry %.64q of metadata_base64 must have its name and value in base64", encodedName)
		}
		if _, twice := all[string(name)]; twice {
			return nil, fmt.Errorf("the metadata has %.64q twice", name)
		}
		all[string(name)] = string(value)
	}
	return all, nil
}

// outgoing is a message to publish or prepare.
type outgoing struct {
	Topic   string `json:"topic"`
	ID      string `json:"id"`
	Key     string `json:"key"`
	SubKey  string `json:"sub_key"`
	DedupID string `json:"dedup_id"`
	Delay   string `json:"delay"`
	DueAt   string `json:"due_at"`
	Retain  bool   `json:"retain"`
	content
}

// envelope is all of the message but its payload.
func (o *outgoing) envelope() (m lanemq.Message, err error) {
	m = lanemq.Message{Topic: o.Topic, ID: o.ID, Key: o.Key, SubKey: o.SubKey, DedupID: o.DedupID, Retain: o.Retain}
	// As in a path, the scheme may be left out.
	if strings.Contains(o.Topic, "/") && !strings.HasPrefix(o.Topic, "lane://") {
		m.Topic = "lane://" + o.Topic
	}
	if o.Delay != "" {
		if m.Delay, err = parseDuration("delay", o.Delay, 0, maxDelay); err != nil {
			return m, err
		}
	}
	if o.DueAt != "" {
		if m.DueAt, err = time.Parse(time.RFC3339, o.DueAt); err != nil {
			return m, fmt.Errorf("due_at is %.64q; it must be a time such as 2030-01-31T09:00:00Z", o.DueAt)
		}
	}
	m.Metadata, err = o.metadata()
	return m, err
}

// messageList counts as it decodes, since a small body can list a great many.
type messageList []lanemq.Message

func (l *messageList) UnmarshalJSON(data []byte) error {
	decoder := strictDecoder(data)
	if open, _ := decoder.Token(); open != json.Delim('[') || len(*l) > 0 {
		return problemf(invalid, "messages must be one array")
	}
	for decoder.More() {
		if len(*l) == maxMessages {
			return problemf(tooLarge, "a request may have at most %d messages", maxMessages)
		}
		m, err := decodeMessage(decoder)
		if err != nil {
			return problemf(invalid, "message %d: %s", len(*l)+1, explain(err))
		}
		*l = append(*l, m)
	}
	return nil
}

func decodeMessage(decoder *json.Decoder) (m lanemq.Message, err error) {
	var o outgoing
	if err = decoder.Decode(&o); err != nil {
		return m, err
	}
	if m, err = o.envelope(); err != nil {
		return m, err
	}
	m.Payload, err = o.payload()
	return m, err
}
