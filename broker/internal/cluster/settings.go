package cluster

import (
	"context"
	"time"

	"github.com/lanemq/lanemq/broker/internal/auth"
	"github.com/lanemq/lanemq/broker/internal/catalog"
	"github.com/lanemq/lanemq/broker/internal/partition"
	"github.com/lanemq/lanemq/internal/wire"
)

// maxDomains refuses to configure more domains and tiers.
const maxDomains = 10_000

// Defaults returns the settings that every domain inherits.
func Defaults(retention time.Duration, retentionBytes int64) *wire.Settings {
	const dedupWindow = 24 * time.Hour
	return &wire.Settings{
		DedupWindowMs: uint64(dedupWindow.Milliseconds()), TtlMs: wire.NoLimit,
		RetentionMs: uint64(max(retention.Milliseconds(), 1)), RetentionBytes: uint64(retentionBytes),
		TopicQuota:  &wire.Quota{Messages: wire.NoLimit, Bytes: wire.NoLimit},
		DomainQuota: &wire.Quota{Messages: wire.NoLimit, Bytes: wire.NoLimit},
		DomainRate:  &wire.Rate{Messages: wire.NoLimit, Bytes: wire.NoLimit},
		MaxTopics:   wire.MaxTopics / 2, MaxGroups: wire.MaxGroups, MaxUndecided: wire.MaxUndecided,
		Mode: wire.Mode_MODE_FAN_OUT, Consistency: wire.Consistency_CONSISTENCY_STRONG, AutoCreate: new(true), Transient: new(false),
	}
}

// Settings implements [primary.Owner].
func (c *Cluster) Settings(p catalog.Partition) *wire.Settings {
	settings := c.catalog.TopicSettings(c.cfg.Defaults, c.catalog.Topic(p.Topic))
	for _, route := range c.catalog.Routes().All {
		if route.From == p.Topic {
			settings.Groups = append(settings.Groups, &wire.DeclaredGroup{Name: route.Group(), Config: &wire.GroupConfig{
				Filter: route.Filter(), Start: &wire.Position{Kind: &wire.Position_Latest{}}, SkipRetained: true,
			}})
		}
	}
	return settings
}

// Generation implements [primary.Owner].
func (c *Cluster) Generation() uint64 { return c.catalog.Generation() }

// UsageElsewhere implements [primary.Owner].
func (c *Cluster) UsageElsewhere(name string) catalog.Usage {
	return c.catalog.UsageElsewhere(name, c.Self())
}

func checkSettings(s *wire.Settings, ofTopic bool) (catalog.Settings, error) {
	if refusal := wire.CheckSettings(s, ofTopic); refusal != nil {
		return catalog.Settings{}, refusal
	}
	for _, g := range s.GetGroups() {
		if refusal := partition.CheckGroupConfig(g.GetConfig()); refusal != nil {
			return catalog.Settings{}, wire.Errorf(refusal.GetCode(), "group %s: %v", g.GetName(), refusal)
		}
	}
	return catalog.Settings{Settings: s}, nil
}

// ConfigureTopic replaces the settings of a topic that exists.
func (c *Cluster) ConfigureTopic(ctx context.Context, name string, asked *wire.Settings, inspect Inspector) error {
	settings, err := checkSettings(asked, true)
	if err == nil {
		err = c.Refresh(ctx)
	}
	if err != nil {
		return err
	}
	_, err = c.update(ctx, name, func(t *catalog.Topic) (bool, error) {
		if !t.Exists() {
			return false, errNoTopic(name)
		}
		old := *t
		t.Settings = settings
		change := topicChange{*t, c.catalog.TopicSettings(c.cfg.Defaults, old), c.catalog.TopicSettings(c.cfg.Defaults, *t)}
		return !old.Settings.Equal(settings), c.checkChanges(ctx, []topicChange{change}, inspect)
	})
	return err
}

// ConfigureDomain replaces the settings of a domain or tier.
func (c *Cluster) ConfigureDomain(ctx context.Context, name string, asked *wire.Settings, inspect Inspector) error {
	settings, err := checkSettings(asked, false)
	if err != nil {
		return err
	}
	return c.change(ctx, func() (*catalog.Entry, error) {
		d := c.catalog.Domain(name)
		if d.Settings.Equal(settings) {
			return nil, nil
		}
		if refusal := auth.CallerOf(ctx).AuthorizeLimits(d.Settings.Settings, asked); refusal != nil {
			return nil, refusal
		}
		if d.Version == 0 && c.catalog.DomainCount() >= maxDomains {
			return nil, wire.Errorf(wire.Code_CODE_FULL, "the broker has its limit of %d configured domains", maxDomains)
		}
		d.Settings = settings
		if err := c.checkDomainChange(ctx, d, inspect); err != nil {
			return nil, err
		}
		return new(d.Entry()), nil
	})
}

// change stores the entry that next makes from a fresh view, if it makes one,
// and asks again if another swap has come first.
func (c *Cluster) change(ctx context.Context, next func() (*catalog.Entry, error)) error {
	for stored := false; ; {
		if err := c.Refresh(ctx); err != nil || stored {
			return err
		}
		entry, err := next()
		if entry == nil {
			return err
		}
		version, err := c.swap(ctx, *entry)
		if err != nil {
			return wire.Unavailablef("the catalog's store: %v", err)
		}
		stored = version != 0
	}
}

// DescribeDomain tells a domain's settings as they are now.
func (c *Cluster) DescribeDomain(ctx context.Context, name string) (*wire.DescribeDomainResponse, error) {
	err := c.Refresh(ctx)
	return &wire.DescribeDomainResponse{Settings: c.catalog.Domain(name).Settings.Settings, Effective: c.catalog.DomainSettings(c.cfg.Defaults, name)}, err
}

// Domains names those that have settings or topics now.
func (c *Cluster) Domains(ctx context.Context) ([]string, error) {
	err := c.Refresh(ctx)
	return c.catalog.Domains(), err
}
