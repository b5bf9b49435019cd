// Package lanetest runs a real broker inside a test's own process.
//
//	func TestCheckout(t *testing.T) {
//		client := lanetest.Start(t).Client()
//		...
//	}
//
// Each broker has its own folder and port, so tests can run in parallel.
package lanetest

import (
	"testing"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/broker"
	"github.com/lanemq/lanemq/internal/brokertest"
)

// Broker is a node that keeps its address and data across restarts. Whatever
// goes wrong with it fails the test.
type Broker struct {
	node *brokertest.Broker
}

// Start runs a node on a temporary folder and a free port of 127.0.0.1. Both
// go when the test ends.
func Start(t testing.TB) *Broker {
	t.Helper()
	return StartWith(t, broker.Config{})
}

// StartWith is [Start] with settings. The folder is temporary unless cfg has a
// Dir, Stores or a Proxy, and the port is a free one unless it has a Listen.
func StartWith(t testing.TB, cfg broker.Config) *Broker {
	t.Helper()
	return &Broker{node: brokertest.Start(t, cfg)}
}

// Addr returns the node's HOST:PORT.
func (b *Broker) Addr() string { return b.node.Addr() }

// Client returns a new client, which is closed when the test ends. Call it
// from the test's goroutine.
func (b *Broker) Client() *lanemq.Client { return b.node.Client() }

// Stop drains the node, if it is running. It is safe from any goroutine.
func (b *Broker) Stop() { b.node.Stop() }

// Restart stops the node, if it is running, and starts it again. Its clients
// reconnect by themselves. It is safe from any goroutine.
func (b *Broker) Restart() { b.node.Restart() }
