// Package broker is a LaneMQ node, to run on its own or inside your program.
package broker

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"

	"github.com/cockroachdb/pebble/v2/vfs"
	"google.golang.org/grpc"

	"github.com/lanemq/lanemq/broker/internal/catalog"
	"github.com/lanemq/lanemq/broker/internal/primary"
	"github.com/lanemq/lanemq/broker/internal/rpc"
	"github.com/lanemq/lanemq/broker/internal/store"
	"github.com/lanemq/lanemq/broker/internal/store/pebble"
)

// Node is a running broker.
type Node struct {
	addr  string
	close func() error
}

// Start opens the data folder, loads every partition and begins to serve. When
// it returns, the node can take a publish. ctx bounds only the start.
//
// A partition whose data is corrupt is logged and refuses its clients; the
// others serve.
func Start(ctx context.Context, cfg Config) (*Node, error) {
	cfg, err := cfg.checked()
	if err != nil {
		return nil, err
	}
	s, err := pebble.Open(vfs.Default, cfg.Dir, cfg.Logger)
	if err != nil {
		return nil, fmt.Errorf("broker: %w", err)
	}
	return start(ctx, cfg, s)
}

// start runs a node on s, which it closes in the end, or at once if it fails.
func start(ctx context.Context, cfg Config, s store.Store) (_ *Node, err error) {
	primaries := primary.NewSet(s, cfg.primaries())
	defer func() {
		if err != nil {
			err = errors.Join(fmt.Errorf("broker: %w", err), primaries.Close(), s.Close())
		}
	}()
	topics, err := catalog.Open(ctx, s)
	if err != nil {
		return nil, fmt.Errorf("reading the catalog: %w", err)
	}
	if err := primaries.Own(ctx, topics.Partitions()); err != nil {
		return nil, err
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", cfg.Listen)
	if err != nil {
		return nil, err
	}

	server := rpc.NewServer(topics, primaries)
	served := make(chan error, 1)
	go func() {
		err := server.Serve(listener)
		if errors.Is(err, grpc.ErrServerStopped) {
			err = nil // Close came first
		} else if err != nil {
			cfg.Logger.Error("the listener has failed", "error", err)
		}
		served <- err
	}()
	return &Node{addr: listener.Addr().String(), close: sync.OnceValue(func() error {
		server.Close()
		return errors.Join(<-served, primaries.Close(), s.Close())
	})}, nil
}

// Addr returns the HOST:PORT that the node listens on.
func (n *Node) Addr() string { return n.addr }

// Close drains the node: it answers the publishes that are under way, writes a
// checkpoint and releases the folder. Clients carry on once it is back.
func (n *Node) Close() error { return n.close() }
