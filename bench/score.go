package main

import "slices"

// outcome is all that a plan has measured.
type outcome struct {
	plan
	series   []*series
	findings []finding
	studied  []*result
}

// score is one figure of one system, by round. It has no values if it was not measured.
type score struct {
	values []float64
	format func(float64) string
	// atLeast means that a run was cut short, and its true value is higher.
	atLeast bool
}

func (s score) String() string {
	if len(s.values) == 0 {
		return ""
	}
	return figure{atLeast: s.atLeast}.prefix() + spread(s.values, s.format)
}

// over divides round by round, which takes the machine's drift out.
func (s score) over(theirs score) score {
	ratios := make([]float64, min(len(s.values), len(theirs.values)))
	for round := range ratios {
		ratios[round] = s.values[round] / theirs.values[round]
	}
	return score{values: ratios, format: times, atLeast: s.atLeast}
}

// column is a figure by which the six workloads compare systems.
type column struct {
	title, workload string
	// gauge is for a workload, and noted for a study: it names the figure.
	gauge int
	noted func(contender) string
}

var (
	singleRate = column{title: "`single`, a second", workload: "single"}
	batchRate  = column{title: "`batch`, a second", workload: "batch"}
	latencyP50 = column{title: "`latency` p50, ms", workload: "latency"}
	latencyP99 = column{title: "`latency` p99, ms", workload: "latency", gauge: 1}
	hotP99     = column{title: "`hot` p99, ms", workload: "hot", noted: func(c contender) string { return hotKeys[0].on(c) + quietP99 }}
	hotShare   = column{workload: "hot", noted: func(c contender) string { return hotKeys[0].on(c) + shareOfLimit }}
	stuckKeys  = column{title: "`poison`, keys stuck", workload: "poison"}
	retailRate = column{title: "`retail`, a second", workload: "retail", noted: func(c contender) string { return c.String() + lineRate }}
)

// score is that of a contender's best mode.
func (o outcome) score(col column, c contender) score {
	if col.noted != nil {
		name := col.noted(c)
		if i := slices.IndexFunc(o.studied, func(r *result) bool { return r.study == col.workload && r.name == name }); i >= 0 {
			return score{values: o.studied[i].values, format: o.studied[i].format, atLeast: o.studied[i].atLeast}
		}
	} else if s := best(o.series, col.workload, c.name, col.gauge); s != nil && !c.bySubKey {
		return score{values: s.values(col.gauge), format: s.workload.gauges[col.gauge].format}
	}
	return score{}
}
