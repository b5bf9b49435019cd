package main

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/internal/wire"
)

// maxRoutes is the broker's limit.
const maxRoutes = 1000

// levels returns where a topic's settings come from, nearest first.
func (p *plan) levels(ctx context.Context, t *topicPlan) ([]*step, error) {
	levels, name := []*step{&t.step}, domainOf(t.name)
	parent, _, _ := strings.Cut(name, "~")
	for _, name := range slices.Compact([]string{name, parent}) {
		domain, err := p.domain(ctx, name)
		if err != nil {
			return nil, err
		}
		levels = append(levels, domain)
	}
	return levels, nil
}

// effective is a topic's settings before and after the plan, less the defaults.
func effective(levels []*step) (before, after lanemq.Settings) {
	for _, level := range levels {
		before, after = over(before, level.before), over(after, level.after)
	}
	return before, after
}

// addRoutes plans the routes that are missing, and the topics that they need.
func (p *plan) addRoutes(ctx context.Context, wanted []wantedRoute) error {
	routes := slices.Clone(p.existing)
	for _, r := range wanted {
		if i := slices.IndexFunc(routes, func(has lanemq.Route) bool { return has.Name == r.Name }); i >= 0 {
			if differences := compareFields("", routeFields(&routes[i]), routeFields(&r.Route), ""); len(differences) > 0 {
				d := differences[0]
				return r.place.errorf("route %s exists, and its %s cannot change from %q to %q; use another name, or delete the route first", r.Name, d.Field, d.From, d.To)
			}
			continue
		}
		if way := wayBetween(routes, r.To, r.From, map[string]bool{}); way != nil {
			return r.place.errorf("route %s would close a cycle: %s -> %s", r.Name, r.From, strings.Join(way, " -> "))
		}
		if len(routes) >= maxRoutes {
			return r.place.errorf("route %s would pass the limit of %d routes", r.Name, maxRoutes)
		}
		for _, topic := range []string{r.From, r.To} {
			if err := p.addEnd(ctx, r, topic); err != nil {
				return err
			}
		}
		routes, p.routes = append(routes, r.Route), append(p.routes, r)
	}
	return nil
}

// addEnd sees to one of a route's topics.
func (p *plan) addEnd(ctx context.Context, r wantedRoute, topic string) error {
	missing := p.topics[topic] == nil
	if missing {
		if err := p.addTopic(wantedTopic{name: topic, place: r.place}); err != nil {
			return err
		}
	}
	levels, err := p.levels(ctx, p.topics[topic])
	if err != nil {
		return err
	}
	switch _, s := effective(levels); {
	case missing && s.AutoCreate != nil && !*s.AutoCreate:
		return r.place.errorf("route %s: there is no topic %s, and its domain makes none on first use", r.Name, topic)
	case s.Mode == lanemq.Broadcast:
		return r.place.errorf("route %s: topic %s is in broadcast mode, and stores nothing", r.Name, topic)
	}
	return nil
}

// wayBetween returns the topics along routes from one to another, or nil.
func wayBetween(routes []lanemq.Route, from, to string, visited map[string]bool) []string {
	if from == to {
		return []string{to}
	}
	visited[from] = true
	for _, r := range routes {
		if r.From == from && !visited[r.To] {
			if way := wayBetween(routes, r.To, to, visited); way != nil {
				return append([]string{from}, way...)
			}
		}
	}
	return nil
}

// checkTopics checks the groups of each topic that the plan reaches, be it
// through its domain.
func (p *plan) checkTopics(ctx context.Context) error {
	changed := map[[2]string]bool{}
	for _, s := range p.steps {
		changed[[2]string{s.kind, s.name}] = true
	}
	for _, name := range slices.Sorted(maps.Keys(p.topics)) {
		domain := domainOf(name)
		parent, _, _ := strings.Cut(domain, "~")
		if changed[[2]string{"topic", name}] || changed[[2]string{"domain", domain}] || changed[[2]string{"domain", parent}] {
			if err := p.checkGroups(ctx, p.topics[name]); err != nil {
				return err
			}
		}
	}
	return nil
}

// checkGroups refuses a declaration or a mode that the topic could not follow.
// The broker would refuse it too, but only after the changes before it were made.
func (p *plan) checkGroups(ctx context.Context, t *topicPlan) error {
	levels, err := p.levels(ctx, t)
	if err != nil {
		return err
	}
	before, after := effective(levels)
	if after.Mode == lanemq.Broadcast {
		i := slices.IndexFunc(p.existing, func(r lanemq.Route) bool { return r.From == t.name || r.To == t.name })
		if i >= 0 && before.Mode != after.Mode {
			return placeOf(levels, "").errorf("topic %s is in route %s, so it cannot be in broadcast mode", t.name, p.existing[i].Name)
		}
		return nil // it passes over the groups that it inherits
	}
	if after.Mode == lanemq.Priority && len(after.Groups) > 1 && (before.Mode != after.Mode || len(before.Groups) < len(after.Groups) || t.create != nil) {
		return placeOf(levels, "").errorf("topic %s would have %d declared groups, and priority mode allows one", t.name, len(after.Groups))
	}
	var status *lanemq.TopicStatus
	for _, g := range after.Groups {
		var was lanemq.DeclaredGroup
		if i := declaredIndex(before, g.Name); i >= 0 && t.create == nil {
			was = before.Groups[i]
		}
		if was == g {
			continue
		}
		at := placeOf(levels, g.Name)
		if g.Strict && t.spread {
			return at.errorf("topic %s is spread, so its group %s cannot be strict", t.name, g.Name)
		}
		if t.create != nil {
			continue
		}
		if status == nil {
			read, err := p.admin.Topic(ctx, t.name)
			if err != nil {
				return err
			}
			status = &read
		}
		switch has, exists := status.Groups[g.Name]; {
		case !exists && after.Mode == lanemq.Priority && slices.ContainsFunc(slices.Collect(maps.Keys(status.Groups)), isConsumers):
			return at.errorf("topic %s has a group, and priority mode allows no second, such as %s", t.name, g.Name)
		case !exists:
		case has.Filter != g.Filter:
			return at.errorf("group %s of topic %s has another filter, which cannot change: %s", g.Name, t.name, cmp.Or(filterFlags(has.Filter), none))
		case has.Strict != g.Strict && (g.Strict || was.Strict):
			return at.errorf("group %s of topic %s was made with strict: %t, which cannot change", g.Name, t.name, has.Strict)
		}
	}
	return nil
}

// isConsumers tells a group of consumers from a route's.
func isConsumers(group string) bool { return !strings.HasPrefix(group, wire.RouteGroupPrefix) }

// placeOf is the nearest line that names a group, or else one of the levels.
func placeOf(levels []*step, group string) (at place) {
	for _, level := range levels {
		if i := slices.IndexFunc(level.edit.groups, func(g groupEdit) bool { return g.name == group }); i >= 0 {
			return level.edit.groups[i].place
		}
		at = cmp.Or(at, level.place)
	}
	return at
}
