package catalog

import (
	"cmp"
	"strings"
	"time"

	"github.com/lanemq/lanemq/internal/wire"
)

const domainPrefix = "domain/"

var defaults = Settings{DedupWindow: 24 * time.Hour}

// Settings are a topic's or a domain's. A field that is zero is inherited.
type Settings struct {
	DedupWindow time.Duration `json:"dedup_window_ns,omitempty"`
}

// SettingsFrom checks a client's settings.
func SettingsFrom(s *wire.Settings) (Settings, error) {
	ms := s.GetDedupWindowMs()
	if ms != 0 && (ms < uint64(wire.MinDedupWindow.Milliseconds()) || ms > uint64(wire.MaxDedupWindow.Milliseconds())) {
		return Settings{}, wire.Errorf(wire.Code_CODE_INVALID, "the dedup window is %d ms; it must be from 1 second to 30 days", ms)
	}
	return Settings{DedupWindow: time.Duration(ms) * time.Millisecond}, nil
}

// Wire returns s for a client.
func (s Settings) Wire() *wire.Settings {
	return &wire.Settings{DedupWindowMs: uint64(s.DedupWindow.Milliseconds())}
}

func (s Settings) over(inherited Settings) Settings {
	return Settings{DedupWindow: cmp.Or(s.DedupWindow, inherited.DedupWindow)}
}

// Domain is the entry of a domain, or of one of its tiers.
type Domain struct {
	Name     string   `json:"-"`
	Version  uint64   `json:"-"`
	Settings Settings `json:"settings,omitzero"`
}

// Entry is the swap that stores d over the version that it was read at.
func (d Domain) Entry() Entry {
	return Entry{Key: domainPrefix + d.Name, Version: d.Version, Value: encode(d)}
}

func (c *Catalog) putDomain(name string, e Entry) error {
	d, err := decode[Domain](e)
	if err == nil {
		d.Version = e.Version
		c.domains[name] = d
	}
	return err
}

// Domain returns a domain's entry, which is empty if it was never configured.
func (c *Catalog) Domain(name string) Domain {
	c.mu.RLock()
	defer c.mu.RUnlock()
	d := c.domains[name]
	d.Name = name
	return d
}

// DomainCount counts the domains and tiers that have been configured.
func (c *Catalog) DomainCount() int {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return len(c.domains)
}

// DomainSettings returns those that hold in a domain or tier.
func (c *Catalog) DomainSettings(name string) Settings {
	parent, _, _ := strings.Cut(name, "~")
	return c.Domain(name).Settings.over(c.Domain(parent).Settings).over(defaults)
}

// TopicSettings returns those that hold for a topic.
func (c *Catalog) TopicSettings(t Topic) Settings {
	return t.Settings.over(c.DomainSettings(wire.DomainOf(t.Name)))
}
