package outbox

import (
	"context"
	"math"
	"time"
)

// WithRescan sets how often a relay reads from the start.
func WithRescan(cfg RelayConfig, interval time.Duration) RelayConfig {
	cfg.rescan = interval
	return cfg
}

// ScanSpan is how many positions one read crosses.
const ScanSpan = scanSpan

// ScanPast makes one read that wants no row of topic, and returns where the next would start.
func (o *Outbox[T]) ScanPast(ctx context.Context, position int64, topic string) (next int64, more bool, err error) {
	s := scan{from: cursor{position: position, snapshot: firstCursor.snapshot}, topics: []string{topic}}
	p, err := newTable(o.db, o.db.Dialect, "", time.Hour).read(ctx, o.db, math.MaxUint16, s, "")
	return p.next.position, p.full, err
}
