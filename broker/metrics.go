package broker

import (
	"fmt"
	"net/http"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/lanemq/lanemq/internal/scrape"
)

// Collector returns the node's metrics, for a registry of your own.
func (n *Node) Collector() prometheus.Collector { return n.metrics }

// MetricsHandler serves the node's metrics, those of the process, and any others.
// If the broker authenticates, a request needs the bearer token of a user with
// some right on every topic of every domain.
func (n *Node) MetricsHandler(others ...prometheus.Collector) (http.Handler, error) {
	handler, err := scrape.Handler(n.server.AuthorizeMetrics, n.cfg.Logger, append([]prometheus.Collector{n.metrics}, others...)...)
	if err != nil {
		return nil, fmt.Errorf("broker: %w", err)
	}
	return handler, nil
}
