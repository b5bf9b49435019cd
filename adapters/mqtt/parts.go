package mqtt

import (
	"cmp"
	"context"
	"path"
	"slices"
	"strings"

	"github.com/google/uuid"

	"github.com/lanemq/lanemq"
)

// part is one thing that a subscription asks the broker for.
//
// The broker refuses a reader whose filter selects more than its user may read.
// So a subscription is cut to its user's grants: a part for each topic that they
// name, or for each filter of keys. That only chooses what to ask for. The broker
// checks every part, so a mistake here cannot give a device more.
type part struct {
	Topic string
	// Keys is an MQTT filter, if the part has less than the subscription's.
	Keys string `json:",omitempty"`
	// Group is empty for a broadcast.
	Group string `json:",omitempty"`
	// isNew means that its group is still to be made.
	isNew bool
}

func (s subscription) keysOf(p part) string {
	filter, _, _ := splitShare(s.Filter)
	return cmp.Or(p.Keys, filter)
}

func (s subscription) newPart(topic, keys string) part {
	p := part{Topic: topic, Group: s.Group, isNew: true}
	if keys == s.keysOf(p) {
		return p
	}
	// A connection that dies before it has saved the part leaves the next the same group.
	if p.Keys = keys; p.Group != "" {
		p.Group += "." + digest(keys)[:16]
	}
	return p
}

// within returns the subscription without the parts that the grants do not give.
func (s subscription) within(grants []lanemq.Grant) (_ subscription, lost []part) {
	var kept []part
	for _, p := range s.Parts {
		if gives(grants, consuming, p.Topic, s.keysOf(p)) {
			kept = append(kept, p)
		} else {
			lost = append(lost, p)
		}
	}
	s.Parts = kept
	return s, lost
}

// widened returns the subscription with parts for all else that the grants give.
func (s subscription) widened(grants []lanemq.Grant) subscription {
	s.Parts = slices.Clone(s.Parts)
	whole := s.keysOf(part{})
	for _, topic := range s.Topics {
		var wanted []string
		for _, keys := range keysGiven(grants, consuming, topic) {
			if keys = intersect(whole, cmp.Or(keys, whole)); keys != "" {
				wanted = append(wanted, keys)
			}
		}
		for _, keys := range wanted {
			if !slices.ContainsFunc(wanted, func(other string) bool { return covers(other, keys) && !covers(keys, other) }) &&
				!slices.ContainsFunc(s.Parts, func(p part) bool { return p.Topic == topic && covers(s.keysOf(p), keys) }) {
				s.Parts = append(s.Parts, s.newPart(topic, keys))
			}
		}
	}
	return s
}

// trim is within, and deletes the groups of the parts that are lost.
func (s *Server) trim(ctx context.Context, session uuid.UUID, sub subscription, grants []lanemq.Grant) (_ subscription, lost []part, _ error) {
	sub, lost = sub.within(grants)
	return sub, lost, s.dropParts(ctx, session, sub, lost)
}

func consuming(g lanemq.Grant) bool  { return g.Admin || g.Consume }
func publishing(g lanemq.Grant) bool { return g.Admin || g.Publish }

// keysGiven returns the keys of each grant that has a right on a topic. Every key is "".
func keysGiven(grants []lanemq.Grant, right func(lanemq.Grant) bool, topic string) (keys []string) {
	domain := "default"
	if full, ok := strings.CutPrefix(topic, "lane://"); ok {
		domain, topic, _ = strings.Cut(full, "/")
	}
	for _, g := range grants {
		// Of what path.Match gives a meaning, a grant can have only the star.
		inDomain, _ := path.Match(g.Domain, domain)
		if named, _ := path.Match(g.Topics, topic); named && inDomain && right(g) {
			keys = append(keys, g.Keys)
		}
	}
	return keys
}

func gives(grants []lanemq.Grant, right func(lanemq.Grant) bool, topic, filter string) bool {
	return slices.ContainsFunc(keysGiven(grants, right, topic), func(keys string) bool { return keys == "" || covers(keys, filter) })
}
