package httpapi

import (
	"maps"
	"net/url"
	"slices"
	"strconv"
	"time"
)

// query reads parameters, and keeps the first fault. A route reads all that it
// knows and then calls done, so that a misspelt one is refused and not ignored.
type query struct {
	values url.Values
	err    error
}

func (q *query) parse(raw string) (err error) {
	if q.values, err = url.ParseQuery(raw); err != nil {
		return problemf(invalid, "the query cannot be read: %v", err)
	}
	return nil
}

func (q *query) failf(format string, args ...any) {
	if q.err == nil {
		q.err = problemf(invalid, format, args...)
	}
}

func (q *query) done() error {
	if len(q.values) > 0 {
		q.failf("this route has no parameter %.64q", slices.Min(slices.Collect(maps.Keys(q.values))))
	}
	return q.err
}

func (q *query) list(name string) []string {
	defer delete(q.values, name)
	return q.values[name]
}

func (q *query) lookup(name string) (string, bool) {
	values := q.list(name)
	if len(values) > 1 {
		q.failf("%s is given %d times", name, len(values))
	}
	if len(values) == 0 {
		return "", false
	}
	return values[0], true
}

func (q *query) text(name string) string {
	text, _ := q.lookup(name)
	return text
}

// choice returns the first of the choices if the parameter is absent.
func (q *query) choice(name string, choices ...string) string {
	text, given := q.lookup(name)
	if !given {
		return choices[0]
	}
	if !slices.Contains(choices, text) {
		q.failf("%s is %.64q; it must be one of %q", name, text, choices)
	}
	return text
}

func (q *query) flag(name string) bool { return q.choice(name, "false", "true") == "true" }

func (q *query) number(name string, absent, least, most int) int {
	text, given := q.lookup(name)
	if !given {
		return absent
	}
	n, err := strconv.Atoi(text)
	if err != nil || n < least || n > most {
		q.failf("%s is %.64q; it must be a whole number from %d to %d", name, text, least, most)
	}
	return n
}

func (q *query) duration(name string, absent, least, most time.Duration) time.Duration {
	text, given := q.lookup(name)
	if !given {
		return absent
	}
	d, err := parseDuration(name, text, least, most)
	if err != nil {
		q.failf("%v", err)
	}
	return d
}

func parseDuration(name, text string, least, most time.Duration) (time.Duration, error) {
	d, err := time.ParseDuration(text)
	if err != nil || d < least || d > most {
		return 0, problemf(invalid, "%s is %.64q; it must be a duration with a unit, such as 30s, from %v to %v", name, text, least, most)
	}
	return d, nil
}
