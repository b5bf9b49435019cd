package outbox

import "time"

// WithRescan sets how often a relay reads from the start.
func WithRescan(cfg RelayConfig, interval time.Duration) RelayConfig {
	cfg.rescan = interval
	return cfg
}
