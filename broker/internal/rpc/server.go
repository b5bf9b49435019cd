// Package rpc is the node's gRPC service.
package rpc

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/experimental"
	"google.golang.org/grpc/keepalive"

	"github.com/lanemq/lanemq/broker/internal/catalog"
	"github.com/lanemq/lanemq/broker/internal/primary"
	"github.com/lanemq/lanemq/internal/wire"
)

const (
	// drainTime is how long Close lets answers reach clients that are slow to read.
	drainTime = 5 * time.Second
	// handshakeTimeout also bounds how long a silent connection can hold Close up.
	handshakeTimeout = 5 * time.Second
	// maxStreams makes a connection's further streams wait.
	maxStreams = 65536
)

// Server serves the protocol for one node.
type Server struct {
	wire.UnimplementedBrokerServiceServer
	wire.UnimplementedAdminServiceServer

	catalog   *catalog.Catalog
	primaries *primary.Set
	grpc      *grpc.Server

	draining context.Context
	drain    context.CancelFunc
	// readers are the goroutines that receive for the streams' handlers.
	readers sync.WaitGroup
}

// NewServer returns a server that is not yet serving.
func NewServer(topics *catalog.Catalog, primaries *primary.Set) *Server {
	codec := new(wire.Codec)
	s := &Server{catalog: topics, primaries: primaries, grpc: grpc.NewServer(
		grpc.MaxRecvMsgSize(wire.MaxFrameBytes),
		grpc.ForceServerCodecV2(codec),
		experimental.BufferPool(codec),
		grpc.MaxConcurrentStreams(maxStreams),
		grpc.ConnectionTimeout(handshakeTimeout),
		grpc.KeepaliveParams(keepalive.ServerParameters{Time: wire.KeepaliveTime, Timeout: wire.KeepaliveTimeout}),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: wire.KeepaliveTime / 2, PermitWithoutStream: true}),
		grpc.StaticStreamWindowSize(wire.StreamWindowBytes),
		grpc.StaticConnWindowSize(wire.ConnWindowBytes),
		grpc.ReadBufferSize(wire.SocketBufferBytes),
		grpc.WriteBufferSize(wire.SocketBufferBytes),
		grpc.WaitForHandlers(true),
	)}
	s.draining, s.drain = context.WithCancel(context.Background())
	wire.RegisterBrokerServiceServer(s.grpc, s)
	wire.RegisterAdminServiceServer(s.grpc, s)
	return s
}

// Serve blocks until Close, and closes the listener.
func (s *Server) Serve(listener net.Listener) error { return s.grpc.Serve(listener) }

// Close answers the requests that are under way and ends every stream. Clients
// resend the rest to whoever serves next.
func (s *Server) Close() {
	s.drain()
	impatient := time.AfterFunc(drainTime, s.grpc.Stop)
	defer impatient.Stop()
	s.grpc.GracefulStop()
	s.readers.Wait()
}

// streamContext ends with the stream, when the server drains, or by stop.
func (s *Server) streamContext(stream grpc.ServerStream) (_ context.Context, stop context.CancelCauseFunc) {
	ctx, cancel := context.WithCancelCause(stream.Context())
	unwatch := context.AfterFunc(s.draining, func() {
		cancel(wire.Errorf(wire.Code_CODE_UNAVAILABLE, "the broker is stopping"))
	})
	return ctx, func(cause error) {
		unwatch()
		cancel(cause)
	}
}

// serve runs a stream's work in a goroutine of its own, because Recv cannot be
// interrupted except by the handler's return. work holds busy while it owes
// the client an answer, and serve waits for that even when the server drains.
func (s *Server) serve(stream grpc.ServerStream, work func(ctx context.Context, busy *sync.Mutex) error) error {
	ctx, stop := s.streamContext(stream)
	var busy sync.Mutex
	s.readers.Go(func() { stop(cmp.Or(work(ctx, &busy), io.EOF)) })
	<-ctx.Done()
	busy.Lock()
	defer busy.Unlock()
	if cause := context.Cause(ctx); !errors.Is(cause, io.EOF) {
		return wire.AsError(cause)
	}
	return nil
}

// whileBusy runs work unless the stream has ended, and keeps it from ending meanwhile.
func whileBusy(ctx context.Context, busy *sync.Mutex, work func() error) error {
	busy.Lock()
	defer busy.Unlock()
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return work()
}

// primary finds a partition's primary, and makes its topic on first use.
func (s *Server) primary(ctx context.Context, target *wire.Partition) (*primary.Primary, error) {
	name, refusal := wire.FullTopic(target.GetTopic())
	if refusal != nil {
		return nil, refusal
	}
	partitions, err := s.catalog.EnsureTopic(ctx, name)
	if err != nil {
		return nil, err
	}
	if int(target.GetIndex()) >= len(partitions) {
		return nil, wire.Errorf(wire.Code_CODE_INVALID, "topic %s has no partition %d", target.GetTopic(), target.GetIndex())
	}
	return s.primaries.Primary(ctx, partitions[target.GetIndex()])
}
