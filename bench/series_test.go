package main

import (
	"context"
	"io"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// scripted is a client whose figure is known.
type scripted struct {
	client
	figure float64
}

func (scripted) close() error { return nil }

func TestABriefPeerRunsLessUnlessATargetNeedsIt(t *testing.T) {
	scriptedMode := func(name string, figure float64) mode {
		return mode{name: name, connect: func(context.Context, string) (client, error) { return scripted{figure: figure}, nil }}
	}
	peer := system{name: "jetstream-fsync", brief: true, modes: func(workload) []mode { return []mode{scriptedMode("low", 1), scriptedMode("high", 2)} }}
	run := func(_ context.Context, c client, _ *ledger, _ timing) ([]float64, error) {
		return []float64{c.(scripted).figure}, nil
	}
	p := plan{systems: []system{peer}, repeats: 2, dir: t.TempDir(), workloads: []workload{
		{name: "batch", isRate: true, gauges: rateGauges, run: run},
		{name: "latency", gauges: latencyGauges[:1], run: run},
		{name: "poison", handlersWait: true, gauges: poisonGauges, run: run},
	}}
	results, err := p.run(t.Context(), io.Discard)
	require.NoError(t, err)
	got := map[string][]float64{}
	for _, s := range results {
		got[s.workload.name+" "+s.mode.name] = s.values(0)
	}
	assert.Equal(t, map[string][]float64{"batch high": {2, 2}, "latency low": {1, 1}, "latency high": {2, 2}, "poison low": {1}}, got)
}

func TestAFailedSystemCostsOnlyItsOwnFigures(t *testing.T) {
	p := planned(t, "-workloads=poison", "-systems=lanemq,lanemq-native", "-repeats=2", "-dir", t.TempDir())
	refuse := func(context.Context, string) (client, error) { return nil, errPoison }
	p.systems[1].modes = func(w workload) []mode { return append(nativeModes(w), mode{name: "broken", connect: refuse}) }
	results, err := p.run(t.Context(), io.Discard)
	require.ErrorIs(t, err, errPoison)
	require.Len(t, results, 1)
	assert.Equal(t, "lanemq", results[0].system.name)
	assert.Len(t, results[0].rounds, 2)
}

func TestAStudyOfTheStoresNeedsOne(t *testing.T) {
	_, err := parseFlags([]string{"-workloads=cost", "-systems=lanemq-channel"}, io.Discard)
	assert.ErrorContains(t, err, "cost needs lanemq or lanemq-postgres")
}
