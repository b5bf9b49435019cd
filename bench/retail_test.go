package main

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestOrderBookChecksLanesAndBarriers(t *testing.T) {
	today := time.Now()
	// The messages are barrier, a, b, a, barrier, c, barrier.
	lines := []orderLine{{"uk", "a", today}, {"uk", "b", today}, {"uk", "a", today}, {"uk", "c", today.AddDate(0, 0, 1)}}
	for name, c := range map[string]struct {
		// Each step's messages are handled one inside the other, so they overlap.
		steps [][]int
		want  error
	}{
		"orders in parallel":       {[][]int{{0}, {2, 1}, {3}, {4}, {5}, {6}}, nil},
		"lane reversed":            {[][]int{{0}, {3}}, errOutOfOrder},
		"lane overlaps":            {[][]int{{0}, {3, 1}}, errOutOfOrder},
		"line again":               {[][]int{{0}, {1}, {1}}, errRepeated},
		"line overlaps barrier":    {[][]int{{0, 1}}, errOutOfOrder},
		"barrier overlaps line":    {[][]int{{0}, {1}, {2}, {3, 4}}, errOutOfOrder},
		"line overtakes a barrier": {[][]int{{0}, {1}, {2}, {3}, {5}}, errOutOfOrder},
	} {
		t.Run(name, func(t *testing.T) {
			var got error
			book := newOrderBook(lines, eachDay)
			l := newLedger(len(book.lanes), func(err error) { got = errors.Join(got, err) })
			events := book.events(l)
			require.Len(t, events, 7)
			var handle func(step []int)
			handle = func(step []int) {
				if len(step) > 0 {
					book.work(l, events[step[0]].payload, func() { handle(step[1:]) })
				}
			}
			for _, step := range c.steps {
				handle(step)
			}
			assert.ErrorIs(t, got, c.want)
		})
	}
}

func TestGeneratedOrdersHaveAHotMarketAndALongOrder(t *testing.T) {
	lines := generateOrderLines()
	markets, orders, longest := map[string]int{}, map[string]int{}, 0
	for _, line := range lines {
		markets[line.Market]++
		orders[line.Order]++
		longest = max(longest, orders[line.Order])
	}
	assert.Len(t, lines, 42_481)
	assert.Len(t, markets, 24)
	assert.InEpsilon(t, 40_125, markets["market-0"], 0.03)
	assert.InEpsilon(t, 2025, len(orders), 0.1)
	assert.Equal(t, 675, longest)
}

func TestOrderLinesAreReadOrRefused(t *testing.T) {
	read := func(text string) ([]orderLine, error) {
		path := filepath.Join(t.TempDir(), "lines.jsonl")
		require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
		return plan{retail: path, scale: 1}.orderLines()
	}
	const good = `{"order":"7","market":"Norway","sku":"x","at":"2010-12-01T08:26:00Z"}` + "\n"
	lines, err := read(good)
	require.NoError(t, err)
	assert.Equal(t, []orderLine{{"Norway", "7", time.Date(2010, 12, 1, 8, 26, 0, 0, time.UTC)}}, lines)
	for text, want := range map[string]string{"": "is empty", good + "{": "line 2", good + `{"order":"8"}`: "line 2: it needs a market"} {
		_, err := read(text)
		assert.ErrorContains(t, err, want)
	}
}
