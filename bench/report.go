package main

import (
	"fmt"
	"slices"
	"strings"
)

// report is a Markdown table with a row for each workload, which compares the
// first system with each of the others in its best mode.
func report(p plan, machine string, results []*series) string {
	var out strings.Builder
	row := func(cells []string) { fmt.Fprintf(&out, "| %s |\n", strings.Join(cells, " | ")) }
	fmt.Fprintf(&out, "%s.\nMedian of %d (lowest to highest). Rates are over %v; keys are stuck after %v.\n\n",
		machine, p.repeats, p.duration, p.stuckAfter)

	header := []string{"Workload", p.systems[0].title}
	for _, peer := range p.systems[1:] {
		header = append(header, peer.title, "Ratio")
	}
	row(header)
	row(slices.Repeat([]string{"---"}, len(header)))
	for _, w := range p.workloads {
		ours := best(results, w, p.systems[0])
		cells := []string{w.name + ", " + w.figure, ours.cell()}
		for _, peer := range p.systems[1:] {
			theirs := best(results, w, peer)
			cells = append(cells, theirs.cell(), ratio(ours, theirs))
		}
		row(cells)
	}
	return out.String()
}

// best returns the mode that has the best median.
func best(results []*series, w workload, s system) *series {
	var found *series
	for _, r := range results {
		if r.workload.name != w.name || r.system.name != s.name {
			continue
		}
		if found == nil || w.isRate == (median(r.figures) > median(found.figures)) {
			found = r
		}
	}
	return found
}

func (s *series) cell() string {
	if s.mode.name == "" {
		return spread(s.figures, count)
	}
	return spread(s.figures, count) + ", " + s.mode.name
}

// ratio divides round by round, which takes the machine's drift out.
func ratio(ours, theirs *series) string {
	if !ours.workload.isRate {
		return ""
	}
	ratios := make([]float64, len(ours.figures))
	for round := range ratios {
		ratios[round] = ours.figures[round] / theirs.figures[round]
	}
	return spread(ratios, func(r float64) string { return fmt.Sprintf("%.2f×", r) })
}

func spread(figures []float64, format func(float64) string) string {
	return fmt.Sprintf("%s (%s to %s)", format(median(figures)), format(slices.Min(figures)), format(slices.Max(figures)))
}

func median(figures []float64) float64 {
	sorted := slices.Sorted(slices.Values(figures))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

// count rounds a figure and groups its digits.
func count(figure float64) string {
	digits := fmt.Sprintf("%.0f", figure)
	for i := len(digits) - 3; i > 0; i -= 3 {
		digits = digits[:i] + "," + digits[i:]
	}
	return digits
}
