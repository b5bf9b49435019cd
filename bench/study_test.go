package main

import (
	"encoding/xml"
	"io"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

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
	assert.Equal(t, 9, all.handledBetween(start, start.Add(10*time.Millisecond)))
}
