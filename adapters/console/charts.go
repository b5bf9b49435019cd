package console

import (
	"fmt"
	"math"
	"strings"
	"time"
)

const (
	// chartWidth and chartHeight are those of the view box in live.html.
	chartWidth, chartHeight = 600, 100
	// maxGap is the longest time between samples that a line is drawn across.
	maxGap = 10 * sampleEvery
)

type livePage struct {
	Topic topic
	// Group is the sum of all, if it has no name.
	Group  group
	Charts []chart
}

func showLive(req *request) error {
	name := req.query.Get("topic")
	status, err := req.admin.Topic(req.ctx, name)
	if err != nil {
		return err
	}
	page := livePage{Topic: newTopic(name, status)}
	page.Group.GroupStatus = page.Topic.Sum
	if req.query.Has("group") {
		if page.Group, err = groupOf(name, status, req.query.Get("group")); err != nil {
			return err
		}
	}
	g := page.Group
	samples := req.history.add(subject{name, g.Name}, sample{req.now(), status.Stored, g.Confirmed, g.FailedAttempts, g.Backlog, g.Oldest})
	page.Charts = []chart{
		draw("Messages a second", samples, amounts,
			measure{"stored", rate(func(s sample) uint64 { return s.stored })},
			measure{"confirmed", rate(func(s sample) uint64 { return s.confirmed })},
			measure{"failed", rate(func(s sample) uint64 { return s.failed })}),
		draw("Backlog", samples, amounts, measure{"unconfirmed", level(func(s sample) float64 { return float64(s.backlog) })}),
		draw("Age of the oldest", samples, seconds, measure{"oldest", level(func(s sample) float64 { return s.oldest.Seconds() })}),
	}
	return show(req, "live", page)
}

// measure is what one line shows.
type measure struct {
	name  string
	value reading
}

// reading is a value at a sample, or NaN for none. before is nil after a gap.
type reading func(before *sample, s sample) float64

func level(of func(sample) float64) reading {
	return func(_ *sample, s sample) float64 { return of(s) }
}

// rate has no value where its counter has started again.
func rate(counter func(sample) uint64) reading {
	return func(before *sample, s sample) float64 {
		if before == nil || counter(s) < counter(*before) {
			return math.NaN()
		}
		return float64(counter(s)-counter(*before)) / s.at.Sub(before.at).Seconds()
	}
}

type chart struct {
	// Top labels the upper edge, and Span the left one.
	Title, Top, Span string
	Lines            []line
	// Waiting means that there is too little to draw.
	Waiting bool
}

// line has SVG paths for its stroke and for the area under it.
type line struct {
	Name, Latest string
	Stroke, Area string
}

// draw needs at least one sample. The time axis grows with them, from one minute.
func draw(title string, samples []sample, axis scale, measures ...measure) chart {
	end := samples[len(samples)-1].at
	span := max(end.Sub(samples[0].at), time.Minute)
	joined := func(i int) bool { return i > 0 && samples[i].at.Sub(samples[i-1].at) <= maxGap }
	values, highest := make([][]float64, len(measures)), 0.0
	for m := range measures {
		for i, s := range samples {
			var before *sample
			if joined(i) {
				before = &samples[i-1]
			}
			v := measures[m].value(before, s)
			if values[m] = append(values[m], v); v > highest {
				highest = v
			}
		}
	}
	top := axis.top(highest)
	c := chart{Title: title, Top: axis.format(top), Span: roughly(span), Waiting: true}
	for m := range measures {
		var pen pen
		for i, v := range values[m] {
			if math.IsNaN(v) || !joined(i) {
				pen.lift()
			}
			if !math.IsNaN(v) {
				pen.to(chartWidth*(1-end.Sub(samples[i].at).Seconds()/span.Seconds()), chartHeight*(1-v/top))
			}
		}
		pen.lift()
		l := line{Name: measures[m].name, Latest: "–", Stroke: pen.stroke.String(), Area: pen.area.String()}
		if latest := values[m][len(samples)-1]; !math.IsNaN(latest) {
			l.Latest = axis.format(latest)
		}
		c.Lines, c.Waiting = append(c.Lines, l), c.Waiting && l.Stroke == ""
	}
	return c
}

// scale finds a round value for a chart's upper edge, and words its values.
type scale struct {
	top    func(highest float64) float64
	format func(float64) string
}

var (
	amounts = scale{roundUp, compact}
	seconds = scale{roundUpSeconds, func(v float64) string { return roughly(time.Duration(v * float64(time.Second))) }}
)

func roundUpSeconds(v float64) float64 {
	for _, unit := range []float64{24 * 60 * 60, 60 * 60, 60} {
		if v > unit {
			return unit * roundUp(v/unit)
		}
	}
	return roundUp(v)
}

func roundUp(v float64) float64 {
	unit := math.Pow(10, math.Floor(math.Log10(max(v, 1))))
	for _, step := range []float64{1, 1.5, 2, 3, 4, 6, 8} {
		if v <= step*unit {
			return step * unit
		}
	}
	return 10 * unit
}

// pen joins points into paths, until it is lifted.
type pen struct {
	points       []string
	from, until  float64
	stroke, area strings.Builder
}

func (p *pen) to(x, y float64) {
	if len(p.points) == 0 {
		p.from = x
	}
	p.points, p.until = append(p.points, fmt.Sprintf("%.1f,%.1f", x, y)), x
}

func (p *pen) lift() {
	if len(p.points) > 1 {
		path := "M" + strings.Join(p.points, " ")
		p.stroke.WriteString(path)
		fmt.Fprintf(&p.area, "%s %.1f,%d %.1f,%dZ", path, p.until, chartHeight, p.from, chartHeight)
	}
	p.points = p.points[:0]
}
