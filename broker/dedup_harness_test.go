package broker_test

import (
	"context"
	"fmt"
	"net/url"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"github.com/jackc/pgx/v5"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/broker"
	"github.com/lanemq/lanemq/internal/brokertest"
	"github.com/lanemq/lanemq/internal/testenv"
)

// someIDs is more than a primary keeps in memory, so that the dedup store has to answer.
const someIDs = 600

// index is where a node keeps its dedup IDs.
type index string

const (
	inPebble   index = "Pebble"
	inOwnStore index = "the cluster's PostgreSQL"
	inPostgres index = "PostgreSQL"
	inRedis    index = "Redis"
)

var (
	everyIndex     = []index{inPebble, inOwnStore, inPostgres, inRedis}
	clusterIndexes = []index{inOwnStore, inPostgres, inRedis}
	folderIndexes  = []index{inPebble, inPostgres, inRedis}
	sharedIndexes  = []index{inPostgres, inRedis}
)

func eachIndex(t *testing.T, indexes []index, test func(*testing.T, broker.Config)) {
	t.Parallel()
	for _, in := range indexes {
		t.Run(string(in), func(t *testing.T) {
			t.Parallel()
			cfg := broker.Config{NodeLease: 10 * time.Second}
			switch in {
			case inPebble:
				cfg.Dir = t.TempDir()
			case inPostgres:
				cfg.Dedup = testenv.Postgres(t)
			case inRedis:
				cfg.Dedup = testenv.Redis(t)
			case inOwnStore:
			}
			if in != inPebble {
				cfg.Stores = []string{testenv.Postgres(t)}
			}
			test(t, cfg)
		})
	}
}

// withIDs returns messages of one key whose dedup IDs are their IDs.
func withIDs(prefix string, count int) (messages []lanemq.Message) {
	for n := range count {
		id := fmt.Sprint(prefix, "-", n)
		messages = append(messages, lanemq.Message{Topic: topic, Key: "A", ID: id, DedupID: id})
	}
	return messages
}

// await checks on the test's own goroutine, so condition may fail the test.
func await(t *testing.T, what string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !condition(); time.Sleep(5 * poll) {
		require.False(t, time.Now().After(deadline), "timed out waiting until %s", what)
	}
}

// publishAll tries each message until it is stored or a duplicate.
func (u user) publishAll(messages []lanemq.Message) (acks []lanemq.Ack) {
	u.t.Helper()
	await(u.t, "the messages are taken", func() bool {
		answers, _ := u.Publish(u.t.Context(), messages[len(acks):]...)
		for _, ack := range answers {
			if ack.Err != nil {
				require.ErrorIs(u.t, ack.Err, lanemq.ErrUnavailable)
				require.True(u.t, lanemq.Retryable(ack.Err), ack.Err)
				return false
			}
			acks = append(acks, ack)
		}
		return true
	})
	return acks
}

func (u user) requireNew(messages []lanemq.Message) {
	u.t.Helper()
	for _, ack := range u.publishAll(messages) {
		require.False(u.t, ack.Duplicate, "%s was never stored", ack.ID)
	}
}

// requireDuplicates takes the offset of the first one's original.
func (u user) requireDuplicates(messages []lanemq.Message, first int) {
	u.t.Helper()
	for i, ack := range u.publishAll(messages) {
		require.Equal(u.t, lanemq.Ack{ID: messages[i].ID, Offset: uint64(first + i), Duplicate: true}, ack)
	}
}

// requireHolds consumes all that is unconfirmed.
func (u user) requireHolds(parts ...[]lanemq.Message) {
	u.t.Helper()
	var want []string
	for _, m := range slices.Concat(parts...) {
		want = append(want, m.ID)
	}
	ids, consumer := u.subscribe(nil)
	require.Equal(u.t, want, take(u.t, ids, len(want)))
	require.NoError(u.t, consumer.Close())
	require.Empty(u.t, ids)
	require.Zero(u.t, must(u.Admin().Topic(u.t.Context(), topic)).Groups["g"].Backlog)
}

func (u user) setWindow(window time.Duration) {
	require.NoError(u.t, u.Admin().ConfigureTopic(u.t.Context(), topic, lanemq.Settings{DedupWindow: window}))
}

func runSQL(t *testing.T, database, sql string) {
	conn := must(pgx.Connect(t.Context(), database))
	defer conn.Close(context.Background())
	must(conn.Exec(t.Context(), sql))
}

func countSQL(t *testing.T, database, sql string) (n int) {
	conn := must(pgx.Connect(t.Context(), database))
	defer conn.Close(context.Background())
	require.NoError(t, conn.QueryRow(t.Context(), sql).Scan(&n))
	return n
}

func redisClient(server string) *redis.Client {
	return redis.NewClient(&redis.Options{Addr: hostOf(server), Password: passwordOf(server), Protocol: 2})
}

// indexed counts the IDs in the dedup store itself. For Pebble it restarts the node.
func indexed(t *testing.T, b *brokertest.Broker, cfg broker.Config) (n int) {
	const rows = "SELECT count(*) FROM lanemq_broker.window_ids"
	switch {
	case strings.HasPrefix(cfg.Dedup, "redis"):
		client := redisClient(cfg.Dedup)
		defer client.Close()
		for _, key := range must(client.Keys(t.Context(), "*").Result()) {
			for field, bucket := range must(client.HGetAll(t.Context(), key).Result()) {
				if field != "state" {
					n += len(bucket) / 32
				}
			}
		}
		return n
	case cfg.Dedup != "":
		return countSQL(t, cfg.Dedup, rows)
	case cfg.Dir == "":
		return countSQL(t, cfg.Stores[0], rows)
	}
	time.Sleep(30 * poll) // so that the node gets something done between two restarts
	b.Stop()
	defer b.Restart()
	db := must(pebble.Open(filepath.Join(cfg.Dir, "dedup"), &pebble.Options{ReadOnly: true, Logger: quietPebble{pebble.DefaultLogger}}))
	defer db.Close()
	entries := must(db.NewIter(&pebble.IterOptions{LowerBound: []byte("e"), UpperBound: []byte("f")}))
	defer entries.Close()
	for entries.First(); entries.Valid(); entries.Next() {
		n++
	}
	return n
}

type quietPebble struct{ pebble.Logger }

func (quietPebble) Infof(string, ...any) {}

func awaitIndexed(t *testing.T, b *brokertest.Broker, cfg broker.Config, want int) {
	t.Helper()
	await(t, fmt.Sprintf("the dedup store has %d IDs", want), func() bool { return indexed(t, b, cfg) == want })
}

func hostOf(server string) string { return must(url.Parse(server)).Host }
func portOf(server string) string { return must(url.Parse(server)).Port() }

func passwordOf(server string) string {
	password, _ := must(url.Parse(server)).User.Password()
	return password
}

func withPassword(server, password string) string {
	return strings.Replace(server, passwordOf(server), password, 1)
}
