package httpapi_test

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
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

func startWith(t *testing.T, cfg httpapi.Config) *api {
	t.Parallel()
	return serve(t, brokertest.Start(t, broker.Config{}).Addr(), cfg)
}

// begin sends the start of a request, and returns a function that reads its status.
func (a *api) begin(target, header, body string) (net.Conn, func() int) {
	conn := must(new(net.Dialer).DialContext(a.t.Context(), "tcp", a.server.Listener.Addr().String()))
	a.t.Cleanup(func() { conn.Close() })
	require.NoError(a.t, conn.SetDeadline(time.Now().Add(patience)))
	if a.token != "" {
		header += "\r\nAuthorization: Bearer " + a.token
	}
	must(fmt.Fprintf(conn, "POST %s HTTP/1.1\r\nHost: localhost\r\n%s\r\n\r\n%s", target, header, body))
	reader := bufio.NewReader(conn)
	return conn, func() int {
		response, err := http.ReadResponse(reader, nil)
		require.NoError(a.t, err)
		defer response.Body.Close()
		return response.StatusCode
	}
}

// stall starts a publish that has been admitted, and whose body has not come.
func (a *api) stall(target string, length int) (net.Conn, func() int) {
	conn, status := a.begin(target, fmt.Sprintf("Expect: 100-continue\r\nContent-Length: %d", length), "")
	require.Equal(a.t, http.StatusContinue, status())
	return conn, status
}

func TestAPageOfAnotherSiteCanNeitherPublishNorPull(t *testing.T) {
	a := startWith(t, httpapi.Config{TrustedOrigins: []string{"https://ops.example"}})
	for _, header := range [][]string{
		{"Sec-Fetch-Site", "cross-site", "Origin", "https://other.example"},
		{"Sec-Fetch-Site", "same-site", "Origin", "http://127.0.0.1:1"},
		{"Origin", "https://other.example"},
		{"Origin", "null"},
		// The site has pointed its own name at the node.
		{"Origin", "http://other.example:7451", "Host", "other.example:7451"},
		{"Sec-Fetch-Site", "same-origin", "Origin", "http://other.example:7451", "Host", "other.example:7451"},
	} {
		a.refused(http.StatusForbidden, "forbidden", a.post(orders, "x", header...))
		a.refused(http.StatusForbidden, "forbidden", a.post(billing, "", header...))
	}
	assert.Empty(t, must(a.client.Admin().Topics(t.Context())))

	a.ok(orders, "x", "Host", "broker.example")
	a.ok(orders, "x", "Sec-Fetch-Site", "same-origin", "Origin", a.server.URL)
	a.ok(orders, "x", "Origin", "http://[::1]:7451", "Host", "[::1]:7451")
	a.ok(orders, "x", "Sec-Fetch-Site", "same-origin", "Origin", "https://ops.example", "Host", "ops.example")
}

func TestBodiesAreBounded(t *testing.T) {
	a := startWith(t, httpapi.Config{BufferBytes: 8 << 20})
	largest := strings.Repeat("x", lanemq.MaxPayloadBytes)
	a.ok(orders, largest)
	assert.Len(t, a.next("").Messages[0].Text, len(largest))

	_, status := a.begin(orders, fmt.Sprint("Content-Length: ", len(largest)+1), "")
	assert.Equal(t, http.StatusRequestEntityTooLarge, status())
	_, status = a.begin(orders, "Transfer-Encoding: chunked", fmt.Sprintf("%x\r\n%sx\r\n0\r\n\r\n", len(largest)+1, largest))
	assert.Equal(t, http.StatusRequestEntityTooLarge, status())

	conn, status := a.stall(orders, 10)
	must(io.WriteString(conn, "short"))
	require.NoError(t, conn.(*net.TCPConn).CloseWrite())
	assert.Equal(t, http.StatusBadRequest, status())
	assert.Empty(t, a.ready(), "a body that was cut off is no message")
}

func TestHugeOrDeepJSONIsRefusedByName(t *testing.T) {
	a := start(t)
	nested := func(open, end string, depth int) string {
		return `{"topic":"orders","json":` + strings.Repeat(open, depth) + "0" + strings.Repeat(end, depth) + "}"
	}
	var entries []string
	for i := range 2000 {
		entries = append(entries, fmt.Sprintf(`"%d":""`, i))
	}
	for target, wrap := range map[string]func(string) string{
		"/v1/messages":     func(m string) string { return list(m) },
		"/v1/transactions": func(m string) string { return halves("", m) },
	} {
		// The body, its list and the message are three levels.
		for _, m := range []string{nested("[", "]", 62), nested("[", "]", 1<<20), nested(`{"":`, "}", 1<<18)} {
			assert.Contains(t, a.refused(http.StatusBadRequest, "invalid", a.post(target, wrap(m))).Detail, "nested more than 64 deep")
		}
		for m, limit := range map[string]string{
			keyed("k", strings.Repeat("x", lanemq.MaxPayloadBytes+1)):                      "4194304",
			`{"topic":"orders","text":"","metadata":{` + strings.Join(entries, ",") + "}}": "1024",
		} {
			assert.Contains(t, a.refused(http.StatusRequestEntityTooLarge, "too-large", a.post(target, wrap(m))).Detail, limit)
		}
		// The answer does not wait for a body that is announced as too large.
		_, status := a.begin(target, fmt.Sprint("Content-Length: ", int64(1)<<40), "")
		assert.Equal(t, http.StatusRequestEntityTooLarge, status())
	}
	assert.Empty(t, a.ready())
	a.ok("/v1/messages", list(nested("[", "]", 61)))
}

func TestTheBufferIsSharedAndComesBack(t *testing.T) {
	a := startWith(t, httpapi.Config{BufferBytes: 8 << 20})
	// Of two bodies that cannot both fit, one is refused, whichever that is.
	part := strings.Repeat(" ", 5<<20)
	statuses := make(chan int, 2)
	var conns []net.Conn
	for range 2 {
		conn, _ := a.stall("/v1/messages", 8<<20)
		conns = append(conns, conn)
		go func() {
			_, _ = io.WriteString(conn, part) // the one that is refused is cut off
		}()
		go func() {
			if response, err := http.ReadResponse(bufio.NewReader(conn), nil); err == nil {
				statuses <- response.StatusCode
				response.Body.Close()
			}
		}()
	}
	assert.Equal(t, http.StatusServiceUnavailable, receive(t, statuses))
	for _, conn := range conns {
		conn.Close()
	}
	require.Eventually(t, func() bool {
		w := httptest.NewRecorder()
		a.handler.ServeHTTP(w, httptest.NewRequest(http.MethodPost, "/v1/messages", strings.NewReader(part+list(keyed("k", "x")))))
		return w.Code == http.StatusOK
	}, patience, poll)
}

func TestPollsAndRequestsHaveLimitsOfTheirOwn(t *testing.T) {
	a := startWith(t, httpapi.Config{MaxRequests: 1, MaxPolls: 1})
	answered := a.waiting("")
	a.refused(http.StatusServiceUnavailable, "unavailable", a.post(checkBacks, ""))

	conn, status := a.stall(orders, 1)
	a.refused(http.StatusServiceUnavailable, "unavailable", a.post(orders, "refused"))
	must(io.WriteString(conn, "x"))
	assert.Equal(t, http.StatusOK, status())
	assert.Equal(t, []string{"x"}, receive(t, answered).Runs[0].texts())
}

func TestAPollWhoseCallerHasGoneEnds(t *testing.T) {
	a := startWith(t, httpapi.Config{MaxPolls: 1})
	conn, _ := a.begin(billing+"?wait=1m", "Content-Length: 0", "")
	require.Eventually(t, func() bool { return len(must(a.client.Admin().Topics(t.Context()))) > 0 }, patience, poll)
	conn.Close()
	require.Eventually(t, func() bool { return a.post(billing+"?wait=0s", "").Status == http.StatusOK }, patience/2, poll)
}

// brokenWriter is a connection that has failed.
type brokenWriter struct{ http.ResponseWriter }

func (brokenWriter) Write([]byte) (int, error) { return 0, io.ErrClosedPipe }

func TestRunsThatCannotBeSentGoBack(t *testing.T) {
	a := start(t)
	a.ok(orders, "x")
	a.handler.ServeHTTP(brokenWriter{httptest.NewRecorder()}, httptest.NewRequest(http.MethodPost, billing+"?timeout=1h", nil))
	assert.Equal(t, 1, a.next("").Messages[0].Attempt)
}

func TestAPollOutlivesTheServersTimeouts(t *testing.T) {
	a := start(t)
	a.server.Close()
	a.server = httptest.NewUnstartedServer(a.handler)
	a.server.Config.ReadTimeout, a.server.Config.WriteTimeout = 2*time.Second, 2*time.Second
	a.server.Start()
	began := time.Now()
	assert.Empty(t, a.ok(billing+"?wait=2500ms", "").Runs)
	assert.GreaterOrEqual(t, time.Since(began), 2500*time.Millisecond)
}

func TestCloseEndsPollsAndFinishesPublishes(t *testing.T) {
	a := start(t)
	answered := a.waiting("&key_pattern=none")
	checked := a.background(checkBacks + "?wait=1m")
	slow, slowStatus := a.stall(orders, 1)
	_, stuckStatus := a.stall(orders, 1)
	closed := make(chan error, 1)
	go func() { closed <- a.handler.Close() }()

	assert.JSONEq(t, `{"runs":[]}`, string(receive(t, answered).body))
	must(io.WriteString(slow, "x"))
	assert.Equal(t, http.StatusOK, slowStatus())
	assert.Empty(t, receive(t, checked).CheckBacks)
	a.refused(http.StatusServiceUnavailable, "unavailable", a.post(orders, "x"))
	assert.Equal(t, http.StatusServiceUnavailable, stuckStatus())
	require.NoError(t, receive(t, closed))
}

func TestABadConfigNamesItsField(t *testing.T) {
	client := brokertest.Start(t, broker.Config{}).Client()
	for field, cfg := range map[string]httpapi.Config{
		"Client":         {},
		"MaxPolls":       {Client: client, MaxPolls: -1},
		"BufferBytes":    {Client: client, BufferBytes: 1},
		"TrustedOrigins": {Client: client, TrustedOrigins: []string{"ops.example"}},
	} {
		_, err := httpapi.New(cfg)
		assert.ErrorContains(t, err, field)
	}
}
