package primary

import (
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/lanemq/lanemq/broker/internal/partition"
	"github.com/lanemq/lanemq/internal/wire"
)

func partitionSettings(s *wire.Settings) partition.Settings {
	return partition.Settings{
		DedupWindow: time.Duration(s.GetDedupWindowMs()) * time.Millisecond,
		TTL:         time.Duration(max(s.GetTtlMs(), 0)) * time.Millisecond,
		Retention:   time.Duration(s.GetRetentionMs()) * time.Millisecond, RetentionBytes: int64(s.GetRetentionBytes()),
		MaxGroups: int(s.GetMaxGroups()), MaxUndecided: int(s.GetMaxUndecided()),
		Mode: s.GetMode(), Eventual: s.GetConsistency() == wire.Consistency_CONSISTENCY_EVENTUAL, Transient: s.GetTransient(),
		HasQuota: isQuota(s.GetTopicQuota()) || isQuota(s.GetDomainQuota()), Groups: s.GetGroups(),
	}
}

// configure gives the state machine its settings, if they may have changed. p.mu is held.
func (p *Primary) configure() {
	generation := p.set.owner.Generation()
	if p.settings != nil && generation == p.generation {
		return
	}
	old := p.settings
	if p.settings, p.generation = p.set.owner.Settings(p.partition), generation; proto.Equal(old, p.settings) {
		return
	}
	p.openAccounts()
	if err := p.state.Configure(partitionSettings(p.settings)); err != nil {
		p.logger().Warn("a group cannot be as it is declared", "error", err)
	}
}
