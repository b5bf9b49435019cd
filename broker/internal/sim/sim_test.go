package sim

import (
	"flag"
	"fmt"
	"maps"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
)

const (
	// fixedSeeds are enough to bring every event about.
	fixedSeeds = 400
	// maxFailures stops the search.
	maxFailures = 10
)

var (
	firstSeed = flag.Uint64("sim.first", 1, "the first seed")
	seedCount = flag.Uint64("sim.seeds", fixedSeeds, "how many seeds to run")
	showTrace = flag.Bool("sim.trace", false, "print all that happens with the first seed, and run no other")
)

// search runs seeds on every core, and returns how many ran, the events' totals and the failures by seed.
func search(first, count uint64) (ran uint64, totals []int, failures map[uint64]string) {
	totals, failures = make([]int, len(eventNames)), map[uint64]string{}
	var mu sync.Mutex
	var workers sync.WaitGroup
	for range runtime.GOMAXPROCS(0) {
		workers.Go(func() {
			mu.Lock()
			defer mu.Unlock()
			for ran < count && len(failures) < maxFailures {
				seed := first + ran
				ran++
				mu.Unlock()
				counts, failure := simulate(seed, nil)
				mu.Lock()
				for e, n := range counts {
					totals[e] += n
				}
				if failure != "" {
					failures[seed] = failure
				}
			}
		})
	}
	workers.Wait()
	return ran, totals, failures
}

func TestTheGuaranteesHold(t *testing.T) {
	if *showTrace {
		_, failure := simulate(*firstSeed, t.Output())
		require.Empty(t, failure)
		return
	}
	// A run's heap is tiny, so by default the collector would never rest.
	defer debug.SetGCPercent(debug.SetGCPercent(800))
	ran, totals, failures := search(*firstSeed, *seedCount)
	for _, seed := range slices.Sorted(maps.Keys(failures)) {
		t.Errorf("seed %d: %s\nreplay: go test ./broker/internal/sim -run Guarantees -sim.first=%d -sim.trace", seed, failures[seed], seed)
	}
	var summary strings.Builder
	for e, n := range totals {
		fmt.Fprintf(&summary, "%10d  %s\n", n, eventNames[e])
		if n == 0 && *firstSeed == 1 && ran >= fixedSeeds && len(failures) == 0 {
			t.Errorf("it never happened that %s", eventNames[e])
		}
	}
	if len(failures) == 0 {
		t.Logf("%d seeds from %d:\n%s", ran, *firstSeed, &summary)
	}
}

func TestASeedReplaysExactly(t *testing.T) {
	for seed := *firstSeed; seed < *firstSeed+*seedCount/20; seed++ {
		var first, second strings.Builder
		counts, _ := simulate(seed, &first)
		simulate(seed, &second)
		require.NotZero(t, first.Len())
		if first.String() != second.String() {
			require.Equal(t, strings.Split(first.String(), "\n"), strings.Split(second.String(), "\n"), "seed %d", seed)
		}
		untraced, _ := simulate(seed, nil)
		require.Equal(t, counts, untraced, "tracing changes seed %d", seed)
	}
}
