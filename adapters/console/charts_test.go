package console

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestALineBreaksWhereNothingIsKnown(t *testing.T) {
	began := time.Now()
	var samples []sample
	// The counter starts again at 9 s, and nobody watches from 15 s to 54 s.
	for _, s := range [][2]uint64{{0, 0}, {3, 30}, {6, 90}, {9, 0}, {12, 15}, {15, 30}, {54, 900}, {57, 900}, {59, 930}} {
		samples = append(samples, sample{at: began.Add(time.Duration(s[0]) * time.Second), stored: s[1]})
	}
	stored := measure{"stored", rate(func(s sample) uint64 { return s.stored })}
	c := draw("", samples, amounts, stored)
	assert.Equal(t, "M40.0,50.0 70.0,0.0M130.0,75.0 160.0,75.0M580.0,100.0 600.0,25.0", c.Lines[0].Stroke)
	assert.Equal(t, []string{"20", "1 min", "15"}, []string{c.Top, c.Span, c.Lines[0].Latest})
	assert.False(t, c.Waiting)
	assert.True(t, draw("", samples[:1], amounts, stored).Waiting)
}

func TestAnAxisEndsAtARoundValue(t *testing.T) {
	for highest, want := range map[float64]string{0: "1 s", 58: "1 min", 61: "1 min 30 s", 3500: "1 h", 100_000: "1 d 12 h"} {
		assert.Equal(t, want, seconds.format(seconds.top(highest)))
	}
	assert.Equal(t, "15,000", amounts.format(amounts.top(10_001)))
}

func TestHistoryIsBounded(t *testing.T) {
	var h history
	began := time.Now()
	var series []sample
	for passed := time.Duration(0); passed < 2*historySpan; passed += time.Second / 2 {
		series = h.add(subject{topic: "watched"}, sample{at: began.Add(passed)})
	}
	assert.Len(t, series, 451)
	assert.Equal(t, began.Add(2*historySpan-time.Second/2), series[450].at, "a chart agrees with the figures above it")
	for i := range maxSeries {
		h.add(subject{topic: fmt.Sprint(i)}, sample{at: began.Add(time.Hour)})
	}
	assert.Len(t, h.series, maxSeries)
	assert.NotContains(t, h.series, subject{topic: "watched"})
}
