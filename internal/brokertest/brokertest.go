// Package brokertest runs a real broker for a test.
package brokertest

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/broker"
)

// Broker is a node that keeps its address and folder across restarts. Its
// methods are safe from any goroutine.
type Broker struct {
	t testing.TB

	mu   sync.Mutex
	cfg  broker.Config
	node *broker.Node
}

// Start runs a node until the test ends. Unless cfg says otherwise it has a
// temporary folder and a free port.
func Start(t testing.TB, cfg broker.Config) *Broker {
	t.Helper()
	if cfg.Dir == "" {
		cfg.Dir = t.TempDir()
	}
	if cfg.Listen == "" {
		cfg.Listen = FreeAddr(t)
	}
	node, err := broker.Start(context.Background(), cfg)
	require.NoError(t, err)
	cfg.Listen = node.Addr()
	b := &Broker{t: t, cfg: cfg, node: node}
	t.Cleanup(b.Stop)
	return b
}

// Addr returns the node's HOST:PORT.
func (b *Broker) Addr() string { return b.cfg.Listen }

// Stop closes the node, if it is running.
func (b *Broker) Stop() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.stop()
}

func (b *Broker) stop() {
	if b.node != nil {
		assert.NoError(b.t, b.node.Close())
		b.node = nil
	}
}

// Restart stops the node, if it is running, and starts it again.
func (b *Broker) Restart() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.stop()
	var err error
	b.node, err = broker.Start(context.Background(), b.cfg)
	assert.NoError(b.t, err)
}

// Client returns a new client of the node, which is closed when the test ends.
func (b *Broker) Client() *lanemq.Client {
	b.t.Helper()
	return NewClient(b.t, lanemq.Config{Addrs: []string{b.Addr()}})
}

// NewClient returns a client that is closed when the test ends.
func NewClient(t testing.TB, cfg lanemq.Config) *lanemq.Client {
	t.Helper()
	client, err := lanemq.NewClient(cfg)
	require.NoError(t, err)
	// A test that cares how its consumers end closes them itself.
	t.Cleanup(func() { _ = client.Close() })
	return client
}

// FreeAddr returns a loopback address for a server that will be restarted. Its
// port is below those that the system hands out, so that no outgoing
// connection takes it while the server is down.
func FreeAddr(t testing.TB) string {
	t.Helper()
	const lowest, ports, tries = 10_000, 22_000, 100
	for range tries {
		addr := fmt.Sprintf("127.0.0.1:%d", lowest+rand.IntN(ports))
		if listener, err := new(net.ListenConfig).Listen(context.Background(), "tcp", addr); err == nil {
			require.NoError(t, listener.Close())
			return addr
		}
	}
	require.FailNow(t, "no free port")
	return ""
}
