package wire_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/proto"

	"github.com/lanemq/lanemq/internal/wire"
)

func seed(f *testing.F, samples ...proto.Message) {
	for _, sample := range samples {
		data, err := proto.Marshal(sample)
		require.NoError(f, err)
		f.Add(data)
	}
}

// The broker checks a key in place, and a consumer in another language decodes it.
func FuzzAnAcceptedMessageIsTheSameToProtobuf(f *testing.F) {
	seed(f, &wire.Message{Id: "1"}, &wire.Message{
		Id: "2", Key: "seller", SubKey: "order", DedupId: "paid", Payload: []byte{0, 0xff}, Retain: true,
		Due: &wire.Due{AfterMs: 5}, Metadata: []*wire.Header{{Name: []byte("type"), Value: []byte("paid")}},
	})
	f.Fuzz(func(t *testing.T, data []byte) {
		view, refusal := wire.CheckMessage(data)
		if refusal != nil {
			return
		}
		var m wire.Message
		require.NoError(t, proto.Unmarshal(data, &m))
		require.Equal(t,
			[]string{m.GetId(), m.GetKey(), m.GetSubKey(), m.GetDedupId(), string(m.GetPayload())},
			[]string{string(view.ID), string(view.Key), string(view.SubKey), string(view.DedupID), string(view.Payload)})
		require.Equal(t, m.GetRetain(), view.Retain)
		require.True(t, proto.Equal(m.GetDue(), view.Due))
		metadata := map[string]string{}
		for _, h := range m.GetMetadata() {
			metadata[string(h.GetName())] = string(h.GetValue())
		}
		if len(metadata) > 0 || view.Metadata() != nil {
			require.Equal(t, metadata, view.Metadata())
		}
	})
}

func FuzzTheCodecReadsFramesAsProtobufDoes(f *testing.F) {
	messages := [][]byte{[]byte("first"), {}}
	seed(f,
		&wire.ProduceRequest{Sequence: 1, Messages: messages, Decisions: []*wire.Decision{{}}},
		&wire.ConsumeResponse{Renewed: 2, Runs: []*wire.Run{{Token: 3, Offsets: []uint64{4, 5}, Messages: messages}}})
	f.Fuzz(func(t *testing.T, data []byte) {
		for _, want := range []proto.Message{&wire.ProduceRequest{}, &wire.ConsumeResponse{}} {
			got := want.ProtoReflect().New().Interface()
			wantErr, err := proto.Unmarshal(data, want), new(wire.Codec).Unmarshal(mem.BufferSlice{mem.SliceBuffer(data)}, got)
			require.Equal(t, wantErr == nil, err == nil, "%v, %v", wantErr, err)
			require.True(t, err != nil || proto.Equal(want, got))
		}
	})
}
