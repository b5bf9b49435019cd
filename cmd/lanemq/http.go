package main

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/adapters/httpapi"
	"github.com/lanemq/lanemq/broker"
)

const (
	defaultHTTPAddr = "127.0.0.1:7451"
	httpTimeout     = 10 * time.Second
	// httpIdleTimeout is above those of common load balancers, so that they close first.
	httpIdleTimeout    = 2 * time.Minute
	maxHTTPHeaderBytes = 16 << 10
)

// httpServer answers /healthz while the process lives, /readyz while its node
// can take a publish, and the API and the console from mount until drain.
type httpServer struct {
	addr    string
	bound   net.Addr
	log     *slog.Logger
	node    atomic.Pointer[broker.Node]     // nil while it starts or drains
	api     atomic.Pointer[httpapi.Handler] // nil while it starts
	client  *lanemq.Client
	console consoleMount
	failed  chan error

	server  http.Server
	serving sync.WaitGroup
	metrics atomic.Pointer[http.Handler] // nil while it starts
}

// startHTTP listens on addr, unless that is empty.
func startHTTP(addr string, secure *tls.Config, log *slog.Logger) (*httpServer, error) {
	h := &httpServer{log: log, failed: make(chan error, 1)}
	if addr == "" {
		return h, nil
	}
	listener, err := net.Listen("tcp", addr)
	if errors.Is(err, syscall.EADDRINUSE) {
		return nil, fmt.Errorf("--http: %w; is another lanemq serve running?", err)
	} else if err != nil {
		return nil, fmt.Errorf("--http: %w", err)
	}

	mux := http.NewServeMux()
	mux.HandleFunc("GET /metrics", h.serveMetrics)
	mux.Handle("/", &h.console)
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		switch node := h.node.Load(); {
		case node == nil:
			http.Error(w, "starting or draining", http.StatusServiceUnavailable)
		case !node.Ready():
			http.Error(w, "cut off from its cluster", http.StatusServiceUnavailable)
		default:
			fmt.Fprintln(w, "ok")
		}
	})
	h.addr, h.bound = listener.Addr().String(), listener.Addr()
	if secure != nil {
		listener = tls.NewListener(listener, secure)
	}
	h.server = http.Server{
		// Not through the mux, whose redirects could lead a POST to another route.
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			switch api := h.api.Load(); {
			case !strings.HasPrefix(r.URL.Path, "/v1/"):
				mux.ServeHTTP(w, r)
			case api == nil:
				httpapi.Unavailable(w, r)
			default:
				api.ServeHTTP(w, r)
			}
		}),
		IdleTimeout:    httpIdleTimeout,
		ReadTimeout:    httpTimeout,
		WriteTimeout:   httpTimeout,
		MaxHeaderBytes: maxHTTPHeaderBytes,
		ErrorLog:       slog.NewLogLogger(log.Handler(), slog.LevelWarn),
	}
	h.serving.Go(func() { h.failed <- fmt.Errorf("--http: %w", h.server.Serve(listener)) })
	return h, nil
}

// checkExposure comes before mount. Until then the address tells only of the node's health.
func (h *httpServer) checkExposure(ctx context.Context, node *broker.Node) error {
	if h.addr == "" {
		return nil
	}
	if err := node.CheckExposure(ctx, h.bound); err != nil {
		return errors.New("--http: " + accessFlagNames.Replace(err.Error()))
	}
	return nil
}

// mount serves the API from a node that is up. Call drain before the node closes.
func (h *httpServer) mount(node *broker.Node, origins []string) (err error) {
	if h.addr == "" {
		return nil
	}
	if h.client, err = node.NewClient(lanemq.Config{Logger: h.log}); err != nil {
		return err
	}
	api, err := httpapi.New(httpapi.Config{Client: h.client, TrustedOrigins: origins})
	if err != nil {
		return errors.Join(err, h.client.Close())
	}
	if err := h.console.start(node, origins, h.log); err != nil {
		return errors.Join(err, api.Close(), h.client.Close())
	}
	h.api.Store(api)
	h.node.Store(node)
	return nil
}

// drain ends the long polls, and answers the requests under way.
func (h *httpServer) drain() error {
	if h.node.Swap(nil) == nil {
		return nil
	}
	return errors.Join(h.api.Load().Close(), h.console.stop(), h.client.Close())
}

func (h *httpServer) close() {
	_ = h.server.Close() // nobody is left to act on it
	h.serving.Wait()
}
