//go:build faults && linux

package faults

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq/internal/testenv/proxy"
)

const (
	// disk is a tmpfs, with the mode of the folder under it. A killed container
	// loses it, as a dead host does its disk.
	disk = "/var/tmp"

	findPostgres = `for bin in /usr/lib/postgresql/*/bin; do PATH=$bin:$PATH; done
`
	// Only the first server's first start makes a database; every other start
	// copies the peer's. The last loop is the supervisor that a host would have.
	// Small segments that are not reused let a full disk reach the log.
	postgresScript = findPostgres + `set -e
cd ` + disk + `
if [ -n "$FIRST" ] && mkdir /tmp/started 2>/dev/null; then
	echo "$PGPASSWORD" >password
	initdb -D data -U postgres --pwfile=password -A password -E UTF8 --no-locale --no-sync --wal-segsize=1
else
	until pg_basebackup -D data -h 127.0.0.1 -p "$PEER_PORT" -U postgres -c fast -X fetch --no-sync --no-manifest; do sleep 0.1; done
	touch data/standby.signal
fi
while :; do
	postgres -D data -h 127.0.0.1 -p "$PORT" -k '' -c max_connections=200 -c shared_buffers=32MB \
		-c fsync=on -c synchronous_commit=on -c synchronous_standby_names='*' \
		-c primary_conninfo="host=127.0.0.1 port=$STREAM_PORT user=postgres" -c wal_retrieve_retry_interval=100ms \
		-c wal_recycle=off -c min_wal_size=2MB -c max_wal_size=64MB -c wal_keep_size=64MB \
		-c idle_in_transaction_session_timeout=5s || sleep 0.2
done`
)

// database is a PostgreSQL primary and its synchronous standby.
type database struct {
	*site
	password         string
	primary, standby *server
}

type server struct {
	*box
	addr string
	// stream is the link by which it follows its peer, when it is the standby.
	stream *proxy.Proxy
}

func (s *site) startDatabase(diskMiB int) *database {
	d := &database{site: s, password: rand.Text(), primary: &server{addr: s.freeAddr()}, standby: &server{addr: s.freeAddr()}}
	start := func(name string, self, peer *server, first string) {
		self.stream = proxy.Start(s.t, peer.addr)
		self.box = s.run(boxConfig{
			name: name, image: s.postgresImage, user: "postgres", script: postgresScript,
			tmpfs: map[string]string{disk: fmt.Sprintf("size=%dm", diskMiB)},
			env: map[string]string{
				"FIRST": first, "PGPASSWORD": d.password,
				"PORT": port(self.addr), "PEER_PORT": port(peer.addr), "STREAM_PORT": port(self.stream.Addr()),
			},
		})
	}
	start("postgres-a", d.primary, d.standby, "yes")
	start("postgres-b", d.standby, d.primary, "")
	d.awaitStandby()
	return d
}

func port(addr string) string {
	_, port, _ := net.SplitHostPort(addr)
	return port
}

func (d *database) url(name string, addrs ...string) string {
	return fmt.Sprintf("postgres://postgres:%s@%s/%s?sslmode=disable", d.password, strings.Join(addrs, ","), name)
}

// route returns a URL that leads to the primary of the moment, by links of its own.
func (d *database) route(name string) (string, links) {
	l := links{proxy.Start(d.t, d.primary.addr), proxy.Start(d.t, d.standby.addr)}
	return d.url(name, l.addrs()...) + "&target_session_attrs=read-write&connect_timeout=10", l
}

// with connects straight to the primary.
func (d *database) with(ctx context.Context, name string, use func(*pgx.Conn) error) error {
	conn, err := pgx.Connect(ctx, d.url(name, d.primary.addr))
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	return use(conn)
}

func (d *database) exec(name, sql string) {
	ctx, cancel := context.WithTimeout(d.t.Context(), patience)
	defer cancel()
	require.NoError(d.t, d.with(ctx, name, func(conn *pgx.Conn) error {
		_, err := conn.Exec(ctx, sql)
		return err
	}), sql)
}

// holds fails unless a query returns true.
func (d *database) holds(ctx context.Context, name, sql string) error {
	return d.with(ctx, name, func(conn *pgx.Conn) error {
		var holds bool
		if err := conn.QueryRow(ctx, sql).Scan(&holds); err != nil || holds {
			return err
		}
		return errors.New("false: " + sql)
	})
}

func (d *database) awaitStandby() {
	d.await("the standby is synchronous", func(ctx context.Context) error {
		return d.holds(ctx, "postgres", `SELECT count(*) = 1 FROM pg_stat_replication WHERE sync_state = 'sync' AND state = 'streaming'`)
	})
}

// failOver kills the primary, promotes the standby and starts a new one. Commits wait for that.
func (d *database) failOver() {
	d.primary.end("KILL")
	d.standby.stream.Restore()
	d.primary, d.standby = d.standby, d.primary
	d.await("the standby is promoted", func(ctx context.Context) error {
		return d.holds(ctx, "postgres", `SELECT CASE WHEN pg_is_in_recovery() THEN pg_promote() ELSE true END`)
	})
	d.standby.start()
}

// crash ends the primary with no checkpoint. It comes back with all that it had
// written, whether or not the standby has that.
func (d *database) crash() {
	d.primary.shell(`kill -QUIT "$(head -n 1 ` + disk + `/data/postmaster.pid)"`)
}

// fill leaves the primary's disk no room. With inLog, the log needs some at once, which is a panic.
func (d *database) fill(inLog bool) {
	// Writing all of it would be slow. The last 16 MiB allow for what the server takes meanwhile.
	d.primary.shell(`cd ` + disk + `
		fallocate -l $(($(stat -f -c '%a * %S' .) - (16 << 20))) filler
		LC_ALL=C dd if=/dev/zero bs=1M 2>&1 >>filler | grep 'No space left'`)
	if inLog {
		ctx, cancel := context.WithTimeout(d.t.Context(), 5*time.Second)
		defer cancel()
		// The server may have panicked already.
		_ = d.holds(ctx, "postgres", `SELECT pg_switch_wal() IS NOT NULL`)
	}
}

func (d *database) free() { d.primary.shell(`rm ` + disk + `/filler`) }
