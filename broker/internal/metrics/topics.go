package metrics

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/lanemq/lanemq/broker/internal/primary"
	"github.com/lanemq/lanemq/internal/wire"
)

// How many topics and groups one node names. The others are folded into one.
const (
	maxTopics = 500
	maxGroups = 1000
)

// Labels that no name can be.
const (
	other = "(other)"
	// limited is for groups with limits, which come and go: MQTT has one for each subscription.
	limited = "(limited)"
)

// topics keeps the series of topics and groups from scrape to scrape.
//
// A partition's own counts cannot be shown as they are. Their sum would fall when
// one partition moves or is loaded again, and Prometheus would take all that is left
// for new. So counters here gain what each partition has gained since its last report.
//
// A name keeps its series for as long as the node has it, so labels do not flicker.
type topics struct {
	byLabel map[string]*topic
	// topicRoom and groupRoom are how many more may be named.
	topicRoom, groupRoom int
}

type topic struct {
	row
	groups map[string]*row
	// silent means that one of its partitions has no report, so its groups may still exist.
	silent bool
}

func newTopics(topicRoom, groupRoom int) *topics {
	return &topics{byLabel: map[string]*topic{}, topicRoom: topicRoom, groupRoom: groupRoom}
}

func isName(label string) bool { return label != other && label != limited }

func (ts *topics) update(reports []primary.Report) {
	for _, t := range ts.byLabel {
		t.silent = false
		reset(&t.row, topicColumns)
		for _, g := range t.groups {
			reset(g, groupColumns)
		}
	}
	for _, r := range reports {
		label := labelOf(ts.byLabel, wire.ShortTopic(r.Topic), &ts.topicRoom)
		t := ts.byLabel[label]
		if t == nil {
			t = &topic{row: row{values: make([]uint64, len(topicColumns))}, groups: map[string]*row{}}
			ts.byLabel[label] = t
		}
		if r.State != primary.Serving {
			t.silent = true
			continue
		}
		add(&t.row, topicColumns, r.Status, r.Before)
		ts.addGroups(t, label == other, r)
	}
	ts.forgetGone()
}

// labelOf takes room for a name that has no series yet, if there is any.
func labelOf[V any](series map[string]*V, name string, room *int) string {
	if series[name] == nil {
		if *room == 0 {
			return other
		}
		*room--
	}
	return name
}

func (ts *topics) addGroups(t *topic, folded bool, r primary.Report) {
	before := make(map[string]*wire.GroupStatus, len(r.Before.GetGroups()))
	for _, g := range r.Before.GetGroups() {
		before[g.GetName()] = g
	}
	for _, g := range r.Status.GetGroups() {
		label := other
		if l := g.GetConfig().GetLimits(); l.GetIdleMs() > 0 || l.GetMessages() > 0 || l.GetBytes() > 0 {
			label = limited
		} else if !folded {
			label = labelOf(t.groups, g.GetName(), &ts.groupRoom)
		}
		if t.groups[label] == nil {
			t.groups[label] = &row{values: make([]uint64, len(groupColumns))}
		}
		add(t.groups[label], groupColumns, g, before[g.GetName()])
	}
}

func (ts *topics) forgetGone() {
	for label, t := range ts.byLabel {
		if t.silent {
			continue
		}
		for name, g := range t.groups {
			if !g.reported {
				if delete(t.groups, name); isName(name) {
					ts.groupRoom++
				}
			}
		}
		if !t.reported {
			if delete(ts.byLabel, label); isName(label) {
				ts.topicRoom++
			}
		}
	}
}

func (ts *topics) collect(out chan<- prometheus.Metric) {
	for label, t := range ts.byLabel {
		emit(out, &t.row, topicColumns, label)
		for name, g := range t.groups {
			emit(out, g, groupColumns, label, name)
		}
	}
}
