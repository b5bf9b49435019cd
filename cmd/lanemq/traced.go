package main

import (
	"cmp"
	"fmt"
	"time"

	"github.com/google/uuid"
	"github.com/spf13/cobra"

	"github.com/lanemq/lanemq"
)

// printTraced shows one message: what it is, its events, and how it stands.
func printTraced(cmd *cobra.Command, admin *lanemq.Admin, m lanemq.TracedMessage, onlyGroup string, now time.Time) error {
	v := lanesView{target: newTarget(cmd, admin, m.Topic, "")}
	v.say("Message %q in topic %s at %s", m.ID, m.Topic, showLocation(m.Location))
	if m.Key != "" {
		v.say("  %s", showLane(m.Key, m.SubKey))
	}
	if len(m.Payload) < m.PayloadSize {
		v.say("  payload, %d of %d bytes: %s", len(m.Payload), m.PayloadSize, m.Payload)
	} else {
		v.say("  payload: %s", m.Payload)
	}
	v.say("")
	rows := newTable("  TIME", "GROUP", "EVENT")
	for _, e := range m.Events {
		rows.add("  "+showMoment(e.Time), cmp.Or(e.Group, "-"), showEvent(m, e))
	}
	if err := rows.print(cmd.OutOrStdout(), v.lines...); err != nil {
		return err
	}
	v.lines = nil
	if m.OmittedEvents > 0 {
		v.say("  This leaves out %s.", counted(int64(m.OmittedEvents), "early event"))
	}
	if m.Incomplete {
		v.say("  Events may be missing: retention has deleted later records, or they were too many to read.")
	}
	v.say("")
	v.sayTraced(m, onlyGroup, now)
	for _, g := range m.Groups {
		v.target = newTarget(cmd, admin, m.Topic, g.Name)
		v.sayTracedGroup(m, g, now)
	}
	if m.OmittedGroups > 0 {
		v.say("  This leaves out %s; name one with --group.", counted(int64(m.OmittedGroups), "group"))
	}
	v.say("")
	return new(table).print(cmd.OutOrStdout(), v.lines...)
}

func showEvent(m lanemq.TracedMessage, e lanemq.TraceEvent) string {
	at := func(offset uint64) string {
		return showLocation(lanemq.Location{Partition: m.Partition, Offset: offset})
	}
	text := string(e.Kind)
	switch e.Kind {
	case lanemq.EventPrepared:
		text = fmt.Sprintf("prepared in transaction %s, by producer group %q", m.Transaction, m.ProducerGroup)
		fallthrough
	case lanemq.EventStored:
		if !m.DueAt.IsZero() {
			text += ", and delayed until " + showMoment(m.DueAt)
		}
	case lanemq.EventCommitted, lanemq.EventRolledBack:
		text += " by " + e.DecidedBy
	case lanemq.EventFellDue, lanemq.EventRedriven:
		if e.From == m.Offset {
			return text + ", and goes on at " + at(e.To)
		}
		text += ", from " + at(e.From)
	case lanemq.EventFailed:
		text = fmt.Sprintf("attempt %d failed: %s", e.Attempt, cmp.Or(e.Error, "no error was given"))
	case lanemq.EventRetried, lanemq.EventSkipped, lanemq.EventDropped:
		text += " by operator"
	case lanemq.EventPassed:
		text = "passed over by a seek"
	case lanemq.EventReplayed:
		text = "put back by a seek"
	case lanemq.EventFiltered:
		text = "skipped by the filter"
	}
	return text
}

func (v *lanesView) sayTraced(m lanemq.TracedMessage, onlyGroup string, now time.Time) {
	switch {
	case m.State == lanemq.StateUndecided:
		v.say("  UNDECIDED for %s: no group gets it until its transaction commits", roughly(now.Sub(m.StoredAt)))
		v.say("    to see its check-backs: %s", v.suggestHalf(m.Transaction))
	case m.State == lanemq.StateRolledBack:
		v.say("  ROLLED BACK: no group gets it")
	case m.State == lanemq.StateDelayed:
		v.say("  DELAYED: it falls due in %s", roughly(m.DueAt.Sub(now)))
	case m.State == lanemq.StateFellDue:
		v.say("  FELL DUE: it was stored again, and that copy tells the rest")
	case len(m.Groups) > 0:
	case onlyGroup != "":
		v.say("  It is for no group named %q.", onlyGroup)
	default:
		v.say("  No group is there to get it.")
	}
}

func (v *lanesView) sayTracedGroup(m lanemq.TracedMessage, g lanemq.TracedGroup, now time.Time) {
	since := ""
	if !g.Since.IsZero() {
		since = " at " + showMoment(g.Since)
	}
	switch g.State {
	case lanemq.StateOwed:
		v.sayOwed(m, g, now)
	case lanemq.StateDead:
		v.say("  Group %s: DEAD%s, after %s", g.Name, since, counted(int64(g.Attempts), "failed attempt"))
		v.say("    last error: %s", cmp.Or(g.LastError, "none was given"))
		v.say("    to redrive: %s", v.suggest("dead redrive", "--at", showLocation(m.Location)))
	case lanemq.StateFiltered:
		v.say("  Group %s: skipped by its filter", g.Name)
	case lanemq.StatePassed:
		v.say("  Group %s: not handled; the group started after it, or a seek passed over it", g.Name)
	case lanemq.StateUnknown:
		v.say("  Group %s: not owed any more; the record of why is gone", g.Name)
	default:
		v.say("  Group %s: %s%s", g.Name, g.State, since)
	}
}

func (v *lanesView) sayOwed(m lanemq.TracedMessage, g lanemq.TracedGroup, now time.Time) {
	switch {
	case g.Ahead == 0 || len(g.Waits) == 0:
		v.say("  Group %s: OWED", g.Name)
	case m.Key == "":
		v.say("  Group %s: OWED, after %s", g.Name, counted(int64(g.Ahead), "older keyless message"))
	default:
		v.say("  Group %s: OWED, behind %s in its lane. The first, at %s, is:", g.Name, messages(int64(g.Ahead)), showLocation(g.Waits[0].Location))
	}
	for i, lane := range g.Waits {
		if i > 0 {
			v.say("    It waits for %s, next at %s:", showLane(lane.Key, lane.SubKey), showLocation(lane.Location))
		}
		if lane.Reason == lanemq.BlockedPaused {
			v.say("    PAUSED, by key or with the whole group: %s", v.suggest("group paused"))
		} else {
			v.sayWhy(lane, now)
		}
	}
	if g.Consumers == 0 {
		v.say("    No consumer is connected.")
	}
}

type tracedJSON struct {
	Topic         string            `json:"topic"`
	At            string            `json:"at"`
	ID            string            `json:"id"`
	Key           string            `json:"key"`
	SubKey        string            `json:"sub_key"`
	DedupID       string            `json:"dedup_id,omitempty"`
	StoredAt      time.Time         `json:"stored_at"`
	DueAt         time.Time         `json:"due_at,omitzero"`
	State         lanemq.TraceState `json:"state"`
	Transaction   uuid.UUID         `json:"transaction,omitzero"`
	ProducerGroup string            `json:"producer_group,omitempty"`
	Events        []eventJSON       `json:"events"`
	OmittedEvents int               `json:"omitted_events,omitempty"`
	Groups        []tracedGroupJSON `json:"groups"`
	OmittedGroups int               `json:"omitted_groups,omitempty"`
	Incomplete    bool              `json:"incomplete"`
	PayloadSize   int               `json:"payload_size"`
	contentJSON
}

type eventJSON struct {
	Kind      lanemq.EventKind `json:"kind"`
	Time      time.Time        `json:"time"`
	Group     string           `json:"group,omitempty"`
	Attempt   int              `json:"attempt,omitempty"`
	Error     string           `json:"error,omitempty"`
	DecidedBy string           `json:"decided_by,omitempty"`
	From      string           `json:"from,omitempty"`
	To        string           `json:"to,omitempty"`
}

type tracedGroupJSON struct {
	Name      string            `json:"name"`
	State     lanemq.TraceState `json:"state"`
	Since     time.Time         `json:"since,omitzero"`
	Attempts  int               `json:"attempts"`
	LastError string            `json:"last_error,omitempty"`
	Consumers int               `json:"consumers"`
	Ahead     int               `json:"ahead"`
	Waits     []blockedJSON     `json:"waits,omitempty"`
}

func toTracedJSON(m lanemq.TracedMessage) tracedJSON {
	object := tracedJSON{
		Topic: m.Topic, At: showLocation(m.Location), ID: m.ID, Key: m.Key, SubKey: m.SubKey, DedupID: m.DedupID,
		StoredAt: m.StoredAt.UTC(), DueAt: m.DueAt.UTC(), State: m.State, Transaction: m.Transaction, ProducerGroup: m.ProducerGroup,
		OmittedEvents: m.OmittedEvents, Groups: []tracedGroupJSON{}, OmittedGroups: m.OmittedGroups, Incomplete: m.Incomplete,
		PayloadSize: m.PayloadSize, contentJSON: toContentJSON(m.Message),
	}
	for _, e := range m.Events {
		event := eventJSON{Kind: e.Kind, Time: e.Time.UTC(), Group: e.Group, Attempt: e.Attempt, Error: e.Error, DecidedBy: e.DecidedBy}
		if e.To != 0 {
			event.From = showLocation(lanemq.Location{Partition: m.Partition, Offset: e.From})
			event.To = showLocation(lanemq.Location{Partition: m.Partition, Offset: e.To})
		}
		object.Events = append(object.Events, event)
	}
	for _, g := range m.Groups {
		object.Groups = append(object.Groups, tracedGroupJSON{g.Name, g.State, g.Since.UTC(), g.Attempts, g.LastError, g.Consumers, g.Ahead, toBlockedJSON(g.Waits)})
	}
	return object
}
