// Package broker is a LaneMQ node, to run on its own or inside your program.
package broker

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync"
	"sync/atomic"

	"google.golang.org/grpc"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/broker/internal/cluster"
	"github.com/lanemq/lanemq/broker/internal/metrics"
	"github.com/lanemq/lanemq/broker/internal/route"
	"github.com/lanemq/lanemq/broker/internal/rpc"
	"github.com/lanemq/lanemq/internal/link"
)

// Node is a running broker.
type Node struct {
	cfg     Config
	addr    string
	tls     *tls.Config
	connect func(context.Context, string) (net.Conn, error)
	closing atomic.Bool
	ready   func() bool
	server  *rpc.Server
	metrics *metrics.Collector
	close   func() error
}

// Start opens the node's stores, loads its partitions and begins to serve. ctx
// bounds only the start. A node of a cluster needs its first store to answer,
// and is given its share of the partitions in the moments after.
//
// A partition whose data is corrupt is logged and refuses its clients; the
// others serve.
func Start(ctx context.Context, cfg Config) (*Node, error) {
	cfg, err := cfg.checked()
	if err != nil {
		return nil, err
	}
	n, err := startAny(ctx, cfg)
	if err != nil {
		return nil, fmt.Errorf("broker: %w", err)
	}
	return n, nil
}

func startAny(ctx context.Context, cfg Config) (*Node, error) {
	if len(cfg.Proxy) > 0 {
		return startProxy(ctx, cfg)
	}
	sources, err := newSources(ctx, cfg)
	if err != nil {
		return nil, err
	}
	return start(ctx, cfg, sources)
}

func start(ctx context.Context, cfg Config, sources *sources) (*Node, error) {
	security, err := cfg.security()
	if err != nil {
		return nil, errors.Join(err, sources.close())
	}
	// The stores come first: if a second broker is started by mistake, its
	// folder matters more than its port.
	var listener net.Listener
	joined, err := cluster.Join(ctx, cluster.Config{
		Stores: sources.list, Lease: sources.lease, Primaries: cfg.primaries(), Logger: cfg.Logger,
		Defaults: cluster.Defaults(cfg.Retention, cfg.RetentionBytes),
		Listen: func() (advertise string, err error) {
			if listener, err = new(net.ListenConfig).Listen(ctx, "tcp", cfg.Listen); err != nil {
				return "", err
			}
			hasToken := func() (bool, error) { return cfg.RootToken != "", nil }
			return sources.advertise(cfg, listener.Addr()), cfg.checkExposure(listener.Addr(), hasToken)
		},
	})
	if err == nil && cfg.RootToken == "" && joined.Users().UserCount() > 0 {
		err = errors.Join(errors.New("the store has users, so the node needs Config.RootToken"), joined.Close())
	}
	if err != nil {
		if listener != nil {
			_ = listener.Close() // err says what matters
		}
		return nil, errors.Join(err, sources.close())
	}
	server := rpc.NewServer(joined, security)
	stop := serve(server, listener, cfg)
	n := &Node{cfg: cfg, addr: listener.Addr().String(), tls: security.TLS, connect: server.Connect, ready: joined.Ready}
	n.server, n.metrics = server, metrics.New(server, joined)
	var routes sync.WaitGroup
	routing, stopRoutes := context.WithCancel(context.Background())
	routes.Go(func() {
		route.Run(routing, n.within(lanemq.Config{Token: cfg.RootToken, Logger: cfg.Logger}), joined.OwnRoutes)
	})
	n.close = sync.OnceValue(func() error {
		stopRoutes()
		routes.Wait()
		joined.Drain()
		return errors.Join(stop(), joined.Close(), sources.close())
	})
	return n, nil
}

func startProxy(ctx context.Context, cfg Config) (*Node, error) {
	security, err := cfg.security()
	if err != nil {
		return nil, err
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", cfg.Listen)
	if err != nil {
		return nil, err
	}
	addr := listener.Addr().String()
	if slices.Contains(cfg.Proxy, addr) || slices.Contains(cfg.Proxy, cfg.Listen) {
		return nil, errors.Join(fmt.Errorf("Config.Proxy has the proxy's own address, %s", addr), listener.Close())
	}
	pool, err := link.NewPool(cfg.Proxy, security.Peers)
	if err != nil {
		return nil, errors.Join(fmt.Errorf("Config.Proxy: %w", err), listener.Close())
	}
	err = cfg.checkExposure(listener.Addr(), func() (bool, error) {
		return authenticates(ctx, lanemq.Config{Addrs: cfg.Proxy, TLS: security.Peers.Current()})
	})
	if err != nil {
		return nil, errors.Join(err, pool.Close(), listener.Close())
	}
	server := rpc.NewProxy(pool, security)
	ready := func() bool { return server.Ready(context.Background()) }
	return &Node{
		cfg: cfg, addr: addr, tls: security.TLS, connect: server.Connect, ready: ready, close: sync.OnceValue(serve(server, listener, cfg)),
		server: server, metrics: metrics.New(server, nil),
	}, nil
}

// serve runs the server in the background until stop.
func serve(server *rpc.Server, listener net.Listener, cfg Config) (stop func() error) {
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
	return func() error {
		server.Close()
		return <-served
	}
}

// Addr returns the HOST:PORT that the node listens on.
func (n *Node) Addr() string { return n.addr }

// Ready reports whether the node can take a publish. It cannot once Close has
// begun, nor while it is cut off from its first store or, as a proxy, from its broker.
func (n *Node) Ready() bool { return !n.closing.Load() && n.ready() }

// Close drains the node. It hands its partitions to the cluster's other nodes,
// if there are any, answers the publishes that are under way, and writes a
// checkpoint. Clients carry on elsewhere, or once it is back.
func (n *Node) Close() error {
	n.closing.Store(true)
	return n.close()
}
