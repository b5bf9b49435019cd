package main

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq/broker"
	"github.com/lanemq/lanemq/internal/brokertest"
	"github.com/lanemq/lanemq/internal/certs/certtest"
)

func TestEachCommandThatShowsSomethingHasJSON(t *testing.T) {
	// These only act, and at most say that they did.
	acting := []string{
		"serve", "ready", "relay", "publish", "migrate", "export", "import", "mark-restored",
		"topic create", "topic delete", "route add", "route delete", "outbox retry", "outbox drop",
		"group create", "group set", "group seek", "group delete", "group pause", "group resume", "group retry", "group skip",
		"dead redrive", "dead drop", "halves commit", "halves rollback",
	}
	var visit func(*cobra.Command)
	visit = func(cmd *cobra.Command) {
		for _, member := range cmd.Commands() {
			visit(member)
		}
		if name := strings.TrimPrefix(cmd.CommandPath(), "lanemq "); !cmd.HasSubCommands() && !slices.Contains(acting, name) {
			assert.NotNil(t, cmd.Flag("json"), name)
		}
	}
	visit(rootCommand())
	require.True(t, json.Valid([]byte(execute(t, "", "version", "--json").succeeds(t))))
}

func TestCommonErrorsSayWhatToDo(t *testing.T) {
	const root = "a-root-token-that-is-long-enough"
	files := certtest.New(t)
	plain := startServer(t, "--data", t.TempDir(), "--root-token", root).addr
	secure := startServer(t, "--data", t.TempDir(), "--tls-cert", files.Cert, "--tls-key", files.Key).addr
	stopped := brokertest.Start(t, broker.Config{})
	stopped.Stop()
	limited := execute(t, "", "user", "create", "other", "--publish", "other", "--addr", plain, "--token", root).succeeds(t)

	// All at once, because those that cannot connect take their whole timeout.
	advice := map[*command]string{}
	for want, flags := range map[string][]string{
		"start a broker with lanemq serve": {"--timeout", "5s", "--addr", stopped.Addr()},
		"give --tls or --tls-ca":           {"--timeout", "5s", "--addr", secure},
		"authority with --tls-ca":          {"--timeout", "5s", "--addr", secure, "--tls"},
		"leave out --tls":                  {"--timeout", "5s", "--addr", plain, "--tls"},
		"LANEMQ_TOKEN":                     {"--addr", plain},
		"lanemq user grant":                {"--addr", plain, "--token", limited},
	} {
		for _, line := range []string{"publish t", "consume t --group g", "topic create t", "group pause t --group g"} {
			advice[execute(t, "a\n", append(strings.Fields(line), flags...)...)] = want
		}
	}
	for c, want := range advice {
		c.fails(t, want)
	}

	t.Setenv("LANEMQ_ADDR", plain)
	t.Setenv("LANEMQ_TOKEN", root)
	execute(t, "", "domain", "set", "slow", "--domain-rate-messages", "1").succeeds(t)
	execute(t, numbers(1, 100_000), "publish", "lane://slow/t").fails(t, "send more slowly")
	execute(t, "", "topic", "create", "small", "--topic-quota-messages", "1").succeeds(t)
	execute(t, numbers(1, 3), "publish", "small").fails(t, "let consumers catch up")
}
