//go:build unix

package testenv

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"testing"

	"github.com/moby/moby/client"
)

// PgBouncerPoolSize is how many connections a [PgBouncer] opens to PostgreSQL.
const PgBouncerPoolSize = 4

// The script lacks PostgreSQL's host, port and password. Round robin moves a
// client to another server connection as often as it can, which exposes code
// that relies on a session.
var pgBouncerProgram = &program{
	name:          "PgBouncer",
	image:         "edoburu/pgbouncer:v1.24.1-p1", // PgBouncer has no official one.
	debianPackage: "pgbouncer",
	script: `set -e
PATH=$PATH:/usr/sbin
echo "\"postgres\" \"$PASSWORD\"" >"$DIR/users"
cat >"$DIR/pgbouncer.ini" <<END
[databases]
* = host=%s port=%d user=postgres password=%s
[pgbouncer]
listen_addr = $HOST
listen_port = $PORT
unix_socket_dir =
auth_type = plain
auth_file = $DIR/users
pool_mode = transaction
default_pool_size = %d
max_client_conn = 500
server_round_robin = 1
END
exec pgbouncer "$DIR/pgbouncer.ini"`,
	stopSignal: "KILL", // From 1.23 on, TERM waits for the clients.
	ping:       postgresProgram.ping,
}

// PgBouncer starts a PgBouncer in transaction mode for this test alone, in
// front of a database that [Postgres] returned, and returns the database's URL
// through it. For pgx, add "&default_query_exec_mode=" and one of
// [PgBouncerExecModes].
func PgBouncer(t testing.TB, database string) string {
	t.Helper()
	return sharedEnvironment(t).newPgBouncer(t, database)
}

// PgBouncerExecModes returns the values of pgx's default_query_exec_mode that
// work behind every PgBouncer.
func PgBouncerExecModes() []string { return []string{"exec", "simple_protocol", "cache_describe"} }

func (e *environment) newPgBouncer(t testing.TB, database string) string {
	t.Helper()
	postgres, err := e.sharedPostgres()
	if err != nil {
		t.Fatalf("testenv: %v", err)
	}
	u, err := url.Parse(database)
	if err != nil || u.Host != postgres.addr.String() {
		t.Fatal("testenv: PgBouncer needs a URL that Postgres returned")
	}
	target, err := addrForPeers(t.Context(), postgres)
	if err != nil {
		t.Fatalf("testenv: find PostgreSQL's address: %v", err)
	}
	p := *pgBouncerProgram
	p.script = fmt.Sprintf(p.script, target.Addr(), target.Port(), postgres.password, PgBouncerPoolSize)
	s, err := e.start(&p)
	if err != nil {
		t.Fatalf("testenv: %v", err)
	}
	t.Cleanup(func() {
		if err := s.stop(); err != nil {
			t.Errorf("testenv: stop PgBouncer: %v", err)
		}
	})
	u.Host, u.User = s.addr.String(), url.UserPassword("postgres", s.password)
	return u.String()
}

// addrForPeers is where another server that was launched the same way reaches
// s. A container cannot see the ports that are published on our loopback.
func addrForPeers(ctx context.Context, s *server) (netip.AddrPort, error) {
	c, ok := s.instance.(*serverContainer)
	if !ok {
		return s.addr, nil
	}
	defer c.engine.api.Close()
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	info, err := c.engine.api.ContainerInspect(ctx, c.id, client.ContainerInspectOptions{})
	if err != nil {
		return netip.AddrPort{}, err
	}
	for _, network := range info.Container.NetworkSettings.Networks {
		if network.IPAddress.IsValid() {
			return netip.AddrPortFrom(network.IPAddress, s.addr.Port()), nil
		}
	}
	return netip.AddrPort{}, errors.New("its container is on no network")
}
