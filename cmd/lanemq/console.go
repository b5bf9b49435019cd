package main

import (
	"errors"
	"log/slog"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/adapters/console"
	"github.com/lanemq/lanemq/broker"
	"github.com/lanemq/lanemq/internal/origins"
)

// consoleCallTimeout is how long a page waits for a partition before it shows the others.
const consoleCallTimeout = 5 * time.Second

// consoleMount serves the console from start until stop.
type consoleMount struct {
	handler atomic.Pointer[console.Handler]
	client  *lanemq.Client
}

func (m *consoleMount) start(node *broker.Node, trusted []string, log *slog.Logger) (err error) {
	if m.client, err = node.NewClient(lanemq.Config{Timeout: consoleCallTimeout, Logger: log}); err != nil {
		return err
	}
	handler, err := console.New(console.Config{Client: m.client, TrustedOrigins: trusted, Logger: log})
	if err != nil {
		return errors.Join(err, m.client.Close())
	}
	m.handler.Store(handler)
	return nil
}

func (m *consoleMount) stop() error {
	m.handler.Store(nil)
	return m.client.Close()
}

func (m *consoleMount) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if handler := m.handler.Load(); handler != nil {
		handler.ServeHTTP(w, r)
		return
	}
	w.Header().Set("Refresh", "3")
	http.Error(w, "the node is starting or draining", http.StatusServiceUnavailable)
}

// originList is the value of --http-origin.
type originList []string

func (l *originList) String() string { return strings.Join(*l, ",") }
func (l *originList) Type() string   { return "origins" }

func (l *originList) Set(text string) error {
	more := splitAddrs(strings.ToLower(text))
	if _, err := origins.New(more); err != nil {
		return errors.New("expected a scheme and a host with no path, such as https://mq.example.com")
	}
	*l = append(*l, more...)
	return nil
}
