package outbox

import (
	"context"
	"fmt"
	"time"

	"github.com/lanemq/lanemq/internal/sqldb"
)

// maxAge keeps a made-up created_at from overflowing a duration.
const maxAge = 100 * 365 * 24 * time.Hour

// Status is an outbox's state at one moment.
type Status struct {
	// Backlog counts the rows that wait, those of parked keys included.
	Backlog int64
	// OldestAge is how long ago the oldest of them was inserted, by the
	// database's clock. It is 0 if there is none.
	OldestAge time.Duration
	// Parked counts the rows that wait for an operator.
	Parked int64
	// Relays counts those whose lease has not ended, in any process.
	Relays int
}

var readStatus = sqldb.Statement{
	Postgres: `SELECT count(*), coalesce(date_part('epoch', clock_timestamp()) - date_part('epoch', min(created_at)), 0),
		(SELECT count(*) FROM {outbox_parked} WHERE NOT released),
		(SELECT count(*) FROM {outbox_relays} WHERE expires_at >= clock_timestamp()) FROM {outbox}`,
	SQLite: `SELECT count(*), ifnull(unixepoch('subsec') - min(created_at), 0),
		(SELECT count(*) FROM {outbox_parked} WHERE NOT released),
		(SELECT count(*) FROM {outbox_relays} WHERE expires_at >= unixepoch('subsec')) FROM {outbox}`,
}

// Status counts the rows, so it reads the whole table.
func (o *Outbox[T]) Status(ctx context.Context) (Status, error) {
	var s Status
	var age float64
	if err := o.db.Query(ctx, sqldb.Into(&s.Backlog, &age, &s.Parked, &s.Relays), o.db.SQL(readStatus)); err != nil {
		return Status{}, fmt.Errorf("outbox: reading the status: %w", err)
	}
	s.OldestAge = toAge(age)
	return s, nil
}

func toAge(seconds float64) time.Duration {
	return time.Duration(min(max(seconds, 0), maxAge.Seconds()) * float64(time.Second))
}
