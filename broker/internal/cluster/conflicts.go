package cluster

import (
	"context"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/proto"

	"github.com/lanemq/lanemq/broker/internal/auth"
	"github.com/lanemq/lanemq/broker/internal/catalog"
	"github.com/lanemq/lanemq/internal/wire"
)

const (
	// inspectTimeout is how long a change of settings waits to hear of the groups that
	// it reaches. A partition that is down must not keep its domain from being changed,
	// so one that has not answered by then only logs what it cannot follow.
	inspectTimeout = 5 * time.Second
	// maxInspected is how many topics are asked at once.
	maxInspected = 16
)

// Inspector returns the statuses of a topic's partitions, with nil for any that has not answered.
type Inspector func(context.Context, catalog.Topic) []*wire.PartitionStatus

// topicChange has a topic's settings, with the inherited filled in.
type topicChange struct {
	catalog.Topic
	before, after *wire.Settings
}

// sameReaders reports whether two settings agree on all that a topic might be unable to follow.
func sameReaders(a, b *wire.Settings) bool {
	return a.GetMode() == b.GetMode() && slices.EqualFunc(a.GetGroups(), b.GetGroups(), sameGroup)
}

func sameGroup(a, b *wire.DeclaredGroup) bool {
	return a.GetName() == b.GetName() && a.GetConfig().GetStrict() == b.GetConfig().GetStrict() && sameFilter(a.GetConfig(), b.GetConfig())
}

func sameFilter(a, b *wire.GroupConfig) bool {
	return proto.Size(a.GetFilter())+proto.Size(b.GetFilter()) == 0 || proto.Equal(a.GetFilter(), b.GetFilter())
}

func conflictf(format string, args ...any) *wire.Error {
	return wire.Errorf(wire.Code_CODE_INVALID, format, args...)
}

// checkDomainChange refuses an entry that the domain, one of its tiers or a topic of theirs could not follow.
func (c *Cluster) checkDomainChange(ctx context.Context, d catalog.Domain, inspect Inspector) error {
	if sameReaders(c.catalog.Domain(d.Name).Settings.Settings, d.Settings.Settings) {
		return nil
	}
	reached := slices.DeleteFunc(c.catalog.Domains(), func(name string) bool { return !strings.HasPrefix(name, d.Name+"~") })
	changed := map[string]topicChange{}
	for _, name := range append(reached, d.Name) {
		before, after := c.catalog.DomainSettings(c.cfg.Defaults, name), c.catalog.DomainSettingsWith(c.cfg.Defaults, name, d)
		if refusal := checkPriority("domain "+name, after); refusal != nil && checkPriority("", before) == nil {
			return withinRights(auth.CallerOf(ctx).HasSomeIn(name), refusal)
		}
		changed[name] = topicChange{before: before, after: after}
	}
	var changes []topicChange
	for _, t := range c.catalog.Matching("lane://" + d.Name + "*") {
		if above, ok := changed[wire.DomainOf(t.Name)]; ok {
			changes = append(changes, topicChange{t, catalog.Inherit(above.before, t.Settings.Settings), catalog.Inherit(above.after, t.Settings.Settings)})
		}
	}
	return c.checkChanges(ctx, changes, inspect)
}

// withinRights tells a domain's administrator nothing of a tier that is not its own.
func withinRights(shown bool, refusal *wire.Error) error {
	if !shown {
		return conflictf("a tier that inherits the mode or the declared groups could not follow them")
	}
	return refusal
}

// checkChanges lets a conflict stand that is there already, so that it stops no other change.
func (c *Cluster) checkChanges(ctx context.Context, changes []topicChange, inspect Inspector) error {
	caller := auth.CallerOf(ctx)
	ctx, cancel := context.WithTimeout(ctx, inspectTimeout)
	defer cancel()
	checks, ctx := errgroup.WithContext(ctx)
	checks.SetLimit(maxInspected)
	for _, t := range changes {
		if sameReaders(t.before, t.after) {
			continue
		}
		checks.Go(func() error {
			refusal := c.conflict(t.Topic, t.after)
			if refusal == nil || refusal.GetReason() == c.conflict(t.Topic, t.before).GetReason() {
				refusal = t.checkGroups(ctx, inspect)
			}
			if refusal != nil {
				return withinRights(caller.HasSome(auth.Any, t.Name), refusal)
			}
			return nil
		})
	}
	return checks.Wait()
}

func checkPriority(of string, s *wire.Settings) *wire.Error {
	if n := len(s.GetGroups()); n > 1 && s.GetMode() == wire.Mode_MODE_PRIORITY {
		return conflictf("%s would have %d declared groups, and priority mode allows one", of, n)
	}
	return nil
}

// conflict returns why a topic cannot follow settings, as far as the catalog can tell.
func (c *Cluster) conflict(t catalog.Topic, s *wire.Settings) *wire.Error {
	name := wire.ShortTopic(t.Name)
	if s.GetMode() == wire.Mode_MODE_BROADCAST {
		if route, ok := c.catalog.Routes().Touching(t.Name); ok {
			return conflictf("topic %s is in route %s, so it cannot be in broadcast mode", name, route.Name)
		}
		return nil // it passes over the groups that it inherits
	}
	for _, g := range s.GetGroups() {
		if t.Spread && g.GetConfig().GetStrict() {
			return conflictf("topic %s is spread, so its group %s cannot be strict", name, g.GetName())
		}
	}
	return checkPriority("topic "+name, s)
}

// checkGroups holds the declarations that are new to the groups that the topic has.
func (t topicChange) checkGroups(ctx context.Context, inspect Inspector) *wire.Error {
	fresh := slices.DeleteFunc(slices.Clone(t.after.GetGroups()), func(g *wire.DeclaredGroup) bool {
		return t.before.GetMode() != wire.Mode_MODE_BROADCAST && slices.ContainsFunc(t.before.GetGroups(), func(old *wire.DeclaredGroup) bool { return sameGroup(old, g) })
	})
	if len(fresh) == 0 || t.after.GetMode() == wire.Mode_MODE_BROADCAST {
		return nil
	}
	name := wire.ShortTopic(t.Name)
	ofConsumers := func(g *wire.GroupStatus) bool { return !strings.HasPrefix(g.GetName(), wire.RouteGroupPrefix) }
	for _, status := range inspect(ctx, t.Topic) {
		groups := status.GetGroups()
		for _, g := range fresh {
			switch i := slices.IndexFunc(groups, func(has *wire.GroupStatus) bool { return has.GetName() == g.GetName() }); {
			case i < 0 && t.after.GetMode() == wire.Mode_MODE_PRIORITY && slices.ContainsFunc(groups, ofConsumers):
				return conflictf("topic %s has a group, and priority mode allows no second, such as %s", name, g.GetName())
			case i < 0 && len(groups) >= int(t.after.GetMaxGroups()):
				return conflictf("topic %s has its limit of %d groups, and cannot make %s", name, t.after.GetMaxGroups(), g.GetName())
			case i < 0:
			case !sameFilter(groups[i].GetConfig(), g.GetConfig()):
				return conflictf("group %s of topic %s has another filter, which cannot change", g.GetName(), name)
			case g.GetConfig().GetStrict() && !groups[i].GetConfig().GetStrict():
				return conflictf("group %s of topic %s is not strict, and that cannot change", g.GetName(), name)
			}
		}
	}
	return nil
}
