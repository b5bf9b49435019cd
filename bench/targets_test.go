package main

import (
	"math"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestAVerdictIsOnTheMedian(t *testing.T) {
	floor, ceiling := target{isFloor: true}, target{}
	for name, c := range map[string]struct {
		target   target
		measured score
		want     string
	}{
		"on the floor":          {floor, score{values: []float64{1, 2, 9}}, "met"},
		"rounds up to it":       {floor, score{values: []float64{1, 1.999, 9}}, "missed"},
		"on the ceiling":        {ceiling, score{values: []float64{9, 2, 1}}, "met"},
		"over the ceiling":      {ceiling, score{values: []float64{9, 2.001, 1}}, "missed"},
		"not a number":          {floor, score{values: []float64{math.NaN(), math.NaN(), 3}}, "missed"},
		"too few runs":          {floor, score{values: []float64{3, 3}}, "met, in fewer than 3 runs"},
		"a lower bound, under":  {ceiling, score{values: []float64{1, 1, 1}, atLeast: true}, "unknown, as a run was cut short"},
		"a lower bound, beyond": {ceiling, score{values: []float64{3, 3, 3}, atLeast: true}, "missed"},
	} {
		assert.Equal(t, c.want, c.target.verdict(c.measured, 2), name)
	}
}

func TestTargetsAreJudgedForEachStore(t *testing.T) {
	o := planned(t, "-workloads=targets")
	o.ran(t, "single", "lanemq", "", []float64{150, 300, 450})
	o.ran(t, "single", "lanemq-native", "", []float64{900, 900, 900})
	o.ran(t, "single", "lanemq-postgres", "", []float64{90, 220, 360})
	o.ran(t, "single", "jetstream", "slow", []float64{1, 1, 1})
	o.ran(t, "single", "jetstream", "fast", []float64{100, 200, 300})
	o.ran(t, "batch", "lanemq", "", []float64{1, 1, 1}) // with nothing to divide it by
	o.ran(t, "poison", "lanemq", "", []float64{0, 0, 0})
	o.ran(t, "poison", "lanemq-postgres", "", []float64{1, 1, 0})
	o.noted("hot", figure{name: "lanemq-postgres, hot key" + shareOfLimit, format: times}, 0.3, 0.4, 2)
	assert.Equal(t, `
| Figure | Pebble | Target | PostgreSQL | Target |
| --- | --- | --- | --- | --- |
| single, to JetStream without fsync | 1.50× (1.50× to 1.50×) | At least 2×: missed | 1.10× (0.90× to 1.20×) | At least 1×: met |
| hot p99, to 2 ms plus twice that with no hot key |  |  | 0.40× (0.30× to 2.00×) | At most 1×: met |
| poison, healthy keys stuck | 0 (0 to 0) | 0: met | 1 (0 to 1) | 0: missed |
`, strings.ReplaceAll(o.reportTargets(), "`", ""))
}
