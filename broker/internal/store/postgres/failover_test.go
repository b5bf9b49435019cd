package postgres_test

import (
	"context"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq/broker/internal/catalog"
	"github.com/lanemq/lanemq/broker/internal/store"
	"github.com/lanemq/lanemq/internal/testenv"
	"github.com/lanemq/lanemq/internal/testenv/proxy"
)

const (
	waitingForStandby = ours + " AND wait_event = 'SyncRep'"
	// prompt is well below the store's own deadline, and leaves room for a busy machine.
	prompt = 5 * time.Second
)

var (
	hostPattern = regexp.MustCompile(`127\.0\.0\.1:\d+`)
	userPattern = regexp.MustCompile(`//[^@]*@`)
)

func as(url, user, password string) string {
	return userPattern.ReplaceAllString(url, "//"+user+":"+password+"@")
}

func (s session) set(name, value string) {
	s.t.Helper()
	s.exec("ALTER SYSTEM SET "+name+" = '"+value+"'", "SELECT pg_reload_conf()")
	s.await(1, "SELECT (current_setting('"+name+"') = '"+value+"')::integer")
}

// failures makes a call on each kind of connection, and counts those that fail.
func failures(ctx context.Context, s store.Store) (n int) {
	_, readErr := s.Epoch(ctx, 1)
	_, writeErr := s.Write(ctx, []store.Write{{Partition: 1, Epoch: 1}})
	_, catalogErr := s.Changes(ctx, 0)
	_, clockErr := s.Now(ctx)
	for _, err := range []error{readErr, writeErr, catalogErr, clockErr} {
		if err != nil {
			n++
		}
	}
	return n
}

func TestACancelledWaitForTheStandbyIsAnError(t *testing.T) {
	t.Parallel()
	url := testenv.ReplicatedPostgres(t, 0).URL()
	setDefaults(t, url, "client_min_messages = error")
	s, db := open(t, url, 1, 2, 3), connect(t, url)
	db.set("synchronous_standby_names", "absent")
	// The checkpointer is what tells the other processes, and a checkpoint comes after it has.
	db.exec("CHECKPOINT")
	ctx := t.Context()
	for name, change := range map[string]func() error{
		"append":  func() error { _, err := s.Write(ctx, []store.Write{shapes["one batch"](1)}); return err },
		"write":   func() error { _, err := s.Write(ctx, []store.Write{shapes["a checkpoint"](2)}); return err },
		"swap":    func() error { _, err := s.Swap(ctx, catalog.Entry{Key: "a", Value: []byte("1")}); return err },
		"claim":   func() error { return s.Claim(ctx, 3, 1) },
		"drop":    func() error { return s.Drop(ctx, 4) },
		"migrate": func() error { _, err := tryOpen(t, url, "other"); return err },
	} {
		changed := start(change)
		db.await(1, "SELECT count(pg_cancel_backend(pid))"+waitingForStandby)
		assert.ErrorContains(t, changed(), "the outcome is unknown", name)
	}
	assert.Equal(t, []string{"late"}, read(t, s, 1), "it is visible all the same, and the warning is not held against the next call")

	// An abandoned commit must not keep its backend and its locks for ever.
	abandon, cancel := context.WithCancel(ctx)
	claimed := start(func() error { return s.Claim(abandon, 1, 1) })
	db.await(1, "SELECT count(*)"+waitingForStandby)
	cancel()
	require.ErrorIs(t, claimed(), context.Canceled)
	db.await(0, "SELECT count(*)"+waitingForStandby)
}

func TestFailover(t *testing.T) {
	t.Parallel()
	servers := testenv.ReplicatedPostgres(t, 1)
	s := open(t, servers.URL(), 1)
	require.Zero(t, failures(t.Context(), s))
	write(t, s, appending(1, 1, "before"))

	servers.KillPrimary()
	_, err := tryOpen(t, servers.URL(), "")
	require.ErrorIs(t, err, store.ErrUnreachable)
	servers.Promote()
	servers.RestartOldPrimary()
	assert.Equal(t, 1, failures(t.Context(), s), "the first failure ends every stale connection")
	write(t, s, appending(1, 2, "after"))
	assert.Equal(t, []string{"before", "after"}, read(t, s, 1))
	assert.Equal(t, []string{"before", "after"}, read(t, open(t, servers.URL()), 1))

	servers.KillPrimary()
	assert.Equal(t, 4, failures(t.Context(), s), "the read-only server must answer nothing")
}

func TestAFormerPrimaryThatIsStillWritableIsLeft(t *testing.T) {
	t.Parallel()
	servers := testenv.ReplicatedPostgres(t, 1)
	first := hostPattern.FindString(servers.URL())
	link := proxy.Start(t, first)
	s := open(t, strings.Replace(servers.URL(), first, link.Addr(), 1), 1)
	require.Zero(t, failures(t.Context(), s))
	servers.Promote()

	link.Freeze()
	written := start(func() error { _, err := s.Write(t.Context(), []store.Write{appending(1, 1, "lost")}); return err })
	// Either the write is cut short, or it had not begun and goes to the new primary.
	began := time.Now()
	ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
	defer cancel()
	_, err := s.Changes(ctx, 0)
	require.ErrorIs(t, err, context.DeadlineExceeded)
	require.Zero(t, failures(t.Context(), s))
	_ = written()
	assert.Less(t, time.Since(began), prompt)

	link.Restore()
	servers.KillPrimary()
	assert.Equal(t, 4, failures(t.Context(), s))
	_, err = s.Changes(t.Context(), 0)
	assert.ErrorContains(t, err, "former primary")
}

func TestAServerThatTurnsReadOnlyServesNothing(t *testing.T) {
	t.Parallel()
	url := testenv.ReplicatedPostgres(t, 0).URL()
	s, db := open(t, url, 1), connect(t, url)
	require.Zero(t, failures(t.Context(), s))
	db.set("default_transaction_read_only", "on")
	require.Eventually(t, func() bool { return failures(t.Context(), s) == 4 }, patience, poll)
	db.await(0, "SELECT count(*)"+ours)
	db.set("default_transaction_read_only", "off")
	assert.Zero(t, failures(t.Context(), s))
}

func TestAFrozenConnection(t *testing.T) {
	t.Parallel()
	url := testenv.Postgres(t)
	host := hostPattern.FindString(url)
	link := proxy.Start(t, host)
	s, err := tryOpen(t, strings.Replace(url, host, link.Addr(), 1), "")
	require.NoError(t, err)
	require.Zero(t, failures(t.Context(), s))

	// More calls than connections, and one too large for the socket's buffers.
	link.Freeze()
	began := time.Now()
	for _, size := range []int{32 << 20, 1, 1} {
		w := appending(1, 1, strings.Repeat("x", size))
		ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
		_, err := s.Write(ctx, []store.Write{w})
		cancel()
		require.Error(t, err)
	}
	assert.Less(t, time.Since(began), prompt)
	link.Restore()
	require.Zero(t, failures(t.Context(), s))

	link.Freeze()
	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	require.Equal(t, 4, failures(ctx, s))
	began = time.Now()
	require.NoError(t, s.Close())
	assert.Less(t, time.Since(began), prompt)
}

func TestACallHasItsOwnDeadline(t *testing.T) {
	t.Parallel()
	url := testenv.Postgres(t)
	host := hostPattern.FindString(url)
	link := proxy.Start(t, host)
	s := open(t, strings.Replace(url, host, link.Addr(), 1))
	link.Freeze()
	_, err := s.Epoch(t.Context(), 1)
	assert.ErrorIs(t, err, context.DeadlineExceeded)
}

func TestADeadFirstHostCostsLittle(t *testing.T) {
	t.Parallel()
	url := testenv.Postgres(t)
	host := hostPattern.FindString(url)
	dead := proxy.Start(t, host)
	dead.Freeze()
	s := open(t, strings.Replace(url, host, dead.Addr()+","+host, 1)+"&connect_timeout=60", 1)
	assert.Zero(t, failures(t.Context(), s))
	assert.True(t, s.LocalIP().IsLoopback())
}

func TestCopies(t *testing.T) {
	t.Parallel()
	url := testenv.ReplicatedPostgres(t, 2).URL()
	db := connect(t, url)
	db.exec("CREATE ROLE plain LOGIN PASSWORD 'plain'", "CREATE SCHEMA lanemq_broker AUTHORIZATION plain")
	stores := map[string]store.Store{"plain": open(t, as(url, "plain", "plain")), "superuser": open(t, url)}
	const blocked = 0
	for _, c := range []struct {
		standbys, commit string
		want             int
	}{
		{"FIRST 2 (server1, server2)", "on", 3},
		{"", "on", 1},
		{"ANY 2 (*)", "remote_apply", 3},
		{"absent", "on", blocked},
		{"absent, server2", "on", 2},
		{"2 (server1, absent)", "on", blocked},
		{`any 1 ("SERVER1", "a,""b")`, "on", 2},
		{"absent", "local", 1},
		{"FIRST 1 (server1, server2)", "on", 2},
		{"server1", "remote_write", 1},
		{"FIRST 3 (*)", "remote_write", blocked},
	} {
		db.set("synchronous_standby_names", c.standbys)
		db.set("synchronous_commit", c.commit)
		for role, s := range stores {
			require.EventuallyWithT(t, func(collect *assert.CollectT) {
				copies, err := s.Copies(t.Context())
				assert.Equal(collect, c.want, copies)
				if c.want == blocked {
					assert.ErrorContains(collect, err, "commits are blocked")
				}
			}, patience, poll, "%+v as %s", c, role)
		}
	}
}
