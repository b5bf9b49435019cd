package main

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/internal/wire"
)

// plan is what it takes to bring a broker in line with a manifest.
type plan struct {
	admin *lanemq.Admin
	// domains has the manifest's, and every other that one of them or of the topics inherits from.
	domains map[string]*step
	// topics has all that exist or will.
	topics map[string]*topicPlan
	// steps has the domains, tiers and topics that change, in that order.
	steps  []*step
	routes []wantedRoute
	// existing has the routes that the broker has.
	existing []lanemq.Route
}

// step takes a domain's or a topic's own settings from before to after.
type step struct {
	kind, name    string
	place         place
	edit          edit
	before, after lanemq.Settings
	// create is set for a topic that is missing.
	create *lanemq.TopicConfig
}

type topicPlan struct {
	step
	partitions int
	spread     bool
}

// change is one line of a plan, as it is shown.
type change struct {
	Action string `json:"action"`
	Kind   string `json:"kind"`
	Name   string `json:"name"`
	difference
}

// makePlan reads the broker and changes nothing. It fails on whatever it can
// tell that the broker would refuse.
func makePlan(ctx context.Context, admin *lanemq.Admin, m manifest) (*plan, error) {
	p := &plan{admin: admin, domains: map[string]*step{}, topics: map[string]*topicPlan{}}
	topics, err := admin.Topics(ctx)
	if err != nil {
		return nil, err
	}
	if p.existing, err = admin.Routes(ctx); err != nil {
		return nil, err
	}
	for _, t := range topics {
		p.topics[t.Name] = &topicPlan{step{kind: "topic", name: t.Name, before: t.Settings, after: t.Settings}, len(t.Partitions), t.Spread}
	}
	for _, d := range m.domains {
		s, err := p.domain(ctx, d.name)
		if err == nil {
			err = p.add(s, d.edit, d.place)
		}
		if err != nil {
			return nil, err
		}
	}
	slices.SortStableFunc(p.steps, func(a, b *step) int { return strings.Count(a.name, "~") - strings.Count(b.name, "~") })
	for _, t := range m.topics {
		if err := p.addTopic(t); err != nil {
			return nil, err
		}
	}
	if err := p.addRoutes(ctx, m.routes); err != nil {
		return nil, err
	}
	return p, p.checkTopics(ctx)
}

func (p *plan) domain(ctx context.Context, name string) (*step, error) {
	if p.domains[name] == nil {
		info, err := p.admin.Domain(ctx, name)
		if err != nil {
			return nil, err
		}
		p.domains[name] = &step{kind: "domain", name: name, before: info.Settings, after: info.Settings}
	}
	return p.domains[name], nil
}

func (p *plan) add(s *step, e edit, at place) (err error) {
	s.edit, s.place = e, at
	if s.after, err = e.onto(s.before, s.kind == "topic"); err != nil {
		return at.errorf("%s %s: %w", s.kind, s.name, err)
	}
	if s.create != nil || len(compareSettings(s.before, s.after)) > 0 {
		p.steps = append(p.steps, s)
	}
	return nil
}

func (p *plan) addTopic(wanted wantedTopic) error {
	t := p.topics[wanted.name]
	switch {
	case t == nil:
		cfg := &lanemq.TopicConfig{Partitions: cmp.Or(wanted.partitions, 1), Spread: wanted.spread}
		t = &topicPlan{step{kind: "topic", name: wanted.name, create: cfg}, cfg.Partitions, cfg.Spread}
		p.topics[t.name] = t
	case wanted.partitionsAt != 0 && wanted.partitions != t.partitions:
		return wanted.partitionsAt.errorf("topic %s has %s, which cannot change", t.name, partitions(t.partitions))
	case wanted.spreadAt != 0 && wanted.spread != t.spread:
		return wanted.spreadAt.errorf("topic %s was made with spread: %t, which cannot change", t.name, t.spread)
	}
	return p.add(&t.step, wanted.edit, wanted.place)
}

func (p *plan) changes() []change {
	all := []change{}
	add := func(action, kind, name string, differences []difference) {
		for _, d := range differences {
			if action == "create" {
				d.From = ""
			}
			all = append(all, change{action, kind, name, d})
		}
	}
	for _, s := range p.steps {
		action := "change"
		if s.create != nil {
			action = "create"
			add(action, s.kind, s.name, []difference{{Field: "partitions", To: strconv.Itoa(s.create.Partitions)}})
			if s.create.Spread {
				add(action, s.kind, s.name, []difference{{Field: "spread", To: "true"}})
			}
		}
		add(action, s.kind, s.name, compareSettings(s.before, s.after))
	}
	for _, r := range p.routes {
		add("create", "route", r.Name, compareFields("", routeFields(new(lanemq.Route)), routeFields(&r.Route), ""))
	}
	return all
}

// carryOut makes the changes in an order that gives each topic either the old
// or the new value of a setting, and never a third: a domain's new TTL must not
// reach, even for a moment, a topic that the same file exempts from it. So values
// are set from the topics up, and then those that become inherited are dropped
// from the domains down.
//
// The broker refuses a mode or groups that do not fit those of the other levels as
// they are at that moment. They then wait for a later pass, and only the last must succeed.
func (p *plan) carryOut(ctx context.Context) error {
	const passes = 3
	now, pass := map[*step]lanemq.Settings{}, 0
	put := func(s *step, settings lanemq.Settings) (err error) {
		switch {
		case s.create != nil:
			err = p.admin.CreateTopic(ctx, s.name, lanemq.TopicConfig{Partitions: s.create.Partitions, Spread: s.create.Spread, Settings: settings})
		case len(compareSettings(now[s], settings)) == 0:
		case s.kind == "topic":
			err = p.admin.ConfigureTopic(ctx, s.name, settings)
		default:
			err = p.admin.ConfigureDomain(ctx, s.name, settings)
		}
		return err
	}
	write := func(s *step, settings lanemq.Settings) error {
		err := put(s, settings)
		if pass < passes && errors.Is(err, lanemq.ErrInvalid) {
			settings.Mode, settings.Groups = now[s].Mode, now[s].Groups
			err = put(s, settings)
		}
		if now[s] = settings; err != nil {
			return s.place.errorf("%s %s: %w", s.kind, s.name, err)
		}
		return nil
	}
	for i, s := range slices.Backward(p.steps) {
		now[s] = s.before
		if i == 0 || s.create != nil {
			continue // nothing above it changes, or it has no messages yet
		}
		both := over(s.after, s.before)
		if validate(both, s.kind == "topic") != nil {
			both.Mode, both.Groups = s.after.Mode, s.after.Groups // only these two limit each other
		}
		if err := write(s, both); err != nil {
			return err
		}
	}
	for pass = 1; pass <= passes; pass++ {
		for _, s := range p.steps {
			if s.create != nil && pass < passes {
				continue // until all that it inherits is in place
			}
			if err := write(s, s.after); err != nil {
				return err
			}
		}
	}
	for _, r := range p.routes {
		if err := p.admin.PutRoute(ctx, r.Route); err != nil {
			return r.place.errorf("route %s: %w", r.Name, err)
		}
	}
	return nil
}

// shortTopic checks a topic's name, and returns the spelling that the broker lists.
func shortTopic(name string) (string, error) {
	full, refusal := wire.FullTopic(name)
	if refusal != nil {
		return "", errors.New(refusal.GetReason())
	}
	return wire.ShortTopic(full), nil
}

func domainOf(topic string) string {
	full, _ := wire.FullTopic(topic) // it has been checked
	return wire.DomainOf(full)
}
