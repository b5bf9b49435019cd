package outbox

import (
	"database/sql"
	"database/sql/driver"
	"math"
	"strconv"
	"time"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/internal/sqldb"
)

// maxUnixSeconds is in the year 9999.
const maxUnixSeconds = 253_400_000_000

// encodeDue returns the columns delay_seconds and due_at. It rounds up to the
// broker's milliseconds, which both databases keep exactly.
func encodeDue(m *lanemq.Message, dialect sqldb.Dialect) (delay sql.NullFloat64, dueAt driver.Valuer) {
	delay = sql.NullFloat64{Float64: m.Delay.Seconds(), Valid: m.Delay > 0}
	millis := max(m.DueAt.Add(time.Millisecond-1).UnixMilli(), 0)
	if dialect == sqldb.SQLite {
		return delay, sql.NullFloat64{Float64: float64(millis) / 1e3, Valid: !m.DueAt.IsZero()}
	}
	return delay, sql.NullTime{Time: time.UnixMilli(millis).UTC(), Valid: !m.DueAt.IsZero()}
}

// decodeDue takes seconds as text, because the columns can hold what is no number.
func decodeDue(m *lanemq.Message, delay, dueAt string) error {
	if delay != "" {
		seconds, err := strconv.ParseFloat(delay, 64)
		if err != nil || math.IsNaN(seconds) {
			return invalidf("the column delay_seconds has %.64q, which is not a number", delay)
		}
		m.Delay = toAge(seconds)
	}
	if dueAt != "" {
		seconds, err := strconv.ParseFloat(dueAt, 64)
		if err != nil || math.IsNaN(seconds) || math.Abs(seconds) > maxUnixSeconds {
			return invalidf("the column due_at has %.64q, which is not a time in Unix seconds", dueAt)
		}
		m.DueAt = time.UnixMicro(int64(math.Round(seconds * 1e6)))
	}
	return nil
}
