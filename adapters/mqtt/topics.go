package mqtt

import (
	"slices"
	"strings"
	"unicode/utf8"
)

const sharePrefix = "$share/"

// validText reports whether MQTT allows text as a string.
func validText(text string) bool {
	return len(text) <= 0xFFFF && utf8.ValidString(text) && !strings.Contains(text, "\x00")
}

func validTopic(topic string) bool {
	return topic != "" && validText(topic) && !strings.ContainsAny(topic, "+#")
}

func validFilter(filter string) bool {
	if filter == "" || !validText(filter) {
		return false
	}
	for more := true; more; {
		var level string
		level, filter, more = strings.Cut(filter, "/")
		if level != "+" && (level != "#" || more) && strings.ContainsAny(level, "+#") {
			return false
		}
	}
	return true
}

// splitShare takes a shared subscription's name off a filter. ok is false if either is invalid.
func splitShare(text string) (filter string, shared, ok bool) {
	rest, shared := strings.CutPrefix(text, sharePrefix)
	if !shared {
		return text, false, validFilter(text)
	}
	name, filter, _ := strings.Cut(rest, "/")
	return filter, true, validTopic(name) && validFilter(filter)
}

// hidden reports whether a starts with a wildcard and b with $, which none matches.
func hidden(a, b string) bool { return (a[0] == '+' || a[0] == '#') && b[0] == '$' }

// covers reports whether a filter matches a topic, or all that another filter does.
func covers(filter, other string) bool {
	if hidden(filter, other) {
		return false
	}
	for {
		a, restA, moreA := strings.Cut(filter, "/")
		b, restB, moreB := strings.Cut(other, "/")
		switch {
		case a == "#":
			return true
		case b == "#" || a != "+" && a != b:
			return false
		case !moreA || !moreB:
			return moreA == moreB || restA == "#"
		}
		filter, other = restA, restB
	}
}

// intersect returns the filter of the topics that match both, or "" if there are none.
func intersect(filter, other string) string {
	if !overlaps(filter, other) {
		return ""
	}
	a, b := strings.Split(filter, "/"), strings.Split(other, "/")
	for i := range min(len(a), len(b)) {
		switch {
		case a[i] == "#":
			return strings.Join(append(a[:i], b[i:]...), "/")
		case b[i] == "#":
			return strings.Join(a, "/")
		case a[i] == "+":
			a[i] = b[i]
		}
	}
	return strings.Join(a[:min(len(a), len(b))], "/")
}

// overlaps reports whether some topic matches both filters.
func overlaps(filter, other string) bool {
	if hidden(filter, other) || hidden(other, filter) {
		return false
	}
	for {
		a, restA, moreA := strings.Cut(filter, "/")
		b, restB, moreB := strings.Cut(other, "/")
		switch {
		case a == "#" || b == "#":
			return true
		case a != "+" && b != "+" && a != b:
			return false
		case !moreA || !moreB:
			return moreA == moreB || restA == "#" || restB == "#"
		}
		filter, other = restA, restB
	}
}

type routes []Route

// topicOf returns the LaneMQ topic for an MQTT topic.
func (routes routes) topicOf(name string) string {
	for _, route := range routes {
		if covers(route.Filter, name) {
			return route.Topic
		}
	}
	return DefaultTopic
}

// topicsOf returns the LaneMQ topics that may have messages for a filter.
func (routes routes) topicsOf(filter string) (topics []string) {
	add := func(topic string) []string {
		if slices.Contains(topics, topic) {
			return topics
		}
		return append(topics, topic)
	}
	for _, route := range routes {
		if covers(route.Filter, filter) {
			return add(route.Topic)
		}
		if overlaps(route.Filter, filter) {
			topics = add(route.Topic)
		}
	}
	return add(DefaultTopic)
}
