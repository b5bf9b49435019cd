package main

import (
	"io"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestReportKeepsAPeersBestModeAndPairsRounds(t *testing.T) {
	p, err := parseFlags([]string{"-workloads=batch,poison", "-systems=lanemq,jetstream"}, io.Discard)
	require.NoError(t, err)
	batch, poison, ours, peer := p.workloads[0], p.workloads[1], p.systems[0], p.systems[1]
	assert.Equal(t, `Machine.
Median of 3 (lowest to highest). Rates are over 10s; keys are stuck after 5s.

| Workload | LaneMQ, fsync | JetStream, no fsync | Ratio |
| --- | --- | --- | --- |
| batch, handled a second | 2,000 (1,000 to 1,200,000) | 500 (400 to 1,000), steady | 4.00× (1.00× to 3000.00×) |
| poison, healthy keys stuck | 0 (0 to 0) | 160 (160 to 160), many |  |
`, report(p, "Machine", []*series{
		{batch, ours, mode{}, []float64{1000, 1_200_000, 2000}},
		{batch, peer, mode{name: "lucky once"}, []float64{9000, 100, 100}},
		{batch, peer, mode{name: "steady"}, []float64{1000, 400, 500}},
		{poison, ours, mode{}, []float64{0, 0, 0}},
		{poison, peer, mode{name: "many"}, []float64{160, 160, 160}},
		{poison, peer, mode{name: "few"}, []float64{900, 900, 900}},
	}))
}

func TestReportGivesTheClusterNodeItsOwnRatio(t *testing.T) {
	p, err := parseFlags([]string{"-workloads=batch", "-repeats=1"}, io.Discard)
	require.NoError(t, err)
	assert.Contains(t, report(p, "Machine", []*series{
		{p.workloads[0], p.systems[0], mode{}, []float64{400}},
		{p.workloads[0], p.systems[1], mode{}, []float64{250}},
		{p.workloads[0], p.systems[2], mode{}, []float64{100}},
	}), `
| Workload | LaneMQ, fsync | LaneMQ on PostgreSQL | JetStream, no fsync | Ratio of lanemq | Ratio of lanemq-postgres |
| --- | --- | --- | --- | --- | --- |
| batch, handled a second | 400 (400 to 400) | 250 (250 to 250) | 100 (100 to 100) | 4.00× (4.00× to 4.00×) | 2.50× (2.50× to 2.50×) |
`)
}
