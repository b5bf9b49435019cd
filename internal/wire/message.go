package wire

import (
	"bytes"
	"encoding/binary"
	"unicode/utf8"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
)

// Field numbers of Message and Header. This file reads and writes the two by
// hand, because the generated code would copy every payload at every stage.
const (
	fieldID       = 1
	fieldKey      = 2
	fieldSubKey   = 3
	fieldMetadata = 4
	fieldPayload  = 5
	fieldDedupID  = 6
	fieldDue      = 7
	fieldRetain   = 8

	fieldName  = 1
	fieldValue = 2
)

// MessageSize is room enough for AppendMessage.
func MessageSize(idBytes int, key, subKey string, metadata map[string]string, payload []byte) int {
	size := fieldSize(idBytes) + fieldSize(len(key)) + fieldSize(len(subKey)) + fieldSize(len(payload))
	for name, value := range metadata {
		size += fieldSize(fieldSize(len(name)) + fieldSize(len(value)))
	}
	return size
}

// AppendMessage serializes a Message.
func AppendMessage(b []byte, id, key, subKey string, metadata map[string]string, payload []byte) []byte {
	b = appendField(b, fieldID, id)
	b = appendField(b, fieldKey, key)
	if subKey != "" {
		b = appendField(b, fieldSubKey, subKey)
	}
	for name, value := range metadata {
		b = protowire.AppendTag(b, fieldMetadata, protowire.BytesType)
		b = protowire.AppendVarint(b, uint64(fieldSize(len(name))+fieldSize(len(value))))
		b = appendField(b, fieldName, name)
		b = appendField(b, fieldValue, value)
	}
	return appendField(b, fieldPayload, payload)
}

// DedupIDSize is room enough for AppendDedupID.
func DedupIDSize(dedupID string) int { return fieldSize(len(dedupID)) }

// AppendDedupID gives a serialized Message a dedup ID, unless that is empty.
func AppendDedupID(b []byte, dedupID string) []byte {
	if dedupID == "" {
		return b
	}
	return appendField(b, fieldDedupID, dedupID)
}

// DueSize is room enough for AppendDue.
const DueSize = 2 + 2*(1+binary.MaxVarintLen64)

// AppendDue delays a serialized Message, unless due is nil.
func AppendDue(b []byte, due *Due) []byte {
	if due == nil {
		return b
	}
	data, _ := proto.Marshal(due) // it has only numbers
	return appendField(b, fieldDue, data)
}

// RetainSize is room enough for AppendRetain.
const RetainSize = 2

// AppendRetain marks a serialized Message as retained, if it is.
func AppendRetain(b []byte, retain bool) []byte {
	if !retain {
		return b
	}
	return protowire.AppendVarint(protowire.AppendTag(b, fieldRetain, protowire.VarintType), 1)
}

func fieldSize(n int) int { return 1 + protowire.SizeBytes(n) }

func appendField[T string | []byte](b []byte, field protowire.Number, value T) []byte {
	b = protowire.AppendTag(b, field, protowire.BytesType)
	b = protowire.AppendVarint(b, uint64(len(value)))
	return append(b, value...)
}

// View is a serialized Message, read in place.
type View struct {
	ID, Key, SubKey, DedupID, Payload []byte
	// Due is nil unless the message is delayed.
	Due    *Due
	Retain bool

	data          []byte
	headers       int
	metadataBytes int
}

// ViewMessage reads data without copying it. It fails only on a broken encoding.
func ViewMessage(data []byte) (View, *Error) {
	v := View{data: data}
	for len(data) > 0 {
		field, value, rest, ok := nextField(data)
		// Protobuf lets a field come twice. Other readers would check the
		// first text, which CheckMessage never sees, so that is refused.
		switch field {
		case fieldID:
			v.ID, ok = value, v.ID == nil
		case fieldKey:
			v.Key, ok = value, v.Key == nil
		case fieldSubKey:
			v.SubKey, ok = value, v.SubKey == nil
		case fieldDedupID:
			v.DedupID, ok = value, v.DedupID == nil
		case fieldDue:
			first := v.Due == nil
			v.Due = &Due{}
			ok = first && proto.Unmarshal(value, v.Due) == nil
		case fieldPayload:
			v.Payload = value
		case 0:
			if number, kind, n := protowire.ConsumeTag(data); ok && number == fieldRetain && kind == protowire.VarintType {
				set, _ := protowire.ConsumeVarint(data[n:])
				v.Retain = set != 0
			}
		case fieldMetadata:
			var name, text []byte
			name, text, ok = readHeader(value)
			v.headers++
			v.metadataBytes += len(name) + len(text)
		}
		if !ok {
			return View{}, Errorf(Code_CODE_INVALID, "the message is not a serialized lanemq.v1.Message")
		}
		data = rest
	}
	return v, nil
}

// Metadata copies the metadata out. It is nil when there is none.
func (v *View) Metadata() map[string]string {
	if v.headers == 0 {
		return nil
	}
	metadata := make(map[string]string, v.headers)
	for data := v.data; len(data) > 0; {
		field, value, rest, _ := nextField(data)
		if field == fieldMetadata {
			name, text, _ := readHeader(value)
			metadata[string(name)] = string(text)
		}
		data = rest
	}
	return metadata
}

// CheckMessage holds a serialized Message to every rule. Client and broker
// both call it, so what one accepts the other does.
func CheckMessage(data []byte) (View, *Error) {
	v, err := ViewMessage(data)
	if err != nil {
		return v, err
	}
	switch {
	case len(v.Payload) > MaxPayloadBytes:
		return v, tooLarge("payload", len(v.Payload), MaxPayloadBytes)
	case v.metadataBytes > MaxMetadataBytes:
		return v, tooLarge("metadata", v.metadataBytes, MaxMetadataBytes)
	case v.headers > MaxHeaders:
		return v, Errorf(Code_CODE_TOO_LARGE, "the metadata has %d entries; the limit is %d", v.headers, MaxHeaders)
	case v.Due.GetAfterMs() > uint64(MaxDelay.Milliseconds()):
		return v, Errorf(Code_CODE_INVALID, "the delay is longer than the limit of 366 days")
	case v.Due.GetAfterMs() > 0 && v.Due.GetAtMs() > 0:
		return v, Errorf(Code_CODE_INVALID, "the message has both a delay and a due time")
	case len(v.ID) == 0:
		return v, Errorf(Code_CODE_INVALID, "the ID is empty")
	case len(v.Key) == 0 && len(v.SubKey) > 0:
		return v, Errorf(Code_CODE_INVALID, "the message has a sub-key and no key")
	case len(v.Key) == 0 && v.Retain:
		return v, Errorf(Code_CODE_INVALID, "the message is retained and has no key")
	}
	if err := checkText("ID", v.ID); err != nil {
		return v, err
	}
	if err := checkText("key", v.Key); err != nil {
		return v, err
	}
	if err := checkText("sub-key", v.SubKey); err != nil {
		return v, err
	}
	if err := checkText("dedup ID", v.DedupID); err != nil {
		return v, err
	}
	if len(data) > MaxMessageBytes {
		return v, tooLarge("serialized message", len(data), MaxMessageBytes)
	}
	return v, nil
}

// CheckKey holds a key that names a lane to the rules of a message's.
func CheckKey(key string) *Error { return checkText("key", []byte(key)) }

// checkText admits what a text column of PostgreSQL can hold.
func checkText(what string, text []byte) *Error {
	if len(text) > MaxKeyBytes {
		return tooLarge(what, len(text), MaxKeyBytes)
	}
	if !utf8.Valid(text) || bytes.IndexByte(text, 0) >= 0 {
		return Errorf(Code_CODE_INVALID, "the %s %.64q must be UTF-8 without NUL", what, text)
	}
	return nil
}

func readHeader(data []byte) (name, text []byte, ok bool) {
	for len(data) > 0 {
		field, value, rest, ok := nextField(data)
		if !ok {
			return nil, nil, false
		}
		switch field {
		case fieldName:
			name = value
		case fieldValue:
			text = value
		}
		data = rest
	}
	return name, text, true
}

// nextField reads one field. One that is not length-delimited comes back as
// number 0.
func nextField(data []byte) (field protowire.Number, value, rest []byte, ok bool) {
	field, kind, n := protowire.ConsumeTag(data)
	if n < 0 || !field.IsValid() {
		return 0, nil, nil, false
	}
	data = data[n:]
	if kind == protowire.BytesType {
		value, n = protowire.ConsumeBytes(data)
	} else {
		field, n = 0, protowire.ConsumeFieldValue(field, kind, data)
	}
	if n < 0 {
		return 0, nil, nil, false
	}
	return field, value[:len(value):len(value)], data[n:], true
}
