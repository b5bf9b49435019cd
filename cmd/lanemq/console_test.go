package main

import (
	"html"
	"io"
	"net/http"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestConsoleAndMetricsAreServedAtTheirAddressAndTheirOrigins(t *testing.T) {
	node := startServer(t, "--data", t.TempDir())
	front := startServer(t, "--proxy", node.addr, "--http-origin", "https://a.example, https://MQ.example")
	status := func(s server, host, path string) int {
		request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, "http://"+s.http+path, nil)
		require.NoError(t, err)
		request.Host = host
		response, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(request)
		require.NoError(t, err)
		defer response.Body.Close()
		return response.StatusCode
	}
	for _, path := range []string{"/cluster", "/metrics"} {
		eventually(t, func() bool { return status(node, node.http, path) == http.StatusOK })
		eventually(t, func() bool { return status(front, "mq.example", path) == http.StatusOK })
		require.Equal(t, http.StatusForbidden, status(node, "mq.example", path))
	}
	execute(t, "", "serve", "--http-origin", "mq.example").fails(t, "--http-origin", "a scheme and a host")
}

func TestTheCommandOnTheEmptyConsoleWorks(t *testing.T) {
	node := startServer(t, "--data", t.TempDir())
	var found []string
	eventually(t, func() bool {
		response, err := (&http.Client{Transport: &http.Transport{DisableKeepAlives: true}}).Get("http://" + node.http)
		require.NoError(t, err)
		defer response.Body.Close()
		page, _ := io.ReadAll(response.Body)
		found = regexp.MustCompile(`<code>echo '(.*)' \| lanemq (.*)</code>`).FindStringSubmatch(html.UnescapeString(string(page)))
		return found != nil
	})
	execute(t, found[1], append(strings.Fields(found[2]), "--addr", node.addr)...).succeeds(t)
}
