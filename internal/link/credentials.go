package link

import (
	"context"
	"maps"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"

	"github.com/lanemq/lanemq/internal/wire"
)

// As returns a pool on the same connections, whose calls carry the credentials.
func (p *Pool) As(credentials wire.Credentials) *Pool {
	return &Pool{connections: p.connections, credentials: &credentials}
}

func (p *Pool) signed(c *conn) grpc.ClientConnInterface {
	if p.credentials == nil {
		return c
	}
	return signedConn{c, *p.credentials}
}

type signedConn struct {
	conn        grpc.ClientConnInterface
	credentials wire.Credentials
}

// sign leaves out the metadata that ctx has for the caller's own gRPC calls. It
// may hold their secrets, and be more than a node takes.
func (s signedConn) sign(ctx context.Context) context.Context {
	md, _ := metadata.FromOutgoingContext(ctx) // a copy
	maps.DeleteFunc(md, func(name string, _ []string) bool { return !strings.HasPrefix(name, "lanemq-") })
	return s.credentials.Attach(metadata.NewOutgoingContext(ctx, md))
}

func (s signedConn) Invoke(ctx context.Context, method string, request, response any, options ...grpc.CallOption) error {
	return s.conn.Invoke(s.sign(ctx), method, request, response, options...)
}

func (s signedConn) NewStream(ctx context.Context, desc *grpc.StreamDesc, method string, options ...grpc.CallOption) (grpc.ClientStream, error) {
	return s.conn.NewStream(s.sign(ctx), desc, method, options...)
}
