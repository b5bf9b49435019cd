package lanemq

import (
	"cmp"
	"time"

	"github.com/google/uuid"

	"github.com/lanemq/lanemq/internal/wire"
)

// TracedMessage is a stored message and its life. Its times are the broker's.
//
// A message that falls due or is redriven is stored again, so a trace finds it
// twice. Each of the two has an event with the other's offset.
type TracedMessage struct {
	// Message has as much of its payload as the query asked for, and PayloadSize
	// is that of the whole. DueAt is set if it is or was delayed.
	Message
	PayloadSize int
	Location
	StoredAt time.Time
	// State is StateStored, StateUndecided, StateRolledBack, StateDelayed or
	// StateFellDue. Only with the first does it have Groups.
	State TraceState
	// Transaction and ProducerGroup are set if it is or was a half.
	Transaction   uuid.UUID
	ProducerGroup string
	// Events has the oldest first. Past 128, early ones are left out and counted.
	Events        []TraceEvent
	OmittedEvents int
	// Groups has at most 64, with those that owe it first.
	Groups        []TracedGroup
	OmittedGroups int
	// Incomplete means that Events may lack some, because retention has deleted
	// later records or they were too many to read.
	Incomplete bool
}

// TraceState is what has become of a message, as a whole or in one group.
type TraceState string

// The states of a message as a whole.
const (
	StateStored     TraceState = "stored"
	StateUndecided  TraceState = "undecided"
	StateRolledBack TraceState = "rolled back"
	StateDelayed    TraceState = "delayed"
	StateFellDue    TraceState = "fell due"
)

// The states of a message in a group.
const (
	StateOwed      TraceState = "owed"
	StateDead      TraceState = "dead"
	StateConfirmed TraceState = "confirmed"
	StateExpired   TraceState = "expired"
	StateFiltered  TraceState = "filtered"
	StateDropped   TraceState = "dropped"
	StateRedriven  TraceState = "redriven"
	// StatePassed means that the group started after it, or a seek passed over it.
	StatePassed TraceState = "passed"
	// StateUnknown means that the group does not owe it, and the record of why is gone.
	StateUnknown TraceState = "unknown"
)

// TracedGroup is a message's state in one group.
type TracedGroup struct {
	Name  string
	State TraceState
	// Since is when it came to that state. It is zero if that is unknown, or it is owed.
	Since     time.Time
	Attempts  int
	LastError string
	Consumers int
	// Ahead and Waits say why an owed message waits. Ahead counts the messages
	// before it in its lane. Waits has that lane, and then each lane of its key
	// that the one before waits for, so the last is the cause.
	Ahead int
	Waits []BlockedLane
}

// EventKind says what has happened to a message.
type EventKind string

// The kinds of event.
const (
	EventStored     EventKind = "stored"
	EventPrepared   EventKind = "prepared"
	EventCommitted  EventKind = "committed"
	EventRolledBack EventKind = "rolled back"
	EventFellDue    EventKind = "fell due"
	EventFailed     EventKind = "failed"
	EventHeld       EventKind = "held"
	EventDead       EventKind = "dead"
	EventConfirmed  EventKind = "confirmed"
	EventExpired    EventKind = "expired"
	EventFiltered   EventKind = "filtered"
	// These are an operator's commands. A seek has a message passed over, or replayed.
	EventRetried  EventKind = "retried"
	EventSkipped  EventKind = "skipped"
	EventRedriven EventKind = "redriven"
	EventDropped  EventKind = "dropped"
	EventPassed   EventKind = "passed"
	EventReplayed EventKind = "replayed"
)

// TraceEvent is one step in a message's life.
type TraceEvent struct {
	Kind EventKind
	Time time.Time
	// Group is empty if it concerns all.
	Group string
	// Attempt and Error are those of a failure.
	Attempt int
	Error   string
	// DecidedBy is "producer", "check-back" or "operator", for a commit or a rollback.
	DecidedBy string
	// From and To are the offsets that it left and took, when it fell due or was redriven.
	From, To uint64
}

// These are in the order of the protocol's, from 1.
var (
	messageStates = []TraceState{StateStored, StateUndecided, StateRolledBack, StateDelayed, StateFellDue}
	groupStates   = []TraceState{StateOwed, StateDead, StateConfirmed, StateExpired, StateFiltered, StateDropped, StateRedriven, StatePassed}
	deciders      = []string{"producer", "check-back", "operator"}
	eventKinds    = []EventKind{
		EventStored, EventPrepared, EventCommitted, EventRolledBack, EventFellDue, EventFailed, EventHeld, EventDead, EventRetried,
		EventSkipped, EventRedriven, EventDropped, EventConfirmed, EventExpired, EventFiltered, EventPassed, EventReplayed,
	}
)

func (m *TracedMessage) place() place {
	return place{m.StoredAt.UnixNano(), Partition{m.Topic, m.Partition}, m.Offset}
}

func toTracedMessage(partition Partition, m *wire.TracedMessage) (TracedMessage, error) {
	message, err := decodeMessage(partition.Topic, m.GetMessage())
	view, _ := wire.ViewMessage(m.GetMessage())
	message.DedupID, message.DueAt = string(view.DedupID), toTime(m.GetDue())
	traced := TracedMessage{
		Message: message, PayloadSize: int(m.GetPayloadBytes()), Location: Location{partition.Index, m.GetPlace().GetOffset()},
		StoredAt: time.Unix(0, m.GetPlace().GetTime()), State: cmp.Or(named(messageStates, m.GetState()), StateUnknown),
		Transaction: toID(m.GetTransaction()), ProducerGroup: m.GetProducerGroup(),
		OmittedEvents: int(m.GetOmittedEvents()), OmittedGroups: int(m.GetOmittedGroups()), Incomplete: m.GetIncomplete(),
	}
	for _, e := range m.GetEvents() {
		traced.Events = append(traced.Events, TraceEvent{
			Kind: named(eventKinds, e.GetKind()), Time: toTime(e.GetTime()), Group: e.GetGroup(), Attempt: int(e.GetAttempt()),
			Error: e.GetError(), DecidedBy: named(deciders, e.GetDecider()), From: e.GetFrom(), To: e.GetTo(),
		})
	}
	for _, g := range m.GetGroups() {
		group := TracedGroup{
			Name: g.GetName(), State: cmp.Or(named(groupStates, g.GetState()), StateUnknown), Since: toTime(g.GetTime()),
			Attempts: int(g.GetAttempts()), LastError: g.GetLastError(), Consumers: int(g.GetConsumers()), Ahead: int(g.GetAhead()),
		}
		for _, lane := range g.GetWaits() {
			group.Waits = append(group.Waits, toBlockedLane(partition.Index, lane))
		}
		traced.Groups = append(traced.Groups, group)
	}
	return traced, err
}
