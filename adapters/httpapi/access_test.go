package httpapi_test

import (
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/adapters/httpapi"
	"github.com/lanemq/lanemq/broker"
	"github.com/lanemq/lanemq/internal/brokertest"
)

const rootToken = "the-root-token-of-these-tests"

var (
	mayPublish   = lanemq.Grant{Domain: "default", Topics: "orders", Publish: true}
	mayConsume   = lanemq.Grant{Domain: "default", Topics: "orders", Consume: true}
	mayElsewhere = lanemq.Grant{Domain: "default", Topics: "other", Admin: true}
)

// startGuarded returns root's view of a broker that authenticates. The handler's own
// client is root's too, which no request may profit from.
func startGuarded(t *testing.T, viaProxy bool, cfg httpapi.Config) *api {
	t.Parallel()
	addr := brokertest.Start(t, broker.Config{RootToken: rootToken, CheckAfter: 50 * time.Millisecond}).Addr()
	if viaProxy {
		addr = brokertest.Start(t, broker.Config{Proxy: []string{addr}}).Addr()
	}
	cfg.Client = brokertest.NewClient(t, lanemq.Config{Addrs: []string{addr}, Token: rootToken, Timeout: patience})
	return serve(t, "", cfg).as(rootToken)
}

func onANodeAndAProxy(t *testing.T, test func(t *testing.T, root *api)) {
	t.Parallel()
	for name, viaProxy := range map[string]bool{"node": false, "proxy": true} {
		t.Run(name, func(t *testing.T) { test(t, startGuarded(t, viaProxy, httpapi.Config{})) })
	}
}

func (a *api) as(token string) *api {
	other := *a
	other.token = token
	return &other
}

func (a *api) newUser(name string, grants ...lanemq.Grant) *api {
	return a.as(must(a.client.Admin().CreateUser(a.t.Context(), lanemq.User{Name: name, Grants: grants})))
}

// operation is a request that is ready to be made, once.
type operation struct{ target, body string }

// operations has one for each route, with the owner's halves and runs to act on.
func operations(owner *api) map[string]operation {
	half := func() string { return owner.ok("/v1/transactions", halves("", keyed("half", "x"))).Handle }
	loan := func() run {
		owner.ok(orders, "x")
		return owner.next("")
	}
	return map[string]operation{
		"/v1/topics/{topic}/messages":                     {orders, "x"},
		"/v1/topics/{domain}/{topic}/messages":            {"/v1/topics/default/orders/messages", "x"},
		"/v1/messages":                                    {"/v1/messages", list(keyed("k", "x"))},
		"/v1/transactions":                                {"/v1/transactions", halves("", keyed("k", "x"))},
		"/v1/transactions/{handle}/commit":                {decision(half(), "commit"), ""},
		"/v1/transactions/{handle}/rollback":              {decision(half(), "rollback"), ""},
		"/v1/producer-groups/{group}/check-backs":         {checkBacks + "?wait=1m", ""},
		"/v1/topics/{topic}/groups/{group}/pull":          {"/v1/topics/orders/groups/a/pull?wait=1m", ""},
		"/v1/topics/{domain}/{topic}/groups/{group}/pull": {"/v1/topics/default/orders/groups/b/pull?wait=1m", ""},
		"/v1/receipts/{receipt}/confirm":                  {loan().at("confirm"), ""},
		"/v1/receipts/{receipt}/nack":                     {loan().at("nack"), ""},
		"/v1/receipts/{receipt}/release":                  {loan().at("release"), ""},
		"/v1/receipts/{receipt}/extend":                   {loan().at("extend"), ""},
	}
}

func TestEveryOperationWithNoWrongLimitedAndRevokedCredentials(t *testing.T) {
	onANodeAndAProxy(t, func(t *testing.T, root *api) {
		admin := root.client.Admin()
		old := root.newUser("owner", mayPublish, mayConsume)
		all := operations(old)
		owner := root.as(must(admin.ReplaceToken(t.Context(), lanemq.User{Name: "owner", Grants: []lanemq.Grant{mayPublish, mayConsume}})))
		deleted := root.newUser("deleted", mayPublish, mayConsume)
		deleted.ok(orders, "x")
		require.NoError(t, admin.DeleteUser(t.Context(), "deleted"))
		publisher, consumer := root.newUser("publisher", mayPublish), root.newUser("consumer", mayConsume)
		rightless, neighbour := root.newUser("rightless"), root.newUser("neighbour", mayElsewhere)

		routes := []string{"GET /v1/openapi.yaml"}
		assert.Equal(t, http.StatusOK, root.as("").send(http.MethodGet, "/v1/openapi.yaml", "").Status)
		before := must(admin.Topic(t.Context(), "orders"))
		for path, o := range all {
			routes = append(routes, "POST "+path)
			for _, stranger := range []*api{root.as(""), root.as("wrong"), root.as("wr öng" + strings.Repeat("g", 300)), old, deleted} {
				r := root.refused(http.StatusUnauthorized, "unauthenticated", stranger.post(o.target, o.body))
				if challenge := r.header.Get("WWW-Authenticate"); stranger.token == "" {
					assert.Equal(t, `Bearer realm="lanemq"`, challenge)
					assert.Contains(t, r.Detail, "Authorization: Bearer")
				} else {
					assert.Equal(t, `Bearer realm="lanemq", error="invalid_token"`, challenge)
					assert.NotContains(t, strings.ReplaceAll(string(r.body), "is wrong", ""), stranger.token)
				}
			}
			limited := []*api{rightless, consumer, neighbour}
			switch {
			case strings.Contains(path, "pull") || strings.Contains(path, "receipt"):
				limited[1] = publisher
			case strings.Contains(path, "handle"):
				limited = append(limited, publisher)
			case strings.Contains(path, "check-backs"):
				limited = limited[:2] // whoever may publish anywhere may wait for its own
			}
			for _, user := range limited {
				assert.Contains(t, root.refused(http.StatusForbidden, "denied", user.post(o.target, o.body)).Detail, "may not", path)
			}
		}
		assert.ElementsMatch(t, httpapi.Routes(), routes)
		after := must(admin.Topic(t.Context(), "orders"))
		assert.Equal(t, before.Stored, after.Stored)
		assert.Len(t, after.Groups, 1)
		assert.Equal(t, before.Groups["billing"].Backlog, after.Groups["billing"].Backlog)

		owner.ok("/v1/transactions", halves("", keyed("asked", "x")))
		for _, o := range all {
			owner.ok(o.target, o.body)
		}
	})
}

func TestAPollEndsWhenItsUserLosesTheRight(t *testing.T) {
	onANodeAndAProxy(t, func(t *testing.T, root *api) {
		admin := root.client.Admin()
		for code, lose := range map[string]func(name string) error{
			"unauthenticated": func(name string) error { return admin.DeleteUser(t.Context(), name) },
			"denied":          func(name string) error { return admin.UpdateUser(t.Context(), lanemq.User{Name: name}) },
		} {
			user := root.newUser(code, mayPublish, mayConsume)
			checked := user.background(checkBacks + "?wait=1m")
			pulled := user.background("/v1/topics/orders/groups/" + code + "/pull?wait=1m")
			require.Eventually(t, func() bool {
				status, _ := admin.Topic(t.Context(), "orders")
				_, waits := status.Groups[code]
				return waits
			}, patience, poll)
			require.NoError(t, lose(code))
			assert.Equal(t, code, receive(t, checked).Code)
			assert.Equal(t, code, receive(t, pulled).Code)
		}
	})
}

func TestAHalfIsItsOwnUsersAffair(t *testing.T) {
	onANodeAndAProxy(t, func(t *testing.T, root *api) {
		owner, rival := root.newUser("owner", mayPublish), root.newUser("rival", mayPublish)
		own := owner.ok("/v1/transactions", halves("", keyed("k", "the owner's")))
		rivals := rival.ok("/v1/transactions", halves("", keyed("k", "the rival's")))
		// The owner's fell due first, and has the same producer group.
		asked := rival.ok(checkBacks+"?wait=1m", "").CheckBacks
		require.Len(t, asked, 1)
		assert.Equal(t, rivals.ID, asked[0].ID)

		copied := root.refused(http.StatusConflict, "decided", rival.post("/v1/transactions", halves(`"id":"`+own.ID+`",`, keyed("k", "x"))))
		for _, target := range []string{decision(own.Handle, "commit"), decision(copied.Handle, "rollback")} {
			assert.Contains(t, root.refused(http.StatusForbidden, "denied", rival.post(target, "")).Detail, "another user's half")
		}
		asked = owner.ok(checkBacks+"?wait=1m", "").CheckBacks
		require.Len(t, asked, 1)
		owner.ok(decision(asked[0].Handle, "commit"), "")
		root.ok(decision(rivals.Handle, "rollback"), "")
		assert.Equal(t, []string{"the owner's"}, root.ready())
	})
}

func TestAGrantOfSomeKeysHoldsBothWays(t *testing.T) {
	root := startGuarded(t, false, httpapi.Config{})
	device := root.newUser("device", lanemq.Grant{Domain: "default", Topics: "orders", Keys: "dock/7/#", Publish: true, Consume: true})
	root.ok(orders+"?key=dock/8/scan", "another's")
	r := root.refused(http.StatusConflict, "partly-stored", device.post("/v1/messages", list(keyed("dock/7/scan", "own"), keyed("dock/8/scan", "x"))))
	assert.Equal(t, "denied", r.Acks[1].Error.Code)
	root.refused(http.StatusForbidden, "denied", device.post(billing, ""))
	assert.Equal(t, []string{"own"}, device.next("&runs=9&mqtt_filter=dock/7/%23").texts())
}

func TestAUserPastItsRateIsToldHowLongToWait(t *testing.T) {
	root := startGuarded(t, false, httpapi.Config{})
	hasty := root.as(must(root.client.Admin().CreateUser(t.Context(),
		lanemq.User{Name: "hasty", Grants: []lanemq.Grant{mayPublish}, Rate: lanemq.Rate{Bytes: 100}})))
	hasty.ok(orders, strings.Repeat("x", 100_000))
	for target, body := range map[string]string{orders: "x", "/v1/messages": list(keyed("k", "x")), "/v1/transactions": halves("", keyed("k", "x"))} {
		r := root.refused(http.StatusTooManyRequests, "full", hasty.post(target, body))
		assert.Contains(t, r.Detail, "100 bytes a second")
		assert.Equal(t, "10", r.header.Get("Retry-After"), target)
	}
	root.newUser("neighbour", mayPublish).ok(orders, "x")
}

func TestOnlyAValidTokenLeavesAnythingBehind(t *testing.T) {
	root := startGuarded(t, false, httpapi.Config{})
	for i := range 20 {
		root.refused(http.StatusUnauthorized, "unauthenticated", root.as(strconv.Itoa(i)).post(orders, "x"))
	}
	root.refused(http.StatusUnauthorized, "unauthenticated", root.as("").post(orders, "x", "Authorization", "Basic "+rootToken))
	_, status := root.as("wrong").begin(orders, "Expect: 100-continue\r\nContent-Length: 1", "")
	assert.Equal(t, http.StatusUnauthorized, status(), "a stranger's body is not asked for")
	_, status = root.begin(orders, "Content-Length: 0\r\nAuthorization: Bearer another", "")
	assert.Equal(t, http.StatusBadRequest, status())
	assert.Zero(t, root.handler.Producers())

	user := root.newUser("user", mayPublish)
	user.ok(orders, "x")
	user.ok(orders, "x", "Authorization", "bearer  "+user.token)
	assert.Equal(t, 1, root.handler.Producers())
	require.NoError(t, root.client.Admin().DeleteUser(t.Context(), "user"))
	root.refused(http.StatusUnauthorized, "unauthenticated", user.post(orders, "x"))
	assert.Zero(t, root.handler.Producers())
}

func TestABrokerWithoutUsersIgnoresCredentials(t *testing.T) {
	a := start(t)
	a.as("any").ok(orders, "x")
	a.ok(orders, "x", "Authorization", "Basic dTpw")
}

func TestOneUserLeavesRoomForTheOthers(t *testing.T) {
	root := startGuarded(t, false, httpapi.Config{MaxRequests: 4, MaxPolls: 2})
	greedy, neighbour := root.newUser("greedy", mayPublish, mayConsume), root.newUser("neighbour", mayPublish, mayConsume)
	answered := greedy.waiting("")
	assert.Contains(t, root.refused(http.StatusTooManyRequests, "full", greedy.post(checkBacks, "")).Detail, "1 long polls")
	first, firstStatus := greedy.stall(orders, 1)
	greedy.stall(orders, 1)
	root.refused(http.StatusTooManyRequests, "full", greedy.post(orders, "x"))
	// An answer is out just before its slot is free.
	succeeds := func(user *api, target, body string) {
		require.Eventually(t, func() bool { return user.post(target, body).Status == http.StatusOK }, patience, poll)
	}
	succeeds(neighbour, "/v1/topics/orders/groups/other/pull?wait=0s", "")
	succeeds(neighbour, orders, "the neighbour's")
	assert.Equal(t, []string{"the neighbour's"}, receive(t, answered).Runs[0].texts())

	must(fmt.Fprint(first, "x"))
	assert.Equal(t, http.StatusOK, firstStatus())
	succeeds(greedy, orders, "x")
}
