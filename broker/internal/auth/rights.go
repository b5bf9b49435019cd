package auth

import (
	"cmp"
	"slices"
	"strings"

	"github.com/lanemq/lanemq/broker/internal/filter"
	"github.com/lanemq/lanemq/internal/wire"
)

const (
	maxGrants = 64
	// mqttState has every user's MQTT sessions and wills, which are acted on in that
	// user's name. So no pattern reaches it, and it takes every right.
	mqttState = "lane://default/mqtt.state"
)

// Right is something that a grant can give on a topic.
type Right string

// Each is named as a refusal names it.
const (
	Publish Right = "publish to"
	Consume Right = "consume from"
	Admin   Right = "administer"
	// Any is any of the others.
	Any Right = "use"
)

func gives(g *wire.Grant, right Right) bool {
	return g.GetAdmin() || g.GetPublish() && (right == Publish || right == Any) || g.GetConsume() && (right == Consume || right == Any)
}

// CheckUser holds a user to the rules.
func CheckUser(u *wire.User) *wire.Error {
	switch err := wire.CheckName("user", u.GetName()); {
	case err != nil:
		return err
	case u.GetName() == Root:
		return wire.Errorf(wire.Code_CODE_INVALID, "the user %s stands for the nodes' own token", Root)
	case min(u.GetRate().GetMessages(), u.GetRate().GetBytes()) < wire.NoLimit:
		return wire.Errorf(wire.Code_CODE_INVALID, "a rate must be positive, or none")
	case len(u.GetGrants()) > maxGrants:
		return wire.Errorf(wire.Code_CODE_TOO_LARGE, "the user has %d grants; the limit is %d", len(u.GetGrants()), maxGrants)
	}
	for i, g := range u.GetGrants() {
		if err := checkGrant(g); err != nil {
			return wire.Errorf(err.GetCode(), "grant %d: %v", i+1, err)
		}
	}
	return nil
}

func checkGrant(g *wire.Grant) *wire.Error {
	plain := strings.NewReplacer("*", "_").Replace
	_, keysErr := filter.Compile(&wire.Filter{Mqtt: g.GetKeys()})
	switch err := cmp.Or(wire.CheckDomain(plain(g.GetDomain())), wire.CheckName("topic pattern", plain(g.GetTopics())), wire.CheckKey(g.GetKeys()), keysErr); {
	case err != nil:
		return err
	case !gives(g, Any):
		return wire.Errorf(wire.Code_CODE_INVALID, "it gives no right")
	case g.GetAdmin() && g.GetKeys() != "":
		return wire.Errorf(wire.Code_CODE_INVALID, "the right to administer cannot be limited to some keys")
	}
	return nil
}

// grantsOn returns those that give a right on a topic, by its full name.
func (c Caller) grantsOn(right Right, topic string) (grants []*wire.Grant) {
	if topic == mqttState && !c.HasEveryRight() {
		return nil
	}
	domain, name := wire.DomainOf(topic), topic[strings.LastIndexByte(topic, '/')+1:]
	for _, g := range c.GetGrants() {
		if gives(g, right) && wire.MatchPattern(g.GetDomain(), domain) && wire.MatchPattern(g.GetTopics(), name) {
			grants = append(grants, g)
		}
	}
	return grants
}

// HasSome reports whether c has a right on a topic, by its full name, if only for some keys.
func (c Caller) HasSome(right Right, topic string) bool { return len(c.grantsOn(right, topic)) > 0 }

// Has is HasSome for every key.
func (c Caller) Has(right Right, topic string) bool {
	return slices.ContainsFunc(c.grantsOn(right, topic), func(g *wire.Grant) bool { return everyKey(g.GetKeys()) })
}

// HasSomeIn reports whether c has any right on any topic of a domain.
func (c Caller) HasSomeIn(domain string) bool {
	return slices.ContainsFunc(c.GetGrants(), func(g *wire.Grant) bool { return wire.MatchPattern(g.GetDomain(), domain) })
}

// HasEveryRight reports whether c administers the broker.
func (c Caller) HasEveryRight() bool {
	return slices.ContainsFunc(c.GetGrants(), func(g *wire.Grant) bool { return g.GetAdmin() && g.GetDomain() == "*" && g.GetTopics() == "*" })
}

func (c Caller) administers(domain string) bool {
	return slices.ContainsFunc(c.GetGrants(), func(g *wire.Grant) bool {
		return g.GetAdmin() && g.GetTopics() == "*" && wire.MatchPattern(g.GetDomain(), domain)
	})
}

// PublishableKeys returns a test of what c may publish to a topic, by its full
// name, or nil if that is every key.
func (c Caller) PublishableKeys(topic string) func(key []byte) bool {
	var filters []*filter.Filter
	for _, g := range c.grantsOn(Publish, topic) {
		if g.GetKeys() == "" {
			return nil
		}
		if f, err := filter.Compile(&wire.Filter{Mqtt: g.GetKeys()}); err == nil {
			filters = append(filters, f)
		}
	}
	return func(key []byte) bool {
		return len(key) > 0 && slices.ContainsFunc(filters, func(f *filter.Filter) bool { return f.MatchKey(key) })
	}
}

// need refuses unless c has a right on a topic, with keys that pass the test.
// Those of a grant that has every key are empty.
func (c Caller) need(right Right, topic string, enough func(keys string) bool) *wire.Error {
	full, err := wire.FullTopic(topic)
	if err != nil {
		return err
	}
	grants := c.grantsOn(right, full)
	switch {
	case slices.ContainsFunc(grants, func(g *wire.Grant) bool { return enough(g.GetKeys()) }):
		return nil
	case len(grants) > 0:
		return c.denied(string(right) + " topic " + wire.ShortTopic(full) + " but for some keys, such as " + grants[0].GetKeys())
	}
	return c.denied(string(right) + " topic " + wire.ShortTopic(full))
}

func everyKey(keys string) bool { return keys == "" }
func someKeys(string) bool      { return true }

// selectedBy is the test for a reader with a filter.
func selectedBy(f *wire.Filter) func(string) bool {
	return func(keys string) bool { return keys == "" || f.GetMqtt() != "" && filter.Covers(keys, f.GetMqtt()) }
}

func (c Caller) denied(what string) *wire.Error {
	return wire.Errorf(wire.Code_CODE_DENIED, "user %s may not %s", c.GetName(), what)
}
