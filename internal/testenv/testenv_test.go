//go:build unix

package testenv

import (
	"context"
	"errors"
	"net"
	"net/url"
	"os"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"
)

const patience = 30 * time.Second

func TestMain(m *testing.M) {
	if role := os.Getenv(roleVar); role != "" {
		playRole(m, role)
	}
	Main(m)
}

func bothWays(t *testing.T, test func(t *testing.T, way string)) {
	t.Run("local", func(t *testing.T) { test(t, "local") })
	t.Run("docker", func(t *testing.T) {
		NeedContainers(t)
		test(t, "docker")
	})
}

func connect(t *testing.T, url string) *pgx.Conn {
	t.Helper()
	conn, err := pgx.Connect(t.Context(), url)
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close(context.Background()) })
	return conn
}

func query(t *testing.T, conn *pgx.Conn, sql string, args ...any) (value string) {
	t.Helper()
	require.NoError(t, conn.QueryRow(t.Context(), sql, args...).Scan(&value))
	return value
}

func connectRedis(t *testing.T, url string) *redis.Client {
	t.Helper()
	options, err := redis.ParseURL(url)
	require.NoError(t, err)
	client := redis.NewClient(options)
	t.Cleanup(func() { _ = client.Close() })
	return client
}

func listening(t *testing.T, serverURL string) bool {
	u, err := url.Parse(serverURL)
	require.NoError(t, err)
	conn, err := net.DialTimeout("tcp", u.Host, patience)
	if err == nil {
		_ = conn.Close()
	}
	return err == nil
}

func TestPostgres(t *testing.T) {
	bothWays(t, func(t *testing.T, way string) {
		env := newEnvironment(way)
		var url string
		t.Cleanup(func() {
			require.NoError(t, env.close())
			require.False(t, listening(t, url))
		})
		url = env.newDatabase(t)
		conn := connect(t, url)
		require.Equal(t, "on", query(t, conn, "SHOW fsync"))
		require.Equal(t, "on", query(t, conn, "SHOW synchronous_commit"))
		require.Equal(t, "500", query(t, conn, "SHOW max_connections"))
		require.Equal(t, "UTF8", query(t, conn, "SHOW server_encoding"))
		_, err := conn.Exec(t.Context(), "CREATE TABLE orders ()")
		require.NoError(t, err)

		var name string
		outer := t
		t.Run("a database of its own", func(t *testing.T) {
			other := connect(outer, env.newDatabase(t)) // Still open at the drop.
			name = other.Config().Database
			require.Equal(t, conn.Config().Port, other.Config().Port, "one server for all")
			require.Equal(t, "0", query(t, other, "SELECT count(*)::text FROM pg_tables WHERE tablename = 'orders'"))
		})
		require.Equal(t, "0", query(t, conn, "SELECT count(*)::text FROM pg_database WHERE datname = $1", name))
	})
}

func TestRedis(t *testing.T) {
	bothWays(t, func(t *testing.T, way string) {
		env := newEnvironment(way)
		first := connectRedis(t, env.newRedis(t))
		require.NoError(t, first.Set(t.Context(), "k", "v", 0).Err())

		var url string
		t.Run("a server of its own", func(t *testing.T) {
			url = env.newRedis(t)
			second := connectRedis(t, url)
			require.ErrorIs(t, second.Get(t.Context(), "k").Err(), redis.Nil)
			require.NoError(t, second.FlushAll(t.Context()).Err())
		})
		require.False(t, listening(t, url))
		require.Equal(t, "v", first.Get(t.Context(), "k").Val())
	})
}

func TestSharedEnvironment(t *testing.T) {
	require.NoError(t, connect(t, Postgres(t)).Ping(t.Context()))
	require.NoError(t, connectRedis(t, Redis(t)).Ping(t.Context()).Err())
}

func TestFailedStartShowsTheServersOutput(t *testing.T) {
	bothWays(t, func(t *testing.T, way string) {
		broken := *redisProgram
		broken.script = "echo out of cheese >&2; exit 3"
		_, err := newEnvironment(way).start(&broken)
		require.ErrorContains(t, err, "exit status 3")
		require.ErrorContains(t, err, "out of cheese")
	})
}

func TestMissingBinaryNamesItsPackage(t *testing.T) {
	missing := *redisProgram
	missing.script = "exec lanemq-no-such-server"
	_, err := startServer(local{}, &missing)
	require.ErrorContains(t, err, "install the package redis-server")
}

// squatter takes the port of the first launch.
type squatter struct {
	launcher
	t     *testing.T
	taken *endpoint
}

func (s *squatter) launch(p *program, at endpoint) (instance, error) {
	if s.taken == nil {
		s.taken = &at
		other, err := local{}.launch(p, endpoint{addr: at.addr, password: "another"})
		require.NoError(s.t, err)
		s.t.Cleanup(func() { require.NoError(s.t, other.stop()) })
		require.NoError(s.t, (&server{other, endpoint{at.addr, "another"}}).awaitReady(p))
	}
	return s.launcher.launch(p, at)
}

func TestTakenPortIsRetried(t *testing.T) {
	bothWays(t, func(t *testing.T, way string) {
		l, err := chooseLauncher(way, findEngine)
		require.NoError(t, err)
		rival := &squatter{launcher: l, t: t}
		s, err := startServer(rival, redisProgram)
		require.NoError(t, err)
		require.NoError(t, s.stop())
		require.NotEqual(t, rival.taken.addr, s.addr)
	})
}

func TestChooseLauncher(t *testing.T) {
	e, errAbsent := new(engine), errors.New("absent")
	present := func() (*engine, error) { return e, nil }
	absent := func() (*engine, error) { return nil, errAbsent }
	for _, c := range []struct {
		way  string
		find func() (*engine, error)
		want launcher
	}{
		{"", present, e},
		{"", absent, local{}},
		{"docker", present, e},
		{"local", present, local{}},
	} {
		got, err := chooseLauncher(c.way, c.find)
		require.NoError(t, err)
		require.Equal(t, c.want, got)
	}
	_, err := chooseLauncher("docker", absent)
	require.ErrorIs(t, err, errAbsent)
	_, err = chooseLauncher("podman", present)
	require.ErrorContains(t, err, serversVar)
}
