package lanemq

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"strconv"
	"sync"
	"time"

	"google.golang.org/grpc"
	grpcbackoff "google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/experimental"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/resolver"
	"google.golang.org/grpc/resolver/manual"

	"github.com/lanemq/lanemq/internal/backoff"
	"github.com/lanemq/lanemq/internal/wire"
)

const (
	// DefaultAddr is where a broker listens unless told otherwise.
	DefaultAddr = "127.0.0.1:7450"

	defaultTimeout = 30 * time.Second
	dialTimeout    = 3 * time.Second
	minRedial      = 20 * time.Millisecond
	maxRedial      = 500 * time.Millisecond
)

// waitToRedial pauses after a stream's nth failure in a row.
var waitToRedial = backoff.Policy{Min: minRedial, Max: maxRedial}.Wait

// Config configures a [Client]. Its zero value works.
type Config struct {
	// Addrs are the broker's HOST:PORT addresses. The client uses the first
	// that answers. Default: [DefaultAddr].
	Addrs []string
	// Timeout bounds each call to the broker, reconnects included, unless the
	// call's context ends sooner. Default: 30 s.
	Timeout time.Duration
	// Logger hears of lost connections, lost leases and panics. Default: none.
	Logger *slog.Logger
}

// Client is a connection to a broker, which it restores whenever it breaks.
// It is safe for concurrent use.
type Client struct {
	conn    *grpc.ClientConn
	broker  wire.BrokerServiceClient
	timeout time.Duration
	log     *slog.Logger

	mu        sync.Mutex
	closed    bool
	consumers map[*Consumer]struct{}
	producers map[*Producer]struct{}
}

// NewClient checks cfg and returns a client, which connects on first use.
func NewClient(cfg Config) (*Client, error) {
	if cfg.Timeout < 0 {
		return nil, invalidf("Config.Timeout is negative")
	}
	if len(cfg.Addrs) == 0 {
		cfg.Addrs = []string{DefaultAddr}
	}
	conn, err := dial(cfg.Addrs)
	if err != nil {
		return nil, err
	}
	return &Client{
		conn:      conn,
		broker:    wire.NewBrokerServiceClient(conn),
		timeout:   cmp.Or(cfg.Timeout, defaultTimeout),
		log:       cmp.Or(cfg.Logger, slog.New(slog.DiscardHandler)),
		consumers: map[*Consumer]struct{}{},
		producers: map[*Producer]struct{}{},
	}, nil
}

func dial(addrs []string) (*grpc.ClientConn, error) {
	var state resolver.State
	for _, addr := range addrs {
		_, port, err := net.SplitHostPort(addr)
		if err == nil {
			_, err = strconv.ParseUint(port, 10, 16)
		}
		if err != nil {
			return nil, invalidf("the broker's address %q is not HOST:PORT", addr)
		}
		state.Addresses = append(state.Addresses, resolver.Address{Addr: addr})
	}
	codec := new(wire.Codec)
	fixed := manual.NewBuilderWithScheme("lanemq")
	fixed.InitialState(state)
	conn, err := grpc.NewClient("lanemq:///broker",
		grpc.WithResolvers(fixed),
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           grpcbackoff.Config{BaseDelay: minRedial, Multiplier: 2, Jitter: 0.25, MaxDelay: maxRedial},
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
	if err != nil {
		return nil, fmt.Errorf("lanemq: %w", err)
	}
	return conn, nil
}

// Close closes the client's consumers, then its producers, which their
// handlers may still need, and then the connection.
func (c *Client) Close() error {
	c.mu.Lock()
	wasClosed := c.closed
	c.closed = true
	consumers, producers := c.consumers, c.producers
	c.consumers, c.producers = nil, nil
	c.mu.Unlock()
	if wasClosed {
		return nil
	}

	var errs []error
	for consumer := range consumers {
		consumer.Stop()
	}
	for consumer := range consumers {
		errs = append(errs, consumer.Close())
	}
	for producer := range producers {
		errs = append(errs, producer.Close())
	}
	return errors.Join(append(errs, c.conn.Close())...)
}

// whileOpen runs change on the client's members, unless the client is closed.
func (c *Client) whileOpen(change func()) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.closed {
		change()
	}
	return !c.closed
}

// roundTrip sends one request and waits for the next response.
func roundTrip[Request, Response any](stream grpc.BidiStreamingClient[Request, Response], request *Request) (*Response, error) {
	// Send says only EOF of a broken stream; Recv has the cause.
	if err := stream.Send(request); err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	return stream.Recv()
}
