package broker

import (
	"io"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/lanemq/lanemq/internal/wire"
)

// These tests speak the protocol as a client in another language would.

var (
	orders = &wire.Partition{Topic: "orders"}
	someID = []byte("0123456789abcdef")
)

func (f *fixture) service() wire.BrokerServiceClient {
	conn, err := grpc.NewClient(f.node.Addr(), grpc.WithTransportCredentials(insecure.NewCredentials()))
	require.NoError(f.t, err)
	f.t.Cleanup(func() { assert.NoError(f.t, conn.Close()) })
	return wire.NewBrokerServiceClient(conn)
}

// converse sends the requests and returns the error that ends the stream.
func converse[Request, Response any](t *testing.T, stream grpc.BidiStreamingClient[Request, Response], requests ...*Request) error {
	for _, request := range requests {
		if stream.Send(request) != nil {
			break
		}
	}
	for range 100 {
		if _, err := stream.Recv(); err != nil {
			return err
		}
	}
	require.FailNow(t, "the stream did not end")
	return nil
}

func attachRequest(change func(*wire.ConsumeRequest)) *wire.ConsumeRequest {
	request := &wire.ConsumeRequest{Sequence: 1, Attach: &wire.Attach{
		Partition: orders, Group: "g", Consumer: someID, Generation: 1, LeaseMs: 60_000,
	}}
	change(request)
	return request
}

func TestAMalformedRequestEndsItsStreamWithTheCause(t *testing.T) {
	f := startOn(t, openStore(t, vfs.NewMem(), "data"))
	service := f.service()
	open := &wire.ProduceRequest{Open: &wire.Open{Partition: orders, Producer: someID}}
	for want, requests := range map[string][]*wire.ProduceRequest{
		"must have only open": {{Sequence: 1}},
		"has no partition 1":  {{Open: &wire.Open{Partition: &wire.Partition{Topic: "orders", Index: 1}, Producer: someID}}},
		"the topic is empty":  {{Open: &wire.Open{Producer: someID}}},
		"each prepare":        {open, {Sequence: 1, Messages: [][]byte{{}}, Prepares: []*wire.Prepare{{First: 1<<32 - 1, Count: 2}}}},
		"may have 16384":      {open, {Sequence: 1, Messages: make([][]byte, wire.MaxFrameMessages+1)}},
	} {
		stream, err := service.Produce(t.Context())
		require.NoError(t, err)
		assert.ErrorContains(t, converse(t, stream, requests...), want)
	}
	for want, change := range map[string]func(*wire.ConsumeRequest){
		"must have attach": func(r *wire.ConsumeRequest) { r.Attach = nil },
		"not 16":           func(r *wire.ConsumeRequest) { r.Attach.Consumer = nil },
		"the lease is 0s":  func(r *wire.ConsumeRequest) { r.Attach.LeaseMs = 0 },
		"the backoff is from": func(r *wire.ConsumeRequest) {
			r.Attach.Config = &wire.GroupConfig{FailurePolicy: &wire.FailurePolicy{MinBackoffMs: 2, MaxBackoffMs: 1}}
		},
		"the group is empty": func(r *wire.ConsumeRequest) { r.Attach.Group = "" },
		"the window may be":  func(r *wire.ConsumeRequest) { r.Window = wire.MaxWindow + 1 },
	} {
		stream, err := service.Consume(t.Context())
		require.NoError(t, err)
		assert.ErrorContains(t, converse(t, stream, attachRequest(change)), want)
	}
	checks, err := service.CheckBack(t.Context())
	require.NoError(t, err)
	assert.ErrorContains(t, converse(t, checks, &wire.CheckBackRequest{}), "the producer group is empty")

	assert.Equal(t, f.publish("orders", 0, 3), f.mustDrain("orders", "g"))
}

func TestTheBrokerSendsNoMoreThanAConsumersCredit(t *testing.T) {
	f := startOn(t, openStore(t, vfs.NewMem(), "data"))
	messages, _ := numbered("orders", 0, 10)
	for i := range messages {
		messages[i].Key = messages[i].ID
	}
	_, err := f.producer.Publish(t.Context(), messages...)
	require.NoError(t, err)

	stream, err := f.service().Consume(t.Context())
	require.NoError(t, err)
	sequence := uint64(0)
	// runsAfter counts the runs that a request brings. Two further heartbeats
	// outlast whatever the broker was about to send.
	runsAfter := func(request *wire.ConsumeRequest) (runs int) {
		for range 3 {
			sequence++
			request.Sequence, request.Heartbeat = sequence, true
			require.NoError(t, stream.Send(request))
			for heard := uint64(0); heard < sequence; {
				response, err := stream.Recv()
				require.NoError(t, err)
				heard, runs = response.GetRenewed(), runs+len(response.GetRuns())
			}
			request = &wire.ConsumeRequest{Window: request.GetWindow()}
		}
		return runs
	}
	assert.Equal(t, 0, runsAfter(attachRequest(func(r *wire.ConsumeRequest) { r.Window = 3 })), "no bytes")
	assert.Equal(t, 1, runsAfter(&wire.ConsumeRequest{Window: 3, CreditBytes: 1}), "one run overdraws")
	assert.Equal(t, 2, runsAfter(&wire.ConsumeRequest{Window: 3, CreditBytes: 1 << 20}), "the window")
	done := []*wire.Report{{Token: 1, Confirmed: 1, End: true}}
	assert.Equal(t, 1, runsAfter(&wire.ConsumeRequest{Window: 3, Reports: done}), "an ended run makes room")

	assert.ErrorIs(t, converse(t, stream, &wire.ConsumeRequest{Leave: true}), io.EOF)
	assert.Len(t, f.mustDrain("orders", "g"), 9)
}
