package lanemq

import (
	"cmp"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/lanemq/lanemq/internal/link"
)

// DefaultAddr is where a broker listens unless told otherwise.
const DefaultAddr = "127.0.0.1:7450"

const defaultTimeout = 30 * time.Second

// Config configures a [Client]. Its zero value works.
type Config struct {
	// Addrs are HOST:PORT addresses of the broker's nodes. One that answers is
	// enough: the client learns the rest. Default: [DefaultAddr].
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
	pool    *link.Pool
	timeout time.Duration
	log     *slog.Logger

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
	pool, err := link.NewPool(cfg.Addrs)
	if err != nil {
		return nil, invalidf("%v", err)
	}
	return &Client{
		pool:          pool,
		timeout:       cmp.Or(cfg.Timeout, defaultTimeout),
		log:           cmp.Or(cfg.Logger, slog.New(slog.DiscardHandler)),
		subscriptions: map[*Subscription]struct{}{},
		consumers:     map[*Consumer]struct{}{},
		producers:     map[*Producer]struct{}{},
	}, nil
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
	return errors.Join(append(errs, c.pool.Close())...)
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
