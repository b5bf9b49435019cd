package wire_test

import (
	"bytes"
	"context"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"pgregory.net/rapid"

	"github.com/lanemq/lanemq/internal/seeded"
	"github.com/lanemq/lanemq/internal/wire"
)

func TestMain(m *testing.M) { seeded.Main(m, 2000, 1) }

// agree holds the hand-written reader to the generated one.
func agree(t require.TestingT, data []byte, view wire.View) {
	var m wire.Message
	require.NoError(t, proto.Unmarshal(data, &m))
	require.Equal(t, []string{m.GetId(), m.GetKey(), m.GetSubKey(), string(m.GetPayload())},
		[]string{string(view.ID), string(view.Key), string(view.SubKey), string(view.Payload)})
	var metadata map[string]string
	for _, header := range m.GetMetadata() {
		if metadata == nil {
			metadata = map[string]string{}
		}
		metadata[string(header.GetName())] = string(header.GetValue())
	}
	require.Equal(t, metadata, view.Metadata())
}

func drawMessage(t *rapid.T) []byte {
	text, bytes := rapid.StringMatching(`[a-zé]{1,8}`), rapid.SliceOfN(rapid.Byte(), 0, 300)
	anyText := rapid.Map(bytes, func(b []byte) string { return string(b) })
	return wire.AppendMessage(nil, text.Draw(t, "id"), text.Draw(t, "key"), text.Draw(t, "sub-key"),
		rapid.MapOfN(anyText, anyText, 0, 3).Draw(t, "metadata"), bytes.Draw(t, "payload"))
}

func TestAMessageIsTheProtobufThatTheProtocolNames(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		data := drawMessage(t)
		view, refusal := wire.CheckMessage(data)
		require.Nil(t, refusal)
		agree(t, data, view)
	})
}

func TestWhatTheBrokerAcceptsAnyConsumerCanRead(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		data := drawMessage(t)
		for range rapid.IntRange(1, 3).Draw(t, "changes") {
			data[rapid.IntRange(0, min(len(data), 40)-1).Draw(t, "at")] = rapid.Byte().Draw(t, "to")
		}
		if view, refusal := wire.CheckMessage(data); refusal == nil {
			agree(t, data, view)
		}
	})
}

func TestAFieldGivenTwiceCannotHideABadValue(t *testing.T) {
	twice := append(wire.AppendMessage(nil, "\xff", "", "", nil, nil), wire.AppendMessage(nil, "id", "", "", nil, nil)...)
	_, refusal := wire.CheckMessage(twice)
	assert.Equal(t, wire.Code_CODE_INVALID, refusal.GetCode())
}

func TestTopicNames(t *testing.T) {
	for name, want := range map[string]string{
		"orders":                   "lane://default/orders",
		"events.main.Order_v1-a:b": "lane://default/events.main.Order_v1-a:b",
		"lane://shop~dev/orders":   "lane://shop~dev/orders",
		"orders/new":               "",
		"orders.*":                 "",
		"lane://shop":              "",
		"lane://shop~/orders":      "",
		"lane://shop/orders/new":   "",
		"bestellungen-ä":           "",
		strings.Repeat("x", 256):   "",
	} {
		full, refusal := wire.FullTopic(name)
		assert.Equal(t, want, full, name)
		assert.Equal(t, want == "", refusal != nil, name)
	}
}

func TestARefusalKeepsItsCodeAcrossGRPC(t *testing.T) {
	sent := status.Convert(wire.Errorf(wire.Code_CODE_TOO_LARGE, "%s", strings.Repeat("€", 1000)))
	assert.Equal(t, codes.InvalidArgument, sent.Code())
	assert.Equal(t, wire.Code_CODE_TOO_LARGE, wire.AsError(status.ErrorProto(sent.Proto())).GetCode())
	assert.Equal(t, wire.Code_CODE_UNAVAILABLE, wire.AsError(context.Canceled).GetCode())
}

func TestTheCodecReadsFramesAsProtobufDoes(t *testing.T) {
	codec := new(wire.Codec)
	messages := rapid.SliceOfN(rapid.SliceOfN(rapid.Byte(), 0, 400), 0, 6)
	rapid.Check(t, func(t *rapid.T) {
		response := &wire.ConsumeResponse{Renewed: rapid.Uint64().Draw(t, "renewed")}
		for token := range rapid.Uint64Range(0, 3).Draw(t, "runs") {
			response.Runs = append(response.Runs, &wire.Run{
				Token: token, Attempt: rapid.Uint32().Draw(t, "attempt"), Suspect: rapid.Bool().Draw(t, "suspect"),
				Offsets: rapid.SliceOfN(rapid.Uint64(), 0, 6).Draw(t, "offsets"), Messages: messages.Draw(t, "run"),
			})
		}
		request := &wire.ProduceRequest{Sequence: 1, Messages: messages.Draw(t, "messages"), Decisions: []*wire.Decision{{}}}
		sent := rapid.SampledFrom([]proto.Message{request, response}).Draw(t, "frame")
		encoded, err := codec.Marshal(sent)
		require.NoError(t, err)
		// Twice over, which protobuf reads as a merge, so that fields are in no order.
		data := bytes.Repeat(encoded.Materialize(), rapid.IntRange(1, 2).Draw(t, "copies"))
		encoded.Free()
		if len(data) > 0 && rapid.Bool().Draw(t, "damaged") {
			data[rapid.IntRange(0, len(data)-1).Draw(t, "at")] = rapid.Byte().Draw(t, "to")
		}

		want, got := sent.ProtoReflect().New().Interface(), sent.ProtoReflect().New().Interface()
		wantErr := proto.Unmarshal(data, want)
		err = codec.Unmarshal(mem.BufferSlice{mem.SliceBuffer(data[:len(data)/2]), mem.SliceBuffer(data[len(data)/2:])}, got)
		require.Equal(t, wantErr == nil, err == nil, "%v, %v", wantErr, err)
		require.True(t, err != nil || proto.Equal(want, got))
	})
}

func TestARunKeepsNothingOfTheBufferThatItCameIn(t *testing.T) {
	sent := &wire.ConsumeResponse{Runs: []*wire.Run{
		{Token: 1, Offsets: []uint64{1, 2}, Messages: [][]byte{bytes.Repeat([]byte("a"), 2000), []byte("b")}},
		{Token: 2, Offsets: []uint64{3}, Messages: [][]byte{[]byte("c")}, Suspect: true},
	}}
	data, err := proto.Marshal(sent)
	require.NoError(t, err)
	got := &wire.ConsumeResponse{}
	require.NoError(t, new(wire.Codec).Unmarshal(mem.BufferSlice{mem.SliceBuffer(data)}, got))
	clear(data)
	assert.True(t, proto.Equal(sent, got))
}
