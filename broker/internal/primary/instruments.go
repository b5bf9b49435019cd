package primary

import (
	"errors"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/lanemq/lanemq/internal/wire"
)

// Why messages are shed.
const (
	causeRate     = "rate"
	causeInFlight = "in_flight"
	causeDisk     = "disk"
)

// instruments are the metrics that are counted as things happen: once for a frame or
// a write, never for a message. All others are read at a scrape; see [Set.Reports].
type instruments struct {
	publishes, writes                     prometheus.Histogram
	received, receivedBytes, failedWrites prometheus.Counter
	refused, shed                         *prometheus.CounterVec
}

func newInstruments() *instruments {
	histogram := func(name, help string) prometheus.Histogram {
		buckets := []float64{.0005, .001, .0025, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 5, 10}
		return prometheus.NewHistogram(prometheus.HistogramOpts{Name: name, Help: help, Buckets: buckets})
	}
	counter := func(name, help string) prometheus.CounterOpts { return prometheus.CounterOpts{Name: name, Help: help} }
	m := &instruments{
		publishes:     histogram("lanemq_publish_seconds", "Time from a frame of messages reaching its primary to the answer."),
		writes:        histogram("lanemq_store_write_seconds", "Time that one transaction of a store took."),
		received:      prometheus.NewCounter(counter("lanemq_received_total", "Messages that reached a primary. Each try counts.")),
		receivedBytes: prometheus.NewCounter(counter("lanemq_received_bytes_total", "Size of the messages that reached a primary.")),
		failedWrites:  prometheus.NewCounter(counter("lanemq_store_write_failures_total", "Transactions of a store that failed.")),
		refused:       prometheus.NewCounterVec(counter("lanemq_refused_total", "Messages that a primary refused. Each try counts."), []string{"code"}),
		shed:          prometheus.NewCounterVec(counter("lanemq_shed_total", "Refused messages whose producer was asked to pause."), []string{"cause"}),
	}
	// A series that begins above zero shows no increase.
	for _, code := range []wire.Code{
		wire.Code_CODE_INVALID, wire.Code_CODE_TOO_LARGE, wire.Code_CODE_FULL, wire.Code_CODE_UNAVAILABLE, wire.Code_CODE_BEHIND_REFUSED,
		wire.Code_CODE_UNDECIDED, wire.Code_CODE_DUPLICATE, wire.Code_CODE_DENIED,
	} {
		m.refuse(code, 0)
	}
	for _, cause := range []string{causeRate, causeInFlight, causeDisk} {
		m.shed.WithLabelValues(cause)
	}
	return m
}

// Collectors returns the set's instruments.
func (s *Set) Collectors() []prometheus.Collector {
	m := s.instruments
	return []prometheus.Collector{m.publishes, m.writes, m.received, m.receivedBytes, m.failedWrites, m.refused, m.shed}
}

func (m *instruments) refuse(code wire.Code, messages int) {
	m.refused.WithLabelValues(strings.ToLower(strings.TrimPrefix(code.String(), "CODE_"))).Add(float64(messages))
}

// arrival is a producer's request, as far as it is counted.
type arrival struct {
	at       time.Time
	messages int
	bytes    int64
	// cause is that of any refusal which asks for a pause.
	cause string
}

func (m *instruments) answered(a *arrival, response *wire.ProduceResponse, err error) {
	if a.messages == 0 {
		return
	}
	m.publishes.Observe(time.Since(a.at).Seconds())
	m.received.Add(float64(a.messages))
	m.receivedBytes.Add(float64(a.bytes))
	if err != nil {
		if refusal, ok := errors.AsType[*wire.Error](err); ok {
			m.refuse(refusal.GetCode(), a.messages)
		}
		return
	}
	for _, r := range response.GetRefusedMessages() {
		if m.refuse(r.GetError().GetCode(), int(r.GetCount())); r.GetError().GetRetryAfterMs() > 0 {
			m.shed.WithLabelValues(a.cause).Add(float64(r.GetCount()))
		}
	}
}

func (m *instruments) wrote(start time.Time, err error) {
	if m.writes.Observe(time.Since(start).Seconds()); err != nil {
		m.failedWrites.Inc()
	}
}
