package console

import (
	"slices"
	"sync"
	"time"
)

const (
	sampleEvery = 3 * time.Second
	historySpan = 15 * time.Minute
	// maxSeries is how many topics and groups have a history. At the limit the stalest goes.
	maxSeries = 256
)

// history has the recent samples of the topics and groups that people are watching.
//
// Nothing samples in the background, which would need a token with every right. A
// viewer's own request brings a sample, and add is the only way to read. So a
// history is shown only to someone whom the broker has just told that topic's state.
//
// Its zero value is empty.
type history struct {
	mu     sync.Mutex
	series map[subject][]sample // oldest first, and never empty
}

// subject is a group, or without one a whole topic.
type subject struct{ topic, group string }

type sample struct {
	at time.Time
	// These only grow, until a partition starts or moves.
	stored, confirmed, failed uint64
	backlog                   uint64
	oldest                    time.Duration
}

// add returns the subject's history, which ends with s. It does not keep a sample
// that comes soon after another, which bounds a series however many people watch.
func (h *history) add(of subject, s sample) []sample {
	h.mu.Lock()
	defer h.mu.Unlock()
	series, known := h.series[of]
	if !known {
		h.makeRoom()
	}
	if !known || s.at.Sub(series[len(series)-1].at) >= sampleEvery*2/3 {
		series = slices.DeleteFunc(series, func(old sample) bool { return s.at.Sub(old.at) > historySpan })
		series = append(series, s)
		h.series[of] = series
	}
	return append(slices.Clone(series[:len(series)-1]), s)
}

func (h *history) makeRoom() {
	if h.series == nil {
		h.series = map[subject][]sample{}
	}
	if len(h.series) < maxSeries {
		return
	}
	var stalest subject
	var since time.Time
	for of, series := range h.series {
		if last := series[len(series)-1].at; since.IsZero() || last.Before(since) {
			stalest, since = of, last
		}
	}
	delete(h.series, stalest)
}
