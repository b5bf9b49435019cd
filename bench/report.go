package main

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
)

// report is every table, in Markdown.
func (o outcome) report(machine string) string {
	return o.intro(machine) + o.reportTargets() + o.reportComparison() + o.reportWorkloads(o.workloads...) +
		reportDrills(o.findings) + reportStudies(o.plan, o.studied)
}

func (p plan) intro(machine string) string {
	text := fmt.Sprintf("%s.\nMedian of %d (lowest to highest); a figure with no range is from one run. Rates are over %v; keys are stuck after %v.\n",
		machine, p.repeats, p.duration, p.stuckAfter)
	if p.scale != 1 {
		text += fmt.Sprintf("Studies are at %g of full size.\n", p.scale)
	}
	switch {
	case !slices.Contains(p.selected(), "retail"):
	case p.retail == "":
		text += "`retail` has generated order lines.\n"
	default:
		text += "`retail` reads `" + filepath.Base(p.retail) + "`.\n"
	}
	return text
}

// reportComparison has a row for each system, and a column for each figure of the six workloads.
func (o outcome) reportComparison() string {
	header := []string{"System"}
	columns := []column{singleRate, batchRate, latencyP50, latencyP99, hotP99, stuckKeys, retailRate}
	for _, col := range columns {
		header = append(header, col.title)
	}
	var rows [][]string
	for _, s := range o.systems {
		cells := []string{s.title}
		for _, col := range columns {
			cell := o.score(col, contender{system: s}).String()
			if spreadOut := o.score(col, contender{system: s, bySubKey: true}).String(); spreadOut != "" {
				cell += "; by sub-key, " + spreadOut
			}
			cells = append(cells, cell)
		}
		if strings.Join(cells[1:], "") != "" {
			rows = append(rows, cells)
		}
	}
	return table(withoutEmptyColumns(header, rows))
}

// reportWorkloads has a row for each figure of each system, in its best mode,
// and gives LaneMQ's ratios to each peer.
func (o outcome) reportWorkloads(workloads ...workload) string {
	header := []string{"Workload", "System", "Best mode", "Figure"}
	for _, subject := range o.subjects() {
		header = append(header, "Ratio of "+subject.name)
	}
	var rows [][]string
	for _, w := range workloads {
		for i, g := range w.gauges {
			col := column{workload: w.name, gauge: i}
			for _, s := range o.systems {
				found := best(o.series, w.name, s.name, i)
				if found == nil {
					continue
				}
				theirs := o.score(col, contender{system: s})
				cells := []string{w.name + ", " + g.name, s.title, found.mode.name, theirs.String()}
				for _, subject := range o.subjects() {
					var ratio score
					if s.isPeer() && !w.handlersWait && !g.isCheck {
						ratio = o.score(col, contender{system: subject}).over(theirs)
					}
					cells = append(cells, ratio.String())
				}
				rows = append(rows, cells)
			}
		}
	}
	return table(withoutEmptyColumns(header, rows))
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
func reportStudies(p plan, results []*result) string { return table(studyCells(p, results)) }

// reportStudy is one study's part of that table.
func reportStudy(p plan, results []*result, name string) string {
	header, rows := studyCells(p, slices.DeleteFunc(slices.Clone(results), func(r *result) bool { return r.study != name }))
	for _, cells := range rows {
		cells[0] = "" // the page names the study
	}
	return table(withoutEmptyColumns(header, rows))
}

func studyCells(p plan, results []*result) (header []string, rows [][]string) {
	for _, r := range results {
		rows = append(rows, []string{r.study, r.name, r.prefix() + spread(r.values, r.format), r.target})
	}
	figure := "Figure"
	if p.scale != 1 {
		figure = fmt.Sprintf("Figure, at %g of full size", p.scale)
	}
	return []string{"Study", "What", figure, "Target"}, rows
}

func withoutEmptyColumns(header []string, rows [][]string) ([]string, [][]string) {
	for i := len(header) - 1; i >= 0; i-- {
		if slices.ContainsFunc(rows, func(cells []string) bool { return cells[i] != "" }) {
			continue
		}
		header = slices.Delete(header, i, i+1)
		for row, cells := range rows {
			rows[row] = slices.Delete(cells, i, i+1)
		}
	}
	return header, rows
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
	if len(figures) == 1 {
		return format(figures[0])
	}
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
