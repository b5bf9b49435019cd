package postgres_test

import (
	"bytes"
	"fmt"
	"log/slog"
	"math"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq/broker/internal/catalog"
	"github.com/lanemq/lanemq/broker/internal/store"
	"github.com/lanemq/lanemq/broker/internal/store/postgres"
	"github.com/lanemq/lanemq/internal/testenv"
)

const waitingForLocks = "SELECT count(*)" + ours + " AND wait_event_type = 'Lock'"

// shapes has a write of batch 1 for each of the store's statements.
var shapes = map[string]func(partition uint64) store.Write{
	"one batch": func(partition uint64) store.Write { return appending(partition, 1, "late") },
	"two batches": func(partition uint64) store.Write {
		w := appending(partition, 1, "late")
		w.Batches = append(w.Batches, store.Batch{Position: at(2), Data: []byte("later")})
		return w
	},
	"a checkpoint": func(partition uint64) store.Write {
		w := appending(partition, 1, "late")
		w.Chunks = []store.Chunk{{Key: "a", Data: []byte("1")}}
		return w
	},
}

func TestAClaimAndAnUncommittedAppend(t *testing.T) {
	t.Parallel()
	url := testenv.Postgres(t)
	setDefaults(t, url, "default_transaction_isolation = 'repeatable read'", "lock_timeout = 1")
	old, successor := open(t, url), open(t, url)
	var partition uint64
	for name, shape := range shapes {
		t.Run("the claim waits for "+name, func(t *testing.T) {
			partition++
			require.NoError(t, old.Claim(t.Context(), partition, 0))
			// An uncommitted row in its place stalls the append after its check of the epoch.
			blocker, db := connect(t, url), connect(t, url)
			blocker.exec("SET lock_timeout = 0", "BEGIN", fmt.Sprintf("INSERT INTO lanemq_broker.batches VALUES (%d, 1, 1, '')", partition))
			var fenced []bool
			written := start(func() (err error) { fenced, err = old.Write(t.Context(), []store.Write{shape(partition)}); return err })
			db.await(1, waitingForLocks)
			claimed := start(func() error { return successor.Claim(t.Context(), partition, 1) })
			db.await(2, waitingForLocks)
			blocker.exec("ROLLBACK")

			require.NoError(t, claimed())
			assert.Contains(t, read(t, successor, partition), "late")
			require.NoError(t, written())
			assert.Equal(t, []bool{false}, fenced)
		})
		t.Run("the claim fences "+name, func(t *testing.T) {
			partition++
			require.NoError(t, old.Claim(t.Context(), partition, 0))
			// The write begins while its epoch is still the visible one.
			claimer := connect(t, url)
			claimer.exec("SET lock_timeout = 0", "BEGIN", fmt.Sprint("UPDATE lanemq_broker.partitions SET epoch = 2 WHERE id = ", partition))
			var fenced []bool
			written := start(func() (err error) { fenced, err = old.Write(t.Context(), []store.Write{shape(partition)}); return err })
			connect(t, url).await(1, waitingForLocks)
			claimer.exec("COMMIT")

			require.NoError(t, written())
			assert.Equal(t, []bool{true}, fenced)
			assert.Empty(t, read(t, successor, partition))
		})
	}
}

func TestWritesInOppositeOrdersDoNotDeadlock(t *testing.T) {
	t.Parallel()
	partitions := []uint64{1, 2, 3, 4, 5, 6, 7, math.MaxUint64}
	s := open(t, testenv.Postgres(t), partitions...)
	var writers sync.WaitGroup
	for side := range uint64(2) {
		writers.Go(func() {
			for n := range uint64(100) {
				var writes []store.Write
				for _, partition := range partitions {
					writes = append(writes, appending(partition, 2*n+side, fmt.Sprint(partition)))
				}
				if side == 1 {
					slices.Reverse(writes)
				}
				if _, err := s.Write(t.Context(), writes); !assert.NoError(t, err) {
					return
				}
			}
		})
	}
	writers.Wait()
	for _, partition := range partitions {
		assert.Equal(t, slices.Repeat([]string{fmt.Sprint(partition)}, 200), read(t, s, partition))
	}
}

func TestTheEdgesOfAWrite(t *testing.T) {
	t.Parallel()
	s := open(t, testenv.Postgres(t), 1)
	write(t, s)
	write(t, s, store.Write{Partition: 1, Epoch: 1})
	write(t, s, appending(1, 1, "kept"))
	write(t, s, appending(1, 2, "deleted"))
	write(t, s, store.Write{Partition: 1, Epoch: 1, Chunks: []store.Chunk{{Key: "a", Data: []byte("0")}, {Key: "b", Data: []byte("0")}}})
	write(t, s, store.Write{
		Partition: 1, Epoch: 1,
		Chunks:  []store.Chunk{{Key: "a"}, {Key: "a", Data: []byte("1")}, {Key: "b", Data: []byte("1")}, {Key: "b"}, {Key: "", Data: []byte{}}},
		Deletes: []store.Range{{From: at(2), To: at(math.MaxUint64)}, {From: at(2), To: at(3)}},
	})
	assert.Equal(t, []string{"kept"}, read(t, s, 1))
	chunks, err := s.ReadChunks(t.Context(), 1, "")
	require.NoError(t, err)
	assert.Equal(t, []store.Chunk{{Key: "", Data: []byte{}}, {Key: "a", Data: []byte("1")}}, chunks)
}

func TestTheCatalogDoesNotQueueBehindTheJournal(t *testing.T) {
	t.Parallel()
	url := testenv.Postgres(t)
	s, blocker, db := open(t, url, 1), connect(t, url), connect(t, url)
	blocker.exec("BEGIN", "LOCK lanemq_broker.batches")
	var stuck []func() error
	for n := range uint64(10) {
		stuck = append(stuck,
			start(func() error { _, err := s.Write(t.Context(), []store.Write{appending(1, n, "x")}); return err }),
			start(func() error { _, err := s.ReadBatches(t.Context(), 1, at(0), 1); return err }))
	}
	db.await(6, waitingForLocks)
	version, err := s.Swap(t.Context(), catalog.Entry{Key: "lease", Value: []byte("1")})
	require.NoError(t, err)
	assert.NotZero(t, version)
	assert.Equal(t, 8, db.number("SELECT count(*)"+ours))
	blocker.exec("COMMIT")
	for _, wait := range stuck {
		assert.NoError(t, wait())
	}
}

func TestAReadDetoastsOnlyWhatItReturnsAndReportsCorruption(t *testing.T) {
	t.Parallel()
	url := testenv.Postgres(t)
	s, db := open(t, url, 1), connect(t, url)
	large := strings.Repeat("x", 100_000)
	for n := range uint64(3) {
		write(t, s, appending(1, n, large))
	}
	var toast string
	require.NoError(t, db.conn.QueryRow(t.Context(), "SELECT reltoastrelid::regclass::text FROM pg_class WHERE relname = 'batches'").Scan(&toast))
	// The last batch gets a stray chunk; a deleted one would be read until it is pruned.
	// A TOAST table must pass for a plain one to be changed.
	kind := "UPDATE pg_class SET relkind = '%s' WHERE oid = '" + toast + "'::regclass"
	db.exec("BEGIN", fmt.Sprintf(kind, "r"),
		"INSERT INTO "+toast+" SELECT max(chunk_id), 1000, 'stray' FROM "+toast,
		fmt.Sprintf(kind, "t"), "COMMIT")

	batches, err := s.ReadBatches(t.Context(), 1, at(0), 2*len(large))
	require.NoError(t, err)
	assert.Len(t, batches, 2)
	_, err = s.ReadBatches(t.Context(), 1, at(0), 2*len(large)+1)
	assert.ErrorIs(t, err, store.ErrCorrupt)
}

func TestDropTakesAsManyStatementsAsItNeeds(t *testing.T) {
	t.Parallel()
	s := open(t, testenv.Postgres(t), 1)
	w := store.Write{Partition: 1, Epoch: 1}
	for n := range uint64(25_000) {
		w.Batches = append(w.Batches, store.Batch{Position: at(n), Data: []byte("x")})
	}
	write(t, s, w)
	require.NoError(t, s.Drop(t.Context(), 1))
	assert.Empty(t, read(t, s, 1))
}

func TestTheTablesLevelOff(t *testing.T) {
	t.Parallel()
	const batchBytes, chunkBytes, liveBatches, rounds, roundBatches = 256 << 10, 32 << 10, 64, 8, 128
	url := testenv.Postgres(t)
	s, db := open(t, url, 1), connect(t, url)
	data := bytes.Repeat([]byte("x"), batchBytes)
	var sizes []int
	for n := range uint64(rounds * roundBatches) {
		w := store.Write{Partition: 1, Epoch: 1, Batches: []store.Batch{{Position: at(n), Data: data}}}
		if n%4 == 0 && n > liveBatches {
			w.Chunks = []store.Chunk{{Key: "head", Data: data[:100]}, {Key: fmt.Sprint(n % 32), Data: data[:chunkBytes]}}
			w.Deletes = []store.Range{{To: at(n - liveBatches)}}
		}
		write(t, s, w)
		if (n+1)%roundBatches == 0 {
			sizes = append(sizes, db.number("SELECT (pg_total_relation_size('lanemq_broker.batches') + pg_total_relation_size('lanemq_broker.chunks')) >> 20"))
		}
	}
	const liveMiB = liveBatches * batchBytes >> 20
	t.Logf("%d MiB live; MiB on disk after each %d MiB written: %v", liveMiB, roundBatches*batchBytes>>20, sizes)
	assert.Less(t, sizes[rounds-1], 7*liveMiB, "without vacuum, it is %d times the live data", rounds*roundBatches/liveBatches)
	assert.Equal(t, 8192, db.number("SELECT pg_relation_size('lanemq_broker.partitions')"), "a write leaves no dead row there")
}

func BenchmarkWrite(b *testing.B) {
	for _, shape := range []struct{ partitions, bytes int }{{1, 10 << 10}, {1, 100 << 10}, {1, 1 << 20}, {8, 10 << 10}, {1000, 400}} {
		b.Run(fmt.Sprintf("%dx%d", shape.partitions, shape.bytes), func(b *testing.B) {
			config, err := postgres.Parse(testenv.Postgres(b), "")
			require.NoError(b, err)
			s, err := config.Open(b.Context(), slog.New(slog.DiscardHandler))
			require.NoError(b, err)
			defer s.Close()
			writes := make([]store.Write, shape.partitions)
			for i := range writes {
				require.NoError(b, s.Claim(b.Context(), uint64(i), 0))
				writes[i] = appending(uint64(i), 0, strings.Repeat("x", shape.bytes))
			}
			b.SetBytes(int64(shape.partitions * shape.bytes))
			for b.Loop() {
				for _, w := range writes {
					w.Batches[0].Position.Sequence++
				}
				_, err := s.Write(b.Context(), writes)
				require.NoError(b, err)
			}
		})
	}
}
