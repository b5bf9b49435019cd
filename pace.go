package lanemq

import "time"

const (
	// runTime is how long a run should take: long enough to spare a strictly
	// ordered key its round trips, short enough that other keys get their turn.
	runTime      = 5 * time.Millisecond
	maxRunLength = 256
	// firstRunLength holds until a handler has been timed.
	firstRunLength = 16
	// maxRunTime cuts a run short whose handlers are slower than expected.
	maxRunTime = 50 * time.Millisecond

	// prefetchTime is how much work may wait for a worker: about a round trip.
	prefetchTime = time.Millisecond
	maxPrefetch  = 256
	// maxPrefetchWait returns a waiting run to the group, where another
	// consumer may have an idle worker.
	maxPrefetchWait = 20 * time.Millisecond
)

// pace sizes runs and prefetch from how long handlers take.
type pace struct {
	// Moving averages. Zero until a run has been timed.
	perMessage, perRun time.Duration
}

func (p *pace) observe(elapsed time.Duration, messages int) {
	p.perMessage = average(p.perMessage, elapsed/time.Duration(messages))
	p.perRun = average(p.perRun, elapsed)
}

// stall notes that the workers have been stuck for so long.
func (p *pace) stall(elapsed time.Duration, workers int) {
	p.perRun = max(p.perRun, elapsed*time.Duration(workers))
}

func average(mean, sample time.Duration) time.Duration {
	if mean == 0 {
		return max(sample, 1)
	}
	return max(mean+(sample-mean)/8, 1)
}

func (p *pace) runLength() int {
	if p.perMessage == 0 {
		return firstRunLength
	}
	return int(min(max(runTime/p.perMessage, 1), maxRunLength))
}

// prefetch is how many runs to hold beyond one for each worker.
func (p *pace) prefetch(workers int) int {
	if p.perRun == 0 {
		return 0
	}
	return int(min(prefetchTime*time.Duration(workers)/p.perRun, maxPrefetch))
}
