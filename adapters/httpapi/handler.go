// Package httpapi serves a broker over HTTP and JSON, under /v1/. The API is
// described by openapi.yaml, which the handler serves too.
//
// It keeps no state between requests: a transaction's handle and a run's receipt
// work at any node, so a load balancer needs no affinity. Each request runs under
// its own bearer token, and the broker makes the only access check.
package httpapi

import (
	"cmp"
	"context"
	_ "embed" // for the description
	"errors"
	"fmt"
	"net/http"
	"sync"
	"time"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/internal/origins"
)

const (
	defaultMaxRequests = 1024
	defaultBufferBytes = 256 << 20
	// transferTimeout is for reading a body, and again for writing an answer.
	transferTimeout = 30 * time.Second
	// drainTime is how long Close lets requests go on.
	drainTime = 5 * time.Second
)

//go:embed openapi.yaml
var description []byte

// Config configures a [Handler]. Client is required.
type Config struct {
	// Client reaches the broker. Its Timeout bounds each call, and its Token is
	// never used. Close it after the handler.
	Client *lanemq.Client
	// MaxRequests is how many requests may be under way, and MaxPolls how many long
	// polls beside those, so that waiting never keeps a confirm out. Further ones
	// get 503, and a user's past half of either 429. Default: 1,024 each.
	MaxRequests, MaxPolls int
	// BufferBytes bounds the bodies of the requests under way, in the same
	// way. Default: 256 MiB. At least 8 MiB, which is the largest body.
	BufferBytes int
	// TrustedOrigins, such as "https://ops.example.com", have pages that may post to
	// the API. Default: only those of the node itself, by IP address or as localhost.
	TrustedOrigins []string
}

// Handler is the API. Mount it at /v1/. It sets its own deadlines on each
// connection, in place of the server's ReadTimeout and WriteTimeout.
type Handler struct {
	mux       *http.ServeMux
	origins   *origins.Guard
	client    *lanemq.Client
	producers producers

	requests, polls, buffer *budget

	// draining ends the long polls, and aborted every request.
	draining, aborted context.Context
	drain, abort      context.CancelFunc
	mu                sync.Mutex // orders drain and additions to running
	running           sync.WaitGroup
}

// route is one operation of the description.
type route struct {
	method, path string
	serve        func(*request) (answer, error)
	// hasBody and polls say what it needs beside a query.
	hasBody, polls bool
	// public means that it needs no token, and has no way to the broker.
	public bool
}

var routes = []route{
	{method: http.MethodGet, path: "/v1/openapi.yaml", serve: describe, public: true},
	{method: http.MethodPost, path: "/v1/topics/{topic}/messages", serve: publishOne, hasBody: true},
	{method: http.MethodPost, path: "/v1/topics/{domain}/{topic}/messages", serve: publishOne, hasBody: true},
	{method: http.MethodPost, path: "/v1/messages", serve: publishMany, hasBody: true},
	{method: http.MethodPost, path: "/v1/transactions", serve: prepare, hasBody: true},
	{method: http.MethodPost, path: "/v1/transactions/{handle}/commit", serve: commit},
	{method: http.MethodPost, path: "/v1/transactions/{handle}/rollback", serve: rollback},
	{method: http.MethodPost, path: "/v1/producer-groups/{group}/check-backs", serve: pollCheckBacks, polls: true},
	{method: http.MethodPost, path: "/v1/topics/{topic}/groups/{group}/pull", serve: pull, polls: true},
	{method: http.MethodPost, path: "/v1/topics/{domain}/{topic}/groups/{group}/pull", serve: pull, polls: true},
	{method: http.MethodPost, path: "/v1/receipts/{receipt}/confirm", serve: confirm},
	{method: http.MethodPost, path: "/v1/receipts/{receipt}/nack", serve: nack},
	{method: http.MethodPost, path: "/v1/receipts/{receipt}/release", serve: release},
	{method: http.MethodPost, path: "/v1/receipts/{receipt}/extend", serve: extend},
}

// New checks cfg and returns a handler, which must be closed.
func New(cfg Config) (*Handler, error) {
	switch {
	case cfg.Client == nil:
		return nil, errors.New("httpapi: Config.Client is nil")
	case cfg.MaxRequests < 0 || cfg.MaxPolls < 0:
		return nil, errors.New("httpapi: Config.MaxRequests or MaxPolls is negative")
	case cfg.BufferBytes != 0 && cfg.BufferBytes < maxBodyBytes:
		return nil, fmt.Errorf("httpapi: Config.BufferBytes is %d; it must be at least %d", cfg.BufferBytes, maxBodyBytes)
	}
	trusted, err := origins.New(cfg.TrustedOrigins)
	if err != nil {
		return nil, fmt.Errorf("httpapi: Config.TrustedOrigins: %w", err)
	}
	h := &Handler{
		mux: http.NewServeMux(), origins: trusted, client: cfg.Client,
		producers: producers{open: map[producerKey]*sharedProducer{}},
		requests:  newBudget("requests", cmp.Or(cfg.MaxRequests, defaultMaxRequests), 1),
		polls:     newBudget("long polls", cmp.Or(cfg.MaxPolls, defaultMaxRequests), 1),
		buffer:    newBudget("bytes in requests", cmp.Or(cfg.BufferBytes, defaultBufferBytes), maxBodyBytes),
	}
	h.draining, h.drain = context.WithCancel(context.Background())
	h.aborted, h.abort = context.WithCancel(context.Background())
	for _, to := range routes {
		h.mux.HandleFunc(to.path, func(w http.ResponseWriter, r *http.Request) { h.serve(w, r, to) })
	}
	h.mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		refuse(w, r, problemf(noRoute, "there is nothing at this path; /v1/openapi.yaml lists what there is"))
	})
	return h, nil
}

// ServeHTTP implements [http.Handler].
func (h *Handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	// The mux would redirect, and a client that follows would reach another route:
	// an empty domain must not turn into the default one.
	if !isClean(r.URL.EscapedPath()) {
		refuse(w, r, problemf(noRoute, "the path has a part that is empty, . or .."))
		return
	}
	h.mux.ServeHTTP(w, r)
}

// Unavailable answers as the API does when it cannot serve. It is for a server
// that listens before it has a [Handler].
func Unavailable(w http.ResponseWriter, r *http.Request) {
	refuse(w, r, problemf(unavailable, "the node is starting"))
}

// Close answers the long polls at once, refuses new requests, and gives those
// under way 5 seconds. Call it before the broker stops.
func (h *Handler) Close() error {
	h.mu.Lock()
	h.drain()
	h.mu.Unlock()
	impatient := time.AfterFunc(drainTime, h.abort)
	h.running.Wait()
	impatient.Stop()
	h.abort()
	return h.producers.closeIdle(func(producerKey) bool { return true })
}

func (h *Handler) serve(w http.ResponseWriter, r *http.Request, to route) {
	done, err := h.admit(w, r, to)
	if err != nil {
		refuse(w, r, err)
		return
	}
	defer done()
	req, finish := h.newRequest(w, r)
	defer finish()
	if err := req.identify(to); err != nil {
		req.fail(err)
		return
	}
	defer h.slotsFor(to).refund(req.user, 1)
	result, err := req.run(to)
	if err != nil {
		req.fail(err)
	} else if req.send(result) != nil && result.unsent != nil {
		result.unsent()
	}
}

// admit makes the checks that need no broker. Unless it fails, call done in the end.
func (h *Handler) admit(w http.ResponseWriter, r *http.Request, to route) (done func(), _ error) {
	if r.Method != to.method && (r.Method != http.MethodHead || to.method != http.MethodGet) {
		w.Header().Set("Allow", to.method)
		return nil, problemf(wrongMethod, "use %s", to.method)
	}
	if err := h.origins.CheckAPI(r); err != nil {
		return nil, problemf(forbidden, "%v", err)
	}
	slots := h.slotsFor(to)
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.draining.Err() != nil {
		return nil, problemf(unavailable, "the node is draining")
	}
	if err := slots.take(1); err != nil {
		return nil, err
	}
	h.running.Add(1)
	return func() {
		slots.release(1)
		h.running.Done()
	}, nil
}

func (h *Handler) slotsFor(to route) *budget {
	if to.polls {
		return h.polls
	}
	return h.requests
}

func describe(*request) (answer, error) {
	return answer{contentType: "application/yaml", body: description}, nil
}
