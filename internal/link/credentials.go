package link

import (
	"context"

	"google.golang.org/grpc"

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

func (s signedConn) Invoke(ctx context.Context, method string, request, response any, options ...grpc.CallOption) error {
	return s.conn.Invoke(s.credentials.Attach(ctx), method, request, response, options...)
}

func (s signedConn) NewStream(ctx context.Context, desc *grpc.StreamDesc, method string, options ...grpc.CallOption) (grpc.ClientStream, error) {
	return s.conn.NewStream(s.credentials.Attach(ctx), desc, method, options...)
}
