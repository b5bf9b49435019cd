package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func writeConfig(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "lanemq.yaml")
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

// filled returns a command as it is just before it runs, and does not run it.
func filled(t *testing.T, config, line string) (*cobra.Command, error) {
	t.Helper()
	cmd, args, err := rootCommand().Find(strings.Fields(line))
	require.NoError(t, err)
	require.NoError(t, cmd.ParseFlags(append(args, "--config", config)))
	return cmd, fillFlags(cmd)
}

func TestAFlagWinsOverAVariableAndThatOverTheFile(t *testing.T) {
	t.Setenv("HOME", "/home/operator")
	config := writeConfig(t, `
addr: [a:1, b:2]
timeout: 1s
retention: 5h
tls-ca: ca.pem
tls-cert: ~/cert.pem
tls-key: /key.pem
db: sqlite:shop.db
topic:
  timeout: 2s
  list:
    timeout: 3s
publish:
consume:
  group: 007
  strict: true
---
serve:
  http: ""
  dedup: redis://r
  tls-ca: nodes.pem
  mqtt-origin: [x, y]
`)
	dir := filepath.Dir(config)
	value := func(line, flag string) string {
		cmd, err := filled(t, config, line)
		require.NoError(t, err)
		return cmd.Flag(flag).Value.String()
	}
	for _, c := range [][3]string{
		{"publish", "addr", "a:1,b:2"}, {"publish", "timeout", "1s"}, {"topic show", "timeout", "2s"}, {"topic list", "timeout", "3s"},
		{"publish", "tls-ca", dir + "/ca.pem"}, {"publish", "tls-cert", "/home/operator/cert.pem"}, {"publish", "tls-key", "/key.pem"},
		{"migrate", "db", "sqlite:" + dir + "/shop.db"}, {"consume", "group", "007"}, {"consume", "strict", "true"}, {"lanes", "group", ""},
		{"serve", "http", ""}, {"serve", "mqtt-origin", "[x,y]"}, {"serve", "tls-ca", dir + "/nodes.pem"}, {"serve", "retention", "5h0m0s"},
		{"topic set", "retention", ""}, {"doctor", "dedup", "redis://r"}, {"doctor", "tls-ca", dir + "/ca.pem"},
	} {
		assert.Equal(t, c[2], value(c[0], c[1]), c)
	}
	t.Setenv("LANEMQ_TIMEOUT", "4s")
	assert.Equal(t, "4s", value("topic list", "timeout"))
	assert.Equal(t, "5s", value("topic list --timeout 5s", "timeout"))
}

func TestAConfigFilesListsAndTokens(t *testing.T) {
	config := writeConfig(t, "token: top\nconsume:\n  token-file: missing\nstore:\n- host=a dbname=b\n- postgres://c/d\n")
	token := func(line string) (string, error) {
		cmd, err := filled(t, config, line)
		require.NoError(t, err)
		return clientFlagsOf(cmd).credentials.token.read()
	}
	_, err := token("consume")
	require.ErrorContains(t, err, "--token-file: no such file")
	t.Setenv("LANEMQ_TOKEN", "variable")
	got, err := token("consume")
	require.NoError(t, err)
	require.Equal(t, "variable", got)

	for line, want := range map[string]storeList{"serve": {"host=a dbname=b", "postgres://c/d"}, "serve --store typed": {"typed"}} {
		cmd, err := filled(t, config, line)
		require.NoError(t, err)
		require.Equal(t, &want, cmd.Flag("store").Value)
	}
}

func TestAConfigFilesMistakesHaveTheirLine(t *testing.T) {
	for _, c := range [][3]string{
		{"version", "addr: a:1\nadr: b", `line 2: unknown key "adr"`},
		{"version", "serve:\n  key-field: k", `line 2: unknown key "key-field"; a key is a flag or a command, as in lanemq serve --help`},
		{"version", "Token_File: f", "write it as token-file"},
		{"version", "serve: fast", "line 1: serve must hold lines"},
		{"version", "addr: a:1\n---\naddr: b:1", "line 3: \"addr\" is given twice; the first is on line 1"},
		{"version", "group: #7", "line 1: group has no value"},
		{"version", "store: []", "line 1: store is an empty list"},
		{"version", "addr:\n  host: a", "line 1: addr takes one value"},
		{"version", "serve:\n\tdata: d", "line 2 is indented with a tab"},
		{"version", "```yaml\naddr: a:1\n```", "line 1 is a Markdown fence"},
		{"serve", "", "it sets no flag"},
		{"serve", "# later\nserve:", "it sets no flag"},
		{"version", "config: other.yaml", "--config is taken only from the command line"},
		{"version", "yes: true", "line 1: --yes is taken only from the command line"},
		{"version", "group:\n  pause:\n    key: k", "line 3: --key is taken only from the command line"},
		{"group delete", "group: billing", "line 1: this command takes --group only from the command line"},
		{"publish", "\ntimeout: 30", "line 2: timeout: expected a duration"},
		{"publish", "tls: no", "line 1: tls: expected true or false"},
		{"publish", "token: [a, b]", "line 1: token takes one value, not a list"},
		{"serve", "data: [a, b]", "line 1: data takes one value, not a list"},
	} {
		config := writeConfig(t, c[1])
		_, err := filled(t, config, c[0])
		assert.ErrorContains(t, err, config+": ", c)
		assert.ErrorContains(t, err, c[2], c)
	}
	execute(t, "", "version", "--config=").fails(t, "--config is empty")
	execute(t, "", "version", "--config", filepath.Join(t.TempDir(), "missing")).fails(t, "--config", "no such file")
}

func TestANodeAndItsClientsShareAConfigFile(t *testing.T) {
	config := writeConfig(t, "token-file: root.token\nserve:\n  data: data\n  min-free-bytes: 1\n  root-token-file: root.token\n")
	dir := filepath.Dir(config)
	require.NoError(t, os.WriteFile(filepath.Join(dir, "root.token"), []byte("a-root-token-that-is-long-enough\n"), 0o600))
	s := startServer(t, "--config", config)
	require.DirExists(t, filepath.Join(dir, "data"))
	t.Setenv("LANEMQ_ADDR", s.addr)
	execute(t, "", "whoami").fails(t, "unauthenticated")
	t.Setenv("LANEMQ_CONFIG", config)
	require.Contains(t, execute(t, "", "whoami").succeeds(t), "root")
	require.Contains(t, execute(t, "", "doctor").succeeds(t), "folder "+filepath.Join(dir, "data"))
}
