package postgres_test

import (
	"context"
	"fmt"
	"log/slog"
	"net/url"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	journal "github.com/lanemq/lanemq/broker/internal/store/postgres"
	"github.com/lanemq/lanemq/broker/internal/window"
	"github.com/lanemq/lanemq/broker/internal/window/postgres"
	"github.com/lanemq/lanemq/broker/internal/window/windowtest"
	"github.com/lanemq/lanemq/internal/testenv"
	"github.com/lanemq/lanemq/internal/testenv/proxy"
)

var (
	partition = window.Partition{ID: 1}
	entries   = windowtest.Entries(0, 100, windowtest.Epoch)
	ids       = windowtest.IDs(entries)
	first     = windowtest.Addition(0, time.Hour, entries)
	quiet     = slog.New(slog.DiscardHandler)
)

func TestMain(m *testing.M) {
	windowtest.Seed(20, 40)
	testenv.Main(m)
}

func open(t testing.TB, url, schema string) *postgres.Store {
	t.Helper()
	s, err := postgres.New(url, schema, quiet)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, s.Close()) })
	return s
}

// sql runs a statement beside the store, and returns its one number, if any.
func sql(t testing.TB, url, statement string) (n int64) {
	t.Helper()
	conn, err := pgx.Connect(t.Context(), url+"&target_session_attrs=read-write")
	require.NoError(t, err)
	defer conn.Close(t.Context())
	rows, _ := conn.Query(t.Context(), statement)
	_, err = pgx.ForEachRow(rows, []any{&n}, func() error { return nil })
	require.NoError(t, err, statement)
	return n
}

func subject(t testing.TB, url, schema string) windowtest.Subject {
	return windowtest.Subject{Store: open(t, url, schema), Peer: open(t, url, schema), Bytes: func() int64 {
		return sql(t, url, `SELECT coalesce(sum(pg_total_relation_size(c.oid)), 0) FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
			WHERE relkind = 'r' AND nspname = $q$`+schema+`$q$`)
	}}
}

func TestConformance(t *testing.T) {
	url, n := testenv.Postgres(t), 0
	windowtest.Run(t, func(t testing.TB) windowtest.Subject {
		n++
		return subject(t, url, fmt.Sprint(`"'; $1 `, n))
	})
}

func BenchmarkStore(b *testing.B) {
	windowtest.Benchmark(b, func(t testing.TB) windowtest.Subject {
		url := testenv.ReplicatedPostgres(t, 0).URL() // a local process, whose CPU time can be read
		s := subject(t, url, "dedup")
		s.ServerCPU = func() time.Duration {
			return familyCPU(t, sql(t, url, `SELECT split_part(pg_read_file('postmaster.pid'), E'\n', 1)::bigint`))
		}
		return s
	})
}

// familyCPU is the CPU time of a process and its children, on Linux.
func familyCPU(t testing.TB, pid int64) (total time.Duration) {
	children, err := os.ReadFile(fmt.Sprintf("/proc/%d/task/%[1]d/children", pid))
	require.NoError(t, err)
	for _, process := range append(strings.Fields(string(children)), fmt.Sprint(pid)) {
		stat, err := os.ReadFile("/proc/" + process + "/stat")
		if err != nil {
			continue // It has ended, and counts as its parent's.
		}
		_, fields, _ := strings.Cut(string(stat), ") ")
		for _, field := range strings.Fields(fields)[11:15] {
			ticks, err := strconv.Atoi(field)
			require.NoError(t, err)
			total += time.Duration(ticks) * 10 * time.Millisecond
		}
	}
	return total
}

func TestManyNodesMigrateBesideTheJournal(t *testing.T) {
	url := testenv.Postgres(t)
	var g errgroup.Group
	for range 4 {
		s := open(t, url, "")
		g.Go(func() error { return s.Check(t.Context()) })
		g.Go(func() error {
			config, err := journal.Parse(url, "")
			if err != nil {
				return err
			}
			store, err := config.Open(t.Context(), quiet)
			if err != nil {
				return err
			}
			return store.Close()
		})
	}
	require.NoError(t, g.Wait())
	assert.EqualValues(t, 2, sql(t, url, `SELECT count(*) FROM lanemq_broker.formats`))
	assert.Zero(t, sql(t, url, `SELECT count(*) FROM lanemq_broker.window_marks`), "Check writes nothing")
}

func TestANewerFormatIsRefused(t *testing.T) {
	url := testenv.Postgres(t)
	running := open(t, url, "")
	require.NoError(t, running.Check(t.Context()))
	sql(t, url, `UPDATE lanemq_broker.formats SET version = 2`)
	_, err := open(t, url, "").Add(t.Context(), partition, first)
	for _, err := range []error{err, running.Check(t.Context())} {
		assert.ErrorContains(t, err, "newer version of LaneMQ")
		assert.NotErrorIs(t, err, window.ErrUnreachable)
	}
}

func TestADroppedSchemaIsMadeAgain(t *testing.T) {
	url := testenv.Postgres(t)
	s := open(t, url, "")
	windowtest.Add(t, s, partition, first)
	windowtest.Expect(t, s, partition, ids, first.To, entries)
	sql(t, url, `DROP SCHEMA lanemq_broker CASCADE`)
	windowtest.Expect(t, s, partition, ids, window.Mark{}, nil)
	windowtest.Add(t, s, partition, first)
}

func TestExpireFinishesAnInterruptedClear(t *testing.T) {
	url := testenv.Postgres(t)
	s := open(t, url, "")
	windowtest.Add(t, s, partition, first)
	sql(t, url, `UPDATE lanemq_broker.window_marks SET retired = true`)
	windowtest.Expect(t, s, partition, ids, window.Mark{}, nil)
	require.NoError(t, s.Expire(t.Context(), partition, 0))
	assert.Zero(t, sql(t, url, `SELECT (SELECT count(*) FROM lanemq_broker.window_ids) + count(*) FROM lanemq_broker.window_marks`))
}

func TestErrorsSayWhetherToWaitAndHoldNoPassword(t *testing.T) {
	_, err := postgres.New("postgres://user:secret@127.0.0.1:port/db", "", quiet)
	require.Error(t, err)
	assert.NotContains(t, err.Error(), "secret")

	u, err := url.Parse(testenv.Postgres(t))
	require.NoError(t, err)
	wrong := *u
	wrong.User = url.UserPassword("postgres", "secret")
	err = open(t, wrong.String(), "").Check(t.Context())
	require.ErrorContains(t, err, "password authentication failed")
	assert.NotErrorIs(t, err, window.ErrUnreachable)
	assert.NotContains(t, err.Error(), "secret")

	network := proxy.Start(t, u.Host)
	u.Host = network.Addr()
	network.Refuse()
	s := open(t, u.String(), "")
	require.ErrorIs(t, s.Check(t.Context()), window.ErrUnreachable)
	network.Restore()
	windowtest.Add(t, s, partition, first)

	network.Freeze()
	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	_, _, err = s.Lookup(ctx, partition, ids)
	require.ErrorIs(t, err, window.ErrUnreachable)
	network.Restore()
	windowtest.Expect(t, s, partition, ids, first.To, entries)
}

func TestAFailoverLeavesAnEarlierStateOrTheSame(t *testing.T) {
	servers := testenv.ReplicatedPostgres(t, 1)
	s := open(t, servers.URL(), "")
	for n := range uint64(len(entries)) {
		windowtest.Add(t, s, partition, windowtest.Addition(n, time.Hour, entries[n:n+1]))
	}
	servers.KillPrimary()
	require.ErrorIs(t, s.Check(t.Context()), window.ErrUnreachable)
	servers.Promote()

	mark, _, err := s.Lookup(t.Context(), partition, nil)
	require.NoError(t, err)
	windowtest.Expect(t, s, partition, ids, windowtest.Mark(mark.Count), entries[:mark.Count])
	windowtest.Add(t, s, partition, windowtest.Addition(mark.Count, time.Hour, entries[mark.Count:]))
	windowtest.Expect(t, s, partition, ids, windowtest.Mark(mark.Count+1), entries)
}

func TestACommitWaitsForNoStandby(t *testing.T) {
	url := testenv.ReplicatedPostgres(t, 0).URL()
	sql(t, url, `ALTER SYSTEM SET synchronous_standby_names = 'absent'`)
	sql(t, url, `SELECT pg_reload_conf()::integer`)
	require.Eventually(t, func() bool {
		return sql(t, url, `SELECT length(current_setting('synchronous_standby_names'))`) > 0
	}, time.Minute, 10*time.Millisecond)
	windowtest.Add(t, open(t, url, ""), partition, first)
}
