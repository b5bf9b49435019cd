package faults

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

// trend is a figure's mean in each third of the time after warm-up, which is
// itself the first third of a soak. Means even out collections and vacuums.
type trend [3]float64

// minSamples gives each of a trend's means two.
const minSamples = 9

func trendOf(samples []float64) (t trend) {
	samples = samples[len(samples)/3:]
	for i := range t {
		part := samples[i*len(samples)/len(t) : (i+1)*len(samples)/len(t)]
		for _, sample := range part {
			t[i] += sample / float64(len(part))
		}
	}
	return t
}

// keepsGrowing reports a rise by over a tenth plus slack, of which at least a
// quarter came in the second step. One that has stopped is a buffer that has filled.
func (t trend) keepsGrowing(slack float64) bool {
	rise := t[2] - t[0]
	return rise > t[0]/10+slack && t[2]-t[1] >= rise/4
}

func TestGrowthIsToldFromNoise(t *testing.T) {
	for name, c := range map[string]struct {
		at    func(i int) int
		grows bool
	}{
		"flat":                   {func(int) int { return 100 }, false},
		"a sawtooth":             {func(i int) int { return 100 + i%7*20 }, false},
		"a cache that fills":     {func(i int) int { return 10 * min(i, 45) }, false},
		"within the slack":       {func(i int) int { return i / 20 }, false},
		"a leak":                 {func(i int) int { return 100 + i }, true},
		"a leak under sawteeth":  {func(i int) int { return 100 + i + i%7*20 }, true},
		"a leak that comes late": {func(i int) int { return 100 + 5*max(0, i-70) }, true},
	} {
		var samples []float64
		for i := range 10 * minSamples {
			samples = append(samples, float64(c.at(i)))
		}
		require.Equal(t, c.grows, trendOf(samples).keepsGrowing(3), name)
	}
	require.Equal(t, trend{1, 1, 1}, trendOf(slices.Repeat([]float64{1}, minSamples)))
}
