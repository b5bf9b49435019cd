// Package console serves a broker's web console: pages that are rendered on the
// server, with no script.
//
// It has no rights of its own. Each call to the broker carries the token of the
// person who asked, so the broker makes the only access check.
package console

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/internal/origins"
)

const (
	defaultTimeout = 15 * time.Second
	// maxRequests may be under way. Further ones get 503.
	maxRequests  = 64
	maxFormBytes = 32 << 10
	// transferTimeout is for reading a form, and again for writing a page.
	transferTimeout = 10 * time.Second
)

// Config configures a [Handler]. Client is required.
type Config struct {
	// Client reaches the broker. Its own token is never used. Give it a Timeout of a
	// third of the one below, so that a search shows the partitions that are up.
	Client *lanemq.Client
	// TrustedOrigins, such as "https://ops.example.com", are where browsers may reach
	// the console by name. Default: only by IP address or as localhost.
	TrustedOrigins []string
	// Timeout bounds the calls to the broker for one page or action. Default: 15 s.
	Timeout time.Duration
	// Logger hears who has signed in, and of each action. Default: none.
	Logger *slog.Logger
}

// Handler is the console. Mount it at /. It runs nothing in the background, and
// sets its own deadlines on each connection.
type Handler struct {
	client  *lanemq.Client
	origins *origins.Guard
	timeout time.Duration
	log     *slog.Logger
	now     func() time.Time

	routes   map[target]route
	slots    *semaphore.Weighted
	views    *views
	sessions sessions
	history  history
}

// route is a page, or with POST an action.
type route struct {
	serve func(*request) error
	// public needs no user. A frame is shown within a page, and reloads itself.
	public, frame bool
}

type target struct{ method, path string }

func routes() map[target]route {
	return map[target]route{
		{http.MethodGet, "/"}:        {serve: showOverview},
		{http.MethodGet, "/topic"}:   {serve: showTopic},
		{http.MethodGet, "/group"}:   {serve: showGroup},
		{http.MethodGet, "/live"}:    {serve: showLive, frame: true},
		{http.MethodGet, "/lanes"}:   {serve: showLanes},
		{http.MethodGet, "/keys"}:    {serve: showKeys},
		{http.MethodGet, "/dead"}:    {serve: showDead},
		{http.MethodGet, "/halves"}:  {serve: showHalves},
		{http.MethodGet, "/decide"}:  {serve: askToDecide},
		{http.MethodGet, "/search"}:  {serve: showSearch},
		{http.MethodGet, "/cluster"}: {serve: showCluster},

		{http.MethodPost, "/redrive"}: {serve: redrive},
		{http.MethodPost, "/retry"}:   {serve: retry},
		{http.MethodPost, "/skip"}:    {serve: skip},
		{http.MethodPost, "/pause"}:   {serve: pause},
		{http.MethodPost, "/resume"}:  {serve: resume},
		{http.MethodPost, "/decide"}:  {serve: decide},
		{http.MethodPost, "/login"}:   {serve: logIn, public: true},
		{http.MethodPost, "/logout"}:  {serve: logOut, public: true},
	}
}

// New checks cfg and returns a handler.
func New(cfg Config) (*Handler, error) {
	switch {
	case cfg.Client == nil:
		return nil, errors.New("console: Config.Client is nil")
	case cfg.Timeout < 0:
		return nil, errors.New("console: Config.Timeout is negative")
	}
	guard, err := origins.New(cfg.TrustedOrigins)
	if err != nil {
		return nil, fmt.Errorf("console: Config.TrustedOrigins: %w", err)
	}
	parsed, err := parseViews()
	if err != nil {
		return nil, fmt.Errorf("console: %w", err)
	}
	return &Handler{
		client: cfg.Client, origins: guard, timeout: cmp.Or(cfg.Timeout, defaultTimeout), now: time.Now,
		log: cmp.Or(cfg.Logger, slog.New(slog.DiscardHandler)), slots: semaphore.NewWeighted(maxRequests), routes: routes(), views: parsed,
	}, nil
}

// request is one visit, with the broker as its user sees it.
type request struct {
	*Handler
	w     http.ResponseWriter
	r     *http.Request
	route route
	// query names what is shown or acted on, also for a POST: a browser would change
	// the line ends of a key in a form's field.
	query url.Values
	ctx   context.Context
	admin *lanemq.Admin
	user  lanemq.User
}

// ServeHTTP implements [http.Handler].
func (h *Handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	setPolicy(w.Header(), false)
	if h.views.serveStatic(w, r) {
		return
	}
	ctx, cancel := context.WithTimeout(r.Context(), h.timeout)
	defer cancel()
	req := &request{Handler: h, w: w, r: r, ctx: ctx}
	if err := req.run(); err != nil {
		req.fail(err)
	}
}

func (req *request) run() error {
	if err := req.read(); err != nil {
		return err
	}
	if !req.slots.TryAcquire(1) {
		return refuse(http.StatusServiceUnavailable, "The console has its limit of %d requests under way.", maxRequests)
	}
	defer req.slots.Release(1)
	if !req.route.public {
		if err := req.actAs(req.sessions.token(req.sessionID(), req.now())); err != nil {
			return err
		}
	}
	return req.route.serve(req)
}

// read makes the checks that need no broker.
func (req *request) read() (err error) {
	r := req.r
	if err := req.origins.CheckPage(r); err != nil {
		return err
	}
	to := target{r.Method, r.URL.Path}
	if r.Method == http.MethodHead {
		to.method = http.MethodGet
	}
	var found bool
	if req.route, found = req.routes[to]; !found {
		return req.noRoute()
	}
	if req.query, err = url.ParseQuery(r.URL.RawQuery); err != nil {
		return refuse(http.StatusBadRequest, "The address is malformed: %v.", err)
	}
	if r.Method != http.MethodPost {
		return nil
	}
	control := http.NewResponseController(req.w)
	_ = control.SetReadDeadline(time.Now().Add(transferTimeout)) // not every server has deadlines
	r.Body = http.MaxBytesReader(req.w, r.Body, maxFormBytes)
	if err := r.ParseForm(); err != nil {
		// Not err, which may quote a part of a token.
		return refuse(http.StatusBadRequest, "The form is malformed, or has more than %d bytes.", maxFormBytes)
	}
	_ = control.SetReadDeadline(time.Time{})
	return nil
}

func (req *request) noRoute() error {
	for _, method := range []string{http.MethodGet, http.MethodPost} {
		if _, ok := req.routes[target{method, req.r.URL.Path}]; ok {
			req.w.Header().Add("Allow", method)
		}
	}
	if req.w.Header().Get("Allow") != "" {
		return refuse(http.StatusMethodNotAllowed, "This address does not take that method.")
	}
	return refuse(http.StatusNotFound, "The console has no page at this address.")
}

// actAs is the one way to the broker. An empty token is nobody.
func (req *request) actAs(token string) (err error) {
	req.admin = req.client.WithToken(token).Admin()
	req.user, err = req.admin.Identity(req.ctx)
	return err
}

// setPolicy lets a page load only the console's own style, icon and frames.
func setPolicy(header http.Header, frame bool) {
	ancestors, framing := "'none'", "DENY"
	if frame {
		ancestors, framing = "'self'", "SAMEORIGIN"
	}
	header.Set("Content-Security-Policy",
		"default-src 'none'; style-src 'self'; img-src 'self'; frame-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors "+ancestors)
	header.Set("X-Frame-Options", framing)
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Cross-Origin-Resource-Policy", "same-origin")
	header.Set("Referrer-Policy", "same-origin")
	header.Set("Cache-Control", "no-store")
}
