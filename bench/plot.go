package main

import (
	"fmt"
	"html"
	"math"
	"os"
	"strings"
)

// The plot has no background, and an SVG in a page cannot tell the page's, so
// every colour is a middle tone that can be read on white and on near black.
const (
	inkColour  = "#768390"
	ourColour  = "#2f81f7"
	peerColour = "#c8701e"

	plotWidth, rowHeight, barHeight = 880, 26, 14
	latencyLeft, latencyWidth       = 250, 290
	rateLeft, rateWidth             = 620, 195
)

// plotRow is one contender beside one kind of hot key.
type plotRow struct {
	label          string
	isPeer         bool
	p50, p99, rate float64
	atLeast        bool // of p99
}

type plotGroup struct {
	title string
	rows  []plotRow
}

// writePlot draws the medians of the hot study's rounds so far.
func (n *notebook) writePlot() error {
	var groups []plotGroup
	for _, k := range hotKeys {
		g := plotGroup{title: "A hot key with " + count(float64(n.scaled(k.messages))) + " messages waiting"}
		if k.subKeys > 0 {
			g.title += " in " + count(float64(k.subKeys)) + " sub-keys"
		} else {
			g.title += ", and no sub-keys"
		}
		for _, c := range n.allContenders(k.subKeys > 0) {
			p99 := n.find(k.on(c) + quietP99)
			if p99 == nil || c.native {
				continue
			}
			label, _, _ := strings.Cut(c.title, ",")
			if c.isPeer() {
				label += "," + c.hashing()
			}
			g.rows = append(g.rows, plotRow{
				label: label, isPeer: c.isPeer(), p99: median(p99.values), atLeast: p99.atLeast,
				p50: median(n.find(k.on(c) + quietP50).values), rate: median(n.find(k.on(c) + hotRate).values),
			})
		}
		groups = append(groups, g)
	}
	return os.WriteFile(n.plot, []byte(drawPlot(groups)), 0o644)
}

type canvas struct{ strings.Builder }

func (c *canvas) text(x, y float64, attributes, text string) {
	fmt.Fprintf(c, `<text x="%.1f" y="%.1f" %s>%s</text>`+"\n", x, y, attributes, html.EscapeString(text))
}

func (c *canvas) bar(x, middle, width float64, colour string, opacity float64) {
	fmt.Fprintf(c, `<rect x="%.1f" y="%.1f" width="%.1f" height="%d" rx="2" fill="%s" fill-opacity="%g"/>`+"\n",
		x, middle-barHeight/2, max(width, 2), barHeight, colour, opacity)
}

func (c *canvas) rule(x, top, bottom float64) {
	fmt.Fprintf(c, `<path d="M%.1f %.1fV%.1f" stroke="%s" stroke-opacity="0.25"/>`+"\n", x, top, bottom, inkColour)
}

// drawPlot has a row for each contender: the quiet keys' latency on a log scale,
// and the hot key's rate on a linear one.
func drawPlot(groups []plotGroup) string {
	const lowest = -1 // the latency axis starts at 0.1 ms
	highest, fastest := 1.0, 1.0
	for _, g := range groups {
		for _, r := range g.rows {
			highest, fastest = max(highest, math.Ceil(math.Log10(r.p99))), max(fastest, r.rate)
		}
	}
	latency := func(ms float64) float64 { return latencyWidth * max(0, math.Log10(ms)-lowest) / (highest - lowest) }
	step := rateStep(fastest)
	top := math.Ceil(fastest/step) * step

	var c canvas
	const heading, small, tick = `font-size="15" font-weight="600"`, `font-size="12"`, `font-size="11" text-anchor="middle"`
	c.text(latencyLeft, 22, heading, "Quiet keys: publish to handler")
	c.text(latencyLeft, 40, small, "p50 (solid) and p99, log scale; shorter is better")
	c.text(rateLeft, 22, heading, "Hot key: handled a second")
	c.text(rateLeft, 40, small, "longer is better")
	y := 56.0
	for _, g := range groups {
		c.text(10, y+14, `font-weight="600"`, g.title)
		y += 22
		bottom := y + float64(len(g.rows))*rowHeight
		for power := float64(lowest); power <= highest; power++ {
			x := latencyLeft + latency(math.Pow(10, power))
			c.rule(x, y, bottom)
			c.text(x, bottom+14, tick, timeLabel(math.Pow(10, power), func(v float64) string { return fmt.Sprintf("%.6g", v) }))
		}
		for rate := 0.0; rate <= top; rate += step {
			x := rateLeft + rateWidth*rate/top
			c.rule(x, y, bottom)
			c.text(x, bottom+14, tick, count(rate))
		}
		for _, r := range g.rows {
			middle, colour, p99 := y+rowHeight/2, ourColour, timeLabel(r.p99, fine)
			if r.isPeer {
				colour = peerColour
			}
			if r.atLeast {
				p99 = "≥ " + p99
			}
			value := fmt.Sprintf(`font-size="12" font-weight="600" fill="%s"`, colour)
			c.text(latencyLeft-12, middle+4.5, fmt.Sprintf(`text-anchor="end" fill="%s"`, colour), r.label)
			c.bar(latencyLeft, middle, latency(r.p99), colour, 0.45)
			c.bar(latencyLeft, middle, latency(r.p50), colour, 1)
			c.text(latencyLeft+latency(r.p99)+6, middle+4, value, p99)
			c.bar(rateLeft, middle, rateWidth*r.rate/top, colour, 1)
			c.text(rateLeft+rateWidth*r.rate/top+8, middle+4, value, count(r.rate))
			y += rowHeight
		}
		y += 28
	}
	c.text(10, y+10, small, fmt.Sprintf("%d workers, %g ms a message, a new quiet key every %g ms. Peers hash onto %d partitions. ≥ is a lower bound: the run was cut short.",
		workers, milliseconds(handlerTime), milliseconds(quietInterval), workers))
	return fmt.Sprintf(`<svg xmlns="http://www.w3.org/2000/svg" width="%[1]d" height="%.0[2]f" viewBox="0 0 %[1]d %.0[2]f" role="img" `+
		`font-family="Helvetica, Arial, sans-serif" font-size="13" fill="%[3]s">`+
		"\n<title>The latency of quiet keys and the rate of a hot key</title>\n%[4]s</svg>\n", plotWidth, y+22, inkColour, c.String())
}

// rateStep is a round number that reaches the fastest rate in at most three steps.
func rateStep(fastest float64) float64 {
	for unit := 1.0; ; unit *= 10 {
		for _, step := range []float64{unit, 2 * unit, 5 * unit} {
			if 3*step >= fastest {
				return step
			}
		}
	}
}

func timeLabel(ms float64, format func(float64) string) string {
	if ms >= 1000 {
		return format(ms/1000) + " s"
	}
	return format(ms) + " ms"
}
