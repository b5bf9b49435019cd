package main

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/lanemq/lanemq"
)

// right is one of those that a grant can give.
type right struct {
	name, usage string
	in          func(*lanemq.Grant) *bool
}

var rights = [...]right{
	{"publish", "publish to", func(g *lanemq.Grant) *bool { return &g.Publish }},
	{"consume", "consume from", func(g *lanemq.Grant) *bool { return &g.Consume }},
	{"admin", "do anything to", func(g *lanemq.Grant) *bool { return &g.Admin }},
}

// grantFlags name rights, to give or to take away.
type grantFlags struct {
	patterns [len(rights)][]string
	keys     string
}

func (f *grantFlags) register(flags *pflag.FlagSet) {
	for i, r := range rights {
		flags.StringSliceVar(&f.patterns[i], r.name, nil, "the right to "+r.usage+" `[DOMAIN/]TOPICS`, in which * matches any text; repeat it for more")
	}
	flags.StringVar(&f.keys, "keys", "", "an MQTT `FILTER` for the only keys that --publish and --consume are for")
	typedOnly(flags)
}

// each calls do for each right that is named, with the grant among *grants that is for its topics and keys.
// It leaves out the grants that then give nothing.
func (f *grantFlags) each(grants *[]lanemq.Grant, do func(g *lanemq.Grant, r right) error) error {
	for i, r := range rights {
		for _, pattern := range f.patterns[i] {
			scope := lanemq.Grant{Domain: "default", Topics: pattern, Keys: f.keys}
			if domain, topics, ok := strings.Cut(strings.TrimPrefix(pattern, "lane://"), "/"); ok {
				scope.Domain, scope.Topics = domain, topics
			}
			if scope.Domain == "" || scope.Topics == "" {
				return fmt.Errorf("--%s %q is not TOPICS or DOMAIN/TOPICS", r.name, pattern)
			}
			at := slices.IndexFunc(*grants, func(g lanemq.Grant) bool { return scopeOf(g) == scope })
			if at < 0 {
				at, *grants = len(*grants), append(*grants, scope)
			}
			if err := do(&(*grants)[at], r); err != nil {
				return err
			}
		}
	}
	*grants = slices.DeleteFunc(*grants, func(g lanemq.Grant) bool { return g == scopeOf(g) })
	return nil
}

func scopeOf(g lanemq.Grant) lanemq.Grant {
	return lanemq.Grant{Domain: g.Domain, Topics: g.Topics, Keys: g.Keys}
}

// merged has one grant for each scope, so that a right that is taken from it is gone.
func merged(grants []lanemq.Grant) (all []lanemq.Grant) {
	for _, g := range grants {
		at := slices.IndexFunc(all, func(other lanemq.Grant) bool { return scopeOf(other) == scopeOf(g) })
		if at < 0 {
			all = append(all, g)
			continue
		}
		for _, r := range rights {
			*r.in(&all[at]) = *r.in(&all[at]) || *r.in(&g)
		}
	}
	return all
}

// check refuses flags that name no right, unless that is allowed, and an empty --keys, which would mean all.
func (f *grantFlags) check(flags *pflag.FlagSet, mayBeNone bool) error {
	switch none := len(slices.Concat(f.patterns[:]...)) == 0; {
	case flags.Changed("keys") && f.keys == "":
		return errors.New("--keys is empty; leave it out for every key")
	case none && (!mayBeNone || f.keys != ""):
		return errors.New("name a right with --publish, --consume or --admin")
	}
	return nil
}

func (f *grantFlags) giveTo(user *lanemq.User) error {
	return f.each(&user.Grants, func(g *lanemq.Grant, r right) error {
		*r.in(g) = true
		return nil
	})
}

// takeFrom fails for a right that the user does not have in just that form, which would otherwise seem revoked.
func (f *grantFlags) takeFrom(user *lanemq.User) error {
	user.Grants = merged(user.Grants)
	return f.each(&user.Grants, func(g *lanemq.Grant, r right) error {
		if !*r.in(g) {
			return fmt.Errorf("user %s has no grant of %s on just %s/%s for %s; lanemq user list shows its grants",
				user.Name, r.name, g.Domain, g.Topics, cmp.Or(g.Keys, "every key"))
		}
		*r.in(g) = false
		return nil
	})
}

func rightsOf(g lanemq.Grant) (names []string) {
	for _, r := range rights {
		if *r.in(&g) {
			names = append(names, r.name)
		}
	}
	return names
}
