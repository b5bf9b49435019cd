package cluster

import (
	"context"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/google/uuid"

	"github.com/lanemq/lanemq/broker/internal/catalog"
	"github.com/lanemq/lanemq/internal/wire"
)

// watchTimeout is how long a listing waits for a change.
const watchTimeout = 10 * time.Second

func errDeleted(name string) *wire.Error {
	return wire.Errorf(wire.Code_CODE_NOT_FOUND, "topic %s has been deleted", wire.ShortTopic(name))
}

func errNoTopic(name string) *wire.Error {
	return wire.Errorf(wire.Code_CODE_NOT_FOUND, "there is no topic %s", wire.ShortTopic(name))
}

// update changes a topic's entry, and returns it as it then is. change gets a
// copy of the latest that is known, and reports whether to store it.
func (c *Cluster) update(ctx context.Context, name string, change func(*catalog.Topic) (bool, error)) (catalog.Topic, error) {
	for {
		t := c.catalog.Topic(name).Clone()
		if changed, err := change(&t); err != nil || !changed {
			return t, err
		}
		version, err := c.swap(ctx, t.Entry())
		if err != nil {
			return t, wire.Unavailablef("the catalog's store: %v", err)
		}
		if err := c.Refresh(ctx); err != nil || version != 0 {
			return t, err
		}
	}
}

// Topic returns a topic as the catalog has it now, by its full name. With
// create, it makes a missing one, with one partition, if its domain allows.
func (c *Cluster) Topic(ctx context.Context, name string, create bool) (catalog.Topic, error) {
	if err := c.Refresh(ctx); err != nil {
		return catalog.Topic{}, err
	}
	switch t, domain := c.catalog.Topic(name), wire.DomainOf(name); {
	case t.Exists():
		return t, nil
	case !create:
		return catalog.Topic{}, errNoTopic(name)
	case !c.catalog.DomainSettings(c.cfg.Defaults, domain).GetAutoCreate():
		return catalog.Topic{}, wire.Errorf(wire.Code_CODE_NOT_FOUND, "%v, and domain %s makes none on first use; create it", errNoTopic(name), domain)
	}
	return c.ensure(ctx, name, wire.Routing{Partitions: 1}, catalog.Settings{})
}

// Topics returns those that fit a pattern of full names now and are shown, by name, and a digest
// of them. If that would be stale, it first waits a while for another.
func (c *Cluster) Topics(ctx context.Context, pattern string, shown func(topic string) bool, stale *uint64) (topics []catalog.Topic, digest uint64, _ error) {
	// Other nodes' changes come with every round.
	if stale == nil {
		if err := c.Refresh(ctx); err != nil {
			return nil, 0, err
		}
	}
	patience := time.NewTimer(watchTimeout)
	defer patience.Stop()
	for ; ; time.Sleep(managePause) {
		changed := c.changes()
		topics, digest = slices.DeleteFunc(c.catalog.Matching(pattern), func(t catalog.Topic) bool { return !shown(t.Name) }), 0
		for _, t := range topics {
			digest ^= t.ID()
		}
		if stale == nil || digest != *stale {
			return topics, digest, nil
		}
		select {
		case <-changed:
		case <-patience.C:
			return topics, digest, nil
		case <-ctx.Done():
			return nil, 0, context.Cause(ctx)
		case <-c.drained:
			return nil, 0, wire.Unavailablef("the broker is stopping")
		}
	}
}

// CreateTopic succeeds if the topic exists with that routing, and with those settings if any are given.
func (c *Cluster) CreateTopic(ctx context.Context, name string, routing wire.Routing, asked *wire.Settings) error {
	settings, err := checkSettings(asked, true)
	if err != nil {
		return err
	}
	if partitions := routing.Partitions; partitions < 1 || partitions > wire.MaxPartitions {
		return wire.Errorf(wire.Code_CODE_INVALID, "a topic has from 1 to %d partitions, not %d", wire.MaxPartitions, partitions)
	}
	if err := c.Refresh(ctx); err != nil {
		return err
	}
	if t := (catalog.Topic{Name: name, Spread: routing.Spread, Settings: settings}); !c.catalog.Topic(name).Exists() {
		if refusal := c.conflict(t, c.catalog.TopicSettings(c.cfg.Defaults, t)); refusal != nil {
			return refusal
		}
	}
	t, err := c.ensure(ctx, name, routing, settings)
	switch name := wire.ShortTopic(name); {
	case err != nil:
		return err
	case len(t.Partitions) != routing.Partitions:
		return wire.Errorf(wire.Code_CODE_EXISTS, "topic %s exists with %d partitions, and that cannot change", name, len(t.Partitions))
	case t.Spread != routing.Spread:
		return wire.Errorf(wire.Code_CODE_EXISTS, "topic %s exists with spread set to %t, and that cannot change", name, t.Spread)
	case !settings.IsZero() && !settings.Equal(t.Settings):
		return wire.Errorf(wire.Code_CODE_EXISTS, "topic %s exists with other settings; configure it to change them", name)
	}
	return nil
}

func (c *Cluster) ensure(ctx context.Context, name string, routing wire.Routing, settings catalog.Settings) (catalog.Topic, error) {
	return c.update(ctx, name, func(t *catalog.Topic) (bool, error) {
		if t.Exists() {
			return false, nil
		}
		if c.catalog.TopicCount() >= wire.MaxTopics {
			return false, wire.Errorf(wire.Code_CODE_FULL, "the broker has its limit of %d topics", wire.MaxTopics)
		}
		domain := wire.DomainOf(name)
		if limit := c.catalog.DomainSettings(c.cfg.Defaults, domain).GetMaxTopics(); c.catalog.TopicsIn(domain) >= int(limit) {
			return false, wire.Errorf(wire.Code_CODE_FULL, "domain %s has its limit of %d topics", domain, limit)
		}
		stores := c.usableStores(ctx)
		p := &planner{takers: takers(c.catalog.Nodes()), load: c.catalog.Load()}
		t.Spread, t.Settings = routing.Spread, settings
		for index := range routing.Partitions {
			in := slices.MinFunc(stores, func(a, b uuid.UUID) int { return p.load[a] - p.load[b] })
			p.load[in]++
			// 63 bits, so that the ID fits a signed column, and never 0.
			t.Partitions = append(t.Partitions, catalog.Placement{ID: rand.Uint64N(1<<63-1) + 1, Store: in})
			p.passOn(*t, index)
		}
		return true, nil
	})
}

// usableStores are those that answer, and that every node has opened, so that
// any node can take a new partition over.
func (c *Cluster) usableStores(ctx context.Context) []uuid.UUID {
	nodes := takers(c.catalog.Nodes())
	usable := []uuid.UUID{c.id}
	for _, id := range c.stores.opened()[1:] {
		if slices.ContainsFunc(nodes, func(n catalog.Node) bool { return !slices.Contains(n.Stores, id) }) {
			continue
		}
		ctx, cancel := context.WithTimeout(ctx, statusTimeout)
		if _, err := c.stores.byID(id).Now(ctx); err == nil {
			usable = append(usable, id)
		}
		cancel()
	}
	return usable
}
