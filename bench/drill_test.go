package main

import (
	"context"
	"io"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestEachDrillIsReported(t *testing.T) {
	for name, want := range map[string]string{
		// Nobody may take a dead node's partitions before its lease has run out.
		"failover": `\| failover, longest gap in acks, ms \| \d+,\d{3} .*\| 5,000 \|`,
		"rolling":  `\| rolling, failed publishes \| 0 \| 0 \|`,
		"outage":   `\| outage, largest node's MiB at the end \| [1-9]`,
	} {
		t.Run(name, func(t *testing.T) {
			var out strings.Builder
			dir := storeDir(t)
			require.NoError(t, bench(t.Context(), []string{"-workloads", name, "-duration=100ms", "-repeats=1", "-dir", dir}, &out, io.Discard))
			assert.Regexp(t, want, out.String())
			assert.Regexp(t, `PostgreSQL \d.* fsync=on, synchronous_commit=on`, out.String())
			left, err := os.ReadDir(dir)
			require.NoError(t, err)
			assert.Empty(t, left)
		})
	}
}

func TestAGivenDatabaseIsUsedAndLeftAsItWas(t *testing.T) {
	given, err := openDatabase(t.Context(), "", storeDir(t))
	require.NoError(t, err)
	defer func() { assert.NoError(t, given.close()) }()
	state := func() (schemas string, transactions int64) {
		require.NoError(t, given.connected(t.Context(), func(ctx context.Context, conn *pgx.Conn) error {
			return conn.QueryRow(ctx, `SELECT string_agg(nspname, ',' ORDER BY nspname), txid_current() FROM pg_namespace`).Scan(&schemas, &transactions)
		}))
		return schemas, transactions
	}
	schemas, before := state()
	args := []string{"-workloads=poison", "-systems=lanemq-postgres", "-repeats=1", "-dir", t.TempDir(), "-postgres", given.site.Postgres}
	require.NoError(t, bench(t.Context(), args, io.Discard, io.Discard))
	left, after := state()
	assert.Equal(t, schemas, left)
	assert.Greater(t, after-before, int64(healthyKeys*messagesPerKey/poisonPerCall), "each publish is a transaction")
}

func TestAGapIsOnePartitionsAndMayBeOpen(t *testing.T) {
	at := func(second int) time.Time { return time.Unix(int64(second), 0) }
	var g gaps
	g.note(0, at(50))
	g.start(at(100))
	for second := 101; second <= 105; second++ {
		for partition := range clusterPartitions {
			if partition != 2 || second == 101 || second == 104 {
				g.note(partition, at(second))
			}
		}
	}
	assert.Equal(t, 3*time.Second, g.longestBy(at(105)))
	assert.Equal(t, 6*time.Second, g.longestBy(at(110)))
}
