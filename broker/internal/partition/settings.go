package partition

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/lanemq/lanemq/internal/wire"
)

// Settings are what can change while a partition runs. They are not journaled,
// so nothing that replay does may depend on them.
type Settings struct {
	DedupWindow time.Duration
	// TTL is 0 for none.
	TTL time.Duration
	// Retention and RetentionBytes say how long confirmed messages stay.
	Retention               time.Duration
	RetentionBytes          int64
	MaxGroups, MaxUndecided int
	Mode                    wire.Mode
	// HasQuota keeps Usage closely up to date.
	Eventual, Transient, HasQuota bool
	// Groups has the declared ones, and those of the routes.
	Groups []*wire.DeclaredGroup
}

// Configure applies new settings. Its error names the declared groups that
// cannot be as declared; all else has taken effect.
func (p *Partition) Configure(settings Settings) error {
	old := p.cfg.Settings
	p.cfg.Settings = settings
	if settings.Eventual && !old.Eventual && p.writes.wanted {
		p.writes.strong = true
	}
	if settings.Retention != old.Retention || settings.RetentionBytes != old.RetentionBytes {
		p.scheduleUpkeep()
	}
	if settings.Transient != old.Transient || settings.HasQuota != old.HasQuota {
		p.recountAll()
	}
	if settings.TTL != old.TTL || settings.Transient != old.Transient {
		p.restartExpiry()
	}
	return p.declareGroups()
}

func (p *Partition) declareGroups() (errs error) {
	for _, g := range slices.Clone(p.groups.all) {
		if !isRoute(g.GetName()) {
			continue
		}
		if d := p.declared(g.GetName()); d == nil || !proto.Equal(g.GetConfig().GetFilter(), plainFilter(d.GetConfig().GetFilter())) {
			p.endGroup(g, errGroupDeleted(g.GetName()))
		}
	}
	for _, d := range p.cfg.Groups {
		from := uint64(0)
		if d.GetConfig().GetStart().GetKind() != nil {
			from = p.nextOffset
		}
		if g, err := p.ensureGroup(d.GetName(), d.GetConfig(), from); err != nil {
			errs = errors.Join(errs, fmt.Errorf("group %s: %w", d.GetName(), err))
		} else {
			p.setPolicy(g, nil)
			p.setLimits(g, &wire.GroupLimits{})
		}
	}
	return errs
}

// declared returns nil for a group that is not.
func (p *Partition) declared(name string) *wire.DeclaredGroup {
	if i := slices.IndexFunc(p.cfg.Groups, func(d *wire.DeclaredGroup) bool { return d.GetName() == name }); i >= 0 {
		return p.cfg.Groups[i]
	}
	return nil
}

func isRoute(group string) bool { return strings.HasPrefix(group, wire.RouteGroupPrefix) }

// checkNewGroup refuses a group that the settings do not allow.
func (p *Partition) checkNewGroup(name string) *wire.Error {
	switch {
	case p.cfg.Mode == wire.Mode_MODE_BROADCAST:
		return invalidf("the topic is in broadcast mode, so it has no groups; subscribe to its broadcast")
	case isRoute(name) && p.declared(name) == nil:
		return wire.Errorf(wire.Code_CODE_NOT_FOUND, "there is no route for group %s, and only a route's group may start with %s", name, wire.RouteGroupPrefix)
	case isRoute(name) || p.cfg.Mode != wire.Mode_MODE_PRIORITY:
		return nil
	}
	if i := slices.IndexFunc(p.groups.all, func(g *group) bool { return !isRoute(g.GetName()) }); i >= 0 {
		return invalidf("the topic is in priority mode, which allows one group, and has %s", p.groups.all[i].GetName())
	}
	return nil
}

// checkStrong refuses what needs every guarantee. what names it.
func (p *Partition) checkStrong(what string) *wire.Error {
	switch {
	case p.cfg.Mode == wire.Mode_MODE_BROADCAST:
		return invalidf("the topic is in broadcast mode and stores nothing, so it refuses %s", what)
	case p.cfg.Eventual:
		return invalidf("the topic's consistency is eventual, so it refuses %s", what)
	}
	return nil
}

// checkMode refuses a message that broadcast mode could not honour.
func (p *Partition) checkMode(view *wire.View) *wire.Error {
	if p.cfg.Mode == wire.Mode_MODE_BROADCAST && (view.Due != nil || view.Retain || len(view.DedupID) > 0) {
		return p.checkStrong("a message that is delayed or retained, or has a dedup ID")
	}
	return nil
}
