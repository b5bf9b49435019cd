package main

import (
	"cmp"
	"errors"
	"io"
	"strconv"
	"strings"

	"github.com/spf13/pflag"

	"github.com/lanemq/lanemq"
	"github.com/lanemq/lanemq/broker"
	"github.com/lanemq/lanemq/internal/wire"
)

// manifest is what a file or a command asks for. Topics have their short names.
type manifest struct {
	domains []wantedDomain
	topics  []wantedTopic
	routes  []wantedRoute
}

// wantedDomain may be a tier.
type wantedDomain struct {
	name  string
	place place
	edit
}

type wantedTopic struct {
	name  string
	place place
	edit
	// partitions and spread count only if their places are not zero.
	partitions             int
	spread                 bool
	partitionsAt, spreadAt place
}

type wantedRoute struct {
	lanemq.Route
	place place
}

// manifestReader checks all that can be checked without a broker.
type manifestReader struct {
	walker
	manifest
	named map[string]place
	// checked holds the assignments that have passed, so that an alias costs no second compilation.
	checked map[assignment]bool
}

func readManifest(file io.Reader) (manifest, error) {
	documents, err := readDocuments(file)
	if err != nil {
		return manifest{}, err
	}
	r := manifestReader{named: map[string]place{}, checked: map[assignment]bool{}}
	for _, document := range documents {
		if err := r.each(document, r.section); err != nil {
			return manifest{}, err
		}
	}
	if len(r.named) == 0 {
		return manifest{}, errors.New("it names no domain, topic or route")
	}
	return r.manifest, nil
}

func (r *manifestReader) section(e entry) error {
	switch e.name {
	case "domains":
		return r.each(e, func(domain entry) error { return r.domain(domain.name, domain) })
	case "topics":
		return r.each(e, func(topic entry) error { return r.topic(topic.name, topic) })
	case "routes":
		return r.each(e, r.route)
	}
	return unknownField(e, "the file", newFields(), "domains", "topics", "routes")
}

// once refuses a second mention, which may be in another spelling or document.
func (r *manifestReader) once(what string, at place) error {
	if first, ok := r.named[what]; ok {
		return at.errorf("%s is given twice; the first is on line %d", what, first)
	}
	r.named[what] = at
	return nil
}

func (r *manifestReader) domain(name string, e entry) error {
	if refusal := wire.CheckDomain(name); refusal != nil {
		return e.place.errorf("%s", refusal.GetReason())
	}
	if err := r.once("domain "+name, e.place); err != nil {
		return err
	}
	d, isTier := wantedDomain{name: name, place: e.place}, strings.Contains(name, "~")
	err := r.each(e, func(field entry) error {
		switch {
		case field.name == "topics":
			return r.each(field, func(topic entry) error { return r.topic("lane://"+name+"/"+topic.name, topic) })
		case isTier:
			return r.setting(&d.edit, field, "a tier", "topics")
		case field.name == "tiers":
			return r.each(field, func(tier entry) error { return r.domain(name+"~"+tier.name, tier) })
		}
		return r.setting(&d.edit, field, "a domain", "topics", "tiers")
	})
	r.domains = append(r.domains, d)
	return err
}

const aTopic = "a topic"

func (r *manifestReader) topic(name string, e entry) error {
	name, err := shortTopic(name)
	if err != nil {
		return e.place.errorf("%w", err)
	}
	if err := r.once("topic "+name, e.place); err != nil {
		return err
	}
	t := wantedTopic{name: name, place: e.place}
	err = r.each(e, func(field entry) error {
		switch field.name {
		case "partitions":
			t.partitionsAt = field.place
			return parse(field, func(text string) error {
				if (*amount)(&t.partitions).Set(text) != nil || t.partitions > wire.MaxPartitions {
					return errors.New("expected a whole number from 1 to " + strconv.Itoa(wire.MaxPartitions))
				}
				return nil
			})
		case "spread":
			t.spreadAt = field.place
			return parse(field, func(text string) (err error) {
				t.spread, err = strconv.ParseBool(text)
				return err
			})
		}
		return r.setting(&t.edit, field, aTopic, "partitions", "spread")
	})
	r.topics = append(r.topics, t)
	return err
}

// setting adds a field to an edit. others are the further fields that its owner has.
func (r *manifestReader) setting(to *edit, field entry, owner string, others ...string) error {
	if field.name == "groups" {
		return r.each(field, func(group entry) error { return r.group(to, group) })
	}
	if known := settingFields(new(lanemq.Settings), owner == aTopic); known.Lookup(field.name) == nil {
		return unknownField(field, owner, known, append(others, "groups")...)
	}
	return parse(field, func(text string) error {
		a := assignment{field.name, text}
		to.fields = append(to.fields, a)
		return r.check(a, edit{fields: []assignment{a}})
	})
}

func (r *manifestReader) group(to *edit, e entry) error {
	g := groupEdit{name: e.name, place: e.place}
	if _, err := (edit{groups: []groupEdit{g}}).onto(lanemq.Settings{}, false); err != nil {
		return e.place.errorf("%w", err)
	}
	if text, err := e.text(); err == nil && text == inherit {
		to.groups = append(to.groups, groupEdit{name: e.name, place: e.place, undeclare: true})
		return nil
	}
	known := groupFields(new(lanemq.GroupConfig))
	err := r.each(e, func(field entry) error {
		if known.Lookup(field.name) == nil {
			return unknownField(field, "a group", known)
		}
		return parse(field, func(text string) error {
			a := assignment{field.name, text}
			g.fields = append(g.fields, a)
			return r.check(a, edit{groups: []groupEdit{{name: g.name, fields: []assignment{a}}}})
		})
	})
	to.groups = append(to.groups, g)
	return err
}

// check tries an assignment in an edit of its own, so that the error has its line.
func (r *manifestReader) check(a assignment, alone edit) (err error) {
	if !r.checked[a] {
		_, err = alone.onto(lanemq.Settings{}, false)
		r.checked[a] = err == nil
	}
	return err
}

func (r *manifestReader) route(e entry) error {
	if err := checkRouteName(e.name); err != nil {
		return e.place.errorf("%w", err)
	}
	if err := r.once("route "+e.name, e.place); err != nil {
		return err
	}
	route := lanemq.Route{Name: e.name}
	known := routeFields(&route)
	err := r.each(e, func(field entry) error {
		if known.Lookup(field.name) == nil {
			return unknownField(field, "a route", known)
		}
		return parse(field, func(text string) error {
			return cmp.Or(known.Lookup(field.name).Value.Set(text), broker.CheckFilter(route.Filter))
		})
	})
	if err == nil && (route.From == "" || route.To == "") {
		return e.place.errorf(`route %s needs "from" and "to"`, e.name)
	}
	r.routes = append(r.routes, wantedRoute{route, e.place})
	return err
}

// parse hands a field's text to use, and says where it is if that fails.
func parse(field entry, use func(string) error) error {
	text, err := field.text()
	if err != nil {
		return err
	}
	if err = use(text); errors.Is(err, strconv.ErrSyntax) {
		err = errors.New("expected true or false")
	}
	if err != nil {
		return field.place.errorf("%s is %q: %w", field.name, shorten(text), err)
	}
	return nil
}

func unknownField(field entry, owner string, known *pflag.FlagSet, names ...string) error {
	known.VisitAll(func(flag *pflag.Flag) { names = append(names, flag.Name) })
	return field.place.errorf("unknown field %q; %s has %s", shorten(field.name), owner, strings.Join(names, ", "))
}
