package lanemq

import (
	"encoding/binary"

	"github.com/google/uuid"
)

// idBytes is the length of a UUID as text.
const idBytes = 36

// newID cannot fail: crypto/rand ends the process sooner than return an error.
func newID() uuid.UUID { return uuid.Must(uuid.NewV7()) }

// idSeries makes the rising UUIDv7s of one call. It reads the clock and the random
// source for the first, and counts up in the random bits from there, as RFC 9562 allows.
type idSeries struct{ last uuid.UUID }

func (s *idSeries) next() uuid.UUID {
	if count := binary.BigEndian.Uint32(s.last[12:]) + 1; s.last == uuid.Nil || count == 0 {
		s.last = newID()
	} else {
		binary.BigEndian.PutUint32(s.last[12:], count)
	}
	return s.last
}
