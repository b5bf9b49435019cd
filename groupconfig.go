package lanemq

import (
	"cmp"
	"math"
	"time"
	"unicode/utf8"

	"github.com/lanemq/lanemq/internal/wire"
)

// GroupConfig makes a group. Of its fields, only the policy and the limits can be changed later.
type GroupConfig struct {
	// Start is where a new group begins. Default: [Earliest].
	Start Position
	// SkipRetained keeps the retained messages from a new group that starts at [Latest].
	SkipRetained bool
	// Filter must be the same for all who join the group, or they get [ErrExists].
	Filter Filter
	// Strict ignores sub-keys, so that each key is one lane. Asking for it in a
	// group that was made without gets [ErrExists].
	Strict        bool
	FailurePolicy FailurePolicy
	// Limits, unless nil, replaces the group's. Default: none.
	Limits *GroupLimits
}

// GroupLimits are for a group whose consumer may never come back, such as a
// device's or a requester's. Past one, the group is deleted with its backlog
// and counted in [TopicStatus], and its consumers end with [ErrNotFound]. Each
// partition judges for itself. A field that is zero is no limit.
type GroupLimits struct {
	// Idle is how long the group may have no consumer.
	Idle time.Duration
	// Messages and Bytes are how much it may leave unconfirmed.
	Messages, Bytes int64
}

// Filter selects the messages that match all of its parts, of at most 4 KiB
// each. What it skips counts as confirmed. Its zero value selects everything.
type Filter struct {
	// KeyPattern is a key in which * matches any text. Write \* for a star.
	KeyPattern string
	// MQTT is an MQTT topic filter on the key: + matches one of its levels, which
	// / separates, and a last # any number. Neither matches a leading $.
	MQTT string
	// Expression is in CEL, on the strings id, key and sub_key, and the map
	// metadata: metadata.type == "paid". One that fails on a message, as it does
	// on a name that the metadata lacks, skips it. One that passes the limit on
	// its cost, of about 10,000 operations, selects it. A loop, such as exists,
	// may go only over the metadata or a list of constants.
	Expression string
}

// FailurePolicy says what a group does with a message that fails. A field that
// is zero leaves the group's as it is.
type FailurePolicy struct {
	// MinBackoff and MaxBackoff bound the wait before the next attempt, which
	// doubles each time. Defaults: 100 ms and 30 s. From 1 ms to a day.
	MinBackoff, MaxBackoff time.Duration
	// MaxAttempts is the limit on attempts. With one, a message that kills its
	// consumer reaches it too. Default: [NoLimit].
	MaxAttempts int
	// OnLimit is what happens at the limit, or after a [Permanent] error. Default: [Hold].
	OnLimit OnLimit
}

// NoLimit is the [FailurePolicy.MaxAttempts] that retries for ever, and the TTL
// or quota in [Settings] that overrides an inherited one with none.
const NoLimit = -1

// OnLimit is what becomes of a message that is not to be tried again.
type OnLimit string

const (
	// Hold keeps the order: the lane waits for [Group.Retry] or [Group.Skip].
	Hold OnLimit = "hold"
	// Dead lets the lane go on without the message, which waits for
	// [Group.Redrive] or [Group.Drop]. Past 100,000 dead messages in a partition,
	// further ones are held.
	Dead OnLimit = "dead"
)

var onLimits = map[OnLimit]wire.FailurePolicy_OnLimit{
	"": wire.FailurePolicy_ON_LIMIT_UNSPECIFIED, Hold: wire.FailurePolicy_ON_LIMIT_HOLD, Dead: wire.FailurePolicy_ON_LIMIT_DEAD,
}

// Position is a place in a topic. Its zero value is [Earliest].
type Position struct {
	latest bool
	at     time.Time
}

// Earliest is the oldest message that retention has not deleted.
func Earliest() Position { return Position{} }

// Latest is after every message that has been stored. Halves that are undecided,
// and messages that are not due yet, still come.
func Latest() Position { return Position{latest: true} }

// At is the first message that was stored at or after t, by the broker's clock.
// A time in the future is [Latest].
func At(t time.Time) Position { return Position{at: t} }

// toWire takes how long ago the caller named the position, so that a partition
// which was down meanwhile passes over no more than the others.
func (p Position) toWire(age time.Duration) *wire.Position {
	switch {
	case p.latest:
		return &wire.Position{Kind: &wire.Position_Latest{Latest: uint64(age.Milliseconds())}}
	case p.at.After(time.Unix(0, math.MaxInt64)):
		return &wire.Position{Kind: &wire.Position_Time{Time: math.MaxInt64}}
	case p.at.After(time.Unix(0, 0)):
		return &wire.Position{Kind: &wire.Position_Time{Time: p.at.UnixNano()}}
	}
	return &wire.Position{}
}

func (cfg GroupConfig) check() error {
	if l := cfg.Limits; l != nil && min(int64(l.Idle), l.Messages, l.Bytes) < 0 {
		return invalidf("one of the group's Limits is negative")
	}
	return cmp.Or(cfg.Filter.check(), cfg.FailurePolicy.check())
}

func (cfg GroupConfig) toWire(age time.Duration) *wire.GroupConfig {
	sent := &wire.GroupConfig{
		Strict: cfg.Strict, Start: cfg.Start.toWire(age), SkipRetained: cfg.SkipRetained,
		FailurePolicy: cfg.FailurePolicy.toWire(), Filter: cfg.Filter.toWire(),
	}
	if l := cfg.Limits; l != nil {
		sent.Limits = &wire.GroupLimits{IdleMs: ceilMillis(l.Idle), Messages: uint64(l.Messages), Bytes: uint64(l.Bytes)}
	}
	return sent
}

// toGroupConfig is for a declared group, or for one that exists.
func toGroupConfig(cfg *wire.GroupConfig) GroupConfig {
	read := GroupConfig{
		SkipRetained: cfg.GetSkipRetained(), Filter: toFilter(cfg.GetFilter()), Strict: cfg.GetStrict(),
		FailurePolicy: toFailurePolicy(cfg.GetFailurePolicy()),
	}
	_, read.Start.latest = cfg.GetStart().GetKind().(*wire.Position_Latest)
	if l := cfg.GetLimits(); l != nil {
		read.Limits = &GroupLimits{Idle: millis(int64(l.GetIdleMs())), Messages: int64(l.GetMessages()), Bytes: int64(l.GetBytes())}
	}
	return read
}

func (f Filter) check() error {
	for _, part := range []string{f.KeyPattern, f.MQTT, f.Expression} {
		if len(part) > wire.MaxFilterBytes || !utf8.ValidString(part) {
			return invalidf("each part of the Filter must be UTF-8, of at most %d bytes", wire.MaxFilterBytes)
		}
	}
	return nil
}

func (f Filter) toWire() *wire.Filter {
	return &wire.Filter{KeyPattern: f.KeyPattern, Mqtt: f.MQTT, Expression: f.Expression}
}

func toFilter(f *wire.Filter) Filter {
	return Filter{KeyPattern: f.GetKeyPattern(), MQTT: f.GetMqtt(), Expression: f.GetExpression()}
}

func (p FailurePolicy) check() error {
	valid := func(d time.Duration) bool { return d == 0 || d >= time.Millisecond && d <= wire.MaxBackoff }
	_, known := onLimits[p.OnLimit]
	switch {
	case !valid(p.MinBackoff) || !valid(p.MaxBackoff) || p.MaxBackoff != 0 && p.MinBackoff > p.MaxBackoff:
		return invalidf("MinBackoff is %v and MaxBackoff %v; they must be in order, from 1ms to %v", p.MinBackoff, p.MaxBackoff, wire.MaxBackoff)
	case p.MaxAttempts < NoLimit || p.MaxAttempts > math.MaxInt32:
		return invalidf("MaxAttempts is %d; it must be positive, or NoLimit", p.MaxAttempts)
	case !known:
		return invalidf("OnLimit is %q; it must be %q or %q", p.OnLimit, Hold, Dead)
	}
	return nil
}

func (p FailurePolicy) toWire() *wire.FailurePolicy {
	return &wire.FailurePolicy{
		MinBackoffMs: uint32(p.MinBackoff.Milliseconds()), MaxBackoffMs: uint32(p.MaxBackoff.Milliseconds()),
		MaxAttempts: int32(p.MaxAttempts), OnLimit: onLimits[p.OnLimit],
	}
}

func toFailurePolicy(p *wire.FailurePolicy) FailurePolicy {
	return FailurePolicy{
		MinBackoff: millis(int64(p.GetMinBackoffMs())), MaxBackoff: millis(int64(p.GetMaxBackoffMs())),
		MaxAttempts: int(p.GetMaxAttempts()), OnLimit: keyOf(onLimits, p.GetOnLimit()),
	}
}

func millis(n int64) time.Duration { return time.Duration(n) * time.Millisecond }

// keyOf reads one of the tables from the API's names to the protocol's backwards.
func keyOf[K, V comparable](table map[K]V, value V) (missing K) {
	for key, v := range table {
		if v == value {
			return key
		}
	}
	return missing
}
