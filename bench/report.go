package main

import (
	"fmt"
	"slices"
	"strings"
)

// report is a Markdown table with a row for each workload. It compares the
// systems before the first peer, or else the first system, with each of the
// others in its best mode.
func report(p plan, machine string, results []*series) string {
	intro := fmt.Sprintf("%s.\nMedian of %d (lowest to highest). Rates are over %v; keys are stuck after %v.\n",
		machine, p.repeats, p.duration, p.stuckAfter)
	subjects := p.systems[:max(1, slices.IndexFunc(p.systems, system.isPeer))]
	header := []string{"Workload"}
	for i, s := range p.systems {
		header = append(header, s.title)
		switch {
		case i < len(subjects):
		case len(subjects) == 1:
			header = append(header, "Ratio")
		default:
			for _, subject := range subjects {
				header = append(header, "Ratio of "+subject.name)
			}
		}
	}
	var rows [][]string
	for _, w := range p.workloads {
		cells := []string{w.name + ", " + w.figure}
		for i, s := range p.systems {
			found := best(results, w, s)
			cells = append(cells, found.cell())
			if i >= len(subjects) {
				for _, subject := range subjects {
					cells = append(cells, ratio(best(results, w, subject), found))
				}
			}
		}
		rows = append(rows, cells)
	}
	return intro + table(header, rows)
}

// reportDrills is a Markdown table with a row for each figure of each drill.
func reportDrills(findings []finding) string {
	var rows [][]string
	for _, f := range findings {
		rows = append(rows, []string{f.drill + ", " + f.name, spread(f.values, count), f.target})
	}
	return table([]string{"Drill", "Three nodes on PostgreSQL", "Target"}, rows)
}

// reportStudies is a Markdown table with a row for each figure of each study.
func reportStudies(p plan, results []*result) string {
	var rows [][]string
	for _, r := range results {
		rows = append(rows, []string{r.study, r.name, r.prefix() + spread(r.values, r.format), r.target})
	}
	figure := "Figure"
	if p.scale != 1 {
		figure = fmt.Sprintf("Figure, at %g of full size", p.scale)
	}
	return table([]string{"Study", "What", figure, "Target"}, rows)
}

// table starts with a blank line, and is empty without rows.
func table(header []string, rows [][]string) string {
	if len(rows) == 0 {
		return ""
	}
	var out strings.Builder
	for _, cells := range append([][]string{header, slices.Repeat([]string{"---"}, len(header))}, rows...) {
		fmt.Fprintf(&out, "\n| %s |", strings.Join(cells, " | "))
	}
	return out.String() + "\n"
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
	return spread(ratios, times)
}

func times(ratio float64) string { return fmt.Sprintf("%.2f×", ratio) }

// fine keeps about three digits of a small figure.
func fine(figure float64) string {
	switch {
	case figure < 10:
		return fmt.Sprintf("%.2f", figure)
	case figure < 100:
		return fmt.Sprintf("%.1f", figure)
	}
	return count(figure)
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
