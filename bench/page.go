package main

import (
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"strings"
)

// The regions that are not named after a workload, drill or study.
const (
	machineRegion    = "machine"
	targetsRegion    = "targets"
	comparisonRegion = "comparison"
)

var (
	marker = regexp.MustCompile(`^<!-- (/?)bench:([a-z0-9-]+) -->$`)
	// nearMarker also finds what was meant as one, outside a span of code.
	nearMarker = regexp.MustCompile("(^|[^`])<!--\\s*/?\\s*bench\\s*:")
)

// page is a Markdown file, cut at the markers of its regions.
type page []section

// section is what stands between a region's markers, or else has no name.
type section struct{ name, text string }

func readPage(path string) (page, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	p, err := parsePage(string(text))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return p, nil
}

func parsePage(text string) (page, error) {
	p, number := page{{}}, 0
	for line := range strings.Lines(text) {
		number++
		last := &p[len(p)-1]
		parts := marker.FindStringSubmatch(strings.TrimSpace(line))
		if parts == nil {
			if nearMarker.MatchString(line) {
				return nil, fmt.Errorf("line %d: a marker is <!-- bench:NAME --> or <!-- /bench:NAME -->, alone on its line", number)
			}
			last.text += line
			continue
		}
		switch closes, name := parts[1] == "/", parts[2]; {
		case closes && name == last.name:
			p = append(p, section{text: line})
		case last.name != "":
			return nil, fmt.Errorf("line %d: region %s is still open", number, last.name)
		case closes:
			return nil, fmt.Errorf("line %d: region %s is not open", number, name)
		case p.has(name):
			return nil, fmt.Errorf("line %d: there is already a region %s", number, name)
		default:
			last.text += line
			p = append(p, section{name: name})
		}
	}
	if open := p[len(p)-1].name; open != "" {
		return nil, fmt.Errorf("region %s has no <!-- /bench:%[1]s -->", open)
	}
	return p, nil
}

func (p page) has(name string) bool {
	return slices.ContainsFunc(p, func(s section) bool { return s.name == name })
}

// checkPages finds, before anything is measured, what would stop the figures
// from reaching the pages.
func (p plan) checkPages() error {
	var all page
	for _, path := range p.docs {
		found, err := readPage(path)
		if err != nil {
			return err
		}
		if !found.has(machineRegion) {
			return missingRegion(path, machineRegion)
		}
		file, err := os.OpenFile(path, os.O_WRONLY, 0)
		if err != nil {
			return err
		}
		if err := file.Close(); err != nil {
			return err
		}
		all = append(all, found...)
	}
	var needed []string
	if p.hasSixWorkloads() {
		needed = []string{targetsRegion, comparisonRegion}
	} else if selected := p.selected(); !slices.ContainsFunc(selected, all.has) {
		needed = selected[:1]
	}
	for _, name := range needed {
		if !all.has(name) {
			return missingRegion(strings.Join(p.docs, ","), name)
		}
	}
	return nil
}

func missingRegion(where, name string) error {
	return fmt.Errorf("%s has no region from <!-- bench:%s --> to <!-- /bench:%[2]s -->", where, name)
}

// regions has a text for each region that the run has measured in full.
func (o outcome) regions(machine string) map[string]string {
	texts := map[string]string{machineRegion: "\n" + o.intro(machine)}
	for _, w := range o.workloads {
		texts[w.name] = o.reportWorkloads(w)
	}
	for _, d := range o.drills {
		texts[d.name] = reportDrills(slices.DeleteFunc(slices.Clone(o.findings), func(f finding) bool { return f.drill != d.name }))
	}
	for _, s := range o.studies {
		texts[s.name] = reportStudy(o.plan, o.studied, s.name)
	}
	if !slices.ContainsFunc(sixWorkloads, func(name string) bool { return texts[name] == "" }) {
		texts[targetsRegion], texts[comparisonRegion] = o.reportTargets(), o.reportComparison()
	}
	return texts
}

// updatePage reads the page again, as it may have been edited during the run. A
// region with no text is left alone, and so is a page that would get only the machine's.
func updatePage(path string, texts map[string]string, progress io.Writer) error {
	p, err := readPage(path)
	if err != nil {
		return err
	}
	var out strings.Builder
	var replaced []string
	for _, s := range p {
		if text := texts[s.name]; text != "" {
			// Without the blank line, a table would take the marker for a row.
			s.text, replaced = text+"\n", append(replaced, s.name)
		}
		out.WriteString(s.text)
	}
	if slices.Equal(replaced, []string{machineRegion}) {
		return nil
	}
	if err := os.WriteFile(path, []byte(out.String()), 0o644); err != nil {
		return err
	}
	fmt.Fprintf(progress, "%s has new text for %s\n", path, strings.Join(replaced, ", "))
	return nil
}
