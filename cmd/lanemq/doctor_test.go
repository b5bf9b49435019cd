package main

import (
	"crypto/x509"
	"encoding/json"
	"fmt"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/broker"
	"github.com/lanemq/lanemq/internal/brokertest"
	"github.com/lanemq/lanemq/internal/certs/certtest"
	"github.com/lanemq/lanemq/internal/diagnosis"
	"github.com/lanemq/lanemq/internal/testenv"
	"github.com/lanemq/lanemq/internal/testenv/proxy"
)

// faults has what is not ok, by "KIND CHECK LEVEL", as the finding and its advice.
type faults map[string]string

// doctor also checks the exit status, and that each fault has advice.
func doctor(t *testing.T, args ...string) faults {
	t.Helper()
	c := execute(t, "", append([]string{"doctor", "--json", "--timeout", "1m"}, args...)...)
	receive(t, c.done)
	require.NotEmpty(t, c.stdout.String(), c.stderr.String())
	found, status := faults{}, 0
	for line := range strings.Lines(c.stdout.String()) {
		var f diagnosis.Finding
		require.NoError(t, json.Unmarshal([]byte(line), &f))
		require.Equal(t, f.Level == diagnosis.OK, f.Advice == "", line)
		if f.Level != diagnosis.OK {
			found[strings.Fields(f.Subject)[0]+" "+f.Check+" "+f.Level] += f.Subject + ": " + f.Found + "; " + f.Advice
		}
		if f.Level == diagnosis.Failure {
			status = 1
		}
	}
	require.Equal(t, status, c.status, c.stderr.String())
	return found
}

// are takes a pattern for each fault.
func (f faults) are(t *testing.T, want faults) {
	t.Helper()
	require.Len(t, f, len(want))
	for key, pattern := range want {
		require.Regexp(t, pattern, f[key], "%s of %v", key, f)
	}
}

func runSQL(t *testing.T, url, sql string) (changed int64) {
	t.Helper()
	conn, err := pgx.Connect(t.Context(), url)
	require.NoError(t, err)
	defer conn.Close(t.Context())
	tag, err := conn.Exec(t.Context(), sql)
	require.NoError(t, err)
	return tag.RowsAffected()
}

func awaitRow(t *testing.T, url, query string) {
	t.Helper()
	deadline := time.Now().Add(patience)
	for runSQL(t, url, query) == 0 {
		require.True(t, time.Now().Before(deadline), query)
	}
}

func TestDoctorFindsEachUnsafeSettingOfPostgreSQL(t *testing.T) {
	servers := testenv.ReplicatedPostgres(t, 2)
	url := servers.URL()
	set := func(name, value string) {
		runSQL(t, url, fmt.Sprintf("ALTER SYSTEM SET %s = '%s'", name, value))
		runSQL(t, url, "SELECT pg_reload_conf()")
		awaitRow(t, url, fmt.Sprintf("SELECT WHERE current_setting('%s') = '%s'", name, value))
	}
	both := func(url string, each faults) {
		t.Helper()
		want := faults{}
		for key, pattern := range each {
			want["store "+key], want["database "+key] = pattern, pattern
		}
		doctor(t, "--store", url, "--db", url).are(t, want)
	}
	wait := func(names, roles string) {
		set("synchronous_standby_names", names)
		awaitRow(t, url, "SELECT FROM pg_stat_replication HAVING string_agg(sync_state, ' ' ORDER BY application_name) = '"+roles+"'")
	}
	both(url, faults{"tables warning": "has none"})
	require.Zero(t, runSQL(t, url, "SELECT FROM pg_namespace WHERE nspname LIKE 'lanemq%'"), "it changes nothing")
	execute(t, "", "migrate", "--db", url, "--only", "outbox").succeeds(t)
	brokertest.Start(t, broker.Config{Stores: []string{url}, NodeLease: time.Minute}).Stop()
	runSQL(t, url, `CREATE ROLE plain LOGIN PASSWORD 'plain'; GRANT USAGE ON SCHEMA lanemq, lanemq_broker TO plain;
		GRANT SELECT ON lanemq.formats, lanemq_broker.formats TO plain`)
	unprivileged := url + "&user=plain&password=plain"
	both(url, nil)
	both(unprivileged, nil)

	both(url+"&synchronous_commit=off", faults{"synchronous_commit failure": "a crash can lose", "standbys warning": "promote no standby"})
	both(url+"&synchronous_commit=remote_write", faults{"synchronous_commit failure": "a failover can lose", "standbys warning": "promote no standby"})
	both(url+"&default_transaction_read_only=on", faults{"connection failure": "read-only.*name the primary"})
	standby := parseURL(t, url)
	standby.Host = strings.Split(standby.Host, ",")[1]
	both(standby.String(), faults{"connection failure": "read-only.*name the primary"})

	wait("server1", "sync async")
	for _, url := range []string{url, unprivileged} {
		both(url, faults{"standbys warning": `asynchronous: \["server2"\].*never promote`})
	}
	wait("FIRST 1 (server1, server2)", "sync potential")
	both(url, faults{"standbys warning": `asynchronous: \["server2"\]`})
	wait("ANY 1 (*)", "quorum quorum")
	both(url, faults{"standbys warning": "only 1 of.*received the most"})
	wait("", "async async")
	both(url, faults{"standbys warning": `asynchronous: \["server1" "server2"\]`})
	wait("FIRST 3 (server1, server2, absent)", "sync sync")
	both(url, faults{"standbys failure": "waits for 3, and has 2"})
	wait("FIRST 2 (server1, server2)", "sync sync")

	runSQL(t, url, "UPDATE lanemq.formats SET version = 99; UPDATE lanemq_broker.formats SET version = 99")
	set("fsync", "off")
	set("full_page_writes", "off")
	both(url, faults{"fsync failure": "SET fsync = on", "full_page_writes warning": "SET full_page_writes = on", "tables failure": "newer"})
}

func TestDoctorShowsNoPassword(t *testing.T) {
	url := parseURL(t, testenv.Postgres(t))
	wrong := "postgres://postgres:hunter2@" + url.Host + url.Path
	found := doctor(t, "--store", wrong, "--store", "postgres://u:hunter2@"+url.Host+":x/db", "--db", wrong, "--dedup", "mysql://u:hunter2@"+url.Host)
	found.are(t, faults{
		"store connection failure": "password authentication failed.*not valid", "database connection failure": "password authentication failed",
		"dedup connection failure": "must be a Redis or PostgreSQL URL",
	})
	require.NotContains(t, fmt.Sprint(found), "hunter2")
}

func TestDoctorLooksAtADedupStore(t *testing.T) {
	database := testenv.Postgres(t)
	doctor(t, "--dedup", database).are(t, faults{"dedup tables warning": "has none"})
	doctor(t, "--dedup", database).are(t, faults{"dedup tables warning": "has none"}) // It made none.

	servers := testenv.RedisSentinel(t)
	url := servers.PrimaryURL()
	doctor(t, "--dedup", servers.URL()).are(t, nil)
	doctor(t, "--dedup", servers.ReplicaURL()).are(t, faults{"dedup connection failure": "replica.*name the primary"})
	testenv.RedisDo(t, url, "CONFIG", "SET", "maxmemory-policy", "allkeys-lru")
	doctor(t, "--dedup", url).are(t, faults{"dedup settings failure": "noeviction.*allkeys-lru"})
	testenv.RedisDo(t, url, "ACL", "SETUSER", "blind", "on", ">blind", "~*", "+@all", "-info")
	host := parseURL(t, url).Host
	doctor(t, "--dedup", "redis://blind:blind@"+host).are(t, faults{"dedup settings warning": "may not run INFO"})
	doctor(t, "--dedup", "redis://:wrong@"+host).are(t, faults{"dedup connection failure": "check the URL's user, password"})
}

func TestDoctorGivesUpOnSilentServers(t *testing.T) {
	silent := proxy.Start(t, brokertest.Start(t, broker.Config{}).Addr())
	silent.Freeze()
	database := "postgres://u@" + silent.Addr() + "/db"
	doctor(t, "--timeout", "200ms", "--addr", silent.Addr(), "--store", database, "--db", database, "--dedup", "redis://"+silent.Addr()).are(t, faults{
		"broker connection failure": "unavailable", "store connection failure": "start PostgreSQL",
		"database connection failure": "is up", "dedup connection failure": "start Redis",
	})
}

func TestDoctorLooksAtAFolderAndAtSQLite(t *testing.T) {
	dir := t.TempDir()
	data, db := filepath.Join(dir, "not", "made"), "sqlite:"+filepath.Join(dir, "shop.db")
	doctor(t, "--data", data, "--min-free-bytes", "1", "--db", db).are(t, faults{
		"folder store warning": "is mounted", "database connection failure": "no such file",
	})
	require.NoDirExists(t, filepath.Dir(data))
	execute(t, "", "migrate", "--db", db).succeeds(t)
	brokertest.Start(t, broker.Config{Dir: data})
	doctor(t, "--data", data, "--min-free-bytes", "1", "--db", db).are(t, nil)
	doctor(t, "--data", data, "--min-free-bytes", "1000000TiB").are(t, faults{"folder free space failure": "make room"})

	usage, err := vfs.Default.GetDiskUsage(dir)
	require.NoError(t, err)
	low := []string{"doctor", "--data", data, "--min-free-bytes", fmt.Sprint(usage.AvailBytes / 2)}
	assert.Regexp(t, `^folder .*\n  ok +store .*\n  WARNING  free space  \d+ MiB .*\n +To do: make room.*\n\n`+
		`2 checks: 0 failures, 1 warning\nNot checked: a running broker \(--addr\), .*\n$`, execute(t, "", low...).succeeds(t))
	execute(t, "", append(low, "--strict")...).fails(t, "1 warning")
	execute(t, "", "doctor", "--data", data, "--db=").fails(t, "--db is empty")
}

func TestDoctorLooksAtARunningBroker(t *testing.T) {
	b := brokertest.Start(t, broker.Config{CheckAfter: time.Millisecond})
	t.Setenv("LANEMQ_ADDR", b.Addr())
	execute(t, "", "topic", "create", "orders").succeeds(t)
	doctor(t).are(t, nil)

	execute(t, "", "domain", "set", "clicks", "--consistency", "eventual").succeeds(t)
	execute(t, "", "topic", "create", "scans", "--consistency", "eventual").succeeds(t)
	client := b.Client()
	producer, err := client.NewProducer(lanemq.ProducerConfig{Group: "shop"})
	require.NoError(t, err)
	tx, err := producer.NewTransaction(t.Context(), lanemq.Message{Topic: "orders", Key: "k"})
	require.NoError(t, err)
	require.NoError(t, producer.Prepare(t.Context(), tx))
	eventually(t, func() bool { return topicStatus(t, client, "orders").InDoubt == 1 })
	doctor(t).are(t, faults{
		"broker consistency warning": "eventual topics.*: scans;.*eventual domains.*: clicks;",
		"broker halves warning":      "1 in doubt.*group shop.*lane of orders",
	})
}

func TestDoctorNamesAPartitionThatDoesNotWork(t *testing.T) {
	store := testenv.Postgres(t)
	b := brokertest.Start(t, broker.Config{Stores: []string{store}, NodeLease: time.Minute})
	t.Setenv("LANEMQ_ADDR", b.Addr())
	execute(t, "a\n", "publish", "broken").succeeds(t)
	b.Stop()
	require.NotZero(t, runSQL(t, store, `UPDATE lanemq_broker.batches SET data = data || '\x00'::bytea`))
	runSQL(t, store, `UPDATE lanemq_broker.chunks SET data = data || '\x00'::bytea`)
	b.Restart()
	execute(t, "a\n", "publish", "sound").succeeds(t)
	execute(t, "a\n", "publish", "broken").fails(t, "corrupt")
	doctor(t).are(t, faults{"broker partitions failure": `unavailable: broken\[0\]: corrupt`})
}

func TestDoctorNamesAStoreThatNoNodeHas(t *testing.T) {
	cfg := broker.Config{Stores: []string{testenv.Postgres(t), testenv.Postgres(t)}, NodeLease: time.Minute}
	whole := brokertest.Start(t, cfg)
	eventually(t, func() bool {
		status, err := whole.Client().Admin().Cluster(t.Context())
		return err == nil && len(status.Stores) == 2 && status.Stores[1].Problem == ""
	})
	execute(t, "", "topic", "create", "orders", "--partitions", "2", "--addr", whole.Addr()).succeeds(t)
	whole.Stop()
	cfg.Stores = cfg.Stores[:1]
	addr := brokertest.Start(t, cfg).Addr()
	// The missing partition takes the whole timeout, and one so short may also cut a sound answer off.
	var found faults
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); {
		found = doctor(t, "--addr", addr, "--timeout", "1s")
		if strings.Contains(found["broker stores failure"], "every node has its --store") &&
			strings.Contains(found["broker partitions failure"], "without a primary: orders[") {
			return
		}
	}
	t.Fatal(found)
}

func TestDoctorLooksAtTokensAndCertificates(t *testing.T) {
	const root = "a-root-token-that-is-long-enough"
	files := certtest.New(t) // for a day
	s := startServer(t, "--data", t.TempDir(), "--root-token", root, "--tls-cert", files.Cert, "--tls-key", files.Key)
	t.Setenv("LANEMQ_ADDR", s.addr)
	t.Setenv("LANEMQ_TLS_CA", files.CA)
	doctor(t).are(t, faults{"broker authentication failure": "LANEMQ_TOKEN"})
	doctor(t, "--token", root).are(t, faults{"broker certificates warning": "replace the certificate"})

	execute(t, "a\n", "publish", "orders", "--token", root).succeeds(t)
	limited := execute(t, "", "user", "create", "checkout", "--publish", "orders", "--token", root).succeeds(t)
	found := doctor(t, "--token", limited)
	require.Contains(t, fmt.Sprint(found), "administrator's token")
	for key := range found {
		require.NotContains(t, key, diagnosis.Failure, "a lack of rights is no fault of the broker's")
	}
}

func TestExposureAndCertificatesAreJudged(t *testing.T) {
	levels := func(judge func(*diagnosis.Report)) string {
		var r diagnosis.Report
		judge(&r)
		return strings.Join(pluck(r.Findings, func(f diagnosis.Finding) string { return f.Level }), " ")
	}
	for _, c := range []struct {
		addrs, user string
		secure      bool
		want        string
	}{
		{"127.0.0.1:1,localhost:1,[::1]:1", "", false, "ok ok"},
		{"127.0.0.1:1,[::]:1", "", false, "warning warning"},
		{"broker:1", "root", false, "ok warning"},
		{"broker:1", "", true, "warning ok"},
	} {
		assert.Equal(t, c.want, levels(func(r *diagnosis.Report) { judgeExposure(r, splitAddrs(c.addrs), c.user, c.secure) }), c)
	}
	now := time.Now()
	for left, want := range map[time.Duration]string{-time.Second: "failure", renewWithin - time.Second: "warning", renewWithin: "ok"} {
		assert.Equal(t, want, levels(func(r *diagnosis.Report) { judgeCertificate(r, &x509.Certificate{NotAfter: now.Add(left)}, now) }))
	}
}
