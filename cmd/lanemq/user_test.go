package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/internal/brokertest"
	"github.com/lanemq/lanemq/internal/testenv/proxy"
)

const rootSecret = "0f1e2d3c4b5a69788796a5b4c3d2e1f0"

// account runs commands under one token.
type account struct {
	t           *testing.T
	addr, token string
}

func serveGuarded(t *testing.T, flags ...string) (server, account) {
	if len(flags) == 0 {
		flags = []string{"--data", t.TempDir()}
	}
	s := startServer(t, append(flags, "--root-token-file", tokenFile(t, rootSecret+"\n"))...)
	return s, account{t, s.addr, rootSecret}
}

func tokenFile(t *testing.T, text string) string {
	name := filepath.Join(t.TempDir(), "token")
	require.NoError(t, os.WriteFile(name, []byte(text), 0o600))
	return name
}

// run has one line on standard input.
func (a account) run(line string) *command {
	return execute(a.t, "hello\n", append(strings.Fields(line), "--addr", a.addr, "--token", a.token)...)
}

func (a account) prints(line string) string {
	a.t.Helper()
	return squeezed(a.run(line).succeeds(a.t))
}

// issues runs a command that prints a token, and returns that token's account.
func (a account) issues(line string) account {
	a.t.Helper()
	c := a.run(line)
	printed := c.succeeds(a.t)
	require.Regexp(a.t, `^lanemq_\w+\n$`, printed)
	a.token = strings.TrimSpace(printed)
	require.NotContains(a.t, c.stderr.String(), a.token)
	return a
}

const userHeading = "USER TOPICS KEYS RIGHTS RATE\n"

func TestAUsersLife(t *testing.T) {
	s, root := serveGuarded(t)
	assert.Equal(t, userHeading+"root */* all admin unlimited\n", root.prints("whoami"))
	shop := root.issues("user create shop --publish t --consume lane://shop~*/audit.*")
	assert.Equal(t, userHeading+"shop default/t all publish unlimited\nshop shop~*/audit.* all consume unlimited\n", shop.prints("whoami"))
	root.run("user create shop").fails(t, "already exists")

	shop.prints("publish t")
	shop.run("publish other").fails(t, "user shop may not", "lanemq user grant")
	shop.run("consume t --group g").fails(t, "user shop may not consume from topic t", "lanemq user grant")
	for _, line := range []string{"user list", "user create mine --admin */*", "user grant shop --admin */*", "user set shop --rate-bytes none"} {
		shop.run(line).fails(t, "may not administer the broker")
	}

	assert.Contains(t, root.prints("user grant shop --consume t"), "shop default/t all publish,consume ")
	assert.Equal(t, "hello\n", shop.prints("consume t --group g --count 1"))
	root.run("user revoke shop --publish t --consume shop~*/audit.x").fails(t, "no grant of consume on just shop~*/audit.x")
	shop.prints("publish t")
	assert.Equal(t, userHeading+"shop default/t all consume unlimited\n", root.prints("user revoke shop --publish t --consume shop~*/audit.*"))
	shop.run("publish t").fails(t, "may not publish to topic t", "0 messages stored")

	renewed := root.issues("user rotate shop")
	shop.run("whoami").fails(t, "revoked", "LANEMQ_TOKEN")
	consumer := renewed.run("consume t --group g")
	eventually(t, func() bool { return consumer.stdout.String() == "hello\n" })
	root.run("user delete shpo").fails(t, `no user "shpo"`)
	root.prints("user delete shop")
	consumer.fails(t, "revoked", "LANEMQ_TOKEN")
	assert.Equal(t, userHeading, root.prints("user list"))

	s.interrupt()
	s.succeeds(t)
	for _, token := range []string{root.token, shop.token, renewed.token} {
		assert.NotContains(t, s.stderr.String(), token)
	}
}

func TestWhoeverReplacesItsOwnTokenGetsTheNewOneThoughTheAnswerIsLost(t *testing.T) {
	s, root := serveGuarded(t)
	old := root.issues("user create admin --admin */*").issues("user rotate admin")
	link := proxy.Start(t, s.addr)
	admin := brokertest.NewClient(t, lanemq.Config{Addrs: []string{link.Addr()}, Token: old.token, Timeout: patience}).Admin()
	self, err := admin.Identity(t.Context())
	require.NoError(t, err)

	link.DropReplies()
	issued := make(chan string, 1)
	go func() {
		token, err := admin.ReplaceToken(t.Context(), self)
		assert.NoError(t, err)
		issued <- token
	}()
	eventually(t, func() bool {
		c := old.run("whoami")
		<-c.done
		return c.status != 0
	})
	link.Restore()
	assert.Contains(t, account{t, s.addr, receive(t, issued)}.prints("whoami"), "admin */*")
	_, err = admin.ReplaceToken(t.Context(), self)
	assert.ErrorIs(t, err, lanemq.ErrUnauthenticated)
}

func TestAUsersRateIsSetKeptAndLifted(t *testing.T) {
	_, root := serveGuarded(t)
	made := objects(t, root.prints("user create dock --publish t --keys dock/7/# --rate-messages 50 --rate-bytes 2MiB --json"))[0]
	assert.Subset(t, made, map[string]any{"name": "dock", "rate_messages": 50.0, "rate_bytes": float64(2 << 20)})
	assert.Equal(t, []any{map[string]any{"domain": "default", "topics": "t", "keys": "dock/7/#", "rights": []any{"publish"}}}, made["grants"])
	dock := account{t, root.addr, made["token"].(string)}
	assert.Equal(t, userHeading+"dock default/t dock/7/# publish 50 messages/s, 2MiB/s\n", dock.prints("whoami"))
	assert.NotContains(t, root.prints("user list --json"), "token")

	root.prints("user set dock --rate-bytes 1")
	root.prints("user grant dock --publish t")
	dock = root.issues("user rotate dock")
	assert.Contains(t, root.prints("user list"), "dock default/t all publish 50 messages/s, 1 bytes/s\n")
	execute(t, strings.Repeat("x", 1000), "publish", "t", "--addr", dock.addr, "--token", dock.token).succeeds(t)
	dock.run("publish t").fails(t, "1 bytes a second")

	assert.Contains(t, root.prints("user set dock --rate-messages none --rate-bytes none"), " publish unlimited\n")
	assert.NotContains(t, dock.prints("whoami --json"), "rate")
	dock.prints("publish t")
}

func TestMistakesWithUsersAreNamed(t *testing.T) {
	_, root := serveGuarded(t)
	root.issues("user create u")
	for line, want := range map[string]string{
		"user create":                         "expected one user",
		"user create root":                    "the nodes' own token",
		"user create a/b":                     "the user",
		"user create v --publish /t":          "is not TOPICS or DOMAIN/TOPICS",
		"user create v --publish a/b/c":       "the topic pattern",
		"user create v --keys k":              "name a right",
		"user create v --publish t --keys=":   "--keys is empty",
		"user create v --admin t --keys k":    "cannot be limited to some keys",
		"user create v --publish t --keys #/": "grant 1",
		"user create v --rate-messages 0":     `above zero, or "none"`,
		"user create v --rate-bytes inherit":  `or "none"`,
		"user grant u":                        "name a right",
		"user grant v --publish t":            `no user "v"`,
		"user set u":                          "give --rate-messages",
		"user rotate v":                       `no user "v"`,
	} {
		t.Run(line, func(t *testing.T) { root.run(line).fails(t, want) })
	}
	for _, variable := range []string{"LANEMQ_ADMIN", "LANEMQ_RATE_MESSAGES"} {
		t.Run(variable, func(t *testing.T) {
			t.Setenv(variable, "1")
			root.run("user create v").fails(t, variable, "only from the command line")
		})
	}
	assert.Equal(t, userHeading+"u none none none unlimited\n", root.prints("user list"))
}

func TestABrokerThatDoesNotAuthenticateSaysSoAndTakesNoUser(t *testing.T) {
	anyone := account{t, startServer(t, "--data", t.TempDir()).addr, "ignored"}
	c := anyone.run("whoami")
	c.succeeds(t)
	assert.Contains(t, c.stderr.String(), "does not authenticate")
	anyone.run("user create u").fails(t, "root token")
	anyone.prints("publish t")
}
