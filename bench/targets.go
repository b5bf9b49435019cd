package main

import (
	"fmt"
	"slices"
)

// sixWorkloads is what "targets" stands for in -workloads.
var sixWorkloads = []string{"single", "batch", "latency", "hot", "poison", "retail"}

// enoughRounds is how many a target's median needs.
const enoughRounds = 3

// target is what LaneMQ aims for, through Watermill.
type target struct {
	title  string
	column column
	// against is the system whose figure divides LaneMQ's, or empty for none.
	against string
	// isFloor means that more is better.
	isFloor          bool
	pebble, postgres float64
}

var targets = []target{
	{title: "`single`, to JetStream without fsync", column: singleRate, against: "jetstream", isFloor: true, pebble: 2, postgres: 1},
	{title: "`batch`, to JetStream without fsync", column: batchRate, against: "jetstream", isFloor: true, pebble: 4, postgres: 2.5},
	{title: "`latency` p50, to JetStream with fsync", column: latencyP50, against: "jetstream-fsync", pebble: 1, postgres: 2},
	{title: "`latency` p99, to JetStream with fsync", column: latencyP99, against: "jetstream-fsync", pebble: 1, postgres: 2},
	{title: "`hot` p99, to 2 ms plus twice that with no hot key", column: hotShare, pebble: 1, postgres: 1},
	{title: "`poison`, healthy keys stuck", column: stuckKeys},
	{title: "`retail`, to JetStream hashed by key", column: retailRate, against: "jetstream", isFloor: true, pebble: 25, postgres: 25},
}

// isYardstick reports whether a target depends on a peer's figure.
func isYardstick(w workload, s system) bool {
	return slices.ContainsFunc(targets, func(t target) bool { return t.column.workload == w.name && t.against == s.name })
}

// reportTargets has a row for each target of which something was measured.
func (o outcome) reportTargets() string {
	named := func(name string) contender { return contender{system: system{name: name}} }
	var rows [][]string
	for _, t := range targets {
		cells := func(node string, limit float64) []string {
			measured := o.score(t.column, named(node))
			if t.against != "" {
				measured = measured.over(o.score(t.column, named(t.against)))
			}
			if len(measured.values) == 0 {
				return []string{"", ""}
			}
			return []string{measured.String(), t.goal(limit) + ": " + t.verdict(measured, limit)}
		}
		pebble, postgres := cells("lanemq", t.pebble), cells("lanemq-postgres", t.postgres)
		if pebble[0] != "" || postgres[0] != "" {
			rows = append(rows, slices.Concat([]string{t.title}, pebble, postgres))
		}
	}
	return table([]string{"Figure", "Pebble", "Target", "PostgreSQL", "Target"}, rows)
}

func (t target) goal(limit float64) string {
	switch {
	case t.isFloor:
		return fmt.Sprintf("At least %g×", limit)
	case limit == 0:
		return "0"
	}
	return fmt.Sprintf("At most %g×", limit)
}

// verdict judges the median, before it is rounded.
func (t target) verdict(measured score, limit float64) string {
	verdict := "met"
	switch middle := median(measured.values); {
	case t.isFloor && !(middle >= limit), !t.isFloor && !(middle <= limit):
		verdict = "missed"
	case measured.atLeast && !t.isFloor:
		return "unknown, as a run was cut short"
	}
	if len(measured.values) < enoughRounds {
		verdict += fmt.Sprintf(", in fewer than %d runs", enoughRounds)
	}
	return verdict
}
