package console

import (
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq"
)

// operation is a page or an action on the site that stick has set up. outsider and
// reader are the answers to a user of another topic, and to one who may only consume.
type operation struct {
	method, address, form string
	outsider, reader      int
}

func operations(transaction string) []operation {
	const (
		get, post  = http.MethodGet, http.MethodPost
		ok, denied = http.StatusOK, http.StatusForbidden
		billing    = "?topic=orders&group=billing"
		shipping   = "?topic=orders&group=shipping"
	)
	decision := "/decide?outcome=commit&transaction=" + transaction
	return []operation{
		{get, "/", "", ok, ok},
		{get, "/topic?topic=orders", "", denied, ok},
		{get, "/group" + shipping, "", denied, ok},
		{get, "/live?topic=orders", "", denied, ok},
		{get, "/live" + billing, "", denied, ok},
		{get, "/lanes", "", ok, ok},
		{get, "/lanes" + shipping, "", denied, ok},
		{get, "/keys", "", ok, ok},
		{get, "/keys" + shipping, "", denied, ok},
		{get, "/dead", "", ok, ok},
		{get, "/dead" + billing, "", denied, ok},
		{get, "/search?q=536365", "", ok, ok},
		{get, "/search?q=536365&topic=orders", "", denied, ok},
		{get, "/halves", "", ok, denied},
		{get, "/halves?topic=orders", "", denied, denied},
		{get, decision, "", ok, denied},
		{get, "/cluster", "", denied, denied},
		{post, "/redrive" + billing + "&at=all", "", denied, denied},
		{post, "/skip" + shipping + "&at=all", "", denied, denied},
		{post, "/retry" + shipping + "&at=all", "", denied, denied},
		{post, "/pause" + billing, "", denied, denied},
		{post, "/pause" + billing + "&key=k", "", denied, denied},
		{post, "/resume" + shipping, "", denied, denied},
		{post, decision, "confirmed=commit", http.StatusNotFound, denied},
		{post, decision + "&topic=orders", "confirmed=commit", denied, denied},
	}
}

// state has all that an operation could change.
func (s *site) state() string {
	status, err := s.root.Admin().Topic(s.t.Context(), "orders")
	require.NoError(s.t, err)
	billing, shipping := status.Groups["billing"], status.Groups["shipping"]
	return fmt.Sprintf("%d dead, paused %v and %d keys; %d held, paused %v; %d undecided",
		billing.Dead, billing.Paused, billing.PausedKeys, shipping.Held, shipping.Paused, status.Undecided)
}

const untouched, changed = "1 dead, paused false and 0 keys; 1 held, paused true; 1 undecided", "0 dead, paused true and 1 keys; 0 held, paused false; 0 undecided"

func (s *site) setUpOperations() []operation {
	all := operations(s.stick(order, "card declined"))
	require.NoError(s.t, s.root.Admin().Group("orders", "shipping").Pause(s.t.Context()))
	return all
}

func TestEveryPageAndActionWithEveryKindOfCredentials(t *testing.T) {
	s := start(t, rootToken)
	all := s.setUpOperations()
	s.publish(lanemq.Message{Topic: "stock"})
	for to, route := range routes() {
		assert.True(t, route.public || slices.ContainsFunc(all, func(o operation) bool {
			path, _, _ := strings.Cut(o.address, "?")
			return to == target{o.method, path}
		}), "the table lacks %v", to)
	}

	administer := lanemq.Grant{Domain: "*", Topics: "*", Admin: true}
	wrong, forged, revoked := s.visitor(), s.visitor(), s.signedIn(s.user("gone", administer))
	require.Equal(t, http.StatusUnauthorized, wrong.logIn("lanemq_wrong").status)
	at, err := url.Parse(s.server.URL)
	require.NoError(t, err)
	forged.client.Jar.SetCookies(at, []*http.Cookie{{Name: sessionCookie + "_" + at.Port(), Value: rootToken}})
	revoked.open("/live?topic=orders") // so that there is a history to give away
	require.NoError(t, s.root.Admin().DeleteUser(t.Context(), "gone"))
	outsider := s.signedIn(s.user("outsider", lanemq.Grant{Domain: "default", Topics: "stock", Admin: true}))
	reader := s.signedIn(s.user("reader", lanemq.Grant{Domain: "default", Topics: "orders", Consume: true}))

	for _, o := range all {
		blind := func(who string, v *visitor, want int) {
			a := v.send(o.method, o.address, o.form)
			assert.Equal(t, want, a.status, "%s: %v: %s", who, o, a.text())
			for _, secret := range []string{order.ID, order.Key, "139.12", "card declined", "<figure", `href="/topic?topic=orders"`} {
				assert.NotContains(t, a.body, secret, "%s: %v", who, o)
			}
		}
		for who, v := range map[string]*visitor{"nobody": s.visitor(), "wrong": wrong, "forged": forged, "revoked": revoked} {
			blind(who, v, http.StatusUnauthorized)
		}
		blind("outsider", outsider, o.outsider)
		assert.Equal(t, o.reader, reader.send(o.method, o.address, o.form).status, "reader: %v", o)
	}
	require.Equal(t, untouched, s.state())

	token := s.user("operator", administer)
	operator := s.signedIn(token)
	for _, o := range all {
		want := map[string]int{http.MethodGet: http.StatusOK, http.MethodPost: http.StatusSeeOther}[o.method]
		assert.Equal(t, want, operator.send(o.method, o.address, o.form).status, "operator: %v", o)
	}
	require.Equal(t, changed, s.state())
	assert.Contains(t, s.log.String(), `msg="console action" action=redrive user=operator`)
	assert.NotContains(t, s.log.String(), "lanemq_", "no token is logged")
}

func TestOtherSitesAndOtherNamesAreRefused(t *testing.T) {
	s := start(t, "")
	all, v := s.setUpOperations(), s.visitor()
	for _, o := range append(all, operation{method: http.MethodPost, address: "/login"}, operation{method: http.MethodPost, address: "/logout"}) {
		refused := [][]string{
			{"Host", "other.example:7451"},
			{"Host", "localhost.other.example"},
			{"Host", "other.example", "Origin", "http://other.example", "Sec-Fetch-Site", "same-origin"},
		}
		if o.method == http.MethodPost {
			refused = append(refused, []string{"Sec-Fetch-Site", "cross-site", "Origin", "https://other.example"},
				[]string{"Sec-Fetch-Site", "same-site", "Origin", "http://127.0.0.1:1"}, []string{"Origin", "https://other.example"}, []string{"Origin", "null"})
		} else if !strings.HasPrefix(o.address, "/decide") && strings.Contains(o.address, "group=") {
			assert.Equal(t, http.StatusMethodNotAllowed, v.send(http.MethodPost, o.address, "").status, o)
		}
		for _, header := range refused {
			a := v.send(o.method, o.address, o.form, header...)
			assert.Equal(t, http.StatusForbidden, a.status, "%v %v", o, header)
			assert.NotContains(t, a.body, order.Key)
		}
		v.send(http.MethodGet, o.address+"&"+o.form, "") // a link must do nothing
	}
	require.Equal(t, untouched, s.state())
	for _, host := range []string{"localhost:7451", "[::1]:7451", "ops.example", "OPS.example:8443"} {
		assert.Equal(t, http.StatusOK, v.send(http.MethodGet, "/", "", "Host", host).status, host)
	}
	for address, ancestors := range map[string]string{"/": "'none'", "/nothing": "'none'", "/live?topic=orders": "'self'"} {
		policy := v.send(http.MethodGet, address, "").header.Get("Content-Security-Policy")
		assert.Regexp(t, "^default-src 'none';.* frame-ancestors "+ancestors+"$", policy)
		assert.NotRegexp(t, "script|unsafe", policy)
	}
}

func TestASessionsCookieHasNoTokenAndEnds(t *testing.T) {
	s := start(t, rootToken)
	logIn := func(header ...string) (*visitor, *http.Cookie) {
		v := s.visitor()
		cookie, err := http.ParseSetCookie(v.logIn(" "+rootToken+"\n", header...).header.Get("Set-Cookie"))
		require.NoError(t, err)
		return v, cookie
	}
	works := func(c *http.Cookie) bool {
		return s.visitor().send(http.MethodGet, "/", "", "Cookie", c.Name+"="+c.Value).status == http.StatusOK
	}
	v, cookie := logIn()
	assert.Equal(t, []bool{true, true, false}, []bool{cookie.HttpOnly, cookie.SameSite == http.SameSiteStrictMode, cookie.Secure})
	assert.NotContains(t, cookie.Value, rootToken)
	require.True(t, works(cookie))
	v.send(http.MethodPost, "/logout", "")
	assert.False(t, works(cookie), "a copy ends too")

	_, cookie = logIn("Origin", "https://ops.example", "Sec-Fetch-Site", "same-origin")
	assert.True(t, cookie.Secure, "behind a proxy that ends TLS")
	require.True(t, works(cookie))
	s.skew.Store(int64(sessionLife))
	assert.False(t, works(cookie))

	s.serve(Config{Client: s.root, Timeout: patience}, httptest.NewTLSServer)
	_, cookie = logIn()
	assert.True(t, cookie.Secure)
}

func TestSigningInLeadsOnlyToTheConsolesPages(t *testing.T) {
	v := start(t, rootToken).visitor()
	assert.Contains(t, v.send(http.MethodGet, "/search?q=7", "").body, `action="/login?next=%2Fsearch%3Fq%3D7"`)
	for next, want := range map[string]string{
		"/search?q=7": "/search?q=7", "https://other.example/dead": "/dead", "//other.example": "/", `/\other.example`: "/", "/logout": "/", "%": "/",
	} {
		assert.Equal(t, want, v.send(http.MethodPost, link("/login", "next", next), "token="+rootToken).header.Get("Location"), next)
	}
	for _, token := range []string{"", "a\x00b", strings.Repeat("x", 1000)} {
		assert.Contains(t, v.logIn(token).text(), "does not know that token")
	}
	assert.Equal(t, http.StatusBadRequest, v.logIn(strings.Repeat("x", maxFormBytes)).status)
}

func TestOneUserCannotEndTheSessionsOfOthers(t *testing.T) {
	var all sessions
	now := time.Now()
	first := all.start("quiet", "token", now)
	for i := range 3 * maxUserSessions {
		all.start("busy", "other", now.Add(time.Duration(i+1)))
	}
	assert.Equal(t, "token", all.token(first, now))
	assert.Len(t, all.byID, maxUserSessions+1)
	for i := len(all.byID); i < maxSessions; i++ {
		all.byID[fmt.Sprint(i)] = session{ends: now.Add(2 * sessionLife)}
	}
	all.start("new", "token", now)
	assert.Len(t, all.byID, maxSessions)
	assert.NotContains(t, slices.Collect(maps.Keys(all.byID)), first)
}
