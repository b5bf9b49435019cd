// Package scrape serves metrics to Prometheus.
package scrape

import (
	"context"
	"log/slog"
	"net/http"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/lanemq/lanemq/internal/wire"
)

// maxScrapes is how many are answered at once. Any more get a 503.
const maxScrapes = 8

// Handler serves the collectors, and those of the process and the Go runtime, to
// each request whose bearer token, which may be empty, authorize does not refuse.
func Handler(authorize func(ctx context.Context, token string) *wire.Error, log *slog.Logger, all ...prometheus.Collector) (http.Handler, error) {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	for _, collector := range all {
		if err := registry.Register(collector); err != nil {
			return nil, err
		}
	}
	metrics := promhttp.HandlerFor(registry, promhttp.HandlerOpts{
		ErrorLog: slog.NewLogLogger(log.Handler(), slog.LevelWarn), ErrorHandling: promhttp.ContinueOnError, MaxRequestsInFlight: maxScrapes,
	})
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch refusal := authorize(r.Context(), bearerToken(r)); {
		case refusal == nil:
			w.Header().Set("Cache-Control", "no-store")
			metrics.ServeHTTP(w, r)
		case refusal.GetCode() == wire.Code_CODE_UNAUTHENTICATED:
			w.Header().Set("WWW-Authenticate", "Bearer")
			http.Error(w, refusal.GetReason()+"; send Authorization: Bearer TOKEN", http.StatusUnauthorized)
		case refusal.GetCode() == wire.Code_CODE_DENIED:
			http.Error(w, refusal.GetReason(), http.StatusForbidden)
		default:
			// The reason may have the addresses of nodes, and the caller is unknown.
			http.Error(w, "the broker cannot be asked whose the token is", http.StatusServiceUnavailable)
		}
	}), nil
}

// bearerToken takes what cannot be a token for none.
func bearerToken(r *http.Request) string {
	scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	if token = strings.TrimSpace(token); !strings.EqualFold(scheme, "Bearer") || !wire.IsToken(token) {
		return ""
	}
	return token
}
