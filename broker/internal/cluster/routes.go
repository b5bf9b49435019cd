package cluster

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/google/uuid"

	"github.com/lanemq/lanemq/broker/internal/auth"
	"github.com/lanemq/lanemq/broker/internal/catalog"
	"github.com/lanemq/lanemq/broker/internal/filter"
	"github.com/lanemq/lanemq/internal/wire"
)

// maxRoutes refuses to make more.
const maxRoutes = 1000

func checkRoute(asked *wire.Route) (catalog.Route, *wire.Error) {
	f := asked.GetFilter()
	route := catalog.Route{Name: asked.GetName(), KeyPattern: f.GetKeyPattern(), MQTT: f.GetMqtt(), Expression: f.GetExpression()}
	var fromErr, toErr *wire.Error
	route.From, fromErr = wire.FullTopic(asked.GetFrom())
	route.To, toErr = wire.FullTopic(asked.GetTo())
	_, filterErr := filter.Compile(f)
	return route, cmp.Or(wire.CheckName("route", route.Name), wire.CheckName("route's group", route.Group()), fromErr, toErr, filterErr)
}

func findRoute(routes catalog.Routes, name string) (int, bool) {
	return slices.BinarySearchFunc(routes.All, name, func(r catalog.Route, name string) int { return strings.Compare(r.Name, name) })
}

// PutRoute succeeds if the same route exists.
func (c *Cluster) PutRoute(ctx context.Context, asked *wire.Route) error {
	route, refusal := checkRoute(asked)
	if refusal != nil {
		return refusal
	}
	return c.change(ctx, func() (*catalog.Entry, error) {
		routes := c.catalog.Routes()
		i, exists := findRoute(routes, route.Name)
		if exists {
			if route.ID = routes.All[i].ID; route != routes.All[i] {
				return nil, wire.Errorf(wire.Code_CODE_EXISTS, "route %s exists with other topics or another filter; delete it first", route.Name)
			}
			return nil, nil
		}
		if err := c.admitRoute(ctx, routes, route); err != nil {
			return nil, err
		}
		route.ID = uuid.New()
		routes.All = slices.Insert(slices.Clone(routes.All), i, route)
		return new(routes.Entry()), nil
	})
}

// admitRoute makes the topics of a route that can be added.
func (c *Cluster) admitRoute(ctx context.Context, routes catalog.Routes, route catalog.Route) error {
	if len(routes.All) >= maxRoutes {
		return wire.Errorf(wire.Code_CODE_FULL, "the broker has its limit of %d routes", maxRoutes)
	}
	if cycle := routes.Path(route.To, route.From); cycle != nil {
		cycle = append(cycle, route.To)
		for i, topic := range cycle {
			if cycle[i] = wire.ShortTopic(topic); !auth.CallerOf(ctx).HasSome(auth.Any, topic) {
				cycle[i] = "another's topic"
			}
		}
		return wire.Errorf(wire.Code_CODE_INVALID, "route %s would close a cycle: %s", route.Name, strings.Join(cycle, " to "))
	}
	for _, name := range []string{route.From, route.To} {
		if c.catalog.TopicSettings(c.cfg.Defaults, c.catalog.Topic(name)).GetMode() == wire.Mode_MODE_BROADCAST {
			return wire.Errorf(wire.Code_CODE_INVALID, "topic %s is in broadcast mode and stores nothing, so it cannot be in a route", wire.ShortTopic(name))
		}
	}
	_, err := c.Topic(ctx, route.From, true)
	if err == nil {
		_, err = c.Topic(ctx, route.To, true)
	}
	return err
}

// DeleteRoute succeeds if there is none.
func (c *Cluster) DeleteRoute(ctx context.Context, name string) error {
	return c.change(ctx, func() (*catalog.Entry, error) {
		routes := c.catalog.Routes()
		i, exists := findRoute(routes, name)
		if !exists {
			return nil, nil
		}
		// The check's own words would name the topics.
		if caller := auth.CallerOf(ctx); caller.AuthorizeRoute(&wire.Route{From: routes.All[i].From, To: routes.All[i].To}) != nil {
			return nil, wire.Errorf(wire.Code_CODE_DENIED, "user %s may not administer both topics of route %s", caller.GetName(), name)
		}
		routes.All = slices.Delete(slices.Clone(routes.All), i, i+1)
		return new(routes.Entry()), nil
	})
}

// Routes returns those that exist now, by name.
func (c *Cluster) Routes(ctx context.Context) (routes []*wire.Route, _ error) {
	err := c.Refresh(ctx)
	for _, r := range c.catalog.Routes().All {
		routes = append(routes, &wire.Route{Name: r.Name, From: r.From, To: r.To, Filter: r.Filter()})
	}
	return routes, err
}

// OwnRoutes returns those whose source has a partition on this node, and a
// channel that is closed when that may have changed.
func (c *Cluster) OwnRoutes() (own []catalog.Route, changed <-chan struct{}) {
	changed = c.changes()
	for _, route := range c.catalog.Routes().All {
		if slices.ContainsFunc(c.catalog.Topic(route.From).Partitions, c.owns) {
			own = append(own, route)
		}
	}
	return own, changed
}

func (c *Cluster) checkUnrouted(topic string) error {
	if route, ok := c.catalog.Routes().Touching(topic); ok {
		return wire.Errorf(wire.Code_CODE_INVALID, "topic %s is in route %s; delete that first", wire.ShortTopic(topic), route.Name)
	}
	return nil
}
