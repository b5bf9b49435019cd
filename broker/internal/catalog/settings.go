package catalog

import (
	"maps"
	"slices"
	"strings"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/lanemq/lanemq/internal/wire"
)

const domainPrefix = "domain/"

// Settings are a topic's or a domain's own, as the protocol has them. They must not be changed.
type Settings struct {
	*wire.Settings
}

// IsZero reports whether everything is inherited.
func (s Settings) IsZero() bool { return proto.Size(s.Settings) == 0 }

// Equal reports whether the two say the same.
func (s Settings) Equal(other Settings) bool {
	return s.IsZero() && other.IsZero() || proto.Equal(s.Settings, other.Settings)
}

// MarshalJSON implements [encoding/json.Marshaler].
func (s Settings) MarshalJSON() ([]byte, error) { return protojson.Marshal(s.Settings) }

// UnmarshalJSON passes over a setting that only a later version knows, so that a
// cluster can be upgraded a node at a time.
func (s *Settings) UnmarshalJSON(data []byte) error {
	s.Settings = &wire.Settings{}
	return protojson.UnmarshalOptions{DiscardUnknown: true}.Unmarshal(data, s.Settings)
}

// Inherit returns new settings, in which each of the layers overrides those before it.
func Inherit(layers ...*wire.Settings) *wire.Settings {
	merged := &wire.Settings{}
	for _, layer := range layers {
		merged.Groups = slices.DeleteFunc(merged.Groups, func(inherited *wire.DeclaredGroup) bool {
			return slices.ContainsFunc(layer.GetGroups(), func(g *wire.DeclaredGroup) bool { return g.GetName() == inherited.GetName() })
		})
		proto.Merge(merged, layer)
	}
	return merged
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
		c.generation.Add(1)
	}
	return err
}

// Generation rises whenever any settings or routes have changed.
func (c *Catalog) Generation() uint64 { return c.generation.Load() }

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

// Domains names those that have settings or topics, in order.
func (c *Catalog) Domains() []string {
	c.mu.RLock()
	defer c.mu.RUnlock()
	names := map[string]bool{}
	for name, d := range c.domains {
		if !d.Settings.IsZero() {
			names[name] = true
		}
	}
	for name, t := range c.topics {
		if t.Exists() {
			names[wire.DomainOf(name)] = true
		}
	}
	return slices.Sorted(maps.Keys(names))
}

// DomainSettings returns those that hold in a domain or tier.
func (c *Catalog) DomainSettings(defaults *wire.Settings, name string) *wire.Settings {
	return c.DomainSettingsWith(defaults, name, Domain{})
}

// DomainSettingsWith returns those that would hold if an entry were stored.
func (c *Catalog) DomainSettingsWith(defaults *wire.Settings, name string, changed Domain) *wire.Settings {
	own := func(name string) *wire.Settings {
		if name == changed.Name {
			return changed.Settings.Settings
		}
		return c.Domain(name).Settings.Settings
	}
	parent, _, _ := strings.Cut(name, "~")
	return Inherit(defaults, own(parent), own(name))
}

// TopicSettings returns those that hold for a topic.
func (c *Catalog) TopicSettings(defaults *wire.Settings, t Topic) *wire.Settings {
	return Inherit(c.DomainSettings(defaults, wire.DomainOf(t.Name)), t.Settings.Settings)
}
