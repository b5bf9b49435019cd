package partition

import (
	"cmp"
	"time"

	"github.com/lanemq/lanemq/internal/backoff"
	"github.com/lanemq/lanemq/internal/wire"
)

func defaultPolicy() *wire.FailurePolicy {
	return &wire.FailurePolicy{MinBackoffMs: 100, MaxBackoffMs: 30_000, MaxAttempts: -1, OnLimit: wire.FailurePolicy_ON_LIMIT_HOLD}
}

func (g *group) policy() *wire.FailurePolicy { return g.GetConfig().GetFailurePolicy() }

func (g *group) backoff() backoff.Policy {
	return backoff.Policy{Min: millis(g.policy().GetMinBackoffMs()), Max: millis(g.policy().GetMaxBackoffMs())}
}

func millis(n uint32) time.Duration { return time.Duration(n) * time.Millisecond }

func checkPolicy(change *wire.FailurePolicy) *wire.Error {
	low, high := millis(change.GetMinBackoffMs()), millis(change.GetMaxBackoffMs())
	if high != 0 && low > high || max(low, high) > wire.MaxBackoff {
		return invalidf("the backoff is from %v to %v; it must be in order, and at most %v", low, high, wire.MaxBackoff)
	}
	if _, known := wire.FailurePolicy_OnLimit_name[int32(change.GetOnLimit())]; !known {
		return invalidf("%d is nothing that can be done at the attempt limit", change.GetOnLimit())
	}
	return nil
}

func changedPolicy(old, change *wire.FailurePolicy) *wire.FailurePolicy {
	high := cmp.Or(change.GetMaxBackoffMs(), max(old.GetMaxBackoffMs(), change.GetMinBackoffMs()))
	return &wire.FailurePolicy{
		MinBackoffMs: cmp.Or(change.GetMinBackoffMs(), min(old.GetMinBackoffMs(), high)),
		MaxBackoffMs: high,
		MaxAttempts:  max(cmp.Or(change.GetMaxAttempts(), old.GetMaxAttempts()), -1),
		OnLimit:      cmp.Or(change.GetOnLimit(), old.GetOnLimit()),
	}
}

// boundedMillis takes a longer time than any that matters as the longest.
func boundedMillis(n uint64) time.Duration {
	return time.Duration(min(n, uint64(wire.MaxDuration.Milliseconds()))) * time.Millisecond
}
