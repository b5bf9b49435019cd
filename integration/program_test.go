//go:build unix

package integration

import (
	"fmt"
	"net/http"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestServeIsHealthyAndSIGINTDrainsIt(t *testing.T) {
	s := serve(t)
	client := http.Client{Timeout: patience, Transport: &http.Transport{DisableKeepAlives: true}}
	for _, path := range []string{"/healthz", "/readyz"} {
		response, err := client.Get("http://" + s.http + path)
		require.NoError(t, err)
		require.NoError(t, response.Body.Close())
		require.Equal(t, http.StatusOK, response.StatusCode, path)
	}
	s.publish(strings.NewReader(events(100)), keyFlags...).succeeds()
	s.signal(syscall.SIGINT)
	s.succeeds()
	s.restart()
	requireStoredOnce(t, s, 100)
}

func TestASecondServeOnTheFolderIsRefused(t *testing.T) {
	s := serve(t)
	refusal := start(t, nil, nil, "serve", "--data", s.dir, "--listen", "127.0.0.1:0", "--http", "127.0.0.1:0").fails()
	require.Contains(t, refusal, s.dir)
	require.Contains(t, refusal, "another")

	s.publish(strings.NewReader(events(100)), keyFlags...).succeeds()
	requireStoredOnce(t, s, 100)
}

func TestInterruptedPublishSaysHowManyAreStored(t *testing.T) {
	s := serve(t)
	stdin, feed := pipe(t)
	publisher := s.publish(stdin)
	fmt.Fprint(feed, events(3))
	client := s.client()
	eventually(t, "the lines are stored", func() bool { return status(t, client).Stored == 3 })
	publisher.signal(syscall.SIGINT)
	require.Equal(t, "lanemq: interrupted; 3 messages stored (through line 3)\n", publisher.fails())
}

func TestConsumeIntoAClosedPipeConfirmsNothing(t *testing.T) {
	s := serve(t)
	s.publish(strings.NewReader(events(100))).succeeds()
	closed, stdout := pipe(t)
	require.NoError(t, closed.Close())
	require.Contains(t, s.consume(stdout, "g").fails(), "broken pipe; 0 messages printed")
	require.Equal(t, events(100), s.consume(nil, "g", "--count", "100").succeeds())
}
