// Package link keeps connections to a broker's nodes, for clients and for nodes
// that forward.
package link

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/url"
	"strconv"
	"time"

	"google.golang.org/grpc"
	grpcbackoff "google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/experimental"
	"google.golang.org/grpc/keepalive"

	"github.com/lanemq/lanemq/internal/backoff"
	"github.com/lanemq/lanemq/internal/wire"
)

const (
	dialTimeout = 3 * time.Second
	minRedial   = 20 * time.Millisecond
	// MaxRedial is the longest wait before a connection or a stream is tried again.
	MaxRedial = 500 * time.Millisecond
)

// WaitToRedial pauses after a stream's nth failure in a row. It reports false
// if ctx ended first.
func WaitToRedial(ctx context.Context, failures int) bool {
	return backoff.Policy{Min: minRedial, Max: MaxRedial}.Wait(ctx, failures)
}

// CheckAddr fails unless addr is HOST:PORT.
func CheckAddr(addr string) error {
	_, port, err := net.SplitHostPort(addr)
	if err == nil {
		_, err = strconv.ParseUint(port, 10, 16)
	}
	if err != nil {
		return fmt.Errorf("the address %q is not HOST:PORT", addr)
	}
	return nil
}

// Transport is how nodes are reached. Its zero value is plain TCP.
type Transport struct {
	// TLS, unless nil, is asked for each connection.
	TLS func() *tls.Config
	// Connect, unless nil, takes the place of TCP.
	Connect func(ctx context.Context, addr string) (net.Conn, error)
}

// Current returns the TLS configuration of the moment, or nil.
func (t Transport) Current() *tls.Config {
	if t.TLS == nil {
		return nil
	}
	return t.TLS()
}

// freshTLS shakes hands with the latest configuration.
type freshTLS struct {
	credentials.TransportCredentials
	config func() *tls.Config
}

func (f freshTLS) ClientHandshake(ctx context.Context, authority string, conn net.Conn) (net.Conn, credentials.AuthInfo, error) {
	return credentials.NewTLS(f.config()).ClientHandshake(ctx, authority, conn)
}

func (f freshTLS) Clone() credentials.TransportCredentials { return f }

// Dial returns a connection to one node, which connects on first use.
func (t Transport) Dial(addr string, codec *wire.Codec) (*grpc.ClientConn, error) {
	security, dialer := insecure.NewCredentials(), grpc.DialOption(grpc.EmptyDialOption{})
	if t.TLS != nil {
		security = freshTLS{credentials.NewTLS(t.TLS()), t.TLS}
	}
	if t.Connect != nil {
		dialer = grpc.WithContextDialer(t.Connect)
	}
	// The name is looked up again for each connect, so a node may move.
	return grpc.NewClient("passthrough:///"+url.PathEscape(addr),
		grpc.WithTransportCredentials(security), dialer,
		// gRPC would otherwise send everything, tokens included, by way of HTTPS_PROXY.
		grpc.WithNoProxy(),
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           grpcbackoff.Config{BaseDelay: minRedial, Multiplier: 2, Jitter: 0.25, MaxDelay: MaxRedial},
			MinConnectTimeout: dialTimeout,
		}),
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: wire.KeepaliveTime, Timeout: wire.KeepaliveTimeout}),
		grpc.WithStaticStreamWindowSize(wire.StreamWindowBytes),
		grpc.WithStaticConnWindowSize(wire.ConnWindowBytes),
		grpc.WithReadBufferSize(wire.SocketBufferBytes),
		grpc.WithWriteBufferSize(wire.SocketBufferBytes),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(wire.MaxFrameBytes), grpc.ForceCodecV2(codec)),
		experimental.WithBufferPool(codec),
	)
}

// Send sends a request. It says nothing of a broken stream, because all that
// gRPC would say is EOF, and the next Recv has the cause.
func Send[Request, Response any](stream grpc.BidiStreamingClient[Request, Response], request *Request) error {
	if err := stream.Send(request); !errors.Is(err, io.EOF) {
		return err
	}
	return nil
}

// RoundTrip sends one request and waits for the next response. If the stream
// had ended before that, the error says that the request is untouched.
func RoundTrip[Request, Response any](stream grpc.BidiStreamingClient[Request, Response], request *Request) (*Response, error) {
	// gRPC queues a message whole or not at all, and says EOF for the latter.
	sendErr := stream.Send(request)
	if sendErr != nil && !errors.Is(sendErr, io.EOF) {
		return nil, sendErr
	}
	response, err := stream.Recv()
	if err != nil && sendErr != nil {
		return nil, wire.Untouched(err)
	}
	return response, err
}
