package main

import (
	"crypto/tls"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq/internal/certs"
	"github.com/lanemq/lanemq/internal/certs/certtest"
)

// postOnce publishes on a connection of its own, and returns 0 if there is no answer.
func postOnce(t *testing.T, addr string, secure *tls.Config, token string) int {
	scheme := "https://"
	if secure == nil {
		scheme = "http://"
	}
	request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, scheme+addr+"/v1/topics/t/messages", nil)
	require.NoError(t, err)
	request.Header.Set("Authorization", "Bearer "+token)
	client := http.Client{Timeout: patience, Transport: &http.Transport{DisableKeepAlives: true, TLSClientConfig: secure}}
	response, err := client.Do(request)
	if err != nil {
		return 0
	}
	defer response.Body.Close()
	return response.StatusCode
}

// advises repeats whoami until a try has got far enough, in its short time, to tell what is wrong.
func (a account) advises(want, flags string) {
	a.t.Helper()
	var said string
	for range 100 {
		c := a.run("whoami --timeout 300ms " + flags)
		c.fails(a.t)
		if said = c.stderr.String(); strings.Contains(said, want) {
			return
		}
	}
	require.Contains(a.t, said, want)
}

func identityFlags(files certs.Files) string {
	return " --tls-cert " + files.Cert + " --tls-key " + files.Key
}

func TestTLSHoldsOnEveryListenerAndIsRenewedLive(t *testing.T) {
	files := certtest.New(t)
	s, root := serveGuarded(t, "--data", t.TempDir(), "--tls-cert", files.Cert, "--tls-key", files.Key)
	authority, err := os.ReadFile(files.CA)
	require.NoError(t, err)
	oldCA, old := tokenFile(t, string(authority)), certtest.Client(t, certs.Files{CA: files.CA})

	root.prints("publish t --tls-ca " + oldCA)
	root.advises("give --tls or --tls-ca", "")
	root.advises("give the broker's authority with --tls-ca", "--tls")
	assert.Equal(t, http.StatusOK, postOnce(t, s.http, old, rootSecret))
	assert.Equal(t, http.StatusUnauthorized, postOnce(t, s.http, old, "not-"+rootSecret))
	assert.Contains(t, []int{0, http.StatusBadRequest}, postOnce(t, s.http, nil, rootSecret))
	execute(t, "", "ready", "--http", s.http, "--tls", "--timeout", "1m").succeeds(t)

	require.NoError(t, os.WriteFile(files.Key, []byte("half written"), 0o600))
	root.prints("whoami --tls-ca " + oldCA)
	assert.Equal(t, http.StatusOK, postOnce(t, s.http, old, rootSecret))
	assert.Contains(t, s.stderr.String(), "keeping the last that could")

	certtest.Renew(t, files)
	root.prints("whoami --tls-ca " + files.CA)
	root.advises("--tls-ca", "--tls-ca "+oldCA)
	assert.Equal(t, http.StatusOK, postOnce(t, s.http, certtest.Client(t, certs.Files{CA: files.CA}), rootSecret))
	assert.Zero(t, postOnce(t, s.http, old, rootSecret))
	assert.NotContains(t, s.stderr.String(), rootSecret)
}

func TestMutualTLSNeedsACertificateAndStillAToken(t *testing.T) {
	files, stranger := certtest.New(t), certtest.New(t)
	trust := "--tls-ca " + files.CA
	mutual := strings.Fields("--tls-mutual " + trust + identityFlags(files))
	node, root := serveGuarded(t, append(mutual, "--data", t.TempDir())...)
	front := startServer(t, append(mutual, "--proxy", node.addr)...)
	for _, s := range []server{node, front} {
		root.addr = s.addr
		root.prints("publish t " + trust + identityFlags(files))
		account{t, s.addr, "wrong"}.run("whoami "+trust+identityFlags(files)).fails(t, "the token is wrong")
		root.advises("give --tls-cert and --tls-key", trust)
		root.advises("no answer", trust+identityFlags(stranger))

		assert.Equal(t, http.StatusOK, postOnce(t, s.http, certtest.Client(t, files), rootSecret))
		assert.Equal(t, http.StatusUnauthorized, postOnce(t, s.http, certtest.Client(t, files), ""))
		assert.Zero(t, postOnce(t, s.http, certtest.Client(t, certs.Files{CA: files.CA}), rootSecret))
		assert.Zero(t, postOnce(t, s.http, certtest.Client(t, certs.Files{CA: files.CA, Cert: stranger.Cert, Key: stranger.Key}), rootSecret))

		ready := "ready --timeout 1m --http " + s.http
		execute(t, "", strings.Fields(ready+identityFlags(files))...).succeeds(t)
		execute(t, "", strings.Fields(ready+" --tls")...).fails(t, "no answer")
	}
}

// onLoopback is the way to a listener that is bound to every address.
func onLoopback(t *testing.T, addr string) string {
	_, port, err := net.SplitHostPort(addr)
	require.NoError(t, err)
	return net.JoinHostPort("127.0.0.1", port)
}

func TestBeyondLoopbackNeedsAuthenticationOrLeave(t *testing.T) {
	const everywhere = "0.0.0.0:0"
	open := startServer(t, "--data", t.TempDir())
	for _, listener := range []string{"--listen", "--http", "--mqtt", "--mqtt-ws"} {
		for _, kind := range [][]string{{"--data", t.TempDir()}, {"--proxy", open.addr}} {
			c := execute(t, "", "serve", "--listen", "127.0.0.1:0", "--http", "127.0.0.1:0", listener, everywhere, kind[0], kind[1])
			receive(t, c.done)
			assert.Equal(t, 1, c.status)
			assert.Regexp(t, "lanemq: .* is not on loopback.*--root-token.*--allow-anonymous\n$", c.stderr.String())
			assert.NotContains(t, c.stderr.String(), "msg=ready")
		}
	}

	node, root := serveGuarded(t, "--data", t.TempDir(), "--listen", everywhere, "--http", everywhere)
	root.addr = onLoopback(t, node.addr)
	for _, s := range []server{node, startServer(t, "--proxy", root.addr, "--listen", everywhere, "--http", everywhere)} {
		assert.Contains(t, s.stderr.String(), "unencrypted")
		execute(t, "", "whoami", "--addr", onLoopback(t, s.addr)).fails(t, "needs a token", "LANEMQ_TOKEN")
		assert.Equal(t, http.StatusUnauthorized, postOnce(t, onLoopback(t, s.http), nil, ""))
		assert.Equal(t, http.StatusOK, postOnce(t, onLoopback(t, s.http), nil, rootSecret))
	}
	root.advises("the broker has no TLS", "--tls")

	allowed := startServer(t, "--data", t.TempDir(), "--http", everywhere, "--allow-anonymous")
	assert.Contains(t, allowed.stderr.String(), "may do anything")
	assert.Equal(t, http.StatusOK, postOnce(t, onLoopback(t, allowed.http), nil, ""))
}

func TestATokenComesFromAFlagBeforeAVariable(t *testing.T) {
	_, root := serveGuarded(t)
	user := root.issues("user create u")
	who := func(flags ...string) any {
		return objects(t, execute(t, "", append([]string{"whoami", "--json", "--addr", root.addr}, flags...)...).succeeds(t))[0]["name"]
	}
	t.Setenv("LANEMQ_TOKEN_FILE", tokenFile(t, "\uFEFF"+user.token+"\r\n"))
	assert.Equal(t, "u", who())
	assert.Equal(t, "root", who("--token", root.token))
	t.Setenv("LANEMQ_TOKEN", user.token)
	execute(t, "", "whoami", "--addr", root.addr).fails(t, "--token and --token-file cannot be used together")
	assert.Equal(t, "root", who("--token-file", tokenFile(t, root.token)))
}

func TestAccessMistakesAreNamedAndShowNoToken(t *testing.T) {
	s, root := serveGuarded(t)
	issued, files := root.issues("user create u").token, certtest.New(t)
	t.Setenv("LANEMQ_ADDR", s.addr)
	t.Setenv("LANEMQ_LISTEN", "127.0.0.1:0")
	t.Setenv("LANEMQ_HTTP", "127.0.0.1:0")
	t.Chdir(t.TempDir())
	for _, c := range [][2]string{
		{"whoami --token x" + rootSecret, "the token is wrong"},
		{"whoami --token é" + rootSecret, "printable ASCII"},
		{"whoami --token=", "--token is empty"},
		{"whoami --token-file " + rootSecret, "--token-file: no such file"},
		{"whoami --token-file " + tokenFile(t, "\n"), "--token-file is empty"},
		{"whoami --token-file " + tokenFile(t, "user "+rootSecret), "only the token"},
		{"whoami --token-file " + t.TempDir(), "is a directory"},
		{"whoami --tokn=" + rootSecret, "unknown flag"},
		{"whoami -token=" + rootSecret, "unknown shorthand"},
		{"whoami " + rootSecret, "takes no arguments"},
		{"topic list " + issued, "lanemq_xxxxx"},
		{"whoami --tls-cert " + files.Cert, "go together"},
		{"whoami --tls-ca " + files.Key, "no certificate"},
		{"serve --root-token " + rootSecret[:19], "--root-token must be 20"},
		{"serve --root-token-file " + rootSecret, "--root-token-file: no such file"},
		{"serve --allow-anonymous --root-token " + rootSecret, "--allow-anonymous contradicts --root-token"},
		{"serve -root-token=" + rootSecret, "unknown shorthand"},
		{"serve --tls-mutual" + identityFlags(files), "--tls-mutual needs"},
		{"serve --tls-ca " + files.CA, "--tls-ca needs"},
		{"serve --tls-key " + files.Key, "go together"},
		{"serve --tls-cert " + files.CA + " --tls-key " + files.Key, filepath.Base(files.Key)},
	} {
		run := execute(t, "", strings.Fields(c[0])...)
		run.fails(t, c[1])
		assert.NotContains(t, run.stderr.String(), rootSecret[:19], c[0])
		assert.NotContains(t, run.stderr.String(), issued, c[0])
	}

	t.Setenv("LANEMQ_TOKEN", rootSecret)
	t.Setenv("LANEMQ_ROOT_TOKEN", rootSecret)
	for _, line := range []string{"serve", "serve --root-token " + rootSecret, "relay --token " + rootSecret, "whoami --token-file " + rootSecret} {
		assert.NotContains(t, execute(t, "", strings.Fields(line+" --help")...).succeeds(t), rootSecret)
	}
	assert.NotContains(t, s.stderr.String(), rootSecret)
}
