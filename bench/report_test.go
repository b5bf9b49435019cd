package main

import (
	"io"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// planned is an outcome with nothing measured yet.
func planned(t *testing.T, args ...string) *outcome {
	p, err := parseFlags(args, io.Discard)
	require.NoError(t, err)
	return &outcome{plan: p}
}

// ran adds a series, with the values of each gauge by round.
func (o *outcome) ran(t *testing.T, workload, system, modeName string, gauges ...[]float64) {
	w, err := pick(workloads, workload)
	require.NoError(t, err)
	s, err := pick(systems, system)
	require.NoError(t, err)
	rounds := make([][]float64, len(gauges[0]))
	for _, values := range gauges {
		for round, value := range values {
			rounds[round] = append(rounds[round], value)
		}
	}
	o.series = append(o.series, &series{workload: w[0], system: s[0], mode: mode{name: modeName}, rounds: rounds})
}

func (o *outcome) noted(study string, f figure, values ...float64) {
	o.studied = append(o.studied, &result{figure: f, study: study, values: values})
}

func TestReportKeepsAPeersBestModeAndPairsRounds(t *testing.T) {
	o := planned(t, "-workloads=batch,poison", "-systems=lanemq,lanemq-postgres,jetstream")
	o.ran(t, "batch", "lanemq", "", []float64{1000, 1_200_000, 2000})
	o.ran(t, "batch", "lanemq-postgres", "", []float64{500, 200, 250})
	o.ran(t, "batch", "jetstream", "lucky once", []float64{9000, 100, 100})
	o.ran(t, "batch", "jetstream", "steady", []float64{1000, 400, 500})
	o.ran(t, "poison", "lanemq", "", []float64{0, 0, 0})
	o.ran(t, "poison", "jetstream", "many", []float64{160})
	o.ran(t, "poison", "jetstream", "few", []float64{900})
	assert.Equal(t, `
| Workload | System | Best mode | Figure | Ratio of lanemq | Ratio of lanemq-postgres |
| --- | --- | --- | --- | --- | --- |
| batch, handled a second | LaneMQ on Pebble, Watermill |  | 2,000 (1,000 to 1,200,000) |  |  |
| batch, handled a second | LaneMQ on PostgreSQL, Watermill |  | 250 (200 to 500) |  |  |
| batch, handled a second | JetStream, no fsync | steady | 500 (400 to 1,000) | 4.00× (1.00× to 3000.00×) | 0.50× (0.50× to 0.50×) |
| poison, healthy keys stuck | LaneMQ on Pebble, Watermill |  | 0 (0 to 0) |  |  |
| poison, healthy keys stuck | JetStream, no fsync | many | 160 |  |  |
`, o.reportWorkloads(o.workloads...))
}

func TestComparisonHasARowForEachSystemThatRan(t *testing.T) {
	o := planned(t, "-workloads=targets")
	o.ran(t, "latency", "jetstream-fsync", "quick", []float64{0.5}, []float64{9}, []float64{0})
	o.ran(t, "latency", "jetstream-fsync", "even", []float64{0.7}, []float64{1}, []float64{0})
	o.noted("hot", figure{name: "sql by key, hot key" + quietP99, format: fine, atLeast: true}, 4500)
	o.noted("retail", figure{name: "lanemq-native" + lineRate, format: count}, 26_000, 25_000, 27_000)
	o.noted("retail", figure{name: "sql by key" + lineRate, format: count}, 870)
	o.noted("retail", figure{name: "sql by sub-key" + lineRate, format: count}, 16_000)
	assert.Equal(t, "\n| System | `latency` p50, ms | `latency` p99, ms | `hot` p99, ms | `retail`, a second |"+`
| --- | --- | --- | --- | --- |
| LaneMQ on Pebble, own client |  |  |  | 26,000 (25,000 to 27,000) |
| JetStream, fsync | 0.50 | 1.00 |  |  |
| watermill-sql, fsync |  |  | at least 4,500 | 870; by sub-key, 16,000 |
`, o.reportComparison())
}
