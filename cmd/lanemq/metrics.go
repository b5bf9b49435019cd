package main

import (
	"context"
	"crypto/subtle"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"sync"

	"github.com/spf13/pflag"

	"github.com/lanemq/lanemq/broker"
	"github.com/lanemq/lanemq/internal/origins"
	"github.com/lanemq/lanemq/internal/scrape"
	"github.com/lanemq/lanemq/internal/wire"
	"github.com/lanemq/lanemq/outbox/outboxmetrics"
)

// mountMetrics serves /metrics from a node that is up.
func (h *httpServer) mountMetrics(node *broker.Node, devices mqttServer, trusted []string) (err error) {
	var handler http.Handler
	if devices.server != nil {
		handler, err = node.MetricsHandler(devices.server.Collector())
	} else {
		handler, err = node.MetricsHandler()
	}
	if tcp, ok := h.bound.(*net.TCPAddr); err == nil && ok && tcp.IP.IsLoopback() {
		handler, err = againstRebinding(handler, trusted)
	}
	if err == nil {
		h.metrics.Store(&handler)
	}
	return err
}

// againstRebinding is for loopback, where no token keeps a web page from reading
// topics' names. Elsewhere Prometheus may use any name for the node.
func againstRebinding(next http.Handler, trusted []string) (http.Handler, error) {
	guard, err := origins.New(trusted)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if refusal := guard.CheckPage(r); refusal != nil {
			http.Error(w, refusal.Error()+"; see --http-origin", http.StatusForbidden)
			return
		}
		next.ServeHTTP(w, r)
	}), err
}

func (h *httpServer) serveMetrics(w http.ResponseWriter, r *http.Request) {
	if handler := h.metrics.Load(); handler != nil && h.node.Load() != nil {
		(*handler).ServeHTTP(w, r)
	} else {
		http.Error(w, "starting or draining", http.StatusServiceUnavailable)
	}
}

// relayMetricsFlags are those of relay that are for /metrics. Its token is its own,
// since a relay's lag matters most while the broker cannot be asked about users.
type relayMetricsFlags struct {
	addr      string
	token     tokenFlags
	anonymous bool
}

func (f *relayMetricsFlags) register(flags *pflag.FlagSet) {
	flags.StringVar(&f.addr, "metrics", "", "the `HOST:PORT` to serve /metrics on (default: none)")
	f.token.register(flags, "metrics-token", "the bearer `TOKEN` that /metrics then needs")
	flags.BoolVar(&f.anonymous, "allow-anonymous-metrics", false, "serve /metrics beyond loopback without a token")
}

// check returns the token, if there is one.
func (f *relayMetricsFlags) check(bound net.Addr) (string, error) {
	token, err := f.token.read()
	tcp, _ := bound.(*net.TCPAddr)
	switch {
	case err != nil:
		return "", err
	case token != "" && f.anonymous:
		return "", errors.New("--allow-anonymous-metrics contradicts --metrics-token")
	case token == "" && !f.anonymous && (tcp == nil || !tcp.IP.IsLoopback()):
		return "", fmt.Errorf("--metrics: %s is not on loopback; give --metrics-token or --allow-anonymous-metrics", bound)
	}
	return token, nil
}

// serve serves an outbox's metrics until stop, if that is wanted.
func (f *relayMetricsFlags) serve(ctx context.Context, box anyOutbox, log *slog.Logger) (stop func(), _ error) {
	if f.addr == "" {
		return func() {}, nil
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", f.addr)
	if err != nil {
		return nil, fmt.Errorf("--metrics: %w", err)
	}
	token, err := f.check(listener.Addr())
	if err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	handler, err := scrape.Handler(onlyToken(token), log, outboxmetrics.NewCollector(box.Status))
	if err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", handler)
	server := &http.Server{
		Handler: mux, IdleTimeout: httpIdleTimeout, ReadTimeout: httpTimeout, WriteTimeout: httpTimeout,
		MaxHeaderBytes: maxHTTPHeaderBytes, ErrorLog: slog.NewLogLogger(log.Handler(), slog.LevelWarn),
	}
	var serving sync.WaitGroup
	serving.Go(func() {
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			log.Error("the listener for metrics has failed; relaying goes on", "error", err)
		}
	})
	log.Info("serving metrics", "metrics", listener.Addr().String())
	return func() {
		_ = server.Close() // nobody is left to act on it
		serving.Wait()
	}, nil
}

// onlyToken lets everyone in if want is empty.
func onlyToken(want string) func(context.Context, string) *wire.Error {
	wanted := wire.HashToken(want)
	return func(_ context.Context, token string) *wire.Error {
		if given := wire.HashToken(token); want != "" && subtle.ConstantTimeCompare(given[:], wanted[:]) != 1 {
			return wire.Errorf(wire.Code_CODE_UNAUTHENTICATED, "the relay needs its --metrics-token")
		}
		return nil
	}
}
