package lanemq

import (
	"math"
	"time"

	"github.com/lanemq/lanemq/internal/wire"
)

// Settings are what can be changed while a topic is in use. A field that is
// zero is inherited: by a topic from its tier, by a tier from its domain, and by
// a domain from the default.
type Settings struct {
	// DedupWindow is how long a dedup ID is remembered after its message was
	// stored. Making it longer brings back no ID that has been forgotten.
	// Default: 24 hours. From 1 second to 30 days.
	DedupWindow time.Duration
	// TTL is how long after it was stored, or fell due, a message may still be
	// handed out. It then expires, and is counted. Dead messages and undecided
	// halves stay. Default: [NoLimit]. From 100 ms to 366 days.
	TTL time.Duration
	// Retention is how long confirmed messages stay, and RetentionBytes the size
	// of a partition past which they go sooner. Defaults: the node's.
	Retention      time.Duration
	RetentionBytes int64
	// TopicQuota is for each topic, and DomainQuota for all of a domain's topics
	// together. A tier has a quota of its own. A topic cannot set DomainQuota.
	TopicQuota, DomainQuota Quota
	// DomainRate is for all of a domain's topics together.
	DomainRate Rate
	// MaxTopics is for a domain, and MaxGroups and MaxUndecided, which counts half
	// messages, for each of its partitions. Past one, the answer is [ErrFull].
	// Defaults: 50,000, and the most: 100,000 and a million. A topic can set none
	// of these, nor DomainRate.
	MaxTopics, MaxGroups, MaxUndecided int64
	// Mode's default is [FanOut], and Consistency's is [Strong].
	Mode        Mode
	Consistency Consistency
	// AutoCreate says whether topics are made on first use. If not, using a
	// missing one gets [ErrNotFound]. Default: true. A topic cannot set it.
	AutoCreate *bool
	// Transient keeps messages from waiting for a topic's first group: while it
	// has none, they count as confirmed. Default: false.
	Transient *bool
	// Groups are made in each topic, so that they collect messages before their
	// first consumer. They add to the inherited ones, and replace those of the
	// same name. One that exists is given the declared failure policy, and one
	// that is no longer declared stays. At most 64.
	Groups []DeclaredGroup
}

// Quota refuses publishes with [ErrFull] while so much is unconfirmed. A message
// counts once, with its serialized size, until every group has confirmed it.
// Default: [NoLimit].
type Quota struct {
	Messages, Bytes int64
}

// Rate refuses publishes with [ErrFull] past so many messages or bytes a second.
// A second's worth may come at once. Each node counts what goes to its own
// partitions. Default: [NoLimit].
type Rate struct {
	Messages, Bytes int64
}

func (r Rate) toWire() *wire.Rate {
	if r == (Rate{}) {
		return nil
	}
	return &wire.Rate{Messages: r.Messages, Bytes: r.Bytes}
}

func toRate(r *wire.Rate) Rate { return Rate{Messages: r.GetMessages(), Bytes: r.GetBytes()} }

// DeclaredGroup is one of [Settings.Groups]. It starts at [Earliest] or
// [Latest], and has no limits.
type DeclaredGroup struct {
	Name string
	GroupConfig
}

// Mode says who may read a topic.
type Mode string

const (
	// FanOut gives each group every message.
	FanOut Mode = "fan-out"
	// Priority allows one group in a topic, routes aside. See [ConsumerConfig.Priority].
	Priority Mode = "priority"
	// Broadcast stores nothing: only a [Subscription] that is there gets a message.
	// Groups and halves are refused, as are delayed and retained messages and dedup IDs.
	Broadcast Mode = "broadcast"
)

// Consistency says what an ack means.
type Consistency string

const (
	// Strong acks once a message is fsynced, and on the synchronous standby if there is one.
	Strong Consistency = "strong"
	// Eventual acks before the standby has the message, or on a single node before
	// the fsync. A crash of the store may then lose, repeat or reorder the latest
	// messages. Halves and the outbox's messages are refused.
	Eventual Consistency = "eventual"
)

var (
	modes = map[Mode]wire.Mode{
		"": wire.Mode_MODE_UNSPECIFIED, FanOut: wire.Mode_MODE_FAN_OUT, Priority: wire.Mode_MODE_PRIORITY, Broadcast: wire.Mode_MODE_BROADCAST,
	}
	consistencies = map[Consistency]wire.Consistency{
		"": wire.Consistency_CONSISTENCY_UNSPECIFIED, Strong: wire.Consistency_CONSISTENCY_STRONG, Eventual: wire.Consistency_CONSISTENCY_EVENTUAL,
	}
)

func (s Settings) toWire(ofTopic bool) (*wire.Settings, error) {
	mode, knownMode := modes[s.Mode]
	consistency, knownConsistency := consistencies[s.Consistency]
	switch {
	case !knownMode:
		return nil, invalidf("the mode is %q; it must be %q, %q or %q", s.Mode, FanOut, Priority, Broadcast)
	case !knownConsistency:
		return nil, invalidf("the consistency is %q; it must be %q or %q", s.Consistency, Strong, Eventual)
	case s.DedupWindow < 0 || s.Retention < 0 || s.TTL < NoLimit:
		return nil, invalidf("the dedup window, the retention or the TTL is negative")
	case min(s.MaxTopics, s.MaxGroups, s.MaxUndecided) < 0:
		return nil, invalidf("the limit on topics, groups or undecided messages is negative")
	}
	most := func(n int64) uint32 { return uint32(min(n, math.MaxUint32)) }
	sent := &wire.Settings{
		DedupWindowMs: ceilMillis(s.DedupWindow), TtlMs: int64(ceilMillis(s.TTL)),
		RetentionMs: ceilMillis(s.Retention), RetentionBytes: uint64(s.RetentionBytes),
		TopicQuota: s.TopicQuota.toWire(), DomainQuota: s.DomainQuota.toWire(), DomainRate: s.DomainRate.toWire(),
		MaxTopics: most(s.MaxTopics), MaxGroups: most(s.MaxGroups), MaxUndecided: most(s.MaxUndecided),
		Mode: mode, Consistency: consistency, AutoCreate: s.AutoCreate, Transient: s.Transient,
	}
	if s.TTL == NoLimit {
		sent.TtlMs = wire.NoLimit
	}
	for _, g := range s.Groups {
		if err := g.check(); err != nil {
			return nil, err
		}
		sent.Groups = append(sent.Groups, &wire.DeclaredGroup{Name: g.Name, Config: g.toWire(0)})
	}
	if refusal := wire.CheckSettings(sent, ofTopic); refusal != nil {
		return nil, fromWire(refusal)
	}
	return sent, nil
}

// ValidateForDomain reports what a broker would refuse in the settings of a domain.
// Only a broker can check a filter's syntax.
func (s Settings) ValidateForDomain() error {
	_, err := s.toWire(false)
	return err
}

// ValidateForTopic is [Settings.ValidateForDomain] for those of a topic.
func (s Settings) ValidateForTopic() error {
	_, err := s.toWire(true)
	return err
}

func (q Quota) toWire() *wire.Quota {
	if q == (Quota{}) {
		return nil
	}
	return &wire.Quota{Messages: q.Messages, Bytes: q.Bytes}
}

func toQuota(q *wire.Quota) Quota { return Quota{Messages: q.GetMessages(), Bytes: q.GetBytes()} }

func toSettings(s *wire.Settings) Settings {
	if s == nil {
		return Settings{}
	}
	read := Settings{
		DedupWindow: millis(int64(s.GetDedupWindowMs())), TTL: max(millis(s.GetTtlMs()), NoLimit),
		Retention: millis(int64(s.GetRetentionMs())), RetentionBytes: int64(s.GetRetentionBytes()),
		TopicQuota: toQuota(s.GetTopicQuota()), DomainQuota: toQuota(s.GetDomainQuota()), DomainRate: toRate(s.GetDomainRate()),
		MaxTopics: int64(s.GetMaxTopics()), MaxGroups: int64(s.GetMaxGroups()), MaxUndecided: int64(s.GetMaxUndecided()),
		Mode: keyOf(modes, s.GetMode()), Consistency: keyOf(consistencies, s.GetConsistency()), AutoCreate: s.AutoCreate, Transient: s.Transient,
	}
	for _, g := range s.GetGroups() {
		read.Groups = append(read.Groups, DeclaredGroup{Name: g.GetName(), GroupConfig: toGroupConfig(g.GetConfig())})
	}
	return read
}
