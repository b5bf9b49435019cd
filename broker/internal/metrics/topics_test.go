package metrics

import (
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/require"

	"github.com/lanemq/lanemq/broker/internal/primary"
	"github.com/lanemq/lanemq/internal/wire"
)

// series returns one metric's values, by their labels' values.
func series(t *testing.T, name string, collect func(chan<- prometheus.Metric)) map[string]float64 {
	registry := prometheus.NewRegistry()
	require.NoError(t, registry.Register(prometheus.CollectorFunc(collect)))
	families, err := registry.Gather()
	require.NoError(t, err)
	values := map[string]float64{}
	for _, family := range families {
		for _, m := range family.GetMetric() {
			var labels []string
			for _, label := range m.GetLabel() {
				labels = append(labels, label.GetValue())
			}
			if family.GetName() == name {
				values[strings.Join(labels, " ")] = m.GetGauge().GetValue() + m.GetCounter().GetValue()
			}
		}
	}
	return values
}

func serving(topic string, groups ...*wire.GroupStatus) primary.Report {
	return primary.Report{Topic: "lane://default/" + topic, State: primary.Serving, Status: &wire.PartitionStatus{Groups: groups}}
}

func TestLabelsAreBoundedAndNothingIsLeftOut(t *testing.T) {
	group := func(name string, n uint64) *wire.GroupStatus {
		return &wire.GroupStatus{Name: name, Backlog: n, OldestMs: 1000 * n}
	}
	device := group("device", 16)
	device.Config = &wire.GroupConfig{Limits: &wire.GroupLimits{Messages: 1}}
	a, b, c := serving("a", group("g", 1), group("h", 2), device), serving("b", group("g", 4)), serving("c", group("g", 8))

	ts := newTopics(1, 1)
	ts.update([]primary.Report{a, b, c})
	want := map[string]float64{"g a": 1, "(other) a": 2, "(limited) a": 16, "(other) (other)": 12}
	require.Equal(t, want, series(t, "lanemq_group_backlog", ts.collect))
	require.Equal(t, 8.0, series(t, "lanemq_group_oldest_seconds", ts.collect)["(other) (other)"])

	ts.update([]primary.Report{c, b, a})
	require.Equal(t, want, series(t, "lanemq_group_backlog", ts.collect), "a name keeps its series")

	for range 2 {
		ts.update([]primary.Report{b})
	}
	require.Equal(t, map[string]float64{"g b": 4}, series(t, "lanemq_group_backlog", ts.collect), "one that has gone makes room")
}

func TestCountersOutliveAPrimary(t *testing.T) {
	confirmed := func(before, now uint64) primary.Report {
		r := serving("a", &wire.GroupStatus{Name: "g", Confirmed: now})
		r.Before = serving("a", &wire.GroupStatus{Name: "g", Confirmed: before}).Status
		return r
	}
	ts := newTopics(1, 1)
	for _, step := range []struct {
		report primary.Report
		want   float64
	}{
		{confirmed(0, 5), 5}, {confirmed(5, 7), 7},
		{primary.Report{Topic: "lane://default/a", State: primary.NoPrimary}, 7},
		{confirmed(0, 3), 10},
		{confirmed(3, 1), 11}, // deleted and made again
	} {
		ts.update([]primary.Report{step.report})
		require.Equal(t, map[string]float64{"g a": step.want}, series(t, "lanemq_group_confirmed_total", ts.collect))
	}
}

func TestOnlyTheFullestQuotasAreShown(t *testing.T) {
	using := func(of string, used uint64, limit int64) primary.Report {
		return primary.Report{Status: &wire.PartitionStatus{Unconfirmed: used}, Quotas: map[string]*wire.Quota{of: {Messages: limit}}}
	}
	reports := []primary.Report{using("topic a", 50, 100), using("domain shop", 3, 10), using("domain shop", 4, 10)}
	got := series(t, "lanemq_quota_used", func(out chan<- prometheus.Metric) { collectQuotas(out, reports, 1) })
	require.Equal(t, map[string]float64{"shop domain messages": 7}, got)
}
