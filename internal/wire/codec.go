package wire

import (
	"bytes"
	"errors"
	"fmt"
	"slices"

	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
)

// Codec is gRPC's protobuf codec, with the same bytes on the wire and less work
// for the two frames that carry messages: theirs stay slices of one buffer for
// each request or run, where the generated code would allocate and copy each.
type Codec struct {
	Buffers
}

// Name implements gRPC's CodecV2.
func (*Codec) Name() string { return "proto" }

// Marshal implements gRPC's CodecV2.
func (c *Codec) Marshal(v any) (mem.BufferSlice, error) {
	m, ok := v.(proto.Message)
	if !ok {
		return nil, fmt.Errorf("%T is not a protobuf message", v)
	}
	size, options := proto.Size(m), proto.MarshalOptions{UseCachedSize: true}
	if mem.IsBelowBufferPoolingThreshold(size) {
		data, err := options.MarshalAppend(make([]byte, 0, size), m)
		return mem.BufferSlice{mem.SliceBuffer(data)}, err
	}
	buffer := c.Get(size)
	if _, err := options.MarshalAppend((*buffer)[:0], m); err != nil {
		return nil, err
	}
	return mem.BufferSlice{mem.NewBuffer(buffer, c)}, nil
}

// Unmarshal implements gRPC's CodecV2.
func (c *Codec) Unmarshal(data mem.BufferSlice, v any) error {
	switch m := v.(type) {
	case *ProduceRequest:
		return unmarshalProduce(join(data), m)
	case *ConsumeResponse:
		buffer := data.MaterializeToBuffer(c)
		defer buffer.Free()
		return unmarshalConsume(buffer.ReadOnlyData(), m)
	case proto.Message:
		buffer := data.MaterializeToBuffer(c)
		defer buffer.Free()
		return proto.Unmarshal(buffer.ReadOnlyData(), m)
	default:
		return fmt.Errorf("%T is not a protobuf message", v)
	}
}

// join copies data without zeroing its new memory first.
func join(data mem.BufferSlice) []byte {
	parts := make([][]byte, len(data))
	for i, buffer := range data {
		parts[i] = buffer.ReadOnlyData()
	}
	return bytes.Join(parts, nil)
}

// Field numbers of the frames' bulk.
const (
	fieldProduceMessages = 4
	fieldRuns            = 1
)

// split returns the values of one repeated field as slices of data, and
// unmarshals the other fields into m.
func split(data []byte, bulk protowire.Number, m proto.Message) (values [][]byte, err error) {
	count := 0
	// The fields before the bulk need no copy either.
	var other []byte
	otherEnd := 0
	for rest := data; len(rest) > 0; {
		field, _, after, ok := nextField(rest)
		if !ok {
			return nil, errors.New("the frame is not valid protobuf")
		}
		switch start, end := len(data)-len(rest), len(data)-len(after); {
		case field == bulk:
			count++
		case start == otherEnd && len(other) == otherEnd:
			other, otherEnd = data[:end:end], end
		default:
			other = append(other, data[start:end]...)
		}
		rest = after
	}
	for values = slices.Grow(values, count); len(values) < count; {
		field, value, after, _ := nextField(data)
		if data = after; field == bulk {
			values = append(values, value)
		}
	}
	return values, proto.Unmarshal(other, m)
}

func unmarshalProduce(data []byte, m *ProduceRequest) error {
	messages, err := split(data, fieldProduceMessages, m)
	m.Messages = messages
	return err
}
