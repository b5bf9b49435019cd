package main

import (
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/HdrHistogram/hdrhistogram-go"

	"github.com/lanemq/lanemq"
)

// meter counts the acks or the deliveries that come after the warm-up.
type meter struct {
	from, until time.Duration

	mu     sync.Mutex
	inTime int64
	// micros also has what ends after until, or the slowest would be left out.
	micros *hdrhistogram.Histogram
}

func newMeter(w workload) *meter {
	const digits = 3
	return &meter{from: w.warmUp, until: w.end(), micros: hdrhistogram.New(1, (2 * maxBenchDuration).Microseconds(), digits)}
}

func (m *meter) add(began, ended time.Duration, n int) {
	if ended < m.from {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if ended < m.until {
		m.inTime += int64(n)
	}
	micros := min(max((ended-began).Microseconds(), 0), m.micros.HighestTrackableValue())
	_ = m.micros.RecordValues(micros, int64(n)) // It fails only out of range.
}

type figures struct {
	PerSecond float64 `json:"per_second"`
	// Samples is how many messages the latencies are of.
	Samples int64   `json:"samples"`
	P50     float64 `json:"p50_ms"`
	P99     float64 `json:"p99_ms"`
	P999    float64 `json:"p999_ms"`
	Max     float64 `json:"max_ms"`
}

func (m *meter) figures() figures {
	m.mu.Lock()
	defer m.mu.Unlock()
	at := func(percentile float64) float64 { return float64(m.micros.ValueAtPercentile(percentile)) / 1000 }
	return figures{float64(m.inTime) / (m.until - m.from).Seconds(), m.micros.TotalCount(), at(50), at(99), at(99.9), at(100)}
}

type benchResult struct {
	Consistency lanemq.Consistency `json:"consistency"`
	Stored      int64              `json:"stored"`
	Repeated    int64              `json:"repeated"`
	// Unsent counts what was due at the rate, and given up.
	Unsent int64   `json:"unsent"`
	Acked  figures `json:"acked"`
	// Handled sums the groups.
	Handled figures `json:"handled"`
}

func (l *load) result(consistency lanemq.Consistency) *benchResult {
	r := &benchResult{Consistency: consistency, Stored: l.stored.Load(), Acked: l.acks.figures(), Handled: l.deliveries.figures()}
	if l.rate > 0 {
		r.Unsent = l.offered() - r.Stored
	}
	for _, book := range l.ledgers {
		r.Repeated += book.repeated.Load()
	}
	return r
}

func (r *benchResult) print(out io.Writer, w workload) error {
	rows := newTable("", "A SECOND", "P50 MS", "P99 MS", "P99.9 MS", "MAX MS")
	row := func(name string, f figures) {
		ms := func(latency float64) string {
			if f.Samples == 0 {
				return "-"
			}
			return fmt.Sprintf("%.2f", latency)
		}
		rows.add(name, fmt.Sprintf("%.0f", f.PerSecond), ms(f.P50), ms(f.P99), ms(f.P999), ms(f.Max))
	}
	row("acked", r.Acked)
	row("handled", r.Handled)
	summary := fmt.Sprintf("%s stored with %v consistency, and handled in order by %s; %d came again",
		messages(r.Stored), r.Consistency, counted(int64(w.groups), "group"), r.Repeated)
	if r.Unsent > 0 {
		summary += fmt.Sprintf("\nThe rate was not kept: %d more were due and never sent, so the true latencies are higher", r.Unsent)
	}
	return rows.print(out, summary, "")
}
