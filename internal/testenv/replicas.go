//go:build unix

package testenv

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	mathrand "math/rand/v2"
	"net"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
)

// folderProgram only holds a folder. The replicas' data must outlive a server,
// and still go when the test process does.
var folderProgram = &program{name: "a folder's keeper", script: "exec tail -f /dev/null", stopSignal: "TERM"}

// These prepare $DATA for a server's start. A standby is named for its folder.
const (
	initScript = `echo "$PASSWORD" >"$DIR/password"
initdb -D "$DATA" -U postgres --pwfile="$DIR/password" -E UTF8 --no-locale --no-sync -A password`
	cloneScript = `rm -rf "$DATA"
pg_basebackup -D "$DATA" --checkpoint=fast --no-sync --write-recovery-conf \
	-d "host=$HOST port=%d user=postgres password=$PASSWORD sslmode=disable application_name=${DATA##*/}"`
	detachScript = `touch "$DATA/standby.signal"
echo "primary_conninfo = ''" >>"$DATA/postgresql.auto.conf"`
)

const replicaScript = `set -e
for bin in /usr/lib/postgresql/*/bin; do PATH=$bin:$PATH; done
DATA='%s/%s'
%s
exec postgres -D "$DATA" -h "$HOST" -p "$PORT" -k '' -c max_connections=200 \
	-c wal_keep_size=256MB -c wal_retrieve_retry_interval=50ms`

// Replicas is a PostgreSQL primary and its synchronous standbys: a commit waits
// for all of them. Only the test's own goroutine may call its methods.
type Replicas struct {
	t        testing.TB
	folder   string
	all      []*replica
	primary  *replica
	standbys []*replica
	old      *replica // the primary before the last promotion
}

// replica has no instance while it is down.
type replica struct {
	server
	name string
}

// ReplicatedPostgres starts servers for this test alone, and returns once the
// standbys, if any, are streaming. They are always local processes.
func ReplicatedPostgres(t testing.TB, standbys int) *Replicas {
	t.Helper()
	r := &Replicas{t: t}
	keeper, err := local{}.launch(folderProgram, endpoint{})
	r.must(err)
	r.folder = keeper.(*process).cmd.Dir
	t.Cleanup(func() {
		var err error
		for _, s := range r.all {
			err = errors.Join(err, s.halt())
		}
		if err := errors.Join(err, keeper.stop()); err != nil {
			t.Errorf("testenv: %v", err)
		}
	})

	password := rand.Text()
	for i := range 1 + standbys {
		addr, err := lastingAddr()
		r.must(err)
		s := &replica{name: fmt.Sprint("server", i), server: server{endpoint: endpoint{addr: addr, password: password}}}
		if r.all = append(r.all, s); i == 0 {
			r.primary = s
			r.start(s, initScript)
		} else {
			r.standbys = append(r.standbys, s)
			r.clone(s)
		}
	}
	r.requireStandbys()
	r.awaitStandbys()
	return r
}

// URL names every server, the first primary first, and the database postgres.
// It leaves target_session_attrs to the client.
func (r *Replicas) URL() string {
	var hosts []string
	for _, s := range r.all {
		hosts = append(hosts, s.addr.String())
	}
	return fmt.Sprintf("postgres://postgres:%s@%s/postgres?sslmode=disable", r.primary.password, strings.Join(hosts, ","))
}

// KillPrimary ends the primary at once, with no checkpoint.
func (r *Replicas) KillPrimary() {
	r.t.Helper()
	r.must(r.primary.halt())
}

// RestartPrimary brings a killed primary back on its address, writable.
func (r *Replicas) RestartPrimary() {
	r.t.Helper()
	if r.primary.instance != nil {
		r.t.Fatal("testenv: RestartPrimary must follow KillPrimary, with no Promote")
	}
	r.start(r.primary, "")
	r.awaitStandbys()
}

// StallStandbys keeps later writes from the standbys, so that a promotion loses
// them. A commit that waits for a standby hangs from then on.
func (r *Replicas) StallStandbys() {
	r.t.Helper()
	for _, s := range r.standbys {
		r.must(execSQL(r.t.Context(), &s.server, "ALTER SYSTEM SET primary_conninfo = ''"))
		r.must(execSQL(r.t.Context(), &s.server, "SELECT pg_reload_conf()"))
	}
	r.await("count(*) = 0 FROM pg_stat_replication")
}

// Promote makes the first standby the primary, and the others its synchronous
// standbys. An old primary that was not killed runs on, with no standby.
func (r *Replicas) Promote() {
	r.t.Helper()
	if len(r.standbys) == 0 {
		r.t.Fatal("testenv: there is no standby to promote")
	}
	r.old, r.primary, r.standbys = r.primary, r.standbys[0], r.standbys[1:]
	r.requireStandbys()
	r.must(execSQL(r.t.Context(), &r.primary.server, "SELECT pg_promote(false)"))
	r.await("NOT pg_is_in_recovery()")
	// Cloned anew, because one that is ahead of the new primary could not follow it.
	for _, s := range r.standbys {
		r.must(s.halt())
		r.clone(s)
	}
	r.awaitStandbys()
}

// RestartOldPrimary brings the primary from before Promote back on its address.
// It is read-only and follows nobody, so its data is stale.
func (r *Replicas) RestartOldPrimary() {
	r.t.Helper()
	if r.old == nil {
		r.t.Fatal("testenv: RestartOldPrimary must follow Promote")
	}
	r.must(r.old.halt())
	r.start(r.old, detachScript)
}

func (r *Replicas) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatalf("testenv: %v", err)
	}
}

func (r *Replicas) clone(s *replica) {
	r.t.Helper()
	r.start(s, fmt.Sprintf(cloneScript, r.primary.addr.Port()))
}

func (r *Replicas) start(s *replica, prepare string) {
	r.t.Helper()
	p := *postgresProgram
	p.script = fmt.Sprintf(replicaScript, r.folder, s.name, prepare)
	var err error
	s.instance, err = local{}.launch(&p, s.endpoint)
	r.must(err)
	if err := s.awaitReady(&p); err != nil {
		r.t.Fatalf("testenv: start %s: %v\n%s", s.name, err, s.logs())
	}
}

func (s *replica) halt() error {
	running := s.instance
	if running == nil {
		return nil
	}
	s.instance = nil
	return running.stop()
}

func (r *Replicas) requireStandbys() {
	r.t.Helper()
	var names []string
	for _, s := range r.standbys {
		names = append(names, s.name)
	}
	setting := ""
	if names != nil {
		setting = fmt.Sprintf("FIRST %d (%s)", len(names), strings.Join(names, ", "))
	}
	r.must(execSQL(r.t.Context(), &r.primary.server, "ALTER SYSTEM SET synchronous_standby_names = '"+setting+"'"))
	r.must(execSQL(r.t.Context(), &r.primary.server, "SELECT pg_reload_conf()"))
	r.await("current_setting('synchronous_standby_names') = '" + setting + "'")
}

func (r *Replicas) awaitStandbys() {
	r.t.Helper()
	r.await(fmt.Sprintf("count(*) = %d FROM pg_stat_replication WHERE state = 'streaming' AND sync_state = 'sync'", len(r.standbys)))
}

// await polls the primary until a condition holds.
func (r *Replicas) await(condition string) {
	r.t.Helper()
	ctx, cancel := context.WithTimeout(r.t.Context(), startTimeout)
	defer cancel()
	conn, err := pgx.Connect(ctx, postgresURL(&r.primary.server, "postgres"))
	r.must(err)
	defer conn.Close(ctx)
	for {
		var holds bool
		if err := conn.QueryRow(ctx, "SELECT "+condition).Scan(&holds); err != nil {
			r.t.Fatalf("testenv: waiting for %s: %v\n%s", condition, err, r.primary.logs())
		}
		if holds {
			return
		}
		time.Sleep(probeInterval)
	}
}

// lastingAddr picks a free port below those that the kernel hands out, so that
// no connection takes it while its server is down.
func lastingAddr() (addr netip.AddrPort, err error) {
	const lowest, count = 15000, 15000
	for range 100 {
		addr = netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), uint16(lowest+mathrand.IntN(count)))
		var l net.Listener
		if l, err = net.Listen("tcp", addr.String()); err == nil {
			return addr, l.Close()
		}
	}
	return addr, err
}
