package main

import (
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq/broker"
	"github.com/lanemq/lanemq/internal/brokertest"
	"github.com/lanemq/lanemq/internal/testenv"
	"github.com/lanemq/lanemq/internal/testenv/proxy"
)

// server is a serve command that has become ready.
type server struct {
	*command
	addr, http string
}

func startServer(t *testing.T, flags ...string) server {
	t.Helper()
	c := execute(t, "", append([]string{"serve", "--listen", "127.0.0.1:0", "--http", "127.0.0.1:0"}, flags...)...)
	readyLine := regexp.MustCompile(`msg=ready listen=(\S+) http=(\S+)|lanemq: `)
	eventually(t, func() bool { return readyLine.MatchString(c.stderr.String()) })
	bound := readyLine.FindStringSubmatch(c.stderr.String())
	require.NotEmpty(t, bound[1], c.stderr.String())
	return server{command: c, addr: bound[1], http: bound[2]}
}

func (s server) awaitReadyz(t *testing.T, want int) {
	t.Helper()
	eventually(t, func() bool { return httpStatus(t, s.http, "/readyz") == want })
}

func parseURL(t *testing.T, text string) *url.URL {
	t.Helper()
	parsed, err := url.Parse(text)
	require.NoError(t, err)
	return parsed
}

func TestStoresInAVariable(t *testing.T) {
	const multiHost = "postgres://u:p@a:1,b:2/db?target_session_attrs=read-write"
	for text, want := range map[string]storeList{
		multiHost: {multiHost},
		" " + multiHost + "\n\tpostgresql://c/db ": {multiHost, "postgresql://c/db"},
		"host=a,b password='two  words' dbname=db": {"host=a,b password='two  words' dbname=db"},
	} {
		var got storeList
		require.NoError(t, got.setAll(text))
		require.NoError(t, got.check())
		require.Equal(t, want, got)
	}
	require.ErrorContains(t, new(storeList).setAll("host=a "+multiHost), "must all be URLs")
}

func TestNoErrorShowsAPassword(t *testing.T) {
	gone := proxy.Start(t, brokertest.Start(t, broker.Config{}).Addr())
	gone.Refuse()
	at := gone.Addr()
	store := "postgres://u:hunter2@" + at + "/db"
	keywords := "host=127.0.0.1 port=" + parseURL(t, store).Port()
	t.Setenv("LANEMQ_LISTEN", "127.0.0.1:0")
	t.Setenv("LANEMQ_HTTP", "127.0.0.1:0")
	t.Chdir(t.TempDir())
	for name, args := range map[string][]string{
		"down":              {"serve", "--store", store},
		"down, by keywords": {"serve", "--store", keywords + " password=hunter2"},
		"bad option":        {"serve", "--store", store + "?sslmode=maybe"},
		"bad keywords":      {"serve", "--store", keywords + " password = 'a hunter2' sslmode=maybe"},
		"open quote":        {"serve", "--store", keywords + " password='a hunter2"},
		"at in password":    {"serve", "--store", "postgres://u:a@hunter2@" + at + "/db"},
		"slash in password": {"serve", "--store", "postgres://u:hunter2/a@" + at + "/db"},
		"commas":            {"serve", "--store", store + "," + store},
		"no flag":           {"serve", "--store", store, store},
		"one dash":          {"serve", "-store=" + store},
		"as data":           {"serve", "--data", store},
		"as proxy":          {"serve", "--proxy", store},
		"as command":        {store},
	} {
		t.Run(name, func(t *testing.T) {
			c := execute(t, "", args...)
			c.fails(t)
			require.NotContains(t, c.stderr.String(), "hunter2")
		})
	}

	t.Setenv("LANEMQ_STORE", store)
	require.NotContains(t, execute(t, "", "serve", "--store", store, "--help").succeeds(t), "hunter2")
	execute(t, "", "serve", "--data", "d").fails(t, "--data and --store cannot be used together")
	execute(t, "", "serve", "--node-lease", "1ms").fails(t, "--node-lease is 1ms")
	execute(t, "", "serve", "--advertise", "0.0.0.0:1").fails(t, "--advertise is")
}

func TestNodesOnTheSameStoresAreACluster(t *testing.T) {
	first, second := parseURL(t, testenv.Postgres(t)), testenv.Postgres(t)
	password, _ := first.User.Password()
	multiHost := strings.Replace(first.String(), first.Host, first.Host+","+first.Host, 1)
	advertised := brokertest.FreeAddr(t)
	t.Setenv("LANEMQ_STORE_SCHEMA", "mine")
	t.Setenv("LANEMQ_STORE", multiHost+" "+second)
	a := startServer(t)
	b := startServer(t, "--store", multiHost, "--store", second, "--listen", advertised, "--advertise", advertised)

	execute(t, "", "topic", "create", "t", "--partitions", "4", "--addr", b.addr).succeeds(t)
	var shown string
	eventually(t, func() bool {
		shown = execute(t, "", "cluster", "status", "--all", "--addr", b.addr).succeeds(t)
		return strings.Count(shown, a.addr) == 3 && strings.Count(shown, advertised) == 3
	})
	require.Equal(t, 1, strings.Count(shown, "leader"), shown)
	require.Regexp(t, first.Path+` +2 +1 +up, catalog\n`, shown)
	require.Regexp(t, parseURL(t, second).Path+` +2 +1 +up\n`, shown)
	require.Contains(t, shown, "4 partitions, 0 without a primary")
	requireLanesInOrder(t, a.addr, b.addr)

	for _, s := range []server{a, b} {
		s.interrupt()
		s.succeeds(t)
		require.NotContains(t, s.stderr.String()+shown, password)
	}
}

func TestANodeIsNotReadyWithoutItsLease(t *testing.T) {
	store := parseURL(t, testenv.Postgres(t))
	network := proxy.Start(t, store.Host)
	store.Host = network.Addr()
	s := startServer(t, "--store", store.String(), "--node-lease", "1s")
	s.awaitReadyz(t, http.StatusOK)

	network.Refuse()
	s.awaitReadyz(t, http.StatusServiceUnavailable)
	require.Equal(t, http.StatusOK, httpStatus(t, s.http, "/healthz"))
	execute(t, "", "ready", "--http", s.http, "--timeout", patience.String()).fails(t, "not ready (503", "cut off")

	network.Restore()
	s.awaitReadyz(t, http.StatusOK)
	s.interrupt()
	s.succeeds(t)
	password, _ := store.User.Password()
	require.NotContains(t, s.stderr.String(), password)
}

func TestAProxyIsReadyWhileItReachesANode(t *testing.T) {
	b := brokertest.Start(t, broker.Config{})
	gone := proxy.Start(t, b.Addr())
	gone.Refuse()
	s := startServer(t, "--proxy", gone.Addr()+", "+b.Addr())
	s.awaitReadyz(t, http.StatusOK)
	execute(t, "", "ready", "--http", s.http, "--timeout", patience.String()).succeeds(t)
	execute(t, "a\n", "publish", "t", "--addr", s.addr).succeeds(t)
	require.Equal(t, "a\n", consumeInto(t, nil, s.addr, "--count", "1").succeeds(t))

	b.Stop()
	s.awaitReadyz(t, http.StatusServiceUnavailable)
	b.Restart()
	s.awaitReadyz(t, http.StatusOK)
	execute(t, "", "ready", "--http", gone.Addr()).fails(t, "no answer from "+gone.Addr())
}
