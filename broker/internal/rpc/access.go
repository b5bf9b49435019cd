package rpc

import (
	"context"
	"net"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/protobuf/proto"

	"github.com/lanemq/lanemq/broker/internal/auth"
	"github.com/lanemq/lanemq/internal/wire"
)

// errOutdated has the client connect again, and be judged by what the user may do now.
var errOutdated = wire.Untouched(wire.Unavailablef("the user's rights have changed"))

// isPublic is true of discovery, health and reflection, which tell nothing of any topic.
func isPublic(method string) bool {
	return method == wire.AdminService_DescribeBroker_FullMethodName || strings.HasPrefix(method, "/grpc.")
}

// admit returns a call's context, which has its caller, passes its credentials on
// to any other node, and ends when the user changes.
//
// A proxy has no gate, and leaves all checks to the node that it forwards to.
func (s *Server) admit(ctx context.Context) (_ context.Context, done func(), _ error) {
	credentials := wire.CredentialsOf(ctx)
	if credentials != (wire.Credentials{}) {
		ctx = credentials.Attach(ctx)
	}
	if s.gate == nil {
		return ctx, func() {}, s.countConnection(ctx)
	}
	caller, refusal := s.gate.Authenticate(credentials)
	if refusal != nil {
		return nil, nil, s.refused.count(refusal)
	}
	ctx = caller.Into(ctx)
	if err := s.countConnection(ctx); err != nil {
		return nil, nil, err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	unwatch := caller.WhenOutdated(func() { cancel(errOutdated) })
	return ctx, func() {
		unwatch()
		cancel(nil)
	}, nil
}

// countConnection has a proxy ask its broker whose a connection is, once.
func (s *Server) countConnection(ctx context.Context) error {
	conn := s.connections.strangerOf(ctx)
	if conn == nil {
		return nil
	}
	caller, err := s.node.DescribeCaller(ctx, &wire.DescribeCallerRequest{})
	if err != nil {
		return err
	}
	if refusal := s.connections.admit(conn, caller.GetUser().GetName()); refusal != nil {
		return s.refused.count(refusal)
	}
	return nil
}

func (s *Server) authorize(ctx context.Context, request any) error {
	if s.gate == nil {
		return nil
	}
	if refusal := auth.CallerOf(ctx).Authorize(request.(proto.Message)); refusal != nil {
		return s.refused.count(refusal)
	}
	return nil
}

func (s *Server) guardCall(ctx context.Context, request any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
	if isPublic(info.FullMethod) {
		return handler(ctx, request)
	}
	ctx, done, err := s.admit(ctx)
	if err != nil {
		return nil, err
	}
	defer done()
	if err := s.authorize(ctx, request); err != nil {
		return nil, err
	}
	return handler(ctx, request)
}

func (s *Server) guardStream(service any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
	if isPublic(info.FullMethod) {
		return handler(service, stream)
	}
	ctx, done, err := s.admit(stream.Context())
	if err != nil {
		return err
	}
	defer done()
	return handler(service, &guardedStream{ServerStream: stream, ctx: ctx, caller: auth.CallerOf(ctx), server: s})
}

// guardedStream authorizes its first request, which says what all others are for.
// It passes nothing on once the caller is outdated, since a handler that always has
// more to send need not notice that its context has ended.
type guardedStream struct {
	grpc.ServerStream
	ctx        context.Context
	caller     auth.Caller
	server     *Server
	authorized bool
}

func (g *guardedStream) Context() context.Context { return g.ctx }

func (g *guardedStream) RecvMsg(request any) error {
	err := g.ServerStream.RecvMsg(request)
	switch {
	case err != nil:
		return err
	case g.caller.Outdated():
		return errOutdated
	case !g.authorized:
		err = g.server.authorize(g.ctx, request)
		g.authorized = err == nil
	}
	return err
}

func (g *guardedStream) SendMsg(response any) error {
	// A producer must hear what became of a request that was let in.
	if _, owed := response.(*wire.ProduceResponse); !owed && g.caller.Outdated() {
		return errOutdated
	}
	return g.ServerStream.SendMsg(response)
}

// tlsButWithin spares the connections from within the process a handshake.
type tlsButWithin struct {
	credentials.TransportCredentials
	within net.Addr
}

func (t tlsButWithin) ServerHandshake(conn net.Conn) (net.Conn, credentials.AuthInfo, error) {
	if conn.LocalAddr() == t.within {
		return insecure.NewCredentials().ServerHandshake(conn)
	}
	return t.TransportCredentials.ServerHandshake(conn)
}
