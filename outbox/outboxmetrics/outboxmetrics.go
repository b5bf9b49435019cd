// Package outboxmetrics shows an outbox's lag to Prometheus. It is apart from
// package outbox so that only those who want Prometheus link it.
package outboxmetrics

import (
	"context"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sync/singleflight"

	"github.com/lanemq/lanemq/outbox"
)

// timeout is half of Prometheus's default for a scrape.
const timeout = 5 * time.Second

var (
	upDesc      = prometheus.NewDesc("lanemq_outbox_up", "1 if the outbox's database answered.", nil, nil)
	backlogDesc = prometheus.NewDesc("lanemq_outbox_backlog", "Rows that wait to be published.", nil, nil)
	oldestDesc  = prometheus.NewDesc("lanemq_outbox_oldest_seconds", "Age of the oldest of those rows.", nil, nil)
	parkedDesc  = prometheus.NewDesc("lanemq_outbox_parked", "Rows that wait for an operator.", nil, nil)
	relaysDesc  = prometheus.NewDesc("lanemq_outbox_relays", "Relays whose lease has not ended, in any process.", nil, nil)
)

// NewCollector returns a collector that calls status, an [outbox.Outbox.Status],
// at each scrape. If that fails or takes 5 s, it reports only that lanemq_outbox_up
// is 0. To tell several outboxes apart, use [prometheus.WrapRegistererWith].
func NewCollector(status func(context.Context) (outbox.Status, error)) prometheus.Collector {
	return &collector{status: status}
}

type collector struct {
	status func(context.Context) (outbox.Status, error)
	// reading has scrapes share one query, so that they take one connection at most.
	reading singleflight.Group
}

func (*collector) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{upDesc, backlogDesc, oldestDesc, parkedDesc, relaysDesc} {
		out <- desc
	}
}

func (c *collector) Collect(out chan<- prometheus.Metric) {
	gauge := func(desc *prometheus.Desc, value float64) {
		out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value)
	}
	read, err, _ := c.reading.Do("", func() (any, error) {
		ctx, cancel := context.WithTimeout(context.Background(), timeout)
		defer cancel()
		return c.status(ctx)
	})
	s, ok := read.(outbox.Status)
	if err != nil || !ok {
		gauge(upDesc, 0)
		return
	}
	gauge(upDesc, 1)
	gauge(backlogDesc, float64(s.Backlog))
	gauge(oldestDesc, s.OldestAge.Seconds())
	gauge(parkedDesc, float64(s.Parked))
	gauge(relaysDesc, float64(s.Relays))
}
