package main

import (
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/lanemq/lanemq/broker"
)

const (
	defaultHTTPAddr    = "127.0.0.1:7451"
	httpTimeout        = 10 * time.Second
	maxHTTPHeaderBytes = 16 << 10
)

// health answers /healthz while the process lives, and /readyz while its node
// can take a publish.
type health struct {
	addr   string
	node   atomic.Pointer[broker.Node] // nil while it starts or drains
	failed chan error

	server  http.Server
	serving sync.WaitGroup
}

// startHealth listens on addr, unless that is empty.
func startHealth(addr string, log *slog.Logger) (*health, error) {
	h := &health{failed: make(chan error, 1)}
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
	h.addr = listener.Addr().String()
	h.server = http.Server{
		Handler:        mux,
		ReadTimeout:    httpTimeout,
		WriteTimeout:   httpTimeout,
		MaxHeaderBytes: maxHTTPHeaderBytes,
		ErrorLog:       slog.NewLogLogger(log.Handler(), slog.LevelWarn),
	}
	h.serving.Go(func() { h.failed <- fmt.Errorf("--http: %w", h.server.Serve(listener)) })
	return h, nil
}

func (h *health) close() {
	_ = h.server.Close() // nobody is left to act on it
	h.serving.Wait()
}
