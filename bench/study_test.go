package main

import (
	"context"
	"encoding/xml"
	"io"
	"math"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// runTiny runs one study, whose own checks must pass, and returns its figures by name.
func runTiny(t *testing.T, args ...string) map[string]float64 {
	dir := storeDir(t)
	tiny := []string{"-systems=lanemq", "-duration=50ms", "-open-for=200ms", "-scale=0.0005", "-repeats=1", "-dir", dir}
	p, err := parseFlags(append(tiny, args...), io.Discard)
	require.NoError(t, err)
	var progress strings.Builder
	results, err := p.runStudies(t.Context(), &progress)
	require.NoError(t, err)
	figures := map[string]float64{}
	for _, r := range results {
		value := r.values[0]
		assert.False(t, math.IsNaN(value) || math.IsInf(value, 0), r.name)
		assert.Contains(t, progress.String(), r.name)
		figures[r.name] = value
	}
	left, err := os.ReadDir(dir)
	require.NoError(t, err)
	assert.Empty(t, left)
	return figures
}

func assertPositive(t *testing.T, figures map[string]float64, names ...string) {
	t.Helper()
	for _, name := range names {
		assert.Positive(t, figures[name], "%q in %v", name, figures)
	}
}

func TestDedupIsComparedWithPlainBatch(t *testing.T) {
	figures := runTiny(t, "-workloads=dedup")
	for _, index := range []string{"lanemq, IDs in its store", "lanemq, IDs in Redis"} {
		assertPositive(t, figures, index+", handled a second")
		assert.InEpsilon(t, figures[index+", handled a second"]/figures["lanemq, plain batch, handled a second"],
			figures[index+", ratio to plain batch"], 1e-9)
	}
}

func TestDedupMemoryIsReadFromNodeAndRedis(t *testing.T) {
	figures := runTiny(t, "-workloads=dedup-memory")
	assertPositive(t, figures, "lanemq, IDs in its store, node's peak MiB by 500 IDs",
		"lanemq, IDs in Redis, node's peak MiB by 2,500 IDs", "lanemq, IDs in Redis, Redis bytes an ID")
}

func TestTheShopsStudies(t *testing.T) {
	server, err := newPostgresServer(t.Context(), storeDir(t))
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, server.remove()) })
	shared := "-postgres=" + server.url()

	t.Run("each way delivers its commits", func(t *testing.T) {
		figures := runTiny(t, "-workloads=commit", shared)
		for _, w := range commitWays[1:] {
			assertPositive(t, figures, w.name+", ratio to no event", w.name+", commit to handler at 500 a second, p99 ms")
		}
	})
	t.Run("the relay drains its rows", func(t *testing.T) {
		figures := runTiny(t, "-workloads=relay-drain", shared)
		assertPositive(t, figures, "500 rows, relayed a second", "500 rows, in the first tenth", "500 rows, in the last tenth")
	})
	t.Run("an open transaction stalls the Forwarder", func(t *testing.T) {
		figures := runTiny(t, "-workloads=relay-open", shared)
		assertPositive(t, figures, "outbox, open for 200ms, last tenth, lag, p99 ms", "Forwarder, tables=4, open for 25ms, first tenth, lag, p50 ms")
		assert.Less(t, figures["Forwarder, tables=4, open for 25ms, % of its time's events handled in it"], 100.0)
	})
}

func TestProgressGivesTheRateOfAnyStretch(t *testing.T) {
	p := progress{{0, 0}, {20, 2}, {80, 3}, {100, 3.5}}
	assert.InDelta(t, 10, p.rate(0, 10), 1e-9)
	assert.InDelta(t, 40, p.rate(90, 100), 1e-9)
	assert.InDelta(t, 100/3.5, p.rate(0, 100), 1e-9)
}

func TestHotIsPlottedForEachContender(t *testing.T) {
	path := filepath.Join(t.TempDir(), "hot.svg")
	figures := runTiny(t, "-workloads=hot", "-systems=lanemq,jetstream", "-plot", path)
	assertPositive(t, figures, "lanemq, hot key, ratio to p99 with no hot key", "lanemq, hot key with sub-keys"+hotRate,
		"jetstream by key, hot key"+quietP99, "jetstream by sub-key, hot key with sub-keys"+hotRate)

	text, err := os.ReadFile(path)
	require.NoError(t, err)
	var svg struct {
		Texts []string `xml:"text"`
	}
	require.NoError(t, xml.Unmarshal(text, &svg))
	assert.Subset(t, svg.Texts, []string{"LaneMQ on Pebble", "JetStream, by key", "JetStream, by sub-key", count(figures["lanemq, hot key"+hotRate])})
	assert.NotContains(t, string(text), "NaN")
}

func TestRetailIsComparedWithAHashedPeer(t *testing.T) {
	figures := runTiny(t, "-workloads=retail", "-systems=lanemq,jetstream", "-scale=0.005")
	assertPositive(t, figures, "lanemq, ratio to jetstream by key", "lanemq, ratio to jetstream by sub-key",
		"lanemq, a barrier each day, lines handled a second")
}

func TestDeepKeyLetsTheNewKeyIn(t *testing.T) {
	figures := runTiny(t, "-workloads=deep-key")
	const name = "lanemq, 1,000 of one key"
	assertPositive(t, figures, name+", ms from subscribing to the new key", name+", node's peak MiB once drained")
}

func TestDeepWideSurvivesTheKill(t *testing.T) {
	figures := runTiny(t, "-workloads=deep-wide")
	const name = "lanemq, 5,000 over 500 keys"
	assertPositive(t, figures, name+", seconds from kill -9 to a delivery", name+", ratio to plain batch", name+", node's peak MiB since the restart")
}

func TestDelaysStayPendingBesideBatch(t *testing.T) {
	figures := runTiny(t, "-workloads=delays")
	assertPositive(t, figures, "lanemq, 500 pending, ratio to plain batch", "lanemq, 500 pending, node's peak MiB after batch")
}

func TestOverloadRefusesEachAbuseBesideANeighbour(t *testing.T) {
	figures := runTiny(t, "-workloads=overload")
	const name = "lanemq, beside abuse, "
	assertPositive(t, figures, name+"ratio to alone", name+"node's peak MiB at the end",
		name+"oversized, ms to the refusal, p99", name+"deeply nested, ms to the refusal, p99", name+"ten times its rate, ms to the refusal, p99")
}

func TestStudiesOfEachStore(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("CPU time is read only on Linux")
	}
	server, err := newPostgresServer(t.Context(), storeDir(t))
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, server.remove()) })
	shared := []string{"-systems=lanemq,lanemq-postgres,jetstream", "-postgres=" + server.url()}

	for study, want := range map[string][]string{
		"acks":       {"lanemq, p50 ms", "lanemq-postgres, longest ms", "bare write and fsync, p50 ms"},
		"store-rate": {"lanemq, publish only, ratio to bare", "lanemq-postgres, publish and handle, ratio to bare"},
		"payloads":   {"lanemq, 1 MiB, MiB a second", "lanemq-postgres, 4 KiB, node's peak MiB under the load"},
		"groups":     {"lanemq, groups=100, node's CPU µs a delivery", "lanemq-postgres, groups=10, handled a second"},
		"quiet":      {"lanemq, 5 topics, node's % of a core over 600ms", "lanemq-postgres, 5 topics, node's resident MiB"},
		"growth":     {"lanemq, 10× the keys, CPU ratio to base", "lanemq, 10× the consumers, peak ratio to base"},
	} {
		t.Run(study, func(t *testing.T) {
			assertPositive(t, runTiny(t, append(shared, "-workloads="+study)...), want...)
		})
	}
	t.Run("cost", func(t *testing.T) {
		figures := runTiny(t, "-workloads=cost")
		assertPositive(t, figures, "lanemq, batch, client's CPU µs a message", "lanemq, single, IDs in Redis, Redis's CPU µs a message")
		assert.Greater(t, figures["lanemq, batch, journal bytes a message"], float64(payloadBytes))
	})
	t.Run("PostgreSQL's CPU includes sessions that have ended", func(t *testing.T) {
		db := &database{site: site{Postgres: server.url()}}
		read, err := postgresCPU(t.Context(), db)
		require.NoError(t, err)
		const busy = 100 * time.Millisecond
		var inSession time.Duration
		before, err := read()
		require.NoError(t, err)
		var backend int
		require.NoError(t, db.connected(t.Context(), func(ctx context.Context, conn *pgx.Conn) (err error) {
			for backend = int(conn.PgConn().PID()); inSession < busy && err == nil; {
				if _, err = conn.Exec(ctx, "SELECT count(*) FROM generate_series(1, 50000)"); err == nil {
					inSession, err = processCPU(backend)
				}
			}
			return err
		}))
		require.True(t, until(t.Context(), patience, func() bool { _, err := processCPU(backend); return err != nil }))
		after, err := read()
		require.NoError(t, err)
		assert.Greater(t, after-before, busy/2)
	})
}

func TestAStallDoesNotMoveTheSchedule(t *testing.T) {
	const stall = 30 * time.Millisecond
	var late laps
	err := schedule{interval: time.Millisecond, counted: 10}.follow(t.Context(), func(due []time.Time) error {
		if len(late) == 0 {
			time.Sleep(stall)
		}
		for _, at := range due {
			late = append(late, lap{at, time.Now()})
		}
		return nil
	})
	require.NoError(t, err)
	require.Len(t, late, 10)
	assert.Equal(t, 9*time.Millisecond, late[9].sent.Sub(late[0].sent))
	assert.Zero(t, late.percentUnder(stall-10*time.Millisecond))
}

func TestFanOutChecksEachGroup(t *testing.T) {
	l := newLedger(1, func(err error) { t.Error(err) })
	f := newFanOut(nil, nil, l, 2)
	first, second := l.newEvent(0).payload, l.newEvent(0).payload
	record := func(payload []byte) error { l.record(payload); return nil }

	require.NoError(t, f.arrive(0, first, record))
	require.NoError(t, f.arrive(0, second, record))
	assert.Zero(t, l.handled.Load(), "the other group has had neither")
	assert.ErrorIs(t, f.arrive(0, second, record), errRepeated)
	assert.ErrorIs(t, f.arrive(1, second, record), errOutOfOrder)
	assert.ErrorIs(t, f.arrive(1, first[1:], record), errDamaged)
	require.NoError(t, f.arrive(1, first, record))
	assert.EqualValues(t, 1, l.handled.Load())
}

func TestAFailedStudyIsLeftOutAndTheRestRun(t *testing.T) {
	var out strings.Builder
	missing := filepath.Join(t.TempDir(), "missing.jsonl")
	args := []string{"-workloads=retail,deep-key", "-systems=lanemq", "-scale=0.00001", "-repeats=1", "-retail", missing, "-dir", t.TempDir()}
	require.ErrorIs(t, bench(t.Context(), args, &out, io.Discard), os.ErrNotExist)
	assert.Contains(t, out.String(), "| deep-key | lanemq, 20 of one key, node's peak MiB once drained | ")
	assert.Contains(t, out.String(), "of full size")
	assert.NotContains(t, out.String(), "| retail")
}

func TestPercentilesAreByNearestRank(t *testing.T) {
	var all laps
	start := time.Now()
	for ms := 200; ms > 0; ms-- {
		all = append(all, lap{start, start.Add(time.Duration(ms) * time.Millisecond)})
	}
	assert.InDelta(t, 100, all.percentile(50), 0)
	assert.InDelta(t, 198, all.percentile(99), 0)
	assert.InDelta(t, 200, all[:1].percentile(50), 0)
	assert.InDelta(t, 4.5, all.percentUnder(10*time.Millisecond), 0)
	assert.Equal(t, 9, all.handledBetween(start, start.Add(10*time.Millisecond)))
}
