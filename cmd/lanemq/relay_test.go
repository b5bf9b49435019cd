package main

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq/broker"
	"github.com/lanemq/lanemq/internal/brokertest"
	"github.com/lanemq/lanemq/internal/sqldb/sqltest"
	"github.com/lanemq/lanemq/internal/testenv"
)

func TestRelayPublishesAndAnOperatorReleasesParkedRows(t *testing.T) {
	onEachDatabase(t, operateOutbox)
	t.Run("PgBouncer", func(t *testing.T) {
		d := sqltest.New(t, sqltest.Postgres)
		operateOutbox(t, d, testenv.PgBouncer(t, d.URL))
	})
}

func operateOutbox(t *testing.T, d *sqltest.Database, db string) {
	t.Setenv("LANEMQ_DB", db)
	t.Setenv("LANEMQ_ADDR", brokertest.Start(t, broker.Config{}).Addr())
	run := func(args string) *command { return execute(t, "", strings.Fields(args)...) }
	run("relay").fails(t, "run lanemq migrate")
	run("migrate").succeeds(t)
	run("relay --lease 1ms").fails(t, "--lease is 1ms")
	require.Equal(t, "POSITION  TOPIC  KEY  PARKED FOR  REASON\n", run("outbox parked").succeeds(t))

	d.Exec(`INSERT INTO {outbox} (topic, key, metadata, payload) VALUES
		('orders', 'k', NULL, 'first'), ('orders', 'k', '[', 'mended'), ('orders', 'k', NULL, 'last'), ($1, NULL, NULL, 'dropped')`, "a\x1b[2J")
	require.Regexp(t, `^BACKLOG +OLDEST +PARKED +RELAYS\n4 +\S+s +0 +0\n$`, run("outbox status").succeeds(t))

	relay := run("relay --report-interval 20ms")
	eventually(t, func() bool { return strings.Contains(relay.stderr.String(), "parked=2 relays=1") })
	require.Regexp(t, `\n2 +orders +k +\S+ +.*JSON object.*\n4 +a\\x1b\[2J +\S+ +.*the topic.*\n$`, run("outbox parked").succeeds(t))

	require.Subset(t, objects(t, run("outbox parked --json").succeeds(t))[1], map[string]any{"position": 4.0, "topic": "a\x1b[2J"})
	require.Subset(t, objects(t, run("outbox status --json").succeeds(t))[0], map[string]any{"parked": 2.0})

	run("outbox drop 4 3").fails(t, "no row is parked at position 3")
	run("outbox drop 4").succeeds(t)
	d.Exec("UPDATE {outbox} SET metadata = NULL")
	run("outbox retry --all").succeeds(t)
	require.Equal(t, "first\nmended\nlast\n", run("consume orders --group g --count 3").succeeds(t))

	relay.interrupt()
	relay.succeeds(t)
	require.Regexp(t, `\n0 +0s +0 +0\n$`, run("outbox status").succeeds(t))
}

func TestDatabaseMistakesGetOneLine(t *testing.T) {
	t.Setenv("LANEMQ_ADDR", brokertest.FreeAddr(t))
	// Should a check be missing, the command must not find a real database.
	t.Setenv("PGHOST", t.TempDir())
	t.Chdir(t.TempDir())
	for args, want := range map[string]string{
		"relay":                                  "--db is required",
		"relay postgres://u:secret@/d":           "takes no arguments",
		"relay --db shop.db":                     "or sqlite:FILE",
		"relay --db sqlite:":                     "names no file",
		"relay --db sqlite:missing.db":           "no such file",
		"relay --db postgres://u:secret@:x/d":    "--db",
		"relay --db postgres://u:secret/x@/d":    "misplaced @",
		"outbox retry":                           "expected positions",
		"outbox retry 1 --all":                   "not both",
		"outbox drop 1 x":                        "argument 2 is not a position",
		"migrate":                                "--db is required",
		"migrate --print --db sqlite:missing.db": "no such file",
		"migrate --print --dialect mysql":        `the dialect "mysql"`,
		"migrate --print --only outbx":           `--only has "outbx"`,
		"migrate --db sqlite:x --dialect sqlite": "--dialect is for --print",
	} {
		t.Run(args, func(t *testing.T) {
			c := execute(t, "", strings.Fields(args)...)
			c.fails(t, want)
			require.NotContains(t, c.stderr.String(), "secret")
			require.Empty(t, c.stdout.String())
		})
	}
	for _, db := range []string{
		"password=top secret", "password=top secret port=x", `password='top\' secret' port=x`, "password = 'top secret", "pwd=secret port=x",
		"postgres://u:top secret@:x/d",
	} {
		c := execute(t, "", "migrate", "--db", db)
		c.fails(t, "--db")
		assert.NotContains(t, c.stderr.String(), "secret", db)
	}
	left, err := os.ReadDir(".")
	require.NoError(t, err)
	require.Empty(t, left)
}
