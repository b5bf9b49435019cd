package console

import (
	"fmt"
	"html/template"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/lanemq/lanemq"
)

// formats are the templates' functions. None returns HTML, so all that they return is escaped.
func formats() template.FuncMap {
	return template.FuncMap{
		"pieces": pieces, "blockPieces": blockPieces, "plain": plain, "payloadText": payloadText,
		"link": link, "at": showLocation, "shortID": shortID, "describeEvent": describeEvent,
		"number": number, "compact": compact, "counted": counted[uint64], "countedInt": counted[int], "size": humanize.IBytes,
		"roughly": roughly, "moment": moment, "tone": tone,
		"since":  func(t time.Time) string { return roughly(time.Since(t)) },
		"until":  func(t time.Time) string { return roughly(time.Until(t)) },
		"future": func(t time.Time) bool { return time.Until(t) > 0 },
		"lane":   func(g group, l lanemq.BlockedLane) lane { return lane{l, g} },
		"group":  func(topic, name string) group { return group{Topic: topic, Name: name} },
	}
}

// link makes an address from a path and pairs of names and values. It leaves out empty values.
func link(path string, pairs ...string) string {
	query := url.Values{}
	for i := 0; i+1 < len(pairs); i += 2 {
		if pairs[i+1] != "" {
			query.Set(pairs[i], pairs[i+1])
		}
	}
	return (&url.URL{Path: path, RawQuery: query.Encode()}).String()
}

func number(n uint64) string { return humanize.Comma(int64(n)) }

func counted[N int | uint64](n N, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return number(uint64(n)) + " " + noun
}

// compact has a decimal only where it matters.
func compact(v float64) string {
	if v >= 100 {
		return number(uint64(v + 0.5))
	}
	return strings.TrimSuffix(strconv.FormatFloat(v, 'f', 1, 64), ".0")
}

// roughly has a duration's two largest units.
func roughly(d time.Duration) string {
	const day = 24 * time.Hour
	two := func(large time.Duration, largeName string, small time.Duration, smallName string) string {
		if rest := d % large / small; rest > 0 {
			return fmt.Sprintf("%d %s %d %s", d/large, largeName, rest, smallName)
		}
		return fmt.Sprintf("%d %s", d/large, largeName)
	}
	switch {
	case d < time.Millisecond:
		return "0 s"
	case d < time.Second:
		return fmt.Sprintf("%d ms", d.Milliseconds())
	case d < time.Minute:
		return fmt.Sprintf("%d s", d/time.Second)
	case d < time.Hour:
		return two(time.Minute, "min", time.Second, "s")
	case d < day:
		return two(time.Hour, "h", time.Minute, "min")
	}
	return two(day, "d", time.Hour, "h")
}

func moment(t time.Time) string { return t.UTC().Format("2006-01-02 15:04:05.000Z") }

// tone is the class that colours a state, a reason or an event.
func tone(word string) string {
	switch word {
	case "held", "dead":
		return "bad"
	case "failed", "retry", "undecided", "paused", "expired", "dropped", "skipped":
		return "warn"
	case "confirmed", "committed":
		return "good"
	case "owed", "holder", "ready", "delayed", "redriven", "retried":
		return "info"
	}
	return "quiet"
}
