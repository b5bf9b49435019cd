package compat

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cespare/xxhash/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/broker"
	"github.com/lanemq/lanemq/dedup"
	"github.com/lanemq/lanemq/outbox"
	"github.com/lanemq/lanemq/txn"
)

// These tests give a part of the latest fixture a format that no version has yet.

const newer = "newer version of LaneMQ"

func refuseToStart(t *testing.T, cfg broker.Config) {
	t.Helper()
	cfg.Listen, cfg.RootToken = "127.0.0.1:0", rootToken
	node, err := broker.Start(t.Context(), cfg)
	if err == nil {
		assert.NoError(t, node.Close())
	}
	require.ErrorContains(t, err, newer)
}

func TestANewerDataFolderIsRefusedUntouched(t *testing.T) {
	dir := latest(t).folder(t)
	require.NoError(t, os.WriteFile(filepath.Join(dir, "LANEMQ"), []byte("LaneMQ store, format 99\n"), 0o600))
	before := files(t, dir)
	refuseToStart(t, broker.Config{Dir: dir})
	require.ErrorContains(t, broker.MarkRestored(t.Context(), broker.Storage{Dir: dir}), newer)
	assert.Equal(t, before, files(t, dir))
}

func TestANewerExportIsRefusedBeforeAnythingIsWritten(t *testing.T) {
	export := latest(t).read(t, exportFile)
	binary.BigEndian.PutUint32(export[exportFormatAt:], 99)
	binary.BigEndian.PutUint64(export[exportFormatAt+4:], xxhash.Sum64(export[:exportFormatAt+4]))
	dir := filepath.Join(t.TempDir(), "data")
	// A buffer cannot seek, so nothing checks it ahead.
	_, err := broker.Import(t.Context(), broker.ImportConfig{Storage: broker.Storage{Dir: dir}}, bytes.NewBuffer(export))
	require.ErrorContains(t, err, newer)
	assert.NoDirExists(t, dir)
}

func TestANewerPostgreSQLStoreIsRefusedUntouched(t *testing.T) {
	t.Parallel()
	db := latest(t).store(t)
	cfg := broker.Config{Stores: []string{db.URL}}
	for _, c := range []struct {
		tables string
		cfg    broker.Config
	}{{"store", cfg}, {"window", broker.Config{Stores: cfg.Stores, Dedup: db.URL}}} {
		db.Exec("UPDATE lanemq_broker.formats SET version = version + 100 WHERE package = $1", c.tables)
		before := dumpRows(t, db, "lanemq_broker", nil)
		refuseToStart(t, c.cfg)
		assert.Equal(t, before, dumpRows(t, db, "lanemq_broker", nil), c.tables)
		db.Exec("UPDATE lanemq_broker.formats SET version = version - 100 WHERE package = $1", c.tables)
	}

	// A node reads the catalog under a lease, so the ended lease is all that it may leave.
	db.Exec(`UPDATE lanemq_broker.catalog SET value = convert_to(jsonb_set(convert_from(value, 'UTF8')::jsonb, ARRAY['format'], '99')::text, 'UTF8')
		WHERE position('payments' IN key) > 0`)
	const contentSQL = `SELECT c::text FROM lanemq_broker.catalog c WHERE value IS NOT NULL
		UNION ALL SELECT p::text FROM lanemq_broker.partitions p
		UNION ALL SELECT b::text FROM lanemq_broker.batches b
		UNION ALL SELECT c::text FROM lanemq_broker.chunks c ORDER BY 1`
	before := texts(t, db.SQL, contentSQL)
	refuseToStart(t, cfg)
	assert.Equal(t, before, texts(t, db.SQL, contentSQL))
}

func TestANewerJournalStopsOnlyItsPartitionAndIsKept(t *testing.T) {
	t.Parallel()
	db := latest(t).store(t)
	partitionOf := func(m lanemq.Message) string {
		return texts(t, db.SQL, "SELECT partition_id::text FROM lanemq_broker.batches WHERE position($1::bytea IN data) > 0", []byte(m.ID))[0]
	}
	// A start reads the checkpoint's chunks, and the batches after it.
	inBatches, inChunks := poison(tail)[0], price(tail, "new")
	for table, id := range map[string]string{"batches": partitionOf(inBatches), "chunks": partitionOf(inChunks)} {
		for _, text := range texts(t, db.SQL, "SELECT encode(data, 'hex') FROM lanemq_broker."+table+" WHERE partition_id = "+id) {
			old, err := hex.DecodeString(text)
			require.NoError(t, err)
			body := append([]byte{99}, old[9:]...)
			db.Exec("UPDATE lanemq_broker."+table+" SET data = $1 WHERE data = $2 AND partition_id = "+id,
				append(binary.LittleEndian.AppendUint64(nil, xxhash.Sum64(body)), body...), old)
		}
	}
	db.Exec("UPDATE lanemq_broker.formats SET version = 99 WHERE package = 'window'")
	contentSQL := fmt.Sprintf(`SELECT b::text FROM lanemq_broker.batches b WHERE partition_id IN (%[1]s, %[2]s)
		UNION ALL SELECT c::text FROM lanemq_broker.chunks c WHERE partition_id IN (%[1]s, %[2]s)
		UNION ALL SELECT m::text FROM lanemq_broker.window_marks m
		UNION ALL SELECT i::text FROM lanemq_broker.window_ids i ORDER BY 1`, partitionOf(inBatches), partitionOf(inChunks))
	before := texts(t, db.SQL, contentSQL)

	n := start(t, broker.Config{Stores: []string{db.URL}})
	for _, m := range []lanemq.Message{inBatches, inChunks} {
		_, err := n.producer.Publish(t.Context(), m)
		require.ErrorIs(t, err, lanemq.ErrCorrupt)
		assert.ErrorContains(t, err, newer)
	}
	_, err := n.producer.Publish(t.Context(), paymentsOf(tail)...)
	assert.ErrorIs(t, err, lanemq.ErrUnavailable, "the dedup tables are newer too")
	n.publish(t, message(payments, "k", "with no dedup ID"))
	n.Stop()
	assert.Equal(t, before, texts(t, db.SQL, contentSQL))
}

func TestNewerTablesOfAUserAreRefusedUntouched(t *testing.T) {
	t.Parallel()
	client := start(t, broker.Config{}).client
	for _, driver := range drivers {
		ctx, db := t.Context(), latest(t).tables(t, driver)
		db.Exec("UPDATE {formats} SET version = 99")
		before := dumpRows(t, db, "lanemq", nil)
		_, err := txn.NewSQL(ctx, client, db.SQL, txn.Config{Group: producerGroup})
		assert.ErrorContains(t, err, "newer format 99")
		_, err = outbox.NewSQL(ctx, db.SQL, outbox.Config{})
		assert.ErrorContains(t, err, "newer format 99")
		_, err = dedup.NewSQLInbox(ctx, db.SQL, dedup.InboxConfig{})
		assert.ErrorContains(t, err, "newer format 99")
		_, err = dedup.NewSQLGuard(ctx, db.SQL, dedup.GuardConfig{})
		assert.ErrorContains(t, err, "newer format 99")
		assert.Equal(t, before, dumpRows(t, db, "lanemq", nil))
	}
}

// The journal has every ID, so no index is worth refusing a start for.
func TestANewerDedupIndexIsPassedOver(t *testing.T) {
	t.Parallel()
	f := latest(t)
	t.Run("in the folder", func(t *testing.T) {
		dir := f.folder(t)
		names, err := filepath.Glob(filepath.Join(dir, "dedup", "LANEMQ-DEDUP-*"))
		require.NoError(t, err)
		require.NoError(t, os.Rename(names[0], names[0]+"99"))
		log := &messageLog{}
		opened{node: start(t, broker.Config{Dir: dir, Logger: slog.New(log)})}.checkDedup(t)
		assert.Contains(t, log.String(), discarded)
	})
	t.Run("in Redis", func(t *testing.T) {
		r := newRedis(t)
		r.load(t, f)
		for _, key := range r.keys(t, indexPrefix+"*") {
			require.NoError(t, r.Rename(t.Context(), key, strings.Replace(key, indexPrefix, indexPrefix+"99", 1)).Err())
		}
		before := r.dump(t)
		opened{node: start(t, broker.Config{Dir: f.folder(t), Dedup: r.url})}.checkDedup(t)
		after := r.dump(t)
		for key := range before {
			assert.Equal(t, before[key].Fields, after[key].Fields, key)
		}
	})
}
