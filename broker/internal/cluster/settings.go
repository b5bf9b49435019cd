package cluster

import (
	"context"

	"github.com/lanemq/lanemq/broker/internal/catalog"
	"github.com/lanemq/lanemq/internal/wire"
)

// maxDomains refuses to configure more domains and tiers.
const maxDomains = 10_000

// Settings implements [primary.Owner].
func (c *Cluster) Settings(p catalog.Partition) catalog.Settings {
	return c.catalog.TopicSettings(c.catalog.Topic(p.Topic))
}

// ConfigureTopic replaces the settings of a topic that exists.
func (c *Cluster) ConfigureTopic(ctx context.Context, name string, settings catalog.Settings) error {
	if err := c.Refresh(ctx); err != nil {
		return err
	}
	_, err := c.update(ctx, name, func(t *catalog.Topic) (bool, error) {
		if !t.Exists() {
			return false, errNoTopic(name)
		}
		changed := t.Settings != settings
		t.Settings = settings
		return changed, nil
	})
	return err
}

// ConfigureDomain replaces the settings of a domain or tier.
func (c *Cluster) ConfigureDomain(ctx context.Context, name string, settings catalog.Settings) error {
	for stored := false; ; {
		if err := c.Refresh(ctx); err != nil || stored {
			return err
		}
		d := c.catalog.Domain(name)
		if d.Settings == settings {
			return nil
		}
		if d.Version == 0 && c.catalog.DomainCount() >= maxDomains {
			return wire.Errorf(wire.Code_CODE_FULL, "the broker has its limit of %d configured domains", maxDomains)
		}
		d.Settings = settings
		version, err := c.swap(ctx, d.Entry())
		if err != nil {
			return wire.Unavailablef("the catalog's store: %v", err)
		}
		stored = version != 0
	}
}

// DescribeDomain tells a domain's settings as they are now.
func (c *Cluster) DescribeDomain(ctx context.Context, name string) (*wire.DescribeDomainResponse, error) {
	err := c.Refresh(ctx)
	return &wire.DescribeDomainResponse{Settings: c.catalog.Domain(name).Settings.Wire(), Effective: c.catalog.DomainSettings(name).Wire()}, err
}
