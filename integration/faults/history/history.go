// Package history judges what a broker's clients saw. It imports only the
// standard library, so that it cannot share a mistake with the broker.
package history

import (
	"encoding/json"
	"fmt"
	"io"
)

// Kind says what an [Event] tells.
type Kind string

// A client records an event before it acts, and after it has learnt something.
const (
	Sent     Kind = "sent"     // a message is about to be sent
	Answered Kind = "answered" // its sender has the Outcome
	Started  Kind = "started"  // a handler has been called
	Handled  Kind = "handled"  // it is about to return success
	Broken   Kind = "broken"   // a fault begins
	Healed   Kind = "healed"   // no fault is left, so work must go on

	// These are read once all is quiet.
	Committed Kind = "committed" // the database has the row that was written with a message
	Effect    Kind = "effect"    // it has a row that the inbox's handler wrote
	Stored    Kind = "stored"    // a new group was given the message
)

// Way is how a message is sent.
type Way string

// Half and Outbox are in a database transaction. A Publish has a dedup ID, and
// copies are sent until one is acked. An Async has none, and is sent once.
const (
	Half    Way = "half"
	Outbox  Way = "outbox"
	Publish Way = "publish"
	Async   Way = "async"
)

func (w Way) transactional() bool { return w == Half || w == Outbox }

// Outcome is what a sender was told.
type Outcome string

// For a transaction, Acked is a commit, and Refused and Duplicate are rollbacks.
const (
	Acked     Outcome = "acked"
	Duplicate Outcome = "duplicate"
	Refused   Outcome = "refused"
	Unknown   Outcome = "unknown"
)

// Place is where a message is stored.
type Place struct {
	Partition int    `json:"partition"`
	Offset    uint64 `json:"offset"`
}

// Content is what must arrive as it was sent.
type Content struct {
	Key      string `json:"key,omitempty"`
	SubKey   string `json:"sub_key,omitempty"`
	Checksum uint32 `json:"checksum,omitempty"` // of the payload
}

// Event is one line of a history, whose order is that of real time.
type Event struct {
	Kind Kind `json:"kind"`
	// Millis is the Unix time, to compare with logs. No check reads it.
	Millis int64 `json:"ms"`
	// ID is unique to one message. Copies of a dedup ID each have their own.
	ID string `json:"id,omitempty"`
	// Client is the sender or the consumer.
	Client string `json:"client,omitempty"`
	Content

	Way     Way    `json:"way,omitempty"`
	DedupID string `json:"dedup_id,omitempty"`
	// Messages with the same Key and Series are promised in the order of Number.
	Series string `json:"series,omitempty"`
	Number int64  `json:"number,omitempty"`

	Outcome Outcome `json:"outcome,omitempty"`
	Group   string  `json:"group,omitempty"`
	// Place is that of the original, if the Outcome is Duplicate.
	Place *Place `json:"place,omitempty"`
	// Note is an error's text, or a fault's name.
	Note string `json:"note,omitempty"`
}

// Plan names those who took part, so that a silent one is missed.
type Plan struct {
	Senders, Consumers []string
	// Groups read all the time. Each handler of the one with the inbox writes an Effect.
	Groups     []string
	Partitions int
}

// Read parses a history that has one JSON object for each event.
func Read(r io.Reader) ([]Event, error) {
	var events []Event
	for decoder := json.NewDecoder(r); decoder.More(); {
		var e Event
		if err := decoder.Decode(&e); err != nil {
			return nil, fmt.Errorf("event %d: %w", len(events)+1, err)
		}
		events = append(events, e)
	}
	return events, nil
}
