package postgres_test

import (
	"context"
	"log/slog"
	"math"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq/broker/internal/store"
	"github.com/lanemq/lanemq/broker/internal/store/postgres"
	"github.com/lanemq/lanemq/broker/internal/store/storetest"
	"github.com/lanemq/lanemq/internal/testenv"
)

const (
	patience = 30 * time.Second
	poll     = 10 * time.Millisecond
)

func TestMain(m *testing.M) { testenv.Main(m) }

func TestConformance(t *testing.T) {
	t.Parallel()
	url := testenv.Postgres(t)
	// The store must not depend on the database's defaults.
	setDefaults(t, url, "default_transaction_isolation = serializable", "search_path = nowhere")
	storetest.Run(t, func(t *testing.T) storetest.Open {
		schema := `"'; $1 ` + t.Name()[len("TestConformance/"):]
		return func() (store.Store, error) { return tryOpen(t, url, schema) }
	})
}

func tryOpen(t *testing.T, url, schema string) (*postgres.Store, error) {
	config, err := postgres.Parse(url, schema)
	if err != nil {
		return nil, err
	}
	return config.Open(t.Context(), slog.New(slog.DiscardHandler))
}

// open returns a store in which the partitions are at epoch 1.
func open(t *testing.T, url string, partitions ...uint64) *postgres.Store {
	t.Helper()
	s, err := tryOpen(t, url, "")
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, s.Close()) })
	for _, partition := range partitions {
		require.NoError(t, s.Claim(t.Context(), partition, 0))
	}
	return s
}

// session is a connection beside the store's.
type session struct {
	t    *testing.T
	conn *pgx.Conn
}

func connect(t *testing.T, url string) session {
	t.Helper()
	conn, err := pgx.Connect(t.Context(), url+"&target_session_attrs=read-write")
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close(context.Background()) })
	return session{t, conn}
}

func (s session) exec(statements ...string) {
	s.t.Helper()
	for _, sql := range statements {
		_, err := s.conn.Exec(s.t.Context(), sql)
		require.NoError(s.t, err, sql)
	}
}

func (s session) number(sql string) (n int) {
	s.t.Helper()
	require.NoError(s.t, s.conn.QueryRow(s.t.Context(), sql).Scan(&n), sql)
	return n
}

func (s session) await(want int, sql string) {
	s.t.Helper()
	for deadline := time.Now().Add(patience); s.number(sql) != want; time.Sleep(poll) {
		require.True(s.t, time.Now().Before(deadline), "%s is not %d", sql, want)
	}
}

// ours selects the connections of the stores in this database.
const ours = " FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'lanemq'"

func setDefaults(t *testing.T, url string, settings ...string) {
	db := connect(t, url)
	for _, setting := range settings {
		db.exec("ALTER DATABASE " + db.conn.Config().Database + " SET " + setting)
	}
}

func at(n uint64) store.Position { return store.Position{NextOffset: n, Sequence: n} }

// appending is a write of batch n at epoch 1.
func appending(partition, n uint64, data string) store.Write {
	return store.Write{Partition: partition, Epoch: 1, Batches: []store.Batch{{Position: at(n), Data: []byte(data)}}}
}

func write(t *testing.T, s store.Store, writes ...store.Write) {
	t.Helper()
	fenced, err := s.Write(t.Context(), writes)
	require.NoError(t, err)
	require.Equal(t, make([]bool, len(writes)), fenced)
}

func read(t *testing.T, s store.Store, partition uint64) (all []string) {
	t.Helper()
	batches, err := s.ReadBatches(t.Context(), partition, store.Position{}, math.MaxInt)
	require.NoError(t, err)
	for _, batch := range batches {
		all = append(all, string(batch))
	}
	return all
}

// start runs call in the background, and returns a function that waits for it.
func start(call func() error) (wait func() error) {
	done := make(chan error, 1)
	go func() { done <- call() }()
	return func() error { return <-done }
}
