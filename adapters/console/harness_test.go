package console

import (
	"context"
	"errors"
	"html"
	"io"
	"log/slog"
	"net/http"
	"net/http/cookiejar"
	"net/http/httptest"
	"net/url"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/broker"
	"github.com/lanemq/lanemq/internal/brokertest"
	"github.com/lanemq/lanemq/internal/testenv"
	"github.com/lanemq/lanemq/internal/testenv/output"
)

func TestMain(m *testing.M) { testenv.Main(m) }

const (
	patience  = 2 * time.Minute
	rootToken = "the-root-token-of-these-tests"
)

// site is a console before a real broker.
type site struct {
	t       *testing.T
	broker  *brokertest.Broker
	root    *lanemq.Client
	handler *Handler
	server  *httptest.Server
	log     output.Buffer
	// skew is how far the console's clock is ahead.
	skew atomic.Int64
}

// start has the broker authenticate unless token is empty. The console's client has
// that token too, so a call that forgot the user's would be let through, and noticed.
func start(t *testing.T, token string) *site {
	t.Parallel()
	s := &site{t: t, broker: brokertest.Start(t, broker.Config{RootToken: token, CheckAfter: 50 * time.Millisecond})}
	s.root = brokertest.NewClient(t, lanemq.Config{Addrs: []string{s.broker.Addr()}, Token: token, Timeout: patience})
	s.serve(Config{Client: s.root, Timeout: patience}, httptest.NewServer)
	return s
}

// serve puts a new console in place of the site's.
func (s *site) serve(cfg Config, listen func(http.Handler) *httptest.Server) {
	cfg.TrustedOrigins, cfg.Logger = []string{"https://ops.example"}, slog.New(slog.NewTextHandler(&s.log, nil))
	var err error
	s.handler, err = New(cfg)
	require.NoError(s.t, err)
	s.handler.now = func() time.Time { return time.Now().Add(time.Duration(s.skew.Load())) }
	s.server = listen(s.handler)
	s.t.Cleanup(s.server.Close)
}

func (s *site) eventually(what string, condition func() bool) {
	s.t.Helper()
	require.Eventually(s.t, condition, patience, 10*time.Millisecond, what)
}

func (s *site) status(topic, group string) lanemq.GroupStatus {
	status, err := s.root.Admin().Topic(s.t.Context(), topic)
	require.NoError(s.t, err)
	return status.Groups[group]
}

func (s *site) producer() *lanemq.Producer {
	producer, err := s.root.NewProducer(lanemq.ProducerConfig{Group: "shop"})
	require.NoError(s.t, err)
	return producer
}

func (s *site) publish(messages ...lanemq.Message) {
	_, err := s.producer().Publish(s.t.Context(), messages...)
	require.NoError(s.t, err)
}

// prepare returns the ID of a transaction that stays undecided.
func (s *site) prepare(messages ...lanemq.Message) string {
	producer := s.producer()
	tx, err := producer.NewTransaction(s.t.Context(), messages...)
	require.NoError(s.t, err)
	require.NoError(s.t, producer.Prepare(s.t.Context(), tx))
	return tx.ID.String()
}

func (s *site) consume(cfg lanemq.ConsumerConfig, handler lanemq.Handler) *lanemq.Consumer {
	cfg.Lease = time.Minute // so that a busy machine costs no attempt
	consumer, err := s.root.Consume(s.t.Context(), cfg, handler)
	require.NoError(s.t, err)
	return consumer
}

// fail has a new group give up on the topic's first n messages, which must be in lanes of their own.
func (s *site) fail(topic, group string, onLimit lanemq.OnLimit, reason string, n uint64) {
	consumer := s.consume(lanemq.ConsumerConfig{Topic: topic, Group: group, OnLimit: onLimit}, func(context.Context, *lanemq.Delivery) error {
		return lanemq.Permanent(errors.New(reason))
	})
	s.eventually("the failures", func() bool {
		status := s.status(topic, group)
		return status.Held+status.Dead == n
	})
	require.NoError(s.t, consumer.Close())
}

// stick has m dead in group billing and held in group shipping, with a half behind it.
func (s *site) stick(m lanemq.Message, reason string) (transaction string) {
	s.publish(m)
	s.fail(m.Topic, "billing", lanemq.Dead, reason, 1)
	s.fail(m.Topic, "shipping", lanemq.Hold, reason, 1)
	m.ID = "the-half"
	return s.prepare(m)
}

var order = lanemq.Message{Topic: "orders", ID: "paid-536365", Key: "seller-7", SubKey: "536365", Payload: []byte(`{"total":139.12}`)}

func (s *site) user(name string, grants ...lanemq.Grant) (token string) {
	token, err := s.root.Admin().CreateUser(s.t.Context(), lanemq.User{Name: name, Grants: grants})
	require.NoError(s.t, err)
	return token
}

// visitor has cookies of its own, and follows no redirect.
type visitor struct {
	*site
	client http.Client
}

func (s *site) visitor() *visitor {
	jar, err := cookiejar.New(nil)
	require.NoError(s.t, err)
	stay := func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	return &visitor{s, http.Client{Transport: s.server.Client().Transport, Jar: jar, CheckRedirect: stay}}
}

func (s *site) signedIn(token string) *visitor {
	v := s.visitor()
	require.Equal(s.t, http.StatusSeeOther, v.logIn(token).status)
	return v
}

func (v *visitor) logIn(token string, header ...string) answer {
	return v.send(http.MethodPost, "/login", url.Values{"token": {token}}.Encode(), header...)
}

type answer struct {
	status int
	header http.Header
	body   string
}

func (v *visitor) send(method, address, form string, header ...string) answer {
	v.t.Helper()
	request, err := http.NewRequestWithContext(v.t.Context(), method, v.server.URL+address, strings.NewReader(form))
	require.NoError(v.t, err)
	request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	for i := 0; i < len(header); i += 2 {
		request.Header.Set(header[i], header[i+1])
	}
	request.Host = request.Header.Get("Host")
	response, err := v.client.Do(request)
	require.NoError(v.t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	require.NoError(v.t, err)
	return answer{response.StatusCode, response.Header, string(body)}
}

func (v *visitor) open(address string) answer {
	v.t.Helper()
	a := v.send(http.MethodGet, address, "")
	require.Equal(v.t, http.StatusOK, a.status, "%s: %s\n%s", address, a.text(), &v.log)
	return a
}

// press submits the first form on a page whose address starts with action, and returns the page that follows.
func (v *visitor) press(page, action, form string) answer {
	v.t.Helper()
	found := regexp.MustCompile(`method="post" action="(` + regexp.QuoteMeta(action) + `[^"]*)"`).FindStringSubmatch(v.open(page).body)
	require.NotNil(v.t, found, "%s has no form for %s", page, action)
	a := v.send(http.MethodPost, html.UnescapeString(found[1]), form, "Referer", v.server.URL+page, "Origin", v.server.URL)
	require.Equal(v.t, http.StatusSeeOther, a.status, a.text())
	return v.open(a.header.Get("Location"))
}

var tags = regexp.MustCompile(`<[^>]*>`)

// text is the page's words, with single spaces between them.
func (a answer) text() string {
	return strings.Join(strings.Fields(html.UnescapeString(tags.ReplaceAllString(a.body, " "))), " ")
}
