// Package rpc is the node's gRPC service.
package rpc

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/experimental"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/test/bufconn"

	"github.com/lanemq/lanemq/broker/internal/auth"
	"github.com/lanemq/lanemq/broker/internal/primary"
	"github.com/lanemq/lanemq/internal/link"
	"github.com/lanemq/lanemq/internal/wire"
)

const (
	// drainTime is how long Close lets answers reach clients that are slow to read.
	drainTime = 5 * time.Second
	// handshakeTimeout also bounds how long a silent connection can hold Close up.
	handshakeTimeout = 5 * time.Second
	// maxStreams makes a connection's further streams wait.
	maxStreams     = 65536
	maxHeaderBytes = 64 << 10
)

// Config says how a node's connections are secured and bounded.
type Config struct {
	// MaxConnections is for those in use. As many again may be open.
	MaxConnections int
	// RootToken is empty on a node that does not authenticate.
	RootToken string
	// TLS, unless nil, is for connections in, and Peers for those to other nodes.
	TLS   *tls.Config
	Peers link.Transport
}

// Server serves the protocol for one node. It forwards each stream that is for
// another node's partition.
type Server struct {
	wire.UnimplementedBrokerServiceServer

	node node
	gate *auth.Gate // nil on a proxy
	grpc *grpc.Server
	// within takes the connections from this process.
	within      *bufconn.Listener
	connections *connections
	refused     refusedCalls

	draining context.Context
	drain    context.CancelFunc
	// readers are the goroutines that receive for the streams' handlers.
	readers sync.WaitGroup
}

// node is what a member of a cluster and a proxy do differently.
type node interface {
	wire.AdminServiceServer
	// route finds where a call for a partition goes.
	route(ctx context.Context, target *wire.Partition) (hop, error)
	// findChecks passes the producer group's check-backs to ask, until ctx ends.
	findChecks(ctx context.Context, producerGroup string, ask asker) error
	export(ctx context.Context, w io.Writer) error
	ready(ctx context.Context) bool
	close()
}

// hop is a primary on this node, or else a connection to call with ctx.
type hop struct {
	primary *primary.Primary
	ctx     context.Context
	conn    grpc.ClientConnInterface
}

func newServer(n node, gate *auth.Gate, cfg Config) *Server {
	codec, security := new(wire.Codec), insecure.NewCredentials()
	s := &Server{node: n, gate: gate, within: bufconn.Listen(wire.SocketBufferBytes)}
	s.connections = &connections{limit: cfg.MaxConnections, byUser: map[string]int{}}
	if cfg.TLS != nil {
		security = tlsButWithin{credentials.NewTLS(cfg.TLS), s.within.Addr()}
	}
	s.grpc = grpc.NewServer(
		grpc.Creds(security),
		grpc.MaxHeaderListSize(maxHeaderBytes),
		grpc.ChainUnaryInterceptor(s.guardCall),
		grpc.ChainStreamInterceptor(s.guardStream),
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
	)
	s.draining, s.drain = context.WithCancel(context.Background())
	wire.RegisterBrokerServiceServer(s.grpc, s)
	wire.RegisterTakeServiceServer(s.grpc, &takeService{server: s})
	wire.RegisterAdminServiceServer(s.grpc, n)
	wire.RegisterExportServiceServer(s.grpc, &exportService{server: s})
	s.registerStandard()
	return s
}

// Serve blocks until Close, and closes the listener.
func (s *Server) Serve(listener net.Listener) error {
	var within sync.WaitGroup
	defer within.Wait()
	defer s.within.Close()
	within.Go(func() { _ = s.grpc.Serve(s.within) }) // it ends only when it is closed
	return s.grpc.Serve(boundedListener{listener, s.connections})
}

// Connect makes a connection within the process, whatever the address.
func (s *Server) Connect(ctx context.Context, _ string) (net.Conn, error) {
	return s.within.DialContext(ctx)
}

// Close answers the requests that are under way and ends every stream. Clients
// resend the rest to whoever serves next.
func (s *Server) Close() {
	s.drain()
	impatient := time.AfterFunc(drainTime, s.grpc.Stop)
	defer impatient.Stop()
	s.grpc.GracefulStop()
	s.readers.Wait()
	s.node.close()
}

// streamContext ends with the stream, when the server drains, or by stop.
func (s *Server) streamContext(stream grpc.ServerStream) (_ context.Context, stop context.CancelCauseFunc) {
	ctx, cancel := context.WithCancelCause(stream.Context())
	unwatch := context.AfterFunc(s.draining, func() {
		// serve answers the request that is under way, or fails it with its own error.
		cancel(wire.Untouched(wire.Unavailablef("the broker is stopping")))
	})
	return ctx, func(cause error) {
		unwatch()
		cancel(cause)
	}
}

// turn is held while a stream's work owes its client an answer.
type turn struct {
	mu  sync.Mutex
	err error // of the last turn
	// stop ends the stream after any turn that is under way.
	stop context.CancelCauseFunc
}

// serve runs a stream's work in a goroutine of its own, because Recv cannot be
// interrupted except by the handler's return. It waits for work's turn to end,
// even when the server drains.
func (s *Server) serve(stream grpc.ServerStream, work func(ctx context.Context, t *turn) error) error {
	ctx, stop := s.streamContext(stream)
	t := turn{stop: stop}
	s.readers.Go(func() { stop(cmp.Or(work(ctx, &t), io.EOF)) })
	<-ctx.Done()
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.err != nil {
		return wire.AsError(t.err)
	}
	if cause := context.Cause(ctx); !errors.Is(cause, io.EOF) {
		return wire.AsError(cause)
	}
	return nil
}

// take runs work unless the stream has ended, and keeps it from ending meanwhile.
func (t *turn) take(ctx context.Context, work func() error) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	t.err = work()
	return t.err
}
