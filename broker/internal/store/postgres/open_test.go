package postgres_test

import (
	"log/slog"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq/broker/internal/store"
	"github.com/lanemq/lanemq/broker/internal/store/postgres"
	"github.com/lanemq/lanemq/internal/testenv"
	"github.com/lanemq/lanemq/internal/testenv/proxy"
)

func TestParseKeepsThePasswordToItself(t *testing.T) {
	config, err := postgres.Parse("postgres://user:secret@127.0.0.1:1,[::1]:2/orders?pool_max_conns=3", "")
	require.NoError(t, err)
	assert.Equal(t, "postgres://127.0.0.1:1,[::1]:2/orders", config.Name())

	for _, url := range []string{
		"postgres://user:secret@localhost:port/db",
		"postgres://user:secret%zz@localhost/db",
		"postgres://user:a@secret@localhost/db",
		"postgres://user:1/secret@localhost/db",
		"postgres://user:secret/db",
		"postgres://localhost/db?password=secret&sslmode=wrong",
		"host=localhost password='a secret",
		"host=localhost password=a secret",
		"postgress://user:secret@localhost/db",
	} {
		_, err := postgres.Parse(url, "")
		require.Error(t, err, url)
		assert.NotContains(t, err.Error(), "secret", url)
	}
}

func TestParseRefusesASchemaThatWouldMeanAnother(t *testing.T) {
	for _, schema := range []string{strings.Repeat("x", 64), "a\x00b", "\xff", "$user", "pg_temp"} {
		_, err := postgres.Parse("postgres://localhost/db", schema)
		assert.ErrorContains(t, err, "schema")
	}
}

func TestOpenSaysWhetherToTryAgain(t *testing.T) {
	t.Parallel()
	url := testenv.Postgres(t)
	host := hostPattern.FindString(url)
	link := proxy.Start(t, host)
	link.Refuse()
	for reason, url := range map[string]string{
		"password":       as(strings.Replace(url, host, link.Addr()+","+host, 1), "postgres", "wrong"),
		"does not exist": strings.Replace(url, "/test_", "/missing_", 1),
		"TLS":            strings.Replace(url, "sslmode=disable", "sslmode=require", 1),
	} {
		_, err := tryOpen(t, url, "")
		assert.ErrorContains(t, err, reason)
		assert.NotErrorIs(t, err, store.ErrUnreachable)
	}

	config, err := postgres.Parse(strings.NewReplacer(host, link.Addr(), "sslmode=disable", "sslmode=prefer").Replace(url), "")
	require.NoError(t, err)
	_, err = config.Open(t.Context(), slog.New(slog.DiscardHandler))
	require.ErrorIs(t, err, store.ErrUnreachable)
	link.Restore()
	s, err := config.Open(t.Context(), slog.New(slog.DiscardHandler))
	require.NoError(t, err)
	require.NoError(t, s.Close())
}

func TestOpenWarnsOfSettingsThatLoseMessages(t *testing.T) {
	t.Parallel()
	url := testenv.Postgres(t)
	warnings := func(url string) string {
		config, err := postgres.Parse(url, "")
		require.NoError(t, err)
		var log strings.Builder
		s, err := config.Open(t.Context(), slog.New(slog.NewTextHandler(&log, nil)))
		require.NoError(t, err)
		require.NoError(t, s.Close())
		return log.String()
	}
	assert.Empty(t, warnings(url))
	assert.Empty(t, warnings(url+"&synchronous_commit=local"))
	assert.Contains(t, warnings(url+"&synchronous_commit=off"), "synchronous_commit off")

	url = testenv.ReplicatedPostgres(t, 0).URL()
	db := connect(t, url)
	db.set("fsync", "off")
	assert.Contains(t, warnings(url), "fsync off")
	db.set("synchronous_standby_names", "absent")
	assert.Contains(t, warnings(url+"&synchronous_commit=local"), "a failover can lose")
}

func TestMigrationsMayRace(t *testing.T) {
	t.Parallel()
	url := testenv.Postgres(t)
	setDefaults(t, url, "default_transaction_isolation = serializable")
	var opens []func() error
	for range 8 {
		opens = append(opens, start(func() error {
			s, err := tryOpen(t, url, "")
			if err != nil {
				return err
			}
			return s.Close()
		}))
	}
	for _, wait := range opens {
		assert.NoError(t, wait())
	}
	assert.Equal(t, 1, connect(t, url).number("SELECT count(*) FROM lanemq_broker.catalog_counter"))
}

func TestANewerFormatIsRefusedAndLeftUntouched(t *testing.T) {
	t.Parallel()
	url := testenv.Postgres(t)
	db := connect(t, url)
	db.exec("CREATE SCHEMA lanemq_broker", "CREATE TABLE lanemq_broker.formats AS SELECT 'store' AS package, 99 AS version")
	_, err := tryOpen(t, url, "")
	assert.ErrorContains(t, err, "newer version of LaneMQ")
	assert.NotErrorIs(t, err, store.ErrUnreachable)
	assert.Equal(t, 99, db.number("SELECT version FROM lanemq_broker.formats"))
	assert.Equal(t, 1, db.number("SELECT count(*) FROM pg_tables WHERE schemaname = 'lanemq_broker'"))
}

func TestTablesMadeByAnotherToolNeedNoRightToCreate(t *testing.T) {
	t.Parallel()
	url := testenv.Postgres(t)
	script, err := os.ReadFile("migrations/001.sql")
	require.NoError(t, err)
	db := connect(t, url)
	role := db.conn.Config().Database // Roles belong to the whole server.
	db.exec("CREATE ROLE "+role+" LOGIN PASSWORD 'plain'", "CREATE SCHEMA lanemq_broker", "SET search_path = lanemq_broker", string(script))
	url = as(url, role, "plain")
	_, err = tryOpen(t, url, "")
	assert.ErrorContains(t, err, "permission denied")
	assert.NotErrorIs(t, err, store.ErrUnreachable)

	// As on a managed service that withholds the server's history.
	db.exec("REVOKE EXECUTE ON FUNCTION pg_control_system FROM PUBLIC")
	db.exec("GRANT USAGE ON SCHEMA lanemq_broker TO "+role, "GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA lanemq_broker TO "+role)
	s := open(t, url, 1)
	write(t, s, shapes["a checkpoint"](1))
	assert.Equal(t, []string{"late"}, read(t, s, 1))
	assert.NoError(t, s.Drop(t.Context(), 1))
}
