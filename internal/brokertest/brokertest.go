// Package brokertest runs a real broker for a test. Users reach it through
// lanetest, so it imports no assertion library.
package brokertest

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"sync"
	"testing"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/broker"
)

// Broker is a node that keeps its address and folder across restarts. Addr,
// Stop and Restart are safe from any goroutine.
type Broker struct {
	t   testing.TB
	cfg broker.Config

	mu   sync.Mutex // guards node
	node *broker.Node
}

// Start runs a node until the test ends. Unless cfg says otherwise it has a
// temporary folder and a free port.
func Start(t testing.TB, cfg broker.Config) *Broker {
	t.Helper()
	if cfg.Dir == "" && len(cfg.Stores) == 0 && len(cfg.Proxy) == 0 {
		cfg.Dir = t.TempDir()
	}
	if cfg.Listen == "" {
		cfg.Listen = FreeAddr(t)
	}
	node, err := broker.Start(context.Background(), cfg)
	if err != nil {
		t.Fatalf("starting LaneMQ: %v", err)
	}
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
	if b.node == nil {
		return
	}
	if err := b.node.Close(); err != nil {
		b.t.Errorf("stopping LaneMQ: %v", err)
	}
	b.node = nil
}

// Restart stops the node, if it is running, and starts it again.
func (b *Broker) Restart() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.stop()
	var err error
	if b.node, err = broker.Start(context.Background(), b.cfg); err != nil {
		b.t.Errorf("restarting LaneMQ: %v", err)
	}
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
	if err != nil {
		t.Fatalf("making a LaneMQ client: %v", err)
	}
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
	var err error
	for range tries {
		addr := fmt.Sprintf("127.0.0.1:%d", lowest+rand.IntN(ports))
		var listener net.Listener
		if listener, err = new(net.ListenConfig).Listen(context.Background(), "tcp", addr); err != nil {
			continue
		}
		if err = listener.Close(); err == nil {
			return addr
		}
	}
	t.Fatalf("no free port: %v", err)
	return ""
}
