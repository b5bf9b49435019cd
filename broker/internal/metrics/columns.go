package metrics

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/lanemq/lanemq/internal/wire"
)

// kind says how the values of several partitions or groups become one.
type kind int

const (
	sum     kind = iota
	oldest       // the largest, from milliseconds to seconds
	counter      // the sum of what each has gained while it was on this node
)

// column is a metric that is read from a status.
type column[S any] struct {
	desc *prometheus.Desc
	kind kind
	read func(S) uint64
}

type (
	partitionStatus = wire.PartitionStatus
	groupStatus     = wire.GroupStatus
)

func ofTopic(name string, k kind, read func(*partitionStatus) uint64, help string) column[*partitionStatus] {
	return column[*partitionStatus]{describe("topic_"+name, help, "topic"), k, read}
}

func ofGroup(name string, k kind, read func(*groupStatus) uint64, help string) column[*groupStatus] {
	return column[*groupStatus]{describe("group_"+name, help, "topic", "group"), k, read}
}

var topicColumns = []column[*partitionStatus]{
	ofTopic("published_total", counter, func(s *partitionStatus) uint64 { return s.GetNextOffset() - s.GetRejoined() }, "Messages stored, halves included."),
	ofTopic("duplicates_total", counter, (*partitionStatus).GetDuplicates, "Messages not stored, for their dedup ID."),
	ofTopic("expired_total", counter, (*partitionStatus).GetExpired, "Messages whose TTL ended while the topic had no group."),
	ofTopic("ended_groups_total", counter, (*partitionStatus).GetEndedGroups, "Groups that were deleted at one of their limits."),
	ofTopic("ended_messages_total", counter, (*partitionStatus).GetEndedMessages, "Messages that those groups had not confirmed."),
	ofTopic("cut_off_total", counter, (*partitionStatus).GetCutOff, "Broadcast subscribers that were too slow."),
	ofTopic("unconfirmed", sum, (*partitionStatus).GetUnconfirmed, "Messages that some group has yet to confirm."),
	ofTopic("unconfirmed_bytes", sum, (*partitionStatus).GetUnconfirmedBytes, "Size of the unconfirmed messages."),
	ofTopic("journal_bytes", sum, (*partitionStatus).GetJournalBytes, "Size of the journals."),
	ofTopic("delayed", sum, (*partitionStatus).GetDelayed, "Messages that are not due yet."),
	ofTopic("undecided_halves", sum, (*partitionStatus).GetUndecided, "Halves that are prepared and not decided."),
	ofTopic("in_doubt_halves", sum, (*partitionStatus).GetInDoubt, "Undecided halves that are overdue."),
	ofTopic("oldest_undecided_seconds", oldest, (*partitionStatus).GetOldestUndecidedMs, "Age of the oldest undecided half."),
	ofTopic("unlisted_groups", sum, (*partitionStatus).GetUnlistedGroups, "Groups that are in no metric, because a partition has too many to list."),
}

var groupColumns = []column[*groupStatus]{
	ofGroup("confirmed_total", counter, (*groupStatus).GetConfirmed, "Messages that consumers confirmed."),
	ofGroup("failed_attempts_total", counter, (*groupStatus).GetFailedAttempts, "Attempts that failed."),
	ofGroup("expired_total", counter, (*groupStatus).GetExpired, "Unconfirmed messages whose TTL ended."),
	ofGroup("dropped_total", counter, (*groupStatus).GetDropped, "Unconfirmed messages that an operator gave up."),
	ofGroup("backlog", sum, (*groupStatus).GetBacklog, "Unconfirmed messages, but for dead ones."),
	ofGroup("oldest_seconds", oldest, (*groupStatus).GetOldestMs, "Age of the oldest message in the backlog."),
	ofGroup("ready_lanes", sum, (*groupStatus).GetReadyLanes, "Lanes that are running or could be: how many workers the group can use."),
	ofGroup("consumers", sum, func(g *groupStatus) uint64 { return uint64(g.GetConsumers()) }, "Consumers, each once for every partition."),
	ofGroup("failing", sum, (*groupStatus).GetFailing, "Unconfirmed messages that have failed at least once."),
	ofGroup("held", sum, (*groupStatus).GetHeld, "Messages that hold their lanes for an operator."),
	ofGroup("dead", sum, (*groupStatus).GetDead, "Dead messages."),
}

// row has a value for each column, for one set of labels.
type row struct {
	values []uint64
	// reported means that the latest scrape has added to it.
	reported bool
}

// reset readies r for a scrape.
func reset[S any](r *row, columns []column[S]) {
	r.reported = false
	for i, c := range columns {
		if c.kind != counter {
			r.values[i] = 0
		}
	}
}

func add[S any](r *row, columns []column[S], now, before S) {
	r.reported = true
	for i, c := range columns {
		value := c.read(now)
		switch {
		case c.kind == oldest:
			r.values[i] = max(r.values[i], value)
		// One that has fallen is that of a new group with an old name.
		case c.kind == counter && value >= c.read(before):
			r.values[i] += value - c.read(before)
		default:
			r.values[i] += value
		}
	}
}

// emit leaves out the gauges of a row without a report, since zero would say that all is well.
func emit[S any](out chan<- prometheus.Metric, r *row, columns []column[S], labels ...string) {
	for i, c := range columns {
		switch value := float64(r.values[i]); {
		case c.kind == counter:
			out <- prometheus.MustNewConstMetric(c.desc, prometheus.CounterValue, value, labels...)
		case r.reported && c.kind == oldest:
			gauge(out, c.desc, value/1000, labels...)
		case r.reported:
			gauge(out, c.desc, value, labels...)
		}
	}
}
