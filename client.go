package lanemq

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"net"
	"sync"
	"time"

	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"

	"github.com/lanemq/lanemq/internal/link"
	"github.com/lanemq/lanemq/internal/spans"
	"github.com/lanemq/lanemq/internal/wire"
)

// DefaultAddr is where a broker listens unless told otherwise.
const DefaultAddr = "127.0.0.1:7450"

const defaultTimeout = 30 * time.Second

// Config configures a [Client]. Its zero value works.
type Config struct {
	// Addrs are HOST:PORT addresses of the broker's nodes. One that answers is
	// enough: the client learns the rest. Default: [DefaultAddr].
	Addrs []string
	// Token says who the client is, to a broker that authenticates.
	Token string
	// TLS, unless nil, secures every connection. Its zero value trusts the
	// system's authorities. Give it a certificate for mutual TLS.
	TLS *tls.Config
	// Dial makes each connection. Default: direct TCP, which ignores HTTPS_PROXY.
	Dial func(ctx context.Context, addr string) (net.Conn, error)
	// Timeout bounds each call to the broker, reconnects included, unless the
	// call's context ends sooner. Default: 30 s.
	Timeout time.Duration
	// Logger hears of lost connections, lost leases and panics. Default: none.
	Logger *slog.Logger
	// TracerProvider turns OpenTelemetry on: messages carry the caller's context in
	// their metadata to the handler's, and producers and consumers make spans.
	// Default: off, at no cost.
	TracerProvider trace.TracerProvider
	// Propagator writes and reads that context. Without a TracerProvider it is
	// carried all the same, and no span is made. Default: W3C Trace Context.
	Propagator propagation.TextMapPropagator
}

// Client is a connection to a broker, which it restores whenever it breaks.
// It is safe for concurrent use.
type Client struct {
	pool    *link.Pool
	timeout time.Duration
	log     *slog.Logger
	tracer  *spans.Tracer // nil if tracing is off
	token   string
	// borrowed means that the connections are another client's.
	borrowed bool

	mu            sync.Mutex
	closed        bool
	subscriptions map[*Subscription]struct{}
	consumers     map[*Consumer]struct{}
	producers     map[*Producer]struct{}
}

// NewClient checks cfg and returns a client, which connects on first use.
func NewClient(cfg Config) (*Client, error) {
	if cfg.Timeout < 0 {
		return nil, invalidf("Config.Timeout is negative")
	}
	if len(cfg.Addrs) == 0 {
		cfg.Addrs = []string{DefaultAddr}
	}
	if !wire.IsToken(cfg.Token) {
		return nil, invalidf("Config.Token must be up to %d characters of printable ASCII, without spaces", wire.MaxTokenBytes)
	}
	transport := link.Transport{Connect: cfg.Dial}
	if cfg.TLS != nil {
		transport.TLS = cfg.TLS.Clone().Clone
	}
	pool, err := link.NewPool(cfg.Addrs, transport)
	if err != nil {
		return nil, invalidf("%v", err)
	}
	settings := &Client{pool: pool, timeout: cmp.Or(cfg.Timeout, defaultTimeout), log: cmp.Or(cfg.Logger, slog.New(slog.DiscardHandler))}
	settings.tracer = spans.New(cfg.TracerProvider, cfg.Propagator)
	c := settings.WithToken(cfg.Token)
	c.borrowed = false
	return c, nil
}

// WithToken returns a client that shares c's connections and has another token,
// for a server that calls the broker for its own users. It costs next to nothing.
// Its Close closes only its own producers and consumers, and must come before c's.
func (c *Client) WithToken(token string) *Client { return c.as(wire.Credentials{Token: token}) }

// Impersonate is [Client.WithToken] by a user's name, for when the user is not
// there to give a token. c must have every right.
func (c *Client) Impersonate(user string) *Client {
	return c.as(wire.Credentials{Token: c.token, User: user})
}

func (c *Client) as(credentials wire.Credentials) *Client {
	return &Client{
		pool: c.pool.As(credentials), timeout: c.timeout, log: c.log, tracer: c.tracer, token: credentials.Token, borrowed: true,
		subscriptions: map[*Subscription]struct{}{}, consumers: map[*Consumer]struct{}{}, producers: map[*Producer]struct{}{},
	}
}

// Close closes the client's consumers and subscriptions, then its producers, which
// their handlers may still need, and then the connection.
func (c *Client) Close() error {
	c.mu.Lock()
	wasClosed := c.closed
	c.closed = true
	consumers, subscriptions, producers := c.consumers, c.subscriptions, c.producers
	c.consumers, c.subscriptions, c.producers = nil, nil, nil
	c.mu.Unlock()
	if wasClosed {
		return nil
	}

	var errs []error
	for consumer := range consumers {
		consumer.Stop()
	}
	for subscription := range subscriptions {
		errs = append(errs, subscription.Close())
	}
	for consumer := range consumers {
		errs = append(errs, consumer.Close())
	}
	for producer := range producers {
		errs = append(errs, producer.Close())
	}
	if !c.borrowed {
		errs = append(errs, c.pool.Close())
	}
	return errors.Join(errs...)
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
